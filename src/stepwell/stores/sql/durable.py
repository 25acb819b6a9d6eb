"""The base of the stores that outlive their process.

Such a store is found by a name that may be mistyped, so opening it only reads. It is created by the first
write that starts work, and upgraded by the first write of any kind. So a wrong name leaves nothing behind,
and reading a backup does not change it.
"""

import asyncio
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from enum import Enum, auto
from typing import Any, TypeVar

from stepwell.errors import NotFound, StoreError
from stepwell.stores.protocol import Batch, Caps, Claim, Clock, Dump, ThreadView
from stepwell.stores.sql.database import Dispatch, Work
from stepwell.stores.sql.moment import Read
from stepwell.stores.sql.opening import ReferenceCounted
from stepwell.stores.sql.store import SqlStore

T = TypeVar("T")
WAIT_AFTER_GRACE_SECONDS = 0.5
"""How long a read or write may still wait when a runtime that is closing has used up its grace."""


class Stage(Enum):
    ABSENT = auto()
    READABLE = auto()
    WRITABLE = auto()


class DurableDatabase(ReferenceCounted):
    _threads: ThreadPoolExecutor

    def __init__(self, name: str, guard: threading.Lock) -> None:
        super().__init__(guard)
        self.name = name
        self._preparing: Future[None] | None = None
        self._grace_ends: list[float] = []

    @property
    def stage(self) -> Stage:
        raise NotImplementedError

    def _refresh_stage(self) -> None:
        """Update `stage` from what is stored now. This and `_make_writable` run on one of `_threads`."""
        raise NotImplementedError

    def _make_writable(self) -> None:
        """Create or upgrade the tables, if that is needed."""
        raise NotImplementedError

    async def read(self, work: Work[T]) -> T:
        raise NotImplementedError

    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T:
        raise NotImplementedError

    def moment(self) -> AbstractAsyncContextManager[Read[Any]]:
        raise NotImplementedError

    async def scrub(self) -> None:
        raise NotImplementedError

    def _require_open(self) -> None:
        if not self._users:
            raise StoreError(f"The store at {self.name} is closed. Use the runtime inside its `async with`.")

    async def exists(self) -> bool:
        self._require_open()
        if self.stage is Stage.WRITABLE:
            return True
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._exists_now)

    def _exists_now(self) -> bool:
        """`stage` is read on the thread that changes it, since it is `ABSENT` while that thread
        reconnects."""
        self._refresh_stage()
        return self.stage is not Stage.ABSENT

    async def require(self) -> None:
        if not await self.exists():
            raise NotFound(
                f"There is no store at {self.name}. Check its name. A store is made by the first run in it, "
                "or by `stepwell migrate`."
            )

    async def prepare(self, *, create: bool) -> None:
        self._require_open()
        if self.stage is Stage.WRITABLE:
            return
        if not create and not self._under_way():
            await self.require()
        # Callers share one attempt. Otherwise each would wait out the same lock in turn.
        preparing = self._preparing = self._under_way() or self._threads.submit(self._make_writable)
        await asyncio.shield(asyncio.wrap_future(preparing))

    def _under_way(self) -> Future[None] | None:
        return self._preparing if self._preparing and not self._preparing.done() else None

    @contextmanager
    def closing(self, grace_seconds: float) -> Iterator[None]:
        self._grace_ends.append(end := time.monotonic() + grace_seconds)
        try:
            yield
        finally:
            self._grace_ends.remove(end)

    def should_stop_waiting(self, waited_seconds: float) -> bool:
        """Return whether a read or write should stop waiting, because a closing runtime is out of time.

        Only a runtime that has overrun its grace period counts, so one that closes promptly does not cut
        short the waits of another runtime that shares the store.
        """
        overdue = time.monotonic() - WAIT_AFTER_GRACE_SECONDS
        return waited_seconds > WAIT_AFTER_GRACE_SECONDS and any(end < overdue for end in [*self._grace_ends])


class DurableStore(SqlStore):
    def __init__(self, database: DurableDatabase, dispatch: Dispatch, clock: Clock) -> None:
        super().__init__(database, dispatch, clock)
        self._durable = database

    def closing(self, grace_seconds: float) -> AbstractContextManager[None]:
        return self._durable.closing(grace_seconds)

    async def require(self) -> None:
        await self._durable.require()

    async def prepare(self) -> None:
        await self._durable.prepare(create=True)

    async def _register_holder(self, holder: str) -> None:
        """Show other processes that this holder is alive.

        That takes a write, so it is not done in `join`, but only once the holder looks for work.
        """
        raise NotImplementedError

    async def claim(self, thread: str, holder: str) -> Claim | None:
        await self._durable.prepare(create=False)
        await self._register_holder(holder)
        return await super().claim(thread, holder)

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        await self.prepare()
        await self._register_holder(holder)
        return await super().due(holder, agents, limit, skip)

    async def commit(self, batch: Batch) -> bool:
        if (
            batch.new_threads
            or batch.remembered
            or batch.granted
            or batch.rescheduled
            or (batch.deposit and batch.deposit.is_import)
        ):
            await self.prepare()
        return await super().commit(batch)

    async def load(self, *dumps: Dump, capped: Caps | None = None, source: ThreadView | None = None) -> None:
        await self.prepare()
        await super().load(*dumps, capped=capped, source=source)
