import json
from itertools import pairwise

import pytest
from msgspec.structs import replace
from pydantic import BaseModel

from stepwell.models import Image, Message, Reasoning, ToolCall, ToolResult, ToolSchema
from stepwell.models.anthropic import turns
from stepwell.models.anthropic.model import AnthropicModel
from tests.models.anthropic import wire
from tests.models.anthropic.wire import REDACTED, SIGNED
from tests.models.helpers import ask, fault_of, request
from tests.support.sdk_types.anthropic import check

HI = Message.user("Hi")
THOUGHT = Reasoning("Hm.", "anthropic", SIGNED)
CALL, RESULT = ToolCall("c1", "look"), Message.user(ToolResult("c1", "Seen."))
PNG = Image("data:image/png;base64,iVBORw0KGgo=")
BREAKPOINT = b',"cache_control":{"type":"ephemeral"}'


class Verdict(BaseModel):
    approved: bool


def sent(server):
    return json.loads(server.requests[-1].body.replace(BREAKPOINT, b""))


def kinds(message):
    return [block["type"] for block in message["content"]]


async def test_a_request_has_only_fields_and_shapes_that_the_sdk_declares(server, model):
    history = [Message.user("Hi", PNG), Message.assistant(THOUGHT, "Wait.", CALL), RESULT]
    asked = request(*history, system="Be brief.", tools=(ToolSchema("look"),), reasoning_effort="high")
    await model.respond(replace(asked, output_schema=Verdict.model_json_schema()), lambda _: None)
    body = server.requests[0].json
    check(body)
    assert body["output_config"]["format"]["schema"]["additionalProperties"] is False
    assert body["output_config"]["effort"] == "high"


async def test_each_request_extends_the_last_but_for_at_most_four_breakpoints(server, model):
    history, options = [HI], {"system": "Be brief.", "tools": (ToolSchema("a"), ToolSchema("look"))}
    for _ in range(4):
        await ask(model, *history, **options)
        history += [Message.assistant(THOUGHT, CALL), RESULT]
    bodies = [one.body.replace(BREAKPOINT, b"") for one in server.requests]
    assert all(later.startswith(earlier[:-2]) for earlier, later in pairwise(bodies))
    body = server.requests[-1].json
    marked = [body["tools"][-1], body["system"][0], *(body["messages"][i]["content"][-1] for i in (-3, -1))]
    assert all("cache_control" in block for block in marked)
    assert server.requests[-1].body.count(b"cache_control") == 4


async def test_the_order_of_stored_keys_does_not_change_the_bytes(server, model):
    for order in (dict, lambda fields: dict(reversed(fields.items()))):
        tools = (ToolSchema("look", "", order({"type": "object", "required": []})),)
        await ask(model, HI, Message.assistant(replace(THOUGHT, opaque=order(SIGNED)), "Hi"), HI, tools=tools)
    assert server.requests[0].body == server.requests[1].body


async def test_a_turn_is_encoded_once(model, monkeypatch):
    written, write = [], turns.write_turn
    monkeypatch.setattr(turns, "write_turn", lambda turn, origin: written.append(turn) or write(turn, origin))
    history = [Message.user("a"), Message.assistant("b"), Message.user("c")]
    await ask(model, history[0])
    await ask(model, *history)
    assert written == history


async def test_reasoning_goes_back_unchanged_and_only_to_its_origin(server, other_server, model):
    elsewhere = AnthropicModel("claude-opus-5-5", base_url=other_server.url)
    other_server.script(wire.reply(wire.thinking(0)))
    [foreign] = (await ask(elsewhere)).message.parts
    cut_off = Reasoning("H", "anthropic", {"type": "thinking", "thinking": "H", "signature": ""})
    redacted, openai = Reasoning("", "anthropic", REDACTED), Reasoning("Hm.", "openai", {"type": "reasoning"})
    history = [HI, Message.assistant(redacted, foreign, THOUGHT, openai, cut_off, CALL), RESULT]
    await ask(model, *history)
    await ask(elsewhere, *history)
    assert sent(server)["messages"][1]["content"][:-1] == [REDACTED, SIGNED]
    assert sent(other_server)["messages"][1]["content"][:-1] == [SIGNED]


@pytest.mark.parametrize(
    ("name", "effort", "max_tokens", "thinking", "config"),
    [
        ("claude-opus-5-5", None, None, None, None),
        ("claude-opus-5-5", "none", None, None, {"effort": "low"}),
        (
            "claude-sonnet-4-6",
            "minimal",
            None,
            {"type": "adaptive", "display": "summarized"},
            {"effort": "low"},
        ),
        ("claude-mythos-preview", "max", 9, {"type": "adaptive", "display": "summarized"}, {"effort": "max"}),
        ("claude-haiku-4-5", "none", None, None, None),
        ("claude-haiku-4-5", "high", None, {"type": "enabled", "budget_tokens": 16384}, None),
        ("claude-opus-4-20250514", "high", 4000, {"type": "enabled", "budget_tokens": 3000}, None),
        ("claude-3-7-sonnet-latest", "low", 1025, {"type": "enabled", "budget_tokens": 1024}, None),
        ("claude-haiku-4-5", "high", 1024, None, None),
    ],
)
async def test_effort_becomes_the_thinking_that_the_model_takes(
    server, named, name, effort, max_tokens, thinking, config
):
    await ask(named(name), reasoning_effort=effort, max_tokens=max_tokens)
    assert (sent(server).get("thinking"), sent(server).get("output_config")) == (thinking, config)


async def test_an_unknown_effort_lists_the_known_ones(named):
    assert "medium" in (await fault_of(named("claude-haiku-4-5"), reasoning_effort="some")).message


@pytest.mark.parametrize(
    ("history", "thinks"),
    [
        ([Message.assistant(THOUGHT, CALL), RESULT, Message.assistant(CALL), RESULT], True),
        ([Message.assistant(CALL), RESULT], False),
        ([Message.assistant(Reasoning("Hm.", "openai", {"type": "reasoning"}), CALL), RESULT], False),
        ([Message.assistant(CALL), RESULT, Message.assistant("Done."), HI], True),
    ],
)
async def test_a_budget_waits_for_the_end_of_a_tool_loop_begun_without_thinking(
    server, named, history, thinks
):
    await ask(named("claude-haiku-4-5"), HI, *history, reasoning_effort="low")
    assert ("thinking" in sent(server)) is thinks


@pytest.mark.parametrize(
    ("name", "stream", "tokens"),
    [
        ("claude-opus-5", None, 32000),
        ("claude-opus-5", False, 16000),
        ("claude-3-haiku", None, 4096),
        ("x", None, 8192),
    ],
)
async def test_max_tokens_has_a_default_that_the_model_takes(server, named, name, stream, tokens):
    await ask(named(name), stream=stream)
    assert sent(server)["max_tokens"] == tokens


async def test_sampling_settings_go_only_to_other_models(server, other_server, model, caplog):
    await ask(model, temperature=0, top_p=0.5)
    await ask(AnthropicModel("small", base_url=other_server.url), temperature=0, top_p=0.5)
    assert not sent(server).keys() & {"temperature", "top_p"}
    assert (sent(other_server)["temperature"], sent(other_server)["top_p"]) == (0, 0.5)
    assert caplog.text.count("takes no temperature") == 1


async def test_nothing_empty_or_malformed_is_sent(server, model):
    bad_calls = [ToolCall("a.b", "git.log", '{"cut'), ToolCall("a:b", "", "")]
    results = Message.user(ToolResult("a.b", " "), ToolResult("a:b", "\ud83d"), "")
    history = [
        Message.user(" "),
        Message.assistant(THOUGHT),
        HI,
        Message.assistant("\n", *bad_calls),
        results,
    ]
    await ask(model, *history, system=" ")
    body = sent(server)
    first, thought, _, calls, answers = (message["content"] for message in body["messages"])
    assert not body.keys() & {"system", "tools"}
    assert (first[0]["text"], thought[-1]["text"]) == ("(empty message)", "(no reply)")
    assert [(call["name"], call["input"]) for call in calls] == [("git_log", {}), ("unnamed", {})]
    ids = [call["id"] for call in calls]
    assert len(set(ids)) == 2 and all(map(str.isidentifier, ids))
    assert [answer["tool_use_id"] for answer in answers] == ids
    assert [answer["content"][0]["text"] for answer in answers] == ["(no output)", "\\ud83d"]


async def test_images_that_cannot_be_sent_become_notes_and_wrong_labels_are_corrected(server, model):
    large = Image("data:image/png;base64," + "A" * (turns.MAX_IMAGE_BYTES + 4))
    unsendable = [large, Image("data:image/bmp;base64,Qk0="), Image("data:image/svg+xml,<svg/>")]
    await ask(model, Message.user(*unsendable, Image("data:image/jpeg;base64,iVBORw0KGgo=")))
    [message] = sent(server)["messages"]
    assert kinds(message) == ["text", "text", "text", "image"]
    assert message["content"][-1]["source"]["media_type"] == "image/png"


async def test_a_results_images_stay_in_it_unless_it_is_an_error(server, model):
    results = Message.user(ToolResult("c1", "No.", (PNG,), is_error=True), ToolResult("c2", "", (PNG,)))
    await ask(model, HI, Message.assistant(CALL, replace(CALL, id="c2")), results)
    message = sent(server)["messages"][-1]
    assert kinds(message) == ["tool_result", "tool_result", "text", "image"]
    assert [kinds(result) for result in message["content"][:2]] == [["text"], ["image"]]


async def test_a_paused_turn_goes_back_as_it_came(server, model):
    server.script(
        wire.reply(wire.text(0, "Wait. "), wire.call(1, "s", kind="server_tool_use"), reason="pause_turn")
    )
    await ask(model, HI, (await ask(model)).message)
    assert kinds(sent(server)["messages"][-1]) == ["text", "server_tool_use"]
    await ask(model, HI, Message.assistant("Wait. "))
    assert sent(server)["messages"][-1]["content"] == [{"type": "text", "text": "Wait."}]


async def test_a_tools_root_union_is_merged(server, model):
    union = {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "null"}}}]}
    await ask(model, tools=(ToolSchema("look", "", union),))
    schema = sent(server)["tools"][0]["input_schema"]
    assert (schema["type"], list(schema["properties"]), "anyOf" in schema) == ("object", ["a", "b"], False)


def test_native_output_needs_anthropic_a_recent_model_and_an_expressible_schema(named, model, other_server):
    schema = Verdict.model_json_schema()
    assert model.supports_output(schema)
    assert named("claude-haiku-4-5-20251001").supports_output(schema)
    assert not model.supports_output({"type": "object"})
    assert not named("claude-sonnet-4-20250514").supports_output(schema)
    assert not named("claude-opus-5-5", base_url=other_server.url).supports_output(schema)
