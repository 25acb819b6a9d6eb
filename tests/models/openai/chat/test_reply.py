import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.models import Message, ToolSchema, Usage
from stepwell.models.openai.chat.reply import ChatReader
from tests.models.helpers import CAPTURES, ask, ask_and_listen, fault_of, read_events, request
from tests.support.model_server import DONE, calls, chunk, error, stream, text, usage, whole


def captured(name):
    return stream((CAPTURES / name).read_bytes())


def delta(name=None, arguments=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


read = partial(read_events, ChatReader)


def assemble(deltas):
    reply = read(*(chunk(tool_calls=[each]) for each in deltas), chunk("stop"))
    assert reply.finish == "complete"
    return [(call.name, call.arguments) for call in reply.message.calls]


async def test_a_real_answer(server, model):
    server.script(captured("chat_final.sse"))
    pieces = []
    reply = await model.respond(request(), pieces.append)
    assert reply.message.text == "".join(pieces) == "The weather in Paris is 17 degrees and foggy."
    assert (reply.finish, reply.usage) == ("complete", None)


@pytest.mark.parametrize("name", ["chat_toolcall.sse", "chat_toolcall.json"])
async def test_a_real_call_streamed_or_not(server, model, name):
    server.script(captured(name))
    reply = await ask(model)
    assert [(call.name, call.arguments) for call in reply.message.calls] == [
        ("get_weather", '{"city": "Paris"}')
    ]
    assert (reply.finish, reply.usage.total_tokens) == ("complete", 468)


async def test_a_real_call_that_was_cut_off_is_not_repaired(server, model):
    server.script(captured("chat_truncated_toolcall.sse"))
    reply = await ask(model)
    assert (reply.finish, reply.message.calls[0].arguments) == ("truncated", '{"city": "')


@pytest.mark.parametrize("arguments", ['{"id": "A', '{"id": 1', '{"id": '])
async def test_a_cut_off_call_is_truncated_whatever_its_label(server, model, arguments):
    server.script(calls(("refund", arguments)))
    assert (await ask(model)).finish == "truncated"


async def test_a_call_cut_off_before_its_arguments_is_truncated(server, model):
    server.script(calls(("refund", "")), calls(("refund", "")))
    assert (await ask(model, max_tokens=5)).finish == "truncated"
    assert (await ask(model, max_tokens=6)).finish == "complete"


async def test_broken_arguments_are_kept_as_written(server, model):
    server.script(calls(("refund", "{id: A77}")))
    reply = await ask(model)
    assert (reply.finish, reply.message.calls[0].arguments) == ("complete", "{id: A77}")


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.text('{}" x\\', max_size=4)), min_size=1, max_size=4),
    st.sampled_from(["counted", "zero", "absent"]),
    st.sampled_from(["first", "repeated", "blank", "shared", "fresh"]),
    st.sampled_from(["first", "repeated"]),
    st.integers(1, 30),
)
def test_calls_are_told_apart_whichever_fields_a_server_gets_wrong(wanted, indexes, ids, names, piece_size):
    expected = [(name, json.dumps({"n": n, "v": {"w": value}})) for n, (name, value) in enumerate(wanted)]
    deltas = []
    for n, (name, arguments) in enumerate(expected):
        for start in range(0, len(arguments), piece_size):
            choices = {
                "first": "" if start else f"c{n}",
                "repeated": f"c{n}",
                "shared": "c",
                "fresh": f"c{n}-{start}",
            }
            deltas.append(
                delta(
                    name if names == "repeated" or not start else "",
                    arguments[start : start + piece_size],
                    id=choices.get(ids, ""),
                    index={"counted": n, "zero": 0}.get(indexes),
                )
            )
    assert assemble(deltas) == expected


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        pytest.param(
            [delta("a", "", index=0), delta("a", None, index=1)], [("a", "{}")] * 2, id="no arguments"
        ),
        pytest.param([delta("a", id="1"), delta("a", id="2")], [("a", "{}")] * 2, id="only ids differ"),
        pytest.param([delta("a", {"x": 1})], [("a", '{"x": 1}')], id="arguments as an object"),
        pytest.param(
            [delta("lo", id="1", index=0), delta("ok", "{}", index=0)], [("look", "{}")], id="split name"
        ),
        pytest.param(
            [delta("a", "{", id="1"), delta(None, "}"), delta("a", "{}", id="1")], [("a", "{}")], id="summary"
        ),
        pytest.param([{"index": 0}, delta("", "", id="")], [], id="blank"),
        pytest.param(
            [
                delta("a", "{", index=0),
                delta("b", '{"x"', index=1),
                delta("", "}", index=0),
                delta("", ":1}", index=1),
            ],
            [("a", "{}"), ("b", '{"x":1}')],
            id="interleaved",
        ),
    ],
)
def test_odd_ways_of_sending_calls(deltas, expected):
    assert assemble(deltas) == expected


async def test_every_part_of_a_chunk_is_optional(server, model):
    odd = [
        {},
        {"choices": []},
        {"choices": None},
        {"choices": [{}]},
        {"choices": [{"delta": None}], "error": None},
    ]
    noise = b": ping\n\nevent: ping\ndata: ping\n\ndata:\n\n"
    server.script(stream(*odd, noise, chunk(content=[{"type": "text", "text": "Hi"}]), chunk("stop"), *odd))
    assert (await ask(model)).message == Message.assistant("Hi")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (
            {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}},
            Usage(9, 2, 4),
        ),
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}, Usage(9, 2, 4)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 20}, Usage(9, 11, reasoning_tokens=9)),
        ({"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 4}}, Usage(9, 0, 0, 4)),
        (None, None),
    ],
)
def test_usage_is_read_after_the_finish_and_is_never_a_false_zero(counts, expected):
    assert read(chunk("stop", content="Hi"), {"usage": counts}).usage == expected


@pytest.mark.parametrize(
    ("last", "finish"),
    [
        (chunk("length"), "truncated"),
        (chunk("content_filter"), "refused"),
        (chunk("stop", refusal="No."), "refused"),
    ],
)
def test_how_a_reply_ended(last, finish):
    assert read(chunk(content="Well"), last, chunk("stop")).finish == finish


async def test_a_character_split_between_chunks_is_joined_and_a_lone_half_spelled_out(server, model):
    server.script(text("a\ud83d", "\ude00", "\0b\ud83d"))
    pieces = []
    reply = await model.respond(request(), pieces.append)
    assert reply.message.text == "".join(pieces) == "a😀\0b\\ud83d"


@pytest.mark.parametrize("data", [b"{broken", b"[1]", b'{"choices": 3}', b"[" * 100_000], ids=range(4))
async def test_a_malformed_chunk_fails_the_attempt(server, model, data):
    server.script(stream(chunk(content="Hi"), b"data: " + data + b"\n\n", chunk("stop"), DONE))
    assert (await fault_of(model)).kind == "transient"


async def test_an_error_sent_as_a_plain_success_is_classified(server, model):
    server.script(error(200, "prompt is too long"))
    assert (await fault_of(model)).kind == "overflow"


async def test_a_call_written_as_text_stays_text_and_is_warned_of_once(server, model, caplog):
    server.default = '<tool_call>{"name": "refund"}</tool_call>'
    for _ in range(2):
        assert (await ask(model, tools=(ToolSchema("refund"),))).message.calls == []
    assert caplog.text.count("chat template") == 1


@pytest.mark.parametrize(("input_tokens", "warned"), [(2048, True), (20_000, False)])
async def test_a_server_that_drops_input_is_warned_of(server, model, caplog, input_tokens, warned):
    server.script(stream(chunk("stop", content="Hi"), usage(input_tokens), DONE))
    await ask(model, Message.user("word " * 20_000))
    assert ("dropping" in caplog.text) == warned


async def test_a_whole_reply_is_asked_for_and_passed_on_in_pieces(server, model):
    message = {
        "content": "On it.",
        "reasoning": "Hm.",
        "tool_calls": [delta("a", ""), delta("a", '{"n": 1}')],
    }
    server.script(whole({"choices": [{"message": message, "finish_reason": "stop"}]}))
    reply = await ask_and_listen(model, stream=False)
    assert (reply.finish, reply.message.parts[0].text, reply.message.text) == ("complete", "Hm.", "On it.")
    assert [call.arguments for call in reply.message.calls] == ["{}", '{"n": 1}']
    assert server.requests[0].json["stream"] is False
    assert "stream_options" not in server.requests[0].json


def test_a_character_split_in_reasoning_or_arguments_is_joined():
    reply = read(
        chunk(reasoning="\ud83d"),
        chunk(reasoning="\ude00", tool_calls=[delta("a", ' {"x": "\ud83d')]),
        chunk("stop", tool_calls=[delta(None, '\ude00"}\n')]),
    )
    assert (reply.message.parts[0].text, json.loads(reply.message.calls[0].arguments)) == ("😀", {"x": "😀"})


def test_reasoning_that_comes_only_as_details_is_text_too():
    reply = read(chunk("stop", reasoning_details=[{"type": "reasoning.text", "text": "Hm."}]))
    assert reply.message.parts[0].text == "Hm."
