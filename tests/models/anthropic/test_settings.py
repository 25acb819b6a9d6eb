import pytest

from stepwell import Agent
from stepwell.models import Message, ToolSchema
from tests.models.anthropic import wire
from tests.models.anthropic.helpers import HI, SCHEMA, respond, sent
from tests.models.helpers import ask, ask_and_listen, fault_of
from tests.support.model_server import stream

TOOLS = (ToolSchema("look"),)
ONE_AT_A_TIME = {"disable_parallel_tool_use": True}


@pytest.mark.parametrize(
    ("wanted", "parallel", "tools", "choice"),
    [
        ("auto", True, TOOLS, None),
        (None, False, TOOLS, {"type": "auto", **ONE_AT_A_TIME}),
        ("none", False, TOOLS, {"type": "none"}),
        ("required", None, TOOLS, {"type": "any"}),
        ("look", False, TOOLS, {"type": "tool", "name": "look", **ONE_AT_A_TIME}),
        ("absent", None, TOOLS, None),
        ("required", False, (), None),
    ],
)
async def test_tool_choice(server, model, wanted, parallel, tools, choice):
    await ask(model, tools=tools, tool_choice=wanted, parallel_tool_calls=parallel)
    assert sent(server).get("tool_choice") == choice


async def test_a_paused_turn_is_not_forced_to_call(server, model):
    await ask(model, HI, Message.assistant("Wait."), tools=TOOLS, tool_choice="required")
    assert "tool_choice" not in sent(server)


@pytest.mark.parametrize(("name", "thinks"), [("claude-haiku-4-5", False), ("claude-sonnet-4-6", True)])
async def test_a_forced_call_goes_without_a_budget_for_thinking(server, named, name, thinks):
    await ask(named(name), tools=TOOLS, tool_choice="required", reasoning_effort="low")
    assert ("thinking" in sent(server), sent(server)["tool_choice"]) == (thinks, {"type": "any"})


@pytest.mark.parametrize(
    ("settings", "marker", "complaint"),
    [
        ({"tool_choice": "required"}, b"tool_choice", "tool_choice: this model cannot be forced."),
        ({"strict_tools": True}, b"strict", "The compiled grammar is too large."),
    ],
)
async def test_a_setting_that_the_server_refuses_is_left_out_from_then_on(
    server, model, caplog, settings, marker, complaint
):
    server.script(wire.error(400, complaint))
    for _ in range(2):
        await ask(model, tools=TOOLS, **settings)
    assert [marker in each.body for each in server.requests] == [True, False, False]
    assert caplog.text.count("refused") == 1


async def test_a_setting_that_was_not_the_cause_is_sent_again(server, model):
    server.script(*[wire.error(400, "tools.0: the property tool_choice is not valid")] * 2)
    assert (await fault_of(model, tools=TOOLS, tool_choice="required")).kind == "fatal"
    await ask(model, tools=TOOLS, tool_choice="required")
    assert "tool_choice" in sent(server)


async def test_tools_are_strict_as_far_as_the_limits_allow(server, model):
    optional = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(13)}}
    free = {"type": "object", "properties": {"anything": {}}}
    schemas = [free, optional, optional, *[SCHEMA] * 20]
    tools = tuple(ToolSchema(f"t{n}", "", schema) for n, schema in enumerate(schemas))
    await ask(model, tools=tools, strict_tools=True)
    written = sent(server)["tools"]
    assert ["strict" in tool for tool in written] == [False, True, False, *[True] * 19, False]
    assert written[1]["input_schema"]["additionalProperties"] is False
    await respond(model, settings={"strict_tools": True}, tools=tools[:2], output_schema=optional)
    assert b"strict" not in server.requests[-1].body


async def test_what_the_api_lacks_is_warned_of_once_and_not_sent(server, named, caplog):
    model = named("claude-sonnet-4-0")
    for _ in range(2):
        await ask(model, tools=TOOLS, seed=0, cache_key="k", strict_tools=True, stop=("END", "\n"))
    assert sent(server)["stop_sequences"] == ["END"] and b"strict" not in server.requests[-1].body
    assert [caplog.text.count(f"no {x}") for x in ("seed", "cache_key", "strict_tools", "stop")] == [1] * 4


async def test_extra_body_is_merged_and_headers_are_sent(server, named):
    extra = {"output_config": {"effort": "max"}, "metadata": {"user_id": "u1"}}
    await ask(
        named("claude-opus-5-5", headers={"anthropic-beta": "b"}), reasoning_effort="low", extra_body=extra
    )
    assert sent(server).items() >= extra.items() and server.requests[0].headers["anthropic-beta"] == "b"


async def test_reasoning_tokens_are_read(server, model):
    ending = wire.end(output_tokens=9, output_tokens_details={"thinking_tokens": 6})
    server.script(stream(wire.start(), wire.text(0, "Hi"), ending))
    assert (await ask(model)).usage.reasoning_tokens == 6


async def test_a_refusal_keeps_its_explanation(server, model):
    details = {"type": "refusal", "category": "cyber", "explanation": "It is against the policy."}
    server.script(
        wire.streamed(reason="refusal", stop_details=details),
        wire.streamed(wire.said("Well"), reason="refusal", stop_details={**details, "explanation": None}),
    )
    result = await Agent(model).run("Hi", store=":memory:")
    assert result.error == "The model refused to answer. It is against the policy."
    assert (await ask_and_listen(model)).message.text == "Well\n\nThe category of the refusal is cyber."
