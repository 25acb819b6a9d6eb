"""Counts the users of a database, and opens and closes it off the event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class ReferenceCounted:
    """A resource that starts when its first user opens it, and stops when its last user closes it."""

    def __init__(self, guard: threading.Lock) -> None:
        self._guard, self._users = guard, 0

    def _start(self) -> None:
        raise NotImplementedError

    def _stop(self) -> None:
        raise NotImplementedError

    async def open(self) -> None:
        opening = in_own_thread(self._open)
        try:
            await asyncio.wrap_future(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(lambda done: None if done.exception() else in_own_thread(self._close))
            raise

    async def close(self) -> None:
        await asyncio.wrap_future(in_own_thread(self._close))

    def _open(self) -> None:
        with self._guard:
            if not self._users:
                self._start()
            self._users += 1

    def _close(self) -> None:
        with self._guard:
            self._users -= 1
            if not self._users:
                self._stop()


def in_own_thread(work: Callable[[], T]) -> Future[T]:
    """Run the work on a new daemon thread.

    The work goes on if its caller is cancelled, but does not keep the process from ending. The loop's own
    executor is not used, because the application may have filled it with callers that wait for us.
    """
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result = work()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    threading.Thread(target=run, name="stepwell-store", daemon=True).start()
    return outcome
