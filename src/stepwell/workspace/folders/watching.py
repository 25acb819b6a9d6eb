"""Learns from inotify which paths may have changed, so that a large folder need not be scanned.

Every file is watched as well as every folder, since a file can be changed through a hard link of any name.
"""

import sys
from typing import Any

MAX_WATCHES = 30_000
"""Watches are rationed for each user, and editors need them too. A larger folder is scanned."""


class Watcher:
    """Once anything goes wrong, and on other systems than Linux, it says that it cannot tell."""

    def __init__(self) -> None:
        self._paths: dict[int, set[str]] = {}
        self._notifier: Any = None
        if sys.platform == "linux":
            from inotify_simple import INotify, flags

            self._flags = flags
            self._mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.DONT_FOLLOW
            self._mask |= flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
            try:
                self._notifier = INotify(nonblocking=True)
            except OSError:
                self._notifier = None

    def __len__(self) -> int:
        return len(self._paths)

    def watch(self, path: str, place: str) -> None:
        if self._notifier is None:
            return
        try:
            self._paths.setdefault(self._notifier.add_watch(place, self._mask), set()).add(path)
        except OSError:
            self.close()
        if len(self._paths) > MAX_WATCHES:
            self.close()

    def touched(self) -> set[str] | None:
        """The paths that may have changed since the last call. None if that is not known."""
        if self._notifier is None:
            return None
        found: set[str] = set()
        while events := self._notifier.read(timeout=0):
            for event in events:
                if event.mask & self._flags.Q_OVERFLOW:
                    found.add("")
                paths = self._paths.get(event.wd, set())
                found.update({f"{path}/{event.name}".lstrip("/") for path in paths} if event.name else paths)
                if event.mask & self._flags.IGNORED:
                    self._paths.pop(event.wd, None)
        return found

    def close(self) -> None:
        if self._notifier is not None:
            self._notifier.close()
        self._notifier, self._paths = None, {}
