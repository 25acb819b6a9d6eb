"""Writes zeros ahead of SQLite's log, as Postgres does for its own.

A sync that grows a file must also commit the file system's journal, and takes twice as long as one that
overwrites. SQLite reuses its log once that is full, but starts a new one whenever a store is first opened.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

_EVERY_SYNCS = 16
_ZEROS_BYTES = 320 * 1024
_FULL_BYTES = 4_120_000
"""The size at which SQLite starts the log over: 1,000 pages with their headers."""


class LogExtender:
    def __init__(self, database: Path) -> None:
        self._path, self._syncs = f"{database}-wal", 0

    def before_sync(self) -> None:
        """Now and then, append zeros to the log. SQLite never takes zeros for a valid frame.

        Call this only with the write lock, so that nobody else is adding to the log.
        """
        self._syncs += 1
        if self._syncs % _EVERY_SYNCS == _EVERY_SYNCS // 2 and sys.platform == "linux":
            with suppress(OSError):  # If the disk is full, the commit will say so.
                descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
                try:
                    if os.fstat(descriptor).st_size < _FULL_BYTES:
                        os.write(descriptor, bytes(_ZEROS_BYTES))
                finally:
                    os.close(descriptor)
