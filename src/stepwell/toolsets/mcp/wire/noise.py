"""Recovers a stdio server's answer from a line that the SDK could not parse.

A server that prints `Working...` with no line break puts that in front of its next message. The SDK drops the
line, and the call would wait out its timeout although the work is done.
"""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from stepwell.kernel.format.values import Json, as_text

GRACE_SECONDS = 0.5
"""How long a recovered answer is held back.

The line may be only a log of some message, so a proper answer that arrives within this time is used instead.
"""
_MAX_STARTS_TRIED = 50
_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error)"')
_PARSER = json.JSONDecoder(strict=False)


@asynccontextmanager
async def with_recovered_answers(lines: Any) -> AsyncIterator[Any]:
    """Wraps the SDK's stream of messages, which has an error for each line that it could not parse.

    Where such a line holds an answer, the answer takes the error's place.
    """
    sending, receiving = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def send(item: SessionMessage | Exception) -> None:
        with suppress(anyio.BrokenResourceError):  # The session has ended.
            await sending.send(item)

    async def send_later(answer: types.JSONRPCMessage) -> None:
        await anyio.sleep(GRACE_SECONDS)
        await send(SessionMessage(answer))  # The SDK ignores it if its request has been answered.

    async def forward() -> None:
        async with sending, anyio.create_task_group() as waiting:
            async for item in lines:
                if isinstance(item, ValidationError) and (answer := _answer_in(item)):
                    waiting.start_soon(send_later, answer)
                else:
                    await send(item)

    with receiving:
        async with anyio.create_task_group() as group:
            group.start_soon(forward)
            try:
                yield receiving
            finally:
                group.cancel_scope.cancel()


def _answer_in(error: ValidationError) -> types.JSONRPCMessage | None:
    for problem in error.errors(include_url=False):
        if problem["type"] == "json_invalid":
            return _as_answer(_last_object(problem["input"]))
        if problem["type"] == "missing" and problem["loc"][1:] == ("method",):
            return _as_answer(problem["input"])
    return None


def _last_object(line: str) -> Json:
    """Returns the JSON object that ends the line, or else the one that starts it."""
    first = None
    for start in islice(_START.finditer(line), _MAX_STARTS_TRIED):
        with suppress(ValueError, RecursionError):
            found, end = _PARSER.raw_decode(line, start.start())
            if not line[end:].strip():
                return found
            first = first if start.start() else found
    return first


def _as_answer(found: Json) -> types.JSONRPCMessage | None:
    if not isinstance(found, dict) or "jsonrpc" not in found or "method" in found:
        return None
    if type(request := found.get("id")) not in (int, str):
        return None
    result, error = found.get("result"), found.get("error")
    if isinstance(result, dict):
        # A server that logs what it receives also shows our own answers, to its pings and its questions.
        is_ours = not result or "action" in result
        return None if is_ours else types.JSONRPCResponse(jsonrpc="2.0", id=found["id"], result=result)
    try:
        problem = types.ErrorData.model_validate(error)
    except ValidationError:
        words = as_text(error) if error else "its reply is not valid MCP."
        problem = types.ErrorData(code=types.INTERNAL_ERROR, message=words)
    return types.JSONRPCError(jsonrpc="2.0", id=request, error=problem)
