import asyncio
import json
import threading

import pytest

from stepwell.models import ChatCompletionsModel
from stepwell.models.wire import transport
from tests.models.helpers import ask, fault_of, request
from tests.support.model_server import DISCONNECT, DONE, HANG, PING_FOREVER, chunk, error, stream, text

CALL = chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "refund", "arguments": "{}"}}])


async def test_text_is_passed_on_before_the_reply_ends(server, model):
    heard = threading.Event()
    server.script(stream(chunk(content="Hel"), heard, chunk("stop", content="lo"), DONE))
    assert (await model.respond(request(), lambda _: heard.set())).message.text == "Hello"


@pytest.mark.parametrize("steps", [(CALL,), (CALL, DISCONNECT), (), (DONE,), (b": ping\n\n",)])
async def test_a_stream_that_stops_early_is_transient(server, model, steps):
    server.script(stream(*steps))
    assert (await fault_of(model)).kind == "transient"


async def test_a_reused_connection_that_was_dead_is_stale(server, either_model):
    model = either_model
    server.script(server.default, DISCONNECT, DISCONNECT)
    await ask(model)
    assert (await fault_of(model)).kind == "stale"
    assert (await fault_of(model)).kind == "transient", "this connection was new"


async def test_silence_ends_at_the_idle_timeout(server):
    server.script(stream(chunk(content="Hel"), HANG))
    fault = await fault_of(ChatCompletionsModel("a", base_url=server.url, idle_timeout_seconds=0.1))
    assert fault.kind == "transient"
    assert "sent nothing for 0.1 seconds" in fault.message


async def test_silence_before_the_headers_ends_at_the_idle_timeout(server):
    given_up = threading.Event()
    server.script(lambda _: given_up.wait() and "Late.")
    fault = await fault_of(ChatCompletionsModel("a", base_url=server.url, idle_timeout_seconds=0.1))
    given_up.set()
    assert "sent nothing" in fault.message


async def test_a_reply_that_is_not_streamed_may_be_silent_until_the_deadline(server):
    server.script(stream(HANG))
    model = ChatCompletionsModel("a", base_url=server.url, idle_timeout_seconds=0.01, timeout_seconds=0.3)
    assert "did not finish within" in (await fault_of(model, stream=False)).message


async def test_pings_hold_off_the_idle_timeout_but_not_the_deadline(server):
    server.script(stream(PING_FOREVER))
    model = ChatCompletionsModel("a", base_url=server.url, idle_timeout_seconds=1.5, timeout_seconds=2)
    fault = await fault_of(model)
    assert fault.kind == "transient"
    assert "did not finish within 2 seconds" in fault.message


async def test_a_server_that_lingers_after_the_end_does_not_hold_the_reply(server, model):
    server.script(stream(chunk("stop", content="Hi"), DONE, HANG))
    assert (await ask(model)).message.text == "Hi"


async def test_a_reply_over_the_limit_is_fatal(server, model, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1000)
    server.script(text(*["word "] * 100))
    fault = await fault_of(model)
    assert fault.kind == "fatal"
    assert "more than 1,000 bytes" in fault.message


async def test_a_line_without_end_is_fatal(server, model):
    server.script(stream(b"data: " + b"x" * 17 * 1024 * 1024, HANG))
    assert (await fault_of(model)).kind == "fatal"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
async def test_a_stream_is_read_whatever_its_label_line_ends_and_packets(server, model, line_end):
    words = "é😀\u2028\x85"
    data = json.dumps(
        {"choices": [{"delta": {"content": words}, "finish_reason": "stop"}]}, ensure_ascii=False
    )
    body = f"\ufeffdata: {data}\n\n: ping\nid: 1\n\ndata: [DONE]\n\n".replace("\n", line_end).encode()
    server.script(error(200, body), stream(*(bytes([byte]) for byte in body)))
    assert [(await ask(model)).message.text for _ in range(2)] == [words, words]


async def test_a_web_page_is_fatal_and_points_at_the_base_url(server, model):
    server.script(error(200, b"<!doctype html><p>Welcome</p>"))
    fault = await fault_of(model)
    assert fault.kind == "fatal"
    assert "base URL" in fault.message


async def test_cancelling_closes_the_stream(server, model):
    server.script(stream(chunk(content="Hel"), HANG))
    began = asyncio.Event()
    task = asyncio.create_task(model.respond(request(), lambda _: began.set()))
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.requests[0].abandoned.wait, 60)
    assert (await ask(model)).message.text == "Hello."


@pytest.mark.parametrize("kind", [BrokenPipeError, TimeoutError])
async def test_an_error_in_on_delta_is_not_blamed_on_the_server(server, model, kind):
    def fail(_):
        raise kind

    server.script(stream(chunk(content="Hel"), HANG))
    with pytest.raises(kind):
        await model.respond(request(), fail)
    assert await asyncio.to_thread(server.requests[0].abandoned.wait, 60)
