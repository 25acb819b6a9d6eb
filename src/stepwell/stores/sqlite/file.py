"""The connections to one store's file. Everything here blocks."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stepwell.errors import StoreError
from stepwell.stores.sql.durable import Stage
from stepwell.stores.sql.format import FORMAT_VERSION
from stepwell.stores.sqlite import paths, schema
from stepwell.stores.sqlite.connection import SqliteConnection, Work, connect, transact
from stepwell.stores.sqlite.failures import code_of, failure, sqlite_error
from stepwell.stores.sqlite.locks import FileLocks
from stepwell.stores.sqlite.log import LogExtender

T = TypeVar("T")
LOCK_TIMEOUT_SECONDS = 30.0
MAX_PURGED_BYTES = 250_000_000
"""Rebuilding a larger file would keep every writer waiting for too long."""
_SCRUB_SECONDS = 1.0
_MIXED_FILES_SECONDS = 2.0


class StoreFile:
    """A store's file, and its connections for reading and writing.

    Only one thread at a time may call `read`, `refresh_stage` or `make_writable`. Any thread may call
    `commit` or `read_as_writer` while it holds `lock`.
    """

    def __init__(self, path: Path, should_stop_waiting: Callable[[float], bool]) -> None:
        self.path, self.stage, self.lock = path, Stage.ABSENT, threading.Lock()
        self._parts, self._should_stop_waiting = paths.parts(path), should_stop_waiting
        self._names = [*map(str, self._parts)]
        self._connections = ExitStack()
        self._identities: list[object] = []
        self._is_immutable = self._is_displaced = False
        self._log = LogExtender(path)
        self._synced: bool | None = None

    def refresh_stage(self) -> None:
        """Update `stage`, and connect to the file that is at the path now.

        A process that has not written has nothing to lose, so it follows the path to a file that has replaced
        the old one. A process that has written does not.
        """
        if self.stage is Stage.WRITABLE or (self.stage is Stage.READABLE and self._is_in_place()):
            return
        with self._connecting("open"):
            self._wait_for_matching_files()
            if self.path.exists():
                self._open_to_read()
            else:
                paths.require_folder(self.path)

    def _open_to_read(self) -> None:
        has_log = self._parts.log.exists()
        # SQLite makes a log beside the file even to read it, unless it is told that nobody writes.
        self._is_immutable = not has_log and not paths.is_writable(self.path)
        # A writable connection would merge a leftover log into the file. Where there is no log, a read-only
        # connection would leave a new one behind.
        how = "immutable=1" if self._is_immutable else "mode=ro" if has_log else "mode=rw"
        self._reader = self._connections.enter_context(self._connect(how))
        if self._format(self._reader) is None:
            self._disconnect()
        else:
            self._identities, self.stage = self._identify(), Stage.READABLE

    def make_writable(self) -> None:
        self.refresh_stage()  # This refuses a file that is not ours.
        if self.stage is Stage.WRITABLE:
            return
        is_new, connections = self.stage is Stage.ABSENT, self._connections
        with self._connecting("make" if is_new else "write to"):
            if is_new:
                paths.make(self.path)
            elif not paths.is_writable(self.path):  # Opening it would leave a read-only log behind.
                raise sqlite_error(sqlite3.SQLITE_READONLY, "it is read-only")
            after_closing = connections.enter_context(ExitStack())
            self._writer, self._synced = connections.enter_context(self._connect("mode=rw")), None
            for pragma in ("journal_mode = WAL", "fullfsync = ON", "secure_delete = ON"):
                self.retry_while_busy(lambda: self._writer.execute(f"PRAGMA {pragma}").fetchall())  # noqa: B023
            version = self._format(self._writer)
            self._locks = FileLocks(self.path)
            after_closing.callback(self._locks.close)
            connections.callback(self._locks.release)
            self._is_immutable = self._is_displaced = False
            self._identities = self._identify()
            if version != FORMAT_VERSION:
                upgrade = partial(schema.bring_up_to_date, path=self.path)
                self.retry_while_busy(lambda: self.commit(upgrade, sync=True))
            self._reader = connections.enter_context(self._connect("mode=rw"))
            self.stage = Stage.WRITABLE

    def close(self) -> None:
        if self.stage is Stage.WRITABLE:
            with suppress(StoreError):
                self._require_in_place()
        self._disconnect()

    @contextmanager
    def _connecting(self, verb: str) -> Iterator[None]:
        with self.lock:
            try:
                self._disconnect()
                yield
            except Exception as error:
                self._disconnect()
                raise failure(verb, self.path, error)  # noqa: B904

    def _connect(self, how: str) -> closing[SqliteConnection]:
        return closing(connect(f"{self.path.as_uri()}?{how}"))

    def _disconnect(self) -> None:
        self.stage = Stage.ABSENT
        self._connections.close()

    def _format(self, connection: SqliteConnection) -> int | None:
        return self.retry_while_busy(
            lambda: transact(connection, "BEGIN", partial(schema.inspect, path=self.path))
        )

    def retry_while_busy(self, attempt: Callable[[], T], seconds: float | None = None) -> T:
        """Repeat the attempt while the database is locked, until the time is up.

        SQLite's own waiting is not used. It cannot be interrupted, and it backs off so far that it starves a
        process under load.
        """
        started, pause = time.monotonic(), 0.0005
        while True:
            try:
                return attempt()
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - started
                is_over = waited > (seconds or LOCK_TIMEOUT_SECONDS) or self._should_stop_waiting(waited)
                if code_of(error) != sqlite3.SQLITE_BUSY or is_over:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 0.01)

    # The methods below deal with files that are removed, renamed or replaced while in use.

    def _wait_for_matching_files(self) -> None:
        """Wait until the database and its log belong together, or raise `StoreError`.

        Using another process's log with a new database, or the reverse, would corrupt both.
        """
        deadline = time.monotonic() + _MIXED_FILES_SECONDS
        # The files also seem mixed for a moment while a process opens or closes the store.
        while FileLocks.has_mixed_files(self.path):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Cannot open the store at {self.path}: a process is using it, and one of its files was "
                    "removed, renamed or replaced since. Stop that process first."
                )
            time.sleep(0.005)

    def _identify(self) -> list[object]:
        try:
            found: list[object] = [*map(paths.identity, self._names)]
            return [*found, self.path.stat().st_mtime_ns] if self._is_immutable and found[0] else found
        except OSError as error:
            raise failure("find", self.path, error) from error

    def _is_in_place(self) -> bool:
        return self._identify() == self._identities

    def _require_in_place(self) -> None:
        """Raise `StoreError` if the paths no longer lead to the files that we have open.

        SQLite would go on committing to files that nobody will ever open again.
        """
        self._is_displaced = self._identify() != self._identities
        if not self._is_displaced:
            return
        # This checkpoint goes through the descriptors that SQLite has open. So it saves the commits of a log
        # that was removed, writes them to a database that was renamed, and keeps them out of a file that took
        # its place.
        with suppress(sqlite3.Error, OSError):
            self._empty_log()
        raise StoreError(
            f"The store at {self.path}, or a file beside it, was removed, renamed or replaced while this "
            "process was using it, so it takes nothing more. Put it back, or restart the process."
        )

    # The methods below run transactions.

    def before_reading(self) -> bool:
        """Check the files, and return whether there is a store to read."""
        self.refresh_stage()
        if self.stage is Stage.WRITABLE and not self._is_in_place():
            with self.lock:
                self._require_in_place()
        return self.stage is not Stage.ABSENT

    def read(self, work: Work[T]) -> T:
        return self.retry_while_busy(lambda: transact(self._reader, "BEGIN", work))

    def is_sound(self) -> bool:
        return self.stage is Stage.WRITABLE and self._is_in_place()

    def read_as_writer(self, work: Work[T]) -> T:
        """Unlike the reader's, this connection's cache outlasts our own commits."""
        self._writer.execute("BEGIN")
        try:
            return work(self._writer)
        finally:
            self._writer.rollback()  # A COMMIT is made only under the lock for writing.

    @contextmanager
    def long_read(self) -> Iterator[SqliteConnection]:
        """Open a read transaction on a connection of its own, so any thread may call this at any time."""
        with self._connect("immutable=1" if self._is_immutable else "mode=ro") as connection:
            connection.execute("BEGIN")
            # The first read fixes the moment that the transaction sees.
            self.retry_while_busy(lambda: connection.execute("SELECT count(*) FROM meta").fetchall())
            yield connection

    def commit(self, work: Work[T], sync: bool) -> T:
        if self._is_displaced:
            self._require_in_place()
        # The commit itself must be the synced one: an empty transaction afterwards syncs nothing.
        if sync is not self._synced:
            self._writer.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            self._synced = sync
        self._locks.begin_writing()
        try:
            result = transact(
                self._writer, "BEGIN IMMEDIATE", partial(self._extend_log, work) if sync else work
            )
        finally:
            self._locks.end_writing()
        # The check comes last. If it came first, the files could go between the check and the commit.
        self._require_in_place()
        return result

    def _extend_log(self, work: Work[T], connection: SqliteConnection) -> T:
        self._log.before_sync()
        return work(connection)

    def scrub(self) -> None:
        with self.lock, suppress(sqlite3.Error):
            self.retry_while_busy(self._empty_log, _SCRUB_SECONDS)

    def purge(self) -> bool:
        """Rebuild the file and empty its log, and return whether both were done.

        When SQLite moves rows between pages, it leaves copies that `secure_delete` never overwrites.
        """
        is_rebuilt = is_emptied = False
        with self.lock:
            self._require_in_place()
            with suppress(sqlite3.Error):  # The disk may lack room for the copy.
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                if self.retry_while_busy(lambda: self._run_alone(query))[0][0] <= MAX_PURGED_BYTES:
                    # The full-text index keeps deleted terms until its segments are merged.
                    merge = "INSERT INTO search (search) VALUES ('optimize')"
                    self.retry_while_busy(lambda: self._run_alone(merge))
                    self.retry_while_busy(lambda: self._run_alone("VACUUM"))
                    is_rebuilt = True
            with suppress(sqlite3.Error):
                self.retry_while_busy(self._empty_log_or_raise, _SCRUB_SECONDS)
                is_emptied = True
        return is_rebuilt and is_emptied

    def _empty_log(self) -> bool:
        """A checkpoint that a reader holds up raises nothing, and says so in its first column."""
        return not self._run_alone("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def _empty_log_or_raise(self) -> None:
        if not self._empty_log():
            raise sqlite_error(sqlite3.SQLITE_BUSY, "another process is reading it")

    def _run_alone(self, statement: str) -> list[Any]:
        self._locks.begin_writing()
        try:
            return self._writer.execute(statement).fetchall()
        finally:
            self._locks.end_writing()
