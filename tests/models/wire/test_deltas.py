import asyncio
import json
import socket
from contextlib import ExitStack

import pytest

from stepwell.models import Delta, ModelError
from stepwell.models.wire import pacing
from stepwell.models.wire.events import Event, ServerSentEvents
from tests.models.helpers import request
from tests.support.model_server import DONE, chunk, stream


def in_one_write(*events):
    return b"".join(f"data: {json.dumps(each)}\n\n".encode() for each in events)


def call(index, arguments, name=None):
    return chunk(tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}}])


async def test_neighbouring_deltas_of_one_read_are_joined(server, model):
    words = [chunk(reasoning="Hm"), chunk(reasoning="."), chunk(content="A"), chunk(content="b")]
    calls = [call(0, "{", "one"), call(0, "}"), call(1, "{}", "two")]
    server.script(stream(in_one_write(*words, *calls, chunk("stop")), DONE))
    heard = []
    await model.respond(request(), heard.append)
    arguments = [Delta("{}", "arguments", 0, "one"), Delta("{}", "arguments", 1, "two")]
    assert heard == [Delta("Hm.", "reasoning"), "Ab", *arguments]


async def test_deltas_before_an_error_in_the_same_read_are_passed_on(server, model):
    server.script(stream(in_one_write(chunk(content="Hel"), {"error": {"message": "It broke."}})))
    heard = []
    with pytest.raises(ModelError, match="It broke"):
        await model.respond(request(), heard.append)
    assert heard == ["Hel"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_events_are_the_same_wherever_the_bytes_are_cut(line_end):
    text = (
        "\ufeffevent:a\ndata: é\ndata\ndata:  b:c\n\n: ping\n\nid: 1\n\nevent: error\n\ndata: d\n\ndata: cut"
    )
    body = text.replace("\n", line_end).encode()
    for cut in range(len(body)):
        splitter = ServerSentEvents()
        events = [*splitter.split(body[:cut]), *splitter.split(body[cut:])]
        assert events == [Event("a", "é\n\n b:c"), Event("error", ""), Event("message", "d")]


@pytest.mark.skipif(not pacing._CAN_HOLD, reason="only Linux holds reads back")
async def test_only_a_fast_stream_is_held_and_the_hold_ends_by_itself(monkeypatch):
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        theirs, _ = listener.accept()
    with ours, theirs:
        ours.setblocking(False)
        pacer, start = pacing.Pacer(ours), loop.time()

        def is_held_after(seconds, delta_count):
            with monkeypatch.context() as patch:
                patch.setattr(loop, "time", lambda: start + seconds - 2)
                pacer.after_read(delta_count)
            return ours.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) > 1

        assert not is_held_after(0, 50), "the first deltas"
        assert not is_held_after(0.002, 50), "a reply that may be about to end"
        assert not is_held_after(1, 30), "a slow stream"
        assert is_held_after(1.001, 1)
        theirs.send(b"the last word")
        reader, writer = await asyncio.open_connection(sock=ours.dup())
        assert await reader.read(100) == b"the last word"
        assert ours.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) == 1
        with ExitStack() as crowd:
            assert not is_held_after(1.021, 1), "an ordinary stream"
            for _ in range(pacing._CROWD):
                crowd.enter_context(pacing.Pacer(None))
            assert is_held_after(1.041, 1), "the same among many"
        writer.close()
