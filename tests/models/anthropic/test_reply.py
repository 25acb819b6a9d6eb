import pytest

from stepwell.kernel.format.model import Delta
from stepwell.models import Message, ProviderBlock, Reasoning, Text, ToolCall, ToolSchema, Usage
from tests.models.anthropic import wire
from tests.models.anthropic.wire import REDACTED, SIGNED
from tests.models.helpers import CAPTURES, ask, fault_of, request
from tests.support.model_server import stream


@pytest.mark.parametrize("streamed", [True, False])
async def test_every_kind_of_block_is_kept_in_order_and_passed_on(server, model, streamed):
    search = {"type": "server_tool_use", "id": "toolu_1", "name": "search", "input": {"q": 1}}
    novel = {"type": "novel", "content": "ab"}
    in_pieces = wire.reply(
        wire.thinking(0),
        wire.block(1, REDACTED),
        wire.call(2, "search", '{"q"', ": 1}", kind="server_tool_use"),
        wire.block(3, {"type": "novel", "content": None}, *({"type": "x", "content": c} for c in "ab")),
        wire.text(4, "One ", "moment"),
        wire.text(5, "."),
        wire.call(6, "weather", "", '{"city"', ': "Köln"}'),
        wire.call(7, "time"),
        reason="tool_use",
    )
    at_once = wire.whole(
        *(SIGNED, REDACTED, search, novel),
        {"type": "text", "text": "One moment"},
        {"type": "text", "text": "."},
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Köln"}},
        {"type": "tool_use", "id": "toolu_1", "name": "time"},
        reason="tool_use",
    )
    server.script(in_pieces if streamed else at_once)
    deltas = []
    reply = await model.respond(request(stream=streamed), deltas.append)
    assert server.requests[0].json["stream"] is streamed
    assert (reply.finish, reply.usage) == ("complete", Usage(10, 5))
    assert reply.message.parts == (
        Reasoning("Hm.", "anthropic", SIGNED),
        Reasoning("", "anthropic", REDACTED),
        ProviderBlock("search", 'was called with {"q":1}', "anthropic", search),
        Reasoning("", "anthropic", novel),
        Text("One moment."),
        ToolCall("toolu_1", "weather", '{"city": "Köln"}'),
        ToolCall("toolu_1", "time", "{}"),
    )
    passed_on = {}
    for delta in deltas:
        key = (delta.channel, delta.call, delta.tool) if isinstance(delta, Delta) else "text"
        passed_on[key] = passed_on.get(key, "") + getattr(delta, "text", delta)
    assert passed_on == {
        ("reasoning", 0, ""): "Hm.",
        "text": "One moment.",
        ("arguments", 0, "weather"): '{"city": "Köln"}',
        ("arguments", 1, "time"): "{}",
    }


async def test_usage_is_the_latest_total_and_input_includes_both_cache_counts(server, model):
    opening = wire.start(input_tokens=3, cache_read_input_tokens=100, cache_creation_input_tokens=20)
    early = wire.event("message_delta", delta={}, usage={"output_tokens": 2})
    ending = wire.end(output_tokens=7, input_tokens=4, cache_read_input_tokens=None)
    server.script(stream(opening, wire.text(0, "Hi"), early, ending))
    assert (await ask(model)).usage == Usage(124, 7, 100, 20)


async def test_missing_usage_is_not_zero(server, model):
    server.script(stream(wire.start(input_tokens=0), wire.text(0, "Hi"), wire.event("message_stop")))
    assert (await ask(model)).usage is None


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("end_turn", "complete"),
        ("a_new_reason", "complete"),
        ("max_tokens", "truncated"),
        ("model_context_window_exceeded", "truncated"),
        ("refusal", "refused"),
        ("pause_turn", "paused"),
    ],
)
async def test_stop_reasons(server, model, reason, finish):
    server.script(wire.reply(wire.call(0, "pay", "{}"), reason=reason))
    assert (await ask(model)).finish == finish


async def test_a_window_that_fills_before_any_answer_is_an_overflow(server, model):
    server.script(wire.reply(wire.thinking(0), reason="model_context_window_exceeded"))
    assert (await fault_of(model)).kind == "overflow"


@pytest.mark.parametrize(("arguments", "max_tokens"), [('{"amount": 1', 100), ("", 5)])
async def test_a_cut_call_labelled_as_whole_is_truncated(server, model, arguments, max_tokens):
    server.script(wire.reply(wire.call(0, "pay", arguments), reason="tool_use"))
    assert (await ask(model, max_tokens=max_tokens)).finish == "truncated"


async def test_pings_comments_and_unknown_events_are_passed_over(server, model):
    noise = b": hello\n\n\n" + wire.event("ping") + wire.event("novel") + b"event: beat\ndata: 1\n\n"
    server.script(wire.reply(noise, wire.text(0, "Hi"), noise))
    assert (await ask(model)).message == Message.assistant("Hi")


async def test_blocks_with_no_index_or_id_are_told_apart(server, model):
    steps = []
    for name in "ab":
        steps.append({"type": "content_block_start", "content_block": {"type": "tool_use", "name": name}})
        steps.append({"type": "content_block_delta", "delta": {"partial_json": f'{{"{name}":1}}'}})
    server.script(wire.reply(*steps))
    assert (await ask(model)).message.calls == [ToolCall("", "a", '{"a":1}'), ToolCall("", "b", '{"b":1}')]


async def test_split_characters_are_joined_and_lone_halves_spelled_out(server, model):
    server.script(wire.reply(wire.text(0, "\ud83d", "\ude00 \ud83d")))
    assert (await ask(model)).message.text == "😀 \\ud83d"


async def test_a_call_written_as_text_is_only_warned_of(server, model, caplog):
    server.script(wire.reply(wire.text(0, '<tool_call>{"name": "pay"}</tool_call>')))
    assert not (await ask(model, tools=(ToolSchema("pay"),))).message.calls
    assert "tool call as text" in caplog.text


@pytest.mark.parametrize(
    ("capture", "finish", "usage", "written"),
    [
        ("final.sse", "complete", Usage(498, 14, 467), "The weather in Paris is 17 degrees and foggy."),
        ("toolcall.sse", "complete", Usage(437, 31, 436), '{"city": "Paris"}'),
        ("toolcall.json", "complete", Usage(437, 31, 436), '{"city": "Paris"}'),
        ("truncated_toolcall.sse", "truncated", Usage(437, 21, 436), '{"city": "'),
    ],
)
async def test_replies_captured_from_llama_cpp(server, model, capture, finish, usage, written):
    server.script(stream((CAPTURES / f"messages_{capture}").read_bytes()))
    reply = await ask(model)
    assert (reply.finish, reply.usage) == (finish, usage)
    assert (reply.message.text or reply.message.calls[0].arguments) == written
