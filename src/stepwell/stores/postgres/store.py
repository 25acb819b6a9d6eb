"""The store for several machines."""

import os
from weakref import WeakValueDictionary

from stepwell.stores.postgres import requests, steps
from stepwell.stores.postgres.address import Address, parse
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.stores.postgres.dispatch import JobDispatch
from stepwell.stores.postgres.hints import Notifications
from stepwell.stores.protocol import Batch, Claim, Clock
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.durable import DurableStore, Stage

_shared: "WeakValueDictionary[tuple[int, Address], PostgresStore]" = WeakValueDictionary()


class PostgresStore(DurableStore):
    def __init__(self, address: Address, clock: Clock) -> None:
        self.url = address.name
        self._postgres = database = PostgresDatabase(address, clock)
        self._jobs = JobDispatch(database, clock)
        super().__init__(database, self._jobs, clock)
        self.hints = Notifications(database)

    @classmethod
    def at(cls, url: str, clock: Clock | None = None) -> "PostgresStore":
        """Return this process's one store for the address, so that all of its runs share a pool."""
        address = parse(url)
        return _shared.setdefault((os.getpid(), address), cls(address, clock or Clock()))

    async def _register_holder(self, holder: str) -> None:
        await self._jobs.register()

    async def replicate(self) -> None:
        await self._postgres.replicate()

    async def _claim(self, thread: str, holder: str) -> Claim | None:
        return await self._postgres.claim(thread, holder) or await super()._claim(thread, holder)

    def _write_batch(self, batch: Batch, db: Connection) -> bool:
        if requests.is_plain(batch) and requests.send(db, batch, self.clock.now()):
            return False
        return super()._write_batch(batch, db)

    async def _commit(self, batch: Batch) -> bool:
        if (append := steps.as_append(batch)) and await self._postgres.append(append):
            return append.release != "no"
        if batch.sent and self._postgres.stage is Stage.WRITABLE:
            # The sender may claim the thread later. By then, only its own heartbeats can tell it that there
            # was an outage, so they start now.
            await self._jobs.register()
        return await super()._commit(batch)
