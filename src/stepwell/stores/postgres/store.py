"""The store for several machines."""

import os
from weakref import WeakValueDictionary

from stepwell.stores.postgres import steps
from stepwell.stores.postgres.address import Address, parse
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.stores.postgres.dispatch import JobDispatch
from stepwell.stores.postgres.hints import Notifications
from stepwell.stores.protocol import Batch, Clock, Conflict
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.store import SqlStore

_shared: "WeakValueDictionary[tuple[int, Address], PostgresStore]" = WeakValueDictionary()
_HEAD = (
    "SELECT (SELECT coalesce(max(seq), 0) FROM journal WHERE thread = t.key) FROM threads t "
    "WHERE id = ? AND epoch = ?"
)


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

    def _commit(self, db: Connection, batch: Batch) -> bool:
        if (append := batch.append) and append.entries:
            # A standby that was promoted may lack the journal's end, and a holder must not write past a gap.
            row = db.execute(_HEAD, (append.thread, append.epoch)).fetchone()
            if row and row[0] != append.entries[0].seq - 1:
                raise Conflict(f"the journal of thread {append.thread} ends at {row[0]}")
        return super()._commit(db, batch)
