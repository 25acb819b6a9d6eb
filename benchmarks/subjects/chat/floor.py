"""No runtime: aiohttp, `json` and SQLite, with one synced commit before the tool and one at the end."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from benchmarks.subjects.chat.script import INSTRUCTIONS, TOOLS, Chat, Deliver, History

Message = dict[str, Any]
_FIELDS = {"order": {"type": "string"}, "limit": {"type": "integer"}, "archived": {"type": "boolean"}}
_PARAMETERS = {"type": "object", "properties": _FIELDS, "required": ["order"]}
_BY_NAME = {tool.__name__: tool for tool in TOOLS}
_SCHEMAS = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": _PARAMETERS}}
    for name, tool in _BY_NAME.items()
]


async def _read_reply(body: aiohttp.StreamReader, deliver: Deliver) -> Message:
    pieces, calls, unfinished = [], [], b""
    while received := await body.readany():
        *events, unfinished = (unfinished + received).split(b"\n\n")
        for event in events:
            data = event.removeprefix(b"data: ").decode()
            for choice in json.loads(data)["choices"] if data != "[DONE]" else ():
                if text := choice["delta"].get("content"):
                    pieces.append(text)
                    deliver(text)
                for part in choice["delta"].get("tool_calls", ()):
                    if "id" in part:
                        calls.append(part)
                    else:
                        calls[-1]["function"]["arguments"] += part["function"]["arguments"]
    return {"role": "assistant", **({"tool_calls": calls} if calls else {"content": "".join(pieces)})}


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        stored = [{"role": "system", "content": INSTRUCTIONS}]
        stored += [message for row in history.load(thread) for message in json.loads(row)]
        new: list[Message] = [{"role": "user", "content": prompt}]
        while new:
            request = {"model": model, "stream": True, "tools": _SCHEMAS, "messages": stored + new}
            async with session.post(f"{url}/chat/completions", json=request) as response:
                new.append(await _read_reply(response.content, deliver))
            history.add(thread, json.dumps(new))
            stored, new = stored + new, [await _run(call) for call in new[-1].get("tool_calls", ())]

    history = History(path)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield Chat(turn, "thread")


async def _run(call: Message) -> Message:
    result = await _BY_NAME[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": result}
