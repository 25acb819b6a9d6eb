"""The protocol's messages as lines on a pair of files.

The SDK's own transport takes `sys.stdin` and `sys.stdout`, which tools may use, and has no limit on a line.
"""

import asyncio
import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO, TypeVar

from acp import RequestError

from stepwell.kernel.format.values import cleaned

T = TypeVar("T")
MAX_LINE_BYTES = 70_000_000
"""A file of the largest size fits, in base64."""
_LEADING_ID = re.compile(
    rb'\s*\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*"id"\s*:\s*(0|[1-9][0-9]{0,17}|"[\w-]*")\s*,'
)


class _Blocking:
    """Makes calls in order on a daemon thread, so that a pipe which is stuck cannot delay an exit."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def call(self, function: Callable[[], T]) -> T:
        outcome: asyncio.Future[T] = self._loop.create_future()
        self._calls.put((function, outcome))
        return await outcome

    def stop(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            for function, outcome in iter(self._calls.get, None):
                try:
                    settle, value = outcome.set_result, function()
                except OSError as error:
                    settle, value = outcome.set_exception, ConnectionError(f"The editor has gone: {error}")
                self._loop.call_soon_threadsafe(_unless_cancelled, outcome, settle, value)


def _unless_cancelled(outcome: asyncio.Future[Any], settle: Callable[[Any], None], value: object) -> None:
    if not outcome.cancelled():
        settle(value)


class Lines:
    """A transport for the SDK's connection."""

    def __init__(self, reading: BinaryIO, writing: BinaryIO) -> None:
        self._reading, self._writing = reading, writing
        self._reader, self._writer = _Blocking("stepwell-acp-stdin"), _Blocking("stepwell-acp-stdout")

    async def send(self, message: dict[str, Any]) -> None:
        line = json.dumps(message, separators=(",", ":")).encode() + b"\n"
        await self._writer.call(lambda: (self._writing.write(line), self._writing.flush()))

    async def receive(self) -> dict[str, Any] | None:
        with suppress(ConnectionError):
            while line := await self._reader.call(self._read_line):
                try:
                    if line.strip():
                        return _parse(line)
                except RequestError as error:
                    # With its id, the editor stops waiting for the request that was refused.
                    id = json.loads(found[1]) if (found := _LEADING_ID.match(line)) else None
                    await self.send({"jsonrpc": "2.0", "id": id, "error": error.to_error_obj()})
        return None

    async def close(self) -> None:
        """The files stay open, since a thread may be blocked on them."""
        self._reader.stop()
        self._writer.stop()

    def _read_line(self) -> bytes:
        """Of a line that is too long, it keeps one byte more than the limit."""
        line = rest = self._reading.readline(MAX_LINE_BYTES + 1)
        while rest and not rest.endswith(b"\n"):
            rest = self._reading.readline(1_000_000)
        return line


def _parse(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise RequestError(-32600, f"A message may have {MAX_LINE_BYTES:,} bytes. Attach less.")
    try:
        message = cleaned(json.loads(line))
    except (ValueError, RecursionError):
        raise RequestError.parse_error() from None
    if not isinstance(message, dict):
        raise RequestError.invalid_request()
    return message
