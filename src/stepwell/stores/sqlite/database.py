"""Runs transactions on SQLite without stalling the event loop."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from stepwell.errors import StoreError
from stepwell.stores.sql.grouping import GroupWriter, Job
from stepwell.stores.sql.moment import Read, on_own_thread
from stepwell.stores.sql.opening import Shared
from stepwell.stores.sqlite import schema
from stepwell.stores.sqlite.connection import SqliteConnection
from stepwell.stores.sqlite.log import LogExtender
from stepwell.stores.sqlite.pins import Pins

T = TypeVar("T")
Work = Callable[[SqliteConnection], T]

LOCK_TIMEOUT_SECONDS = 30.0
_QUICK_SECONDS = 0.003
_PROOF_COMMITS = 2
_ALONE_SECONDS = 0.01
_opening = threading.Lock()
_open_databases: "WeakSet[FileDatabase]" = WeakSet()


def _before_fork() -> None:
    """A child would inherit SQLite's note that a transaction is under way, and wait for it for ever."""
    _opening.acquire()
    for database in _open_databases:
        database.lock.acquire()


def _after_fork() -> None:
    for database in _open_databases:
        database.lock.release()
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _connect(target: str | Path, timeout_seconds: float) -> SqliteConnection:
    return sqlite3.connect(
        target,
        timeout=timeout_seconds,
        isolation_level=None,
        check_same_thread=False,
        factory=SqliteConnection,
    )


def _transact(connection: SqliteConnection, begin: str, work: Work[T]) -> T:
    connection.execute(begin)
    try:
        result = work(connection)
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
    return result


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _patiently(attempt: Callable[[], T]) -> T:
    """SQLite's own waiting backs off to a tenth of a second, which starves a process under load."""
    deadline, pause = time.monotonic() + LOCK_TIMEOUT_SECONDS, 0.0005
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 0.01)


class MemoryDatabase:
    """Nothing here waits, so it all runs on the event loop. It lasts as long as this object."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.connection = _connect(":memory:", 0)
        schema.require_fts5()
        _transact(self.connection, "BEGIN", schema.create)

    def __del__(self) -> None:
        self.connection.close()

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def scrub(self) -> None: ...

    async def read(self, work: Work[T]) -> T:
        with self._lock:
            return work(self.connection)

    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T:
        with self._lock:
            return _transact(self.connection, "BEGIN", work)

    @asynccontextmanager
    async def moment(self) -> AsyncIterator[Read[Any]]:
        async def read(work: Work[T]) -> T:
            return work(copy)

        with closing(_connect(":memory:", 0)) as copy:
            with self._lock:
                self.connection.backup(copy)
            yield read


class FileDatabase(Shared):
    """Writes go to one thread, which commits all that are waiting together.

    The hop to that thread costs as much as a commit, so a lone writer commits on the event loop
    instead, but only while commits prove quick and the file is not locked.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        super().__init__(_opening)
        self.lock = threading.Lock()
        self._pins: Pins | None = None
        self._log = LogExtender(path)
        self._synced: bool | None = None
        self._quick_commits = {True: 0, False: 0}
        self._last_task, self._last_write = 0, 0.0

    def _start(self) -> None:
        try:
            self._connect()
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot open the store at {self.path}: {error}. "
                "Give the path of a file in a folder that this user can write to."
            ) from error
        self._readers = ThreadPoolExecutor(1, "stepwell-read")
        self._group = GroupWriter(self._commit_group)
        _open_databases.add(self)

    def _connect(self) -> None:
        schema.require_fts5()
        empty = schema.prepare(self.path, LOCK_TIMEOUT_SECONDS)
        self._writer, self._synced = _connect(self.path, 0), None
        try:
            for pragma in ("journal_mode = WAL", "fullfsync = ON", "secure_delete = ON"):
                _patiently(lambda: self._writer.execute(f"PRAGMA {pragma}").fetchall())  # noqa: B023
            if empty:
                _patiently(lambda: self._commit(schema.create, sync=True))
            _patiently(lambda: self._writer.execute("SELECT count(*) FROM meta").fetchall())
            self._pins = Pins(self.path)
            self._reader = _connect(self.path, LOCK_TIMEOUT_SECONDS)
        except BaseException:
            self._disconnect()
            raise

    def _stop(self) -> None:
        self._group.close()
        self._readers.shutdown()
        _open_databases.discard(self)
        self._reader.close()
        self._disconnect()

    def _disconnect(self) -> None:
        pins, self._pins = self._pins, None
        if pins:
            pins.release()
        self._writer.close()
        if pins:
            pins.close()

    def _failure(self, verb: str, error: BaseException) -> StoreError:
        remedy = (
            "Another process keeps it locked." if "locked" in str(error) else "Check the disk and its space."
        )
        failure = StoreError(f"Cannot {verb} the store at {self.path}: {error}. {remedy}")
        failure.__cause__ = error
        return failure

    def _require_open(self) -> None:
        if not self._users:
            raise StoreError(f"The store at {self.path} is closed. Use the runtime inside its `async with`.")

    async def read(self, work: Work[T]) -> T:
        self._require_open()
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._readers, _transact, self._reader, "BEGIN", work)
        except (sqlite3.Error, OSError) as error:
            raise self._failure("read", error) from error

    def moment(self) -> AbstractAsyncContextManager[Read[Any]]:
        self._require_open()
        return on_own_thread(self._long_read())

    @contextmanager
    def _long_read(self) -> Iterator[SqliteConnection]:
        try:
            with closing(_connect(self.path, LOCK_TIMEOUT_SECONDS)) as connection:
                connection.execute("BEGIN")
                connection.execute("SELECT count(*) FROM meta").fetchall()  # The first read fixes the moment.
                yield connection
        except sqlite3.Error as error:
            raise self._failure("read", error) from error

    async def scrub(self) -> None:
        """The log still holds old pages. If another process is reading, they go at a later checkpoint.

        A stale copy of a row that SQLite once moved may stay until `VACUUM`.
        """

        def truncate_log() -> None:
            with self.lock, suppress(sqlite3.Error):
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

        # On the reader's thread, so that no read of our own is in the way.
        if self._users:
            await asyncio.get_running_loop().run_in_executor(self._readers, truncate_log)

    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T:
        self._require_open()
        task, now = id(asyncio.current_task()), time.monotonic()
        alone = task == self._last_task or now - self._last_write > _ALONE_SECONDS
        self._last_task, self._last_write = task, now
        quick = self._quick_commits[sync] >= _PROOF_COMMITS and not large
        if alone and quick and self._group.is_idle() and self.lock.acquire(blocking=False):
            try:
                return self._commit(work, sync)
            except (sqlite3.Error, OSError) as error:
                if not (isinstance(error, sqlite3.Error) and _is_busy(error)):
                    raise self._failure("write to", error) from error
            finally:
                self.lock.release()
        result: T = await self._group.submit((work, sync))
        return result

    def _commit(self, work: Work[T], sync: bool) -> T:
        started = time.monotonic()
        # The commit itself must be the synced one: an empty transaction afterwards syncs nothing.
        if sync is not self._synced:
            self._writer.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            self._synced = sync
        if pins := self._pins:
            pins.begin_writing()
        try:
            result = _transact(
                self._writer, "BEGIN IMMEDIATE", partial(self._extend_log, work) if sync else work
            )
        finally:
            if pins:
                pins.end_writing()
        quick = time.monotonic() - started < _QUICK_SECONDS
        self._quick_commits[sync] = self._quick_commits[sync] + 1 if quick else 0
        return result

    def _extend_log(self, work: Work[T], connection: SqliteConnection) -> T:
        self._log.before_sync()
        return work(connection)

    def _commit_group(self, jobs: list[Job[tuple[Work[Any], bool]]]) -> None:
        def work(connection: SqliteConnection) -> None:
            # Nearly always all succeed, so savepoints are paid for only when one has not.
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
                    job.error = (
                        self._failure("write to", error) if isinstance(error, sqlite3.Error) else error
                    )
                    connection.execute("ROLLBACK TO job")
                connection.execute("RELEASE job")

        try:
            with self.lock:
                _patiently(lambda: self._commit(work, any(job.task[1] for job in jobs)))
        except Exception as error:
            for job in jobs:
                job.error = self._failure("write to", error)
