"""Tells which holders are alive.

A holder keeps an OS lock on a file of its own. The lock ends with the process, so a dead holder is noticed at
once, and a slow one is never taken for dead.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from stepwell.stores.sqlite import descriptors


class Presence:
    """The holders of this process, which are all the holders that a store in memory has."""

    def __init__(self) -> None:
        self._alive: set[str] = set()

    def join(self, holder: str) -> None:
        self._alive.add(holder)

    def leave(self, holder: str) -> None:
        self._alive.discard(holder)

    def is_alive(self, holder: str) -> bool:
        return holder in self._alive

    def registered(self) -> set[str]:
        return set(self._alive)


class FilePresence(Presence):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._descriptors: dict[str, int] = {}

    def registered(self) -> set[str]:
        try:
            return super().registered() | {path.name for path in self._directory.iterdir()}
        except FileNotFoundError:
            return super().registered()

    def needs_file(self, holder: str) -> bool:
        """Return whether the holder has joined but has no file.

        Either its file has not been created yet, or a clean-up has removed it.
        """
        if (descriptor := self._descriptors.get(holder)) is None:
            return super().is_alive(holder)
        return not os.fstat(descriptor).st_nlink

    def create_file(self, holder: str) -> None:
        if not self.needs_file(holder):
            return
        if holder in self._descriptors:
            descriptors.close_tracked(self._descriptors.pop(holder))
        self._directory.mkdir(mode=0o700, exist_ok=True)
        for path in self._directory.iterdir():
            self.is_alive(path.name)  # Asking removes the file if its holder is dead.
        while not self._lock_file(holder):
            pass

    def _lock_file(self, holder: str) -> bool:
        """Create and lock the holder's file. Return False if another process removed it before the lock."""
        path = self._directory / holder
        descriptor = descriptors.open_tracked(path, os.O_CREAT | os.O_RDWR)
        with suppress(BlockingIOError, PermissionError, FileNotFoundError):
            descriptors.lock(descriptor, exclusive=True)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                self._descriptors[holder] = descriptor
                return True
        descriptors.close_tracked(descriptor)
        return False

    def leave(self, holder: str) -> None:
        super().leave(holder)
        if holder in self._descriptors:
            descriptors.close_tracked(self._descriptors.pop(holder))
        with suppress(OSError):
            (self._directory / holder).unlink()

    def is_alive(self, holder: str) -> bool:
        if super().is_alive(holder):
            return True
        path = self._directory / holder
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            # A probe takes a shared lock, so that one probe does not mistake another for the holder.
            descriptors.lock(descriptor, exclusive=False)
            if sys.platform != "win32":
                with suppress(OSError):  # The folder may belong to a backup, and be read-only.
                    path.unlink()  # Unlink it while it is locked, so that `_lock_file` notices.
        except (BlockingIOError, PermissionError):
            return True
        finally:
            os.close(descriptor)
        if sys.platform == "win32":
            with suppress(OSError):
                path.unlink()
        return False
