"""Our own locks on a store's files, in addition to SQLite's.

SQLite uses POSIX locks, which have two faults. A process loses them when any of its code closes the file,
such as a tool that searches the working directory. And a forked child believes that it has its parent's.
Another process then takes itself for the last user and removes the log, while commits are still going into
it. Linux has locks that belong to an open file description and have neither fault, so there we take SQLite's
locks a second time.

On every system, one more lock is held for each commit and each checkpoint. Before SQLite 3.51.3, a checkpoint
that starts while another connection's commit resets the log can mark frames as copied that never were
(https://sqlite.org/wal.html#walresetbug). SQLite's automatic checkpoint runs inside COMMIT, so the lock
covers it. The checkpoint on closing needs no lock, since it runs only when there is no other connection.
"""

import os
import sqlite3
import struct
import sys
from contextlib import suppress
from pathlib import Path

from stepwell.stores.sqlite import descriptors
from stepwell.stores.sqlite.failures import sqlite_error
from stepwell.stores.sqlite.paths import parts

# SQLite locks these byte ranges to show that a database, and the index of its log, are in use.
_DATABASE_IN_USE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)
# Only we lock these two ranges.
_WRITING = (0x40000400, 1)
_OPEN_FOR_WRITING = (0x40000401, 1)
_FLOCK = "hhqqi"


def _busy() -> sqlite3.OperationalError:
    return sqlite_error(sqlite3.SQLITE_BUSY, "database is locked")


class LogLock:
    """The locks outside Linux, where only the lock for writing is taken.

    It is taken on the log, which is the one file that SQLite itself never locks.
    """

    def __init__(self, path: Path) -> None:
        self._log = descriptors.open_tracked(parts(path).log, os.O_RDWR)
        # Windows keeps others from reading the byte that it locks, so choose one far past the end.
        os.lseek(self._log, 1 << 40, os.SEEK_SET)

    @staticmethod
    def has_mixed_files(path: Path) -> bool:
        return False

    def begin_writing(self) -> None:
        try:
            descriptors.lock(self._log, exclusive=True)
        except (BlockingIOError, PermissionError):
            raise _busy() from None

    def end_writing(self) -> None:
        descriptors.unlock(self._log)

    def release(self) -> None:
        descriptors.close_tracked(self._log)  # Windows cannot remove a log that is open.

    def close(self) -> None: ...


if sys.platform != "linux":
    FileLocks = LogLock
else:
    import fcntl

    def _control(descriptor: int, command: int, kind: int, byte_range: tuple[int, int]) -> int:
        answer = fcntl.fcntl(descriptor, command, struct.pack(_FLOCK, kind, os.SEEK_SET, *byte_range, 0))
        return int(struct.unpack(_FLOCK, answer)[0])

    _BEGIN_WRITING, _END_WRITING = (
        struct.pack(_FLOCK, kind, os.SEEK_SET, *_WRITING, 0) for kind in (fcntl.F_WRLCK, fcntl.F_UNLCK)
    )

    def _has_writer(name: Path) -> bool:
        with suppress(FileNotFoundError):
            descriptor = os.open(name, os.O_RDONLY)
            try:
                return (
                    _control(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, _OPEN_FOR_WRITING) != fcntl.F_UNLCK
                )
            finally:
                os.close(descriptor)
        return False

    class FileLocks:
        """The locks on Linux.

        Create this once a connection has read the database, and close it after every connection is closed.
        """

        def __init__(self, path: Path) -> None:
            self._held: list[int] = []
            try:
                for name in parts(path):
                    self._held.append(descriptors.open_tracked(name, os.O_RDWR))
                database, _, index = self._held
                _control(database, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _DATABASE_IN_USE)
                _control(index, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _INDEX_IN_USE)
                for descriptor in self._held:
                    _control(descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _OPEN_FOR_WRITING)
            except OSError:
                self.close()
                raise

        @staticmethod
        def has_mixed_files(path: Path) -> bool:
            """Return whether a writer has some of these files open, but not all of them.

            Call this only with no connection open.
            """
            return len(set(map(_has_writer, parts(path)))) > 1

        def begin_writing(self) -> None:
            try:
                fcntl.fcntl(self._held[0], fcntl.F_OFD_SETLK, _BEGIN_WRITING)
            except BlockingIOError:
                raise _busy() from None

        def end_writing(self) -> None:
            fcntl.fcntl(self._held[0], fcntl.F_OFD_SETLK, _END_WRITING)

        def release(self) -> None:
            """Call this before the connections close, so that the last one can checkpoint the log."""
            for descriptor in self._held:
                _control(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, (0, 0))

        def close(self) -> None:
            while self._held:
                descriptors.close_tracked(self._held.pop())
