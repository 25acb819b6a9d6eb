"""The store for one machine."""

import os
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from stepwell.stores.protocol import Clock
from stepwell.stores.sql.database import Database, Work
from stepwell.stores.sql.durable import DurableStore
from stepwell.stores.sql.store import SqlStore
from stepwell.stores.sqlite.database import FileDatabase, MemoryDatabase
from stepwell.stores.sqlite.dispatch import RowDispatch
from stepwell.stores.sqlite.failures import failure
from stepwell.stores.sqlite.presence import FilePresence, Presence

T = TypeVar("T")
_shared: "WeakValueDictionary[tuple[int, Path], FileStore]" = WeakValueDictionary()


class SqliteStore(SqlStore):
    def __init__(self, database: Database, presence: Presence, clock: Clock) -> None:
        super().__init__(database, RowDispatch(database, presence, clock), clock)

    @classmethod
    def in_memory(cls, clock: Clock | None = None) -> "SqliteStore":
        return cls(MemoryDatabase(), Presence(), clock or Clock())

    @staticmethod
    def at(location: str, clock: Clock | None = None) -> "FileStore":
        """Return this process's one store for the file, so that all of its runs share commits."""
        path = Path(location).expanduser().resolve()
        return _shared.setdefault((os.getpid(), path), FileStore(path, clock or Clock()))


class FileStore(DurableStore):
    def __init__(self, path: Path, clock: Clock) -> None:
        self._file, self._presence = FileDatabase(path), FilePresence(Path(f"{path}-holders"))
        self.path = path
        super().__init__(self._file, RowDispatch(self._file, self._presence, clock), clock)

    async def _register_holder(self, holder: str) -> None:
        try:
            if self._presence.needs_file(holder):
                # If the whole folder is gone, this read raises an error that says so.
                await self._file.read(lambda _: None)
                self._presence.create_file(holder)
        except OSError as error:
            raise failure("lock a file beside", self._file.path, error) from error

    def _glance(self, work: Work[T]) -> Awaitable[T]:
        return self._file.glance(work)

    async def check(self) -> list[str]:
        return await self._file.check()

    async def purge(self) -> bool:
        return await self._file.purge()
