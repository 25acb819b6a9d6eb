"""How each setting is written in the two formats, and what follows when a server refuses one."""

import pytest
from msgspec.structs import replace

from stepwell import Agent, ModelSettings, tool
from stepwell.models import ChatCompletionsModel, ToolSchema
from tests.models.helpers import ask, fault_of, request
from tests.support.model_server import error
from tests.support.sdk_types.openai import check_chat, check_responses

TEXT = {"type": "string"}
LOOK = ToolSchema(
    "look", parameters={"properties": {"at": TEXT, "in": {**TEXT, "default": "a"}}, "required": ["at"]}
)
EDIT = ToolSchema("edit", parameters={"properties": {"title": TEXT}})
EVERYTHING = {
    "tools": (LOOK, EDIT),
    "tool_choice": "look",
    "parallel_tool_calls": False,
    "strict_tools": True,
    "stop": "END",
    "seed": 7,
    "cache_key": "shop",
    "extra_body": {"service_tier": "flex"},
}
IN_BOTH = {"parallel_tool_calls": False, "prompt_cache_key": "shop", "service_tier": "flex"}


async def test_every_setting_over_chat(server, model):
    await ask(model, **EVERYTHING)
    check_chat(sent := server.requests[0].json)
    choice = {"type": "function", "function": {"name": "look"}}
    assert sent == sent | IN_BOTH | {"tool_choice": choice, "stop": ["END"], "seed": 7}
    look, edit = (each["function"] for each in sent["tools"])
    assert (look["strict"], look["parameters"]["required"]) == (True, ["at", "in"])
    assert "strict" not in edit  # Strict mode would make the model invent a title.


async def test_every_setting_over_responses(server, responses_model, caplog):
    await ask(responses_model, **EVERYTHING)
    check_responses(sent := server.requests[0].json)
    assert sent == sent | IN_BOTH | {"tool_choice": {"type": "function", "name": "look"}}
    assert [each["strict"] for each in sent["tools"]] == [True, False]
    assert "does not take the setting seed" in caplog.text
    assert "does not take the setting stop" in caplog.text


@pytest.mark.parametrize(
    ("check", "body", "complaint"),
    [
        (
            check_chat,
            {"model": "a", "messages": [{"role": "user", "content": "", "x": 1}]},
            r"\[0\].x is unknown",
        ),
        (check_responses, {"input": [], "seed": 1}, "seed is unknown"),
        (check_responses, {"input": [{"role": "user", "content": [{"type": "file"}]}]}, r"input\[0\]"),
    ],
)
def test_the_check_against_the_sdk_is_strict(check, body, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(body)


async def test_a_function_with_defaults_can_be_strict(server, model):
    @tool(effect="read")
    def find(name: str, limit: int = 5, city: str | None = None) -> str:
        return name

    await Agent(model, tools=[find], settings=ModelSettings(strict_tools=True)).run("Hi", store=":memory:")
    (sent,) = (each["function"] for each in server.requests[0].json["tools"])
    assert (sent["strict"], sent["parameters"]["required"]) == (True, ["name", "limit", "city"])


async def test_settings_about_tools_are_sent_only_with_tools(server, either_model):
    await ask(either_model, tool_choice="required", parallel_tool_calls=False)
    await ask(either_model, tool_choice="required", tools=(LOOK,))
    assert not server.requests[0].json.keys() & {"tools", "tool_choice", "parallel_tool_calls"}
    assert server.requests[1].json["tool_choice"] == "required"


async def test_a_tool_that_must_be_called_is_offered_before_any_search(server, either_model):
    await either_model.respond(replace(request(tool_choice="look"), searchable=(EDIT, LOOK)), lambda _: None)
    assert [each.get("function", each)["name"] for each in server.requests[0].json["tools"]] == ["look"]


async def test_a_long_cache_key_is_shortened_and_stays_distinct(server, either_model):
    for end in "ab":
        await ask(either_model, cache_key="k" * 64 + end)
    assert [len(key) for key in {sent.json["prompt_cache_key"] for sent in server.requests}] == [64, 64]


async def test_mistral_has_its_own_name_for_the_seed(server):
    await ask(ChatCompletionsModel("a", provider="mistral", base_url=server.url), seed=7)
    assert (server.requests[0].json["random_seed"], "seed" in server.requests[0].json) == (7, False)


@pytest.mark.parametrize(
    ("setting", "words", "field"),
    [
        ({"temperature": 0}, "Unsupported parameter: 'temperature' is not supported here.", b"temperature"),
        ({"temperature": 0}, "invalid temperature: only 1 is allowed for this model", b"temperature"),
        ({"top_p": 0.5, "temperature": 0}, "`temperature` and `top_p` cannot both be specified", b"top_p"),
        ({"cache_key": "a"}, "property 'prompt_cache_key' is unsupported", b"cache_key"),
        ({"parallel_tool_calls": False}, "Unsupported parameter: 'parallel_tool_calls'", b"parallel"),
        ({"strict_tools": True}, "Unknown field tools[0].strict", b'"strict":true'),
        ({"tool_choice": "required"}, "this model does not support this tool_choice", b"tool_choice"),
        ({"reasoning_effort": "low"}, "Unsupported parameter: 'reasoning.effort'", b"effort"),
    ],
)
async def test_a_refused_setting_is_left_out_from_then_on(
    server, either_model, caplog, setting, words, field
):
    server.script(error(400, words))
    for _ in range(2):
        await ask(either_model, tools=(LOOK,), **setting)
    assert [field in sent.body for sent in server.requests] == [True, False, False]
    assert caplog.text.count("does not take the setting") == 1


async def test_a_temperature_that_reasoning_rules_out_is_still_sent_without_reasoning(server, either_model):
    server.script(error(400, "Unsupported value: 'temperature' does not support 0 with this model."))
    for effort in ("high", "none"):
        await ask(either_model, temperature=0, reasoning_effort=effort)
    assert ["temperature" in sent.json for sent in server.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"temperature": -1}, "Invalid 'temperature': below the minimum value."),
        ({"tool_choice": "none"}, "tool_choice is not supported"),
        ({"extra_body": {"temperature": 0}}, "temperature is not supported"),
        ({"reasoning_effort": "low"}, "Tools with reasoning_effort are not supported. Use /v1/responses."),
    ],
)
async def test_a_setting_that_cannot_safely_go_is_fatal(server, model, setting, words):
    server.script(error(400, words))
    assert ((await fault_of(model, tools=(LOOK,), **setting)).kind, len(server.requests)) == ("fatal", 1)


async def test_claude_through_openrouter_is_asked_to_cache(server):
    for name in ("anthropic/claude-opus-5-5", "openai/gpt-5"):
        await ask(ChatCompletionsModel(name, provider="openrouter", base_url=server.url), system="Be brief.")
    claude, other = server.requests
    assert claude.json["cache_control"] == claude.json["messages"][0]["content"][0]["cache_control"]
    assert claude.json["cache_control"] == {"type": "ephemeral"}
    assert b"cache_control" not in other.body
