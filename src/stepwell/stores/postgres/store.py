"""The store for several machines."""

import os
from weakref import WeakValueDictionary

from stepwell.stores.postgres import steps
from stepwell.stores.postgres.address import Address, parse
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.stores.postgres.dispatch import JobDispatch
from stepwell.stores.postgres.hints import Notifications
from stepwell.stores.protocol import Batch, Clock
from stepwell.stores.sql.store import SqlStore

_shared: "WeakValueDictionary[tuple[int, Address], PostgresStore]" = WeakValueDictionary()


class PostgresStore(SqlStore):
    def __init__(self, address: Address, clock: Clock) -> None:
        self._postgres = database = PostgresDatabase(address)
        super().__init__(database, JobDispatch(database, clock), clock)
        self.hints = Notifications(database)

    @classmethod
    def at(cls, url: str, clock: Clock | None = None) -> "PostgresStore":
        """One store for each address in each process, so that all of its runs share a pool."""
        address = parse(url)
        return _shared.setdefault((os.getpid(), address), cls(address, clock or Clock()))

    async def commit(self, batch: Batch) -> bool:
        if (append := steps.only_records(batch)) and await self._postgres.append(append):
            return False
        return await super().commit(batch)
