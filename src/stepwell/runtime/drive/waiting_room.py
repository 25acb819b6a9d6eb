"""The threads that this runtime would run, but whose owners are at their cap on concurrency."""

import asyncio
from collections.abc import Callable

from stepwell.runtime.drive.watch import POLL_SECONDS


class WaitingRoom:
    """Only each owner's first thread tries again, so a long queue costs the store no more than a short
    one."""

    def __init__(self, wake: Callable[[str], None], is_at_work: Callable[[str], bool]) -> None:
        self._wake, self._is_at_work = wake, is_at_work
        self._queues: dict[str, dict[str, None]] = {}
        self.owner_by_thread: dict[str, str] = {}

    def add(self, thread: str, owner: str) -> None:
        """A thread that is here already keeps its place."""
        self.owner_by_thread[thread] = owner
        self._queues.setdefault(owner, {})[thread] = None

    def remove(self, thread: str) -> None:
        if (owner := self.owner_by_thread.pop(thread, None)) is not None:
            del self._queues[owner][thread]
            if not self._queues[owner]:
                del self._queues[owner]

    def try_next(self, owner: str | None) -> None:
        for thread in list(self._queues.get(owner or "", ())):
            if not self._is_at_work(thread):
                self._wake(thread)
                return
            self.remove(thread)

    async def serve(self) -> None:
        """Room may be made in another process, so this polls until nobody waits."""
        while self._queues:
            await asyncio.sleep(POLL_SECONDS)
            for owner in list(self._queues):
                self.try_next(owner)

    def clear(self) -> None:
        self._queues.clear()
        self.owner_by_thread.clear()
