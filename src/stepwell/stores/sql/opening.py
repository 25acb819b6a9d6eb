"""Counted opening and closing, off the event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class Shared:
    """Starts with its first user, and stops with its last."""

    def __init__(self, guard: threading.Lock) -> None:
        self._guard, self._users = guard, 0

    def _start(self) -> None:
        raise NotImplementedError

    def _stop(self) -> None:
        raise NotImplementedError

    async def open(self) -> None:
        opening = _off_loop(self._open)
        try:
            await asyncio.shield(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(lambda done: None if done.exception() else self._close())
            raise

    async def close(self) -> None:
        await asyncio.shield(_off_loop(self._close))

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


def _off_loop(work: Callable[[], None]) -> asyncio.Future[None]:
    """Not the loop's own executor, which the application may have filled with callers that wait for us."""
    pool = ThreadPoolExecutor(1, "stepwell-open")
    try:
        return asyncio.get_running_loop().run_in_executor(pool, work)
    finally:
        pool.shutdown(wait=False)
