"""The store for one machine."""

import os
from pathlib import Path
from weakref import WeakValueDictionary

from stepwell.stores.protocol import Clock
from stepwell.stores.sql.database import Database
from stepwell.stores.sql.store import SqlStore
from stepwell.stores.sqlite.database import FileDatabase, MemoryDatabase
from stepwell.stores.sqlite.dispatch import RowDispatch
from stepwell.stores.sqlite.presence import FilePresence, Presence

_shared: "WeakValueDictionary[tuple[int, Path], SqliteStore]" = WeakValueDictionary()


class SqliteStore(SqlStore):
    def __init__(self, database: Database, presence: Presence, clock: Clock) -> None:
        super().__init__(database, RowDispatch(database, presence, clock), clock)

    @classmethod
    def in_memory(cls, clock: Clock | None = None) -> "SqliteStore":
        return cls(MemoryDatabase(), Presence(), clock or Clock())

    @classmethod
    def at(cls, location: str, clock: Clock | None = None) -> "SqliteStore":
        """One store for each file in each process, so that all of its runs share commits."""
        path = Path(location).expanduser().resolve()
        store = cls(FileDatabase(path), FilePresence(Path(f"{path}-holders")), clock or Clock())
        return _shared.setdefault((os.getpid(), path), store)
