"""Runs transactions on SQLite without stalling the event loop."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet, ref

from stepwell.stores.sql.durable import DurableDatabase, Stage
from stepwell.stores.sql.grouping import GroupWriter, Job
from stepwell.stores.sql.moment import Read, on_own_thread
from stepwell.stores.sqlite import checking, schema
from stepwell.stores.sqlite.connection import SqliteConnection, Work, connect, transact
from stepwell.stores.sqlite.failures import code_of, failure
from stepwell.stores.sqlite.file import StoreFile

T = TypeVar("T")
_FAULTS = (sqlite3.Error, OSError, UnicodeDecodeError)  # Damaged text raises UnicodeDecodeError.
_QUICK_SECONDS = 0.003
_QUICK_COMMITS_NEEDED = 2
_ALONE_SECONDS = 0.01
_AFTER_SLOW_GLANCE_SECONDS = 1.0
_opening = threading.Lock()
_open_databases: "WeakSet[FileDatabase]" = WeakSet()


def _before_fork() -> None:
    """Wait until no transaction is under way.

    A child would inherit SQLite's note that one is under way, and wait for it for ever.
    """
    _opening.acquire()
    for database in _open_databases:
        database.lock.acquire()


def _after_fork() -> None:
    for database in _open_databases:
        database.lock.release()
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class MemoryDatabase:
    """A database in memory, which lasts as long as this object.

    Nothing here waits, so all work runs on the event loop.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.connection = connect(":memory:")
        schema.require_fts5()
        transact(self.connection, "BEGIN", schema.create)

    def __del__(self) -> None:
        self.connection.close()

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def scrub(self) -> None: ...

    async def read(self, work: Work[T]) -> T:
        return self.read_now(work)

    def read_now(self, work: Work[T]) -> T:
        with self._lock:
            return work(self.connection)

    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T:
        with self._lock:
            return transact(self.connection, "BEGIN", work)

    @asynccontextmanager
    async def moment(self) -> AsyncIterator[Read[Any]]:
        async def read(work: Work[T]) -> T:
            return work(copy)

        with closing(connect(":memory:")) as copy:
            with self._lock:
                self.connection.backup(copy)
            yield read


@cache
def empty_database() -> MemoryDatabase:
    """Return the database that is read in place of a store that does not exist yet."""
    return MemoryDatabase()


class FileDatabase(DurableDatabase):
    """Reads run on one thread. Writes run on another, which commits all waiting writes together.

    Handing a write to that thread costs as much as a commit. So a lone writer commits on the event loop
    instead, but only while recent commits were quick and the file is not locked. So does a small read.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _opening)
        self.path, self._file = path, StoreFile(path, self.should_stop_waiting)
        self.lock = self._file.lock
        self._quick_commits = {True: 0, False: 0}
        self._last_task: ref[asyncio.Task[Any]] | None = None
        self._last_write = self._glance_from = 0.0
        self._has_repeated = False

    @property
    def stage(self) -> Stage:
        return self._file.stage

    def _refresh_stage(self) -> None:
        self._file.refresh_stage()

    def _make_writable(self) -> None:
        self._file.make_writable()

    def _start(self) -> None:
        schema.require_fts5()
        self._refresh_stage()
        self._threads = ThreadPoolExecutor(1, "stepwell-read")
        self._group = GroupWriter(self._commit_group)
        _open_databases.add(self)

    def _stop(self) -> None:
        with self.closing(0):  # No user is left to wait for the work on these threads.
            self._group.close()
            self._threads.shutdown()
        _open_databases.discard(self)
        self._file.close()

    async def read(self, work: Work[T]) -> T:
        self._require_open()
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read, work)

    async def glance(self, work: Work[T]) -> T:
        """Read on the event loop, unless a write is under way or such a read was slow a moment ago."""
        started = time.monotonic()
        if self._users and started >= self._glance_from and self.lock.acquire(blocking=False):
            try:
                with suppress(*_FAULTS):  # The usual path waits, or says what is wrong.
                    if self._file.is_sound():
                        return self._file.read_as_writer(work)
            finally:
                self.lock.release()
                if (now := time.monotonic()) - started >= _QUICK_SECONDS:
                    self._glance_from = now + _AFTER_SLOW_GLANCE_SECONDS
        return await self.read(work)

    def _read(self, work: Work[T]) -> T:
        try:
            return self._file.read(work) if self._file.before_reading() else empty_database().read_now(work)
        except _FAULTS as error:
            raise failure("read", self.path, error) from error

    @asynccontextmanager
    async def moment(self) -> AsyncIterator[Read[Any]]:
        self._require_open()
        is_there = await asyncio.get_running_loop().run_in_executor(self._threads, self._file.before_reading)
        async with on_own_thread(self._long_read()) if is_there else empty_database().moment() as read:
            yield read

    @contextmanager
    def _long_read(self) -> Iterator[SqliteConnection]:
        try:
            with self._file.long_read() as connection:
                yield connection
        except _FAULTS as error:
            raise failure("read", self.path, error) from error

    async def check(self) -> list[str]:
        await self.require()
        async with self.moment() as read:
            connection = await read(lambda connection: connection)
            try:
                found: list[str] = await read(partial(checking.problems, path=self.path))
            except asyncio.CancelledError:
                connection.interrupt()  # Checking a large file takes minutes.
                raise
        return found

    async def scrub(self) -> None:
        """Empty the log, which still holds old copies of pages.

        If another process is reading, they go at a later checkpoint. A stale copy of a row that SQLite once
        moved may stay in the file until `VACUUM`.
        """
        # This runs on the reader's thread, so that no read of our own is in the way.
        if self._users and self.stage is Stage.WRITABLE:
            await asyncio.get_running_loop().run_in_executor(self._threads, self._file.scrub)

    async def purge(self) -> bool:
        await self.prepare(create=False)
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._file.purge)

    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T:
        if self._file.stage is not Stage.WRITABLE or not self._users:
            await self.prepare(create=False)
        alone = self._is_alone(sync)
        quick = self._quick_commits[sync] >= _QUICK_COMMITS_NEEDED and not large
        if alone and quick and self._group.is_idle() and self.lock.acquire(blocking=False):
            try:
                return self._commit(work, sync)
            except _FAULTS as error:
                if code_of(error) != sqlite3.SQLITE_BUSY:
                    raise failure("write to", self.path, error) from error
            finally:
                self.lock.release()
        result: T = await self._group.submit((work, sync))
        return result

    def _is_alone(self, sync: bool) -> bool:
        """Guess that no other task is about to write, and note this write for the next guess."""
        task, now = asyncio.current_task(), time.monotonic()
        last = self._last_task() if self._last_task else None
        is_quiet, self._last_write = now - self._last_write > _ALONE_SECONDS, now
        if task is last:
            self._has_repeated = True
            return True
        # A run passes from its sender's task to its session's. But in a burst of senders, each of which
        # writes once and ends, all should share a sync.
        is_next = (last is None or last.done()) and (self._has_repeated or not sync)
        self._last_task, self._has_repeated = ref(task) if task else None, False
        return is_quiet or is_next

    def _commit(self, work: Work[T], sync: bool) -> T:
        started = time.monotonic()
        result = self._file.commit(work, sync)
        quick = time.monotonic() - started < _QUICK_SECONDS
        self._quick_commits[sync] = self._quick_commits[sync] + 1 if quick else 0
        return result

    def _commit_group(self, jobs: list[Job[tuple[Work[Any], bool]]]) -> None:
        def work(connection: SqliteConnection) -> None:
            # Nearly always every job succeeds, so savepoints are used only after one has failed.
            try:
                for job in jobs:
                    job.result, job.error = job.task[0](connection), None
            except sqlite3.OperationalError:
                raise  # SQLite may have rolled back the whole transaction.
            except Exception:
                connection.execute("ROLLBACK")
                connection.execute("BEGIN IMMEDIATE")
                one_by_one(connection)

        def one_by_one(connection: SqliteConnection) -> None:
            for job in jobs:
                connection.execute("SAVEPOINT job")
                try:
                    job.result, job.error = job.task[0](connection), None
                except sqlite3.OperationalError:
                    raise
                except Exception as error:
                    job.error = failure("write to", self.path, error) if isinstance(error, _FAULTS) else error
                    connection.execute("ROLLBACK TO job")
                connection.execute("RELEASE job")

        try:
            with self.lock:
                self._file.retry_while_busy(lambda: self._commit(work, any(job.task[1] for job in jobs)))
        except Exception as error:
            failed = failure("write to", self.path, error)
            for job in jobs:
                job.error = failed
