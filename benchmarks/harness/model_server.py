"""A scripted model that streams Chat Completions on loopback, in a process of its own.

The model `steps-N` calls `lookup` N times and then answers. Each call's key holds its turn and how many
messages the request had. The model `clock` answers with the time at which it was asked.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from benchmarks.harness.processes import say, start
from benchmarks.subjects.script import ANSWER

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_PIECE_CHARACTERS = 2


@asynccontextmanager
async def model_server() -> AsyncIterator[str]:
    async with start("harness.model_server:serve") as child:
        yield f"http://127.0.0.1:{await child.read()}/v1"


async def serve() -> None:
    server = await asyncio.start_server(_converse, "127.0.0.1", 0)
    say(server.sockets[0].getsockname()[1])
    await server.serve_forever()


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            if not head.startswith(b"post /v1/chat/completions "):
                writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                break
            request = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
            if not request.get("stream"):
                raise ValueError("A subject asked for a reply without streaming.")
            events = [
                f"data: {event}\n\n".encode() for event in (*map(json.dumps, _chunks(request)), "[DONE]")
            ]
            # One write, so that what a client reads at a time does not depend on how quick it is.
            writer.write(_HEAD + b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in (*events, b"")))
    writer.close()


def _chunks(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    model, messages = request["model"], request["messages"]
    # Not a count of the results, which a subject may have compacted.
    last = next((x["tool_calls"][0] for x in reversed(messages) if x.get("tool_calls")), None)
    turn = int(json.loads(last["function"]["arguments"])["key"].split()[0]) + 1 if last else 0
    if model == "clock" or turn >= int(model.removeprefix("steps-")):
        deltas, finish = [{"content": str(time.monotonic()) if model == "clock" else ANSWER}], "stop"
    else:
        text = json.dumps({"key": f"{turn} {len(messages)}"})
        calls = [
            {"id": f"call_{turn}_0", "type": "function", "function": {"name": "lookup", "arguments": ""}}
        ]
        for offset in range(0, len(text), _PIECE_CHARACTERS):
            calls.append({"function": {"arguments": text[offset : offset + _PIECE_CHARACTERS]}})
        deltas, finish = [{"tool_calls": [{"index": 0, **call}]} for call in calls], "tool_calls"
    common = {"id": f"reply-{turn}", "object": "chat.completion.chunk", "created": 1, "model": model}
    for delta in ({"role": "assistant"}, *deltas, {}):
        yield {
            **common,
            "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}],
        }
    tokens = 30 * len(messages)
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
    yield {**common, "choices": [], "usage": usage}
