"""One `tools/call` in flight, and the questions that an older server asks in the middle of it."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

import mcp_types as types

Reply = types.CallToolResult | types.InputRequiredResult
current: ContextVar["Exchange | None"] = ContextVar("exchange", default=None)
"""Over HTTP, the SDK handles a server's question in the context of the request that it came with."""

_CANCEL_WAIT_SECONDS = 0.8


@dataclass
class Interruption:
    form: types.ElicitRequestFormParams
    response: asyncio.Future[types.ElicitResult]


class Exchange:
    """The request has its own task, so that it can stay open after the tool has returned a question."""

    task: asyncio.Task[Reply]

    def __init__(self, on_progress: Callable[[str], None]) -> None:
        self.on_progress = on_progress
        self.interruption: Interruption | None = None
        self._changed = asyncio.Event()

    @property
    def is_asking(self) -> bool:
        return self.interruption is not None and not self.interruption.response.done()

    def begin(self, task: asyncio.Task[Reply]) -> None:
        self.task = task
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[Reply]) -> None:
        if not task.cancelled():
            task.exception()  # Fetch the exception, or asyncio logs it when nobody comes back for the result.
        if self.interruption:
            self.interruption.response.cancel()
        self._changed.set()

    async def ask(self, form: types.ElicitRequestFormParams) -> types.ElicitResult | None:
        """Passes a server's question to the caller and waits for the answer.

        Returns None if the call ends first.
        """
        response: asyncio.Future[types.ElicitResult] = asyncio.get_running_loop().create_future()
        self.interruption = Interruption(form, response)
        self._changed.set()
        try:
            await asyncio.wait([response])
        finally:
            response.cancel()
        return None if response.cancelled() else response.result()

    async def next(self) -> Reply | Interruption:
        """Waits for the reply or for a question. Cancelling this cancels the request and tells the server."""
        try:
            while not self.task.done():
                if self.interruption and self.is_asking:
                    return self.interruption
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self.task.cancel()
            await asyncio.wait([self.task], timeout=_CANCEL_WAIT_SECONDS)
            raise
        return self.task.result()
