import json
import threading
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.models import Delta, Message, ToolSchema, Usage
from stepwell.models.openai.responses.reply import ResponsesReader
from tests.models.helpers import CAPTURES, ask, ask_and_listen, fault_of, read_events, request
from tests.support.model_server import (
    DISCONNECT,
    DONE,
    call_item,
    message_item,
    response,
    response_stream,
    stream,
    whole,
)


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def completed(*items, **fields):
    return event("completed", response=response(*items, **fields))


read = partial(read_events, ResponsesReader)


def calls_of(reply):
    return [(call.name, call.arguments) for call in reply.message.calls]


@pytest.mark.parametrize(
    ("name", "finish", "words", "calls", "usage"),
    [
        ("final.sse", "complete", "The weather in Paris is 17 degrees and foggy.", [], Usage(498, 14, 467)),
        ("toolcall.sse", "complete", "", [("get_weather", '{"city": "Paris"}')], Usage(437, 31, 436)),
        ("toolcall.json", "complete", "", [("get_weather", '{"city": "Paris"}')], Usage(437, 31, 436)),
        ("truncated_toolcall.sse", "truncated", "", [("get_weather", '{"city": "')], Usage(437, 21, 436)),
    ],
)
async def test_real_replies(server, responses_model, name, finish, words, calls, usage):
    server.script(stream((CAPTURES / f"responses_{name}").read_bytes()))
    reply = await ask_and_listen(responses_model)
    assert (reply.finish, reply.message.text, calls_of(reply), reply.usage) == (finish, words, calls, usage)


async def test_arguments_are_passed_on_before_the_reply_ends(server, responses_model):
    heard, began = [], threading.Event()
    opening = event("output_item.added", item=call_item("look", ""))
    server.script(stream(opening, event("function_call_arguments.delta", delta="{}"), began, completed()))
    await responses_model.respond(request(), lambda piece: (heard.append(piece), began.set()))
    assert heard == [Delta("{}", "arguments", 0, "look")]


@given(
    st.lists(st.sampled_from(["call", "message", "reasoning"]), min_size=1, max_size=5),
    st.sampled_from(["own", "absent", "shared"]),
    st.sampled_from(["counted", "zero", "absent"]),
    st.sampled_from(["ADEF", "ADE", "ADF", "AE", "AEF", "AF", "DE", "DEF", "E", "EF", "F"]),
    st.integers(1, 9),
)
def test_each_item_is_read_once_however_it_is_told(kinds, ids, indexes, told, piece_size):
    """Told as Added, Deltas, Ended and in the Final list. Items that never end need their own ids."""
    if "E" not in told:
        ids = "own"
    events, items, texts = [], [], []
    for number, kind in enumerate(kinds):
        words = json.dumps({"n": number})
        named = {"own": {"id": f"i{number}"}, "absent": {}, "shared": {"id": "i"}}[ids]
        where = {"output_index": {"counted": number, "zero": 0}.get(indexes)}
        item, delta = {
            "call": (call_item("look", words), "function_call_arguments.delta"),
            "message": (message_item(words), "output_text.delta"),
            "reasoning": (
                {"type": "reasoning", "summary": [{"text": words}]},
                "reasoning_summary_text.delta",
            ),
        }[kind]
        if "A" in told:
            opening = {"type": item["type"], "name": item.get("name"), **named}
            events.append(event("output_item.added", item=opening, **where))
        for start in range(0, len(words), piece_size) if "D" in told else ():
            events.append(
                event(delta, delta=words[start : start + piece_size], item_id=named.get("id"), **where)
            )
        items.append({**item, **named})
        texts.append(words)
        if "E" in told:
            events.append(event("output_item.done", item=items[-1], **where))
    reply = read(*events, completed(*items) if "F" in told else completed())
    found = [getattr(part, "arguments", None) or part.text.strip() for part in reply.message.parts]
    assert (reply.finish, [each for each in found if each]) == ("complete", texts)


def test_parallel_calls_may_interleave_and_change_their_ids():
    reply = read(
        event("output_item.added", output_index=0, item=call_item("a", "", id="1")),
        event("output_item.added", output_index=1, item=call_item("b", "", id="2")),
        event("function_call_arguments.delta", output_index=0, item_id="3", delta='{"x"'),
        event("function_call_arguments.delta", output_index=0, item_id="4", delta=":1}"),
        event("output_item.done", output_index=1, item=call_item("b", "", id="5")),
        event("output_item.done", output_index=0, item=call_item("a", '{"x": 1}', id="6")),
        completed(call_item("a", '{"x": 1}', id="7"), call_item("b", "", id="8")),
    )
    assert calls_of(reply) == [("a", '{"x":1}'), ("b", "{}")]


def test_a_call_that_is_done_twice_is_one_call():
    done = event("output_item.done", item=call_item("pay", call_id="1"))
    assert calls_of(read(done, done, completed())) == [("pay", "{}")]


async def test_a_call_that_ends_as_another_than_was_streamed_is_not_run(server, responses_model):
    server.script(
        stream(
            event("function_call_arguments.delta", delta='{"n": 1}'), completed(call_item("pay", '{"n": 9}'))
        )
    )
    assert (await fault_of(responses_model)).kind == "transient"


def test_sections_of_reasoning_and_separate_messages_are_set_apart():
    reply = read(
        event("reasoning_summary_text.delta", summary_index=0, delta="One."),
        event("reasoning_summary_text.delta", summary_index=1, delta="Two."),
        completed(
            {"type": "reasoning", "summary": [{"text": "One."}, {"text": "Two."}]},
            message_item("Wait."),
            message_item("Done."),
        ),
    )
    assert (reply.message.parts[0].text, reply.message.text) == ("One.\n\nTwo.", "Wait.\n\nDone.")
    assert "One." not in str([getattr(part, "opaque", None) for part in reply.message.parts])


def test_a_character_split_between_events_is_joined():
    assert (
        read(event("output_text.delta", delta="a\ud83d"), completed(message_item("a😀"))).message.text
        == "a😀"
    )


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("item", "fields", "finish"),
    [
        (message_item("Hi"), {}, "complete"),
        (call_item("a", "{id: 1}"), {}, "complete"),
        (call_item("a", '{"id": '), {}, "truncated"),
        (call_item("a", status="incomplete"), {}, "truncated"),
        (message_item("Hi"), {"usage": {"input_tokens": 1, "output_tokens": 16}}, "truncated"),
        ({"type": "reasoning"}, {"status": "incomplete"}, "truncated"),
        (
            call_item("a"),
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
            "refused",
        ),
        ({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}, {}, "refused"),
    ],
)
async def test_how_a_reply_ended(server, responses_model, streamed, item, fields, finish):
    server.script(response_stream(item, **fields) if streamed else whole(response(item, **fields)))
    assert (await ask_and_listen(responses_model, max_tokens=16, stream=streamed)).finish == finish
    assert server.requests[0].json["stream"] is streamed


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (event("failed", response={"error": {"code": "server_error", "message": "no"}}), "transient"),
        (event("failed", response={"error": {"code": "rate_limit_exceeded", "message": "no"}}), "throttled"),
        (event("failed", response={"error": {"code": "context_length_exceeded"}}), "overflow"),
        (event("failed", response={"error": {"code": "invalid_prompt", "message": "no"}}), "fatal"),
        (event("failed", response={"error": {"code": "image_too_large", "message": "no"}}), "fatal"),
        (event("failed"), "transient"),
        (event("cancelled"), "transient"),
        (completed(status="failed"), "transient"),
        ({"type": "error", "code": "insufficient_quota", "message": "no"}, "fatal"),
        ({"type": "error", "error": {"code": "context_length_exceeded", "message": "no"}}, "overflow"),
        ({"error": {"code": 401, "message": "no"}}, "fatal"),
        (b"event: error\ndata: overloaded\n\n", "transient"),
        (b"data: {broken\n\n", "transient"),
        (DONE, "transient"),
        (DISCONNECT, "transient"),
        (b"", "transient"),
    ],
)
async def test_a_stream_that_ends_badly_gives_no_calls(server, responses_model, last, kind):
    server.script(stream(event("output_item.done", item=call_item("pay")), last))
    assert (await fault_of(responses_model)).kind == kind


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (response(), "transient"),
        (response(call_item("pay"), status="in_progress"), "transient"),
        (response(status="failed", error={"code": "invalid_prompt"}), "fatal"),
        ({"error": {"message": "prompt is too long"}}, "overflow"),
        ([{"error": {"code": 429}}], "throttled"),
    ],
)
async def test_a_whole_reply_that_is_no_answer(server, responses_model, body, kind):
    server.script(whole(body))
    assert (await fault_of(responses_model, stream=False)).kind == kind


async def test_unknown_events_and_items_are_passed_over(server, responses_model):
    odd = [{}, event("audio.delta", delta={}), event("output_item.done", item={"type": "future_call"})]
    noise = b": ping\n\nevent: ping\ndata: ping\n\ndata:\n\n"
    untyped = b'event: response.output_text.delta\ndata: {"delta": "Hi"}\n\n'
    server.script(stream(*odd, noise, untyped, completed(usage=None)))
    reply = await ask(responses_model)
    assert (reply.message, reply.usage) == (Message.assistant("Hi"), None)


def test_usage_counts_what_was_read_from_the_cache_and_written_to_it():
    details = {"cached_tokens": 4, "cache_write_tokens": 3}
    counts = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": details}
    assert read(completed(message_item("Hi"), usage=counts)).usage == Usage(9, 2, 4, 3)


async def test_a_call_written_as_text_and_dropped_input_are_warned_of(server, responses_model, caplog):
    server.script(response_stream(message_item("<tool_call>{}</tool_call>")))
    reply = await ask(responses_model, Message.user("word " * 20_000), tools=(ToolSchema("refund"),))
    assert reply.message.calls == []
    assert "chat template" in caplog.text
    assert "dropping" in caplog.text
