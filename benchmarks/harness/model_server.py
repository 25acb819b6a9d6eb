"""A scripted model that streams Chat Completions on loopback, in a process of its own.

The model `steps-N` calls `lookup` N times and then answers. Each call's key holds its turn and how many
messages the request had. The model `clock` answers with the time at which it was asked.

The model `chat` plays the conversation of `subjects/chat/script.py`. Its question ends with a tag, and with
the milliseconds between deltas. `GET /v1/written/TAG` then tells when each word of the answer was written.
"""

import asyncio
import json
import re
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from benchmarks.harness.processes import say, start
from benchmarks.subjects.chat import script as chat
from benchmarks.subjects.script import ANSWER

Json = dict[str, Any]
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_PIECE_CHARACTERS = 2
_CONTENT = "<content>"
_written: dict[str, list[float]] = {}


@asynccontextmanager
async def model_server() -> AsyncIterator[str]:
    async with start("harness.model_server:serve") as child:
        yield f"http://127.0.0.1:{await child.read()}/v1"


async def serve() -> None:
    server = await asyncio.start_server(_converse, "127.0.0.1", 0, backlog=1024)
    say(server.sockets[0].getsockname()[1])
    await server.serve_forever()


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while (head := (await reader.readuntil(b"\r\n\r\n")).lower()).startswith(
            b"post /v1/chat/completions "
        ):
            request = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
            if not request.get("stream"):
                raise ValueError("A subject asked for a reply without streaming.")
            if request["model"] == "chat":
                await _chat(request, writer)
            else:
                # One write, so that what a client reads at a time does not depend on how quick it is.
                writer.write(b"".join(_frames(request, _step(request))))
        times = _written.pop(head.split()[1].decode().removeprefix("/v1/written/"), None)
        status, body = (b"200 OK", json.dumps(times).encode()) if times else (b"404 Not Found", b"")
        writer.write(
            b"HTTP/1.1 %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (status, len(body), body)
        )
    writer.close()


def _step(request: Json) -> list[Json]:
    model, messages = request["model"], request["messages"]
    # Not a count of the results, which a subject may have compacted.
    last = next((x["tool_calls"][0] for x in reversed(messages) if x.get("tool_calls")), None)
    turn = int(json.loads(last["function"]["arguments"])["key"].split()[0]) + 1 if last else 0
    if model == "clock" or turn >= int(model.removeprefix("steps-")):
        return [{"content": str(time.monotonic()) if model == "clock" else ANSWER}]
    return _call(f"call_{turn}_0", "lookup", {"key": f"{turn} {len(messages)}"}, _PIECE_CHARACTERS)


def _call(call_id: str, tool: str, arguments: Json, piece_characters: int) -> list[Json]:
    text, parts = json.dumps(arguments), []
    parts.append({"id": call_id, "type": "function", "function": {"name": tool, "arguments": ""}})
    for offset in range(0, len(text), piece_characters):
        parts.append({"function": {"arguments": text[offset : offset + piece_characters]}})
    return [{"tool_calls": [{"index": 0, **part}]} for part in parts]


async def _chat(request: Json, writer: asyncio.StreamWriter) -> None:
    """A request that lacks a turn, a tool or the right result gets the earlier answer, and so fails."""
    messages = request["messages"]
    said = next(str(x["content"]) for x in reversed(messages) if x["role"] == "user")
    asked = re.search(rf"{re.escape(chat.QUESTION)} (\S+) (\d+)", said)
    earlier = sum(chat.EARLIER_ANSWER.strip() in str(x.get("content")) for x in messages)
    is_whole = (earlier, len(request.get("tools", ()))) == (chat.EARLIER_TURNS, len(chat.TOOLS))
    if asked and is_whole and messages[-1]["role"] == "user":
        frames = _frames(request, _call(f"call_{uuid.uuid4().hex[:16]}", chat.TOOL, chat.ARGUMENTS, 3))
    elif asked and is_whole and chat.result_of(chat.TOOL, **chat.ARGUMENTS) in str(messages[-1]["content"]):
        frames = _frames(request, [{"content": word} for word in chat.WORDS])
    else:
        return writer.write(b"".join(_frames(request, [{"content": chat.EARLIER_ANSWER}])))
    opening, *deltas, ending = frames
    writer.write(opening)
    times = _written[asked[1]] = []
    for delta in deltas:
        await asyncio.sleep(int(asked[2]) / 1000)
        times.append(time.monotonic())
        writer.write(delta)
    return writer.write(ending)


def _frames(request: Json, deltas: list[Json]) -> list[bytes]:
    """The bytes that open the response, those of each delta, and those that end it."""
    common = {"id": f"reply-{uuid.uuid4().hex}", "object": "chat.completion.chunk", "created": 1}

    def frame(data: str) -> bytes:
        event = f"data: {data}\n\n".encode()
        return b"%x\r\n%s\r\n" % (len(event), event)

    def chunk(delta: object, finish: str | None = None) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return json.dumps(common | {"model": request["model"], "choices": choices})

    # Encoding each chunk whole would hold up the other streams while a long answer is prepared.
    before, after = chunk(_CONTENT).split(json.dumps(_CONTENT))
    tokens = sum(30 + len(str(message.get("content") or "")) // 4 for message in request["messages"])
    usage = {"prompt_tokens": tokens, "completion_tokens": len(deltas), "total_tokens": tokens + len(deltas)}
    ending = (
        chunk({}, "tool_calls" if "tool_calls" in deltas[0] else "stop"),
        json.dumps(common | {"model": request["model"], "choices": [], "usage": usage}),
        "[DONE]",
    )
    return [
        _HEAD + frame(chunk({"role": "assistant"})),
        *(frame(before + json.dumps(delta) + after) for delta in deltas),
        b"".join(map(frame, ending)) + b"0\r\n\r\n",
    ]
