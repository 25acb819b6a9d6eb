"""How a user's folder stands to a thread's files: what the user changed, and what is yet to be applied."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from stepwell.workspace import applying, diffing, notes
from stepwell.workspace.files import Files
from stepwell.workspace.folders import reading
from stepwell.workspace.folders.source import Source
from stepwell.workspace.transaction import Settings
from stepwell.workspace.versions.trees import Entry

_COARSEST_TICK_SECONDS = 2


class Comparison:
    """One serves one thread. It reads the folder again only if a time in it has changed."""

    def __init__(self, folder: Path, settings: Settings, store: Path | None) -> None:
        self._folder = folder
        self._reader = Source(folder, settings.include, settings.rebuilt, settings.bounds, store)
        self._read_at = 0.0
        self._paths: Collection[str] = ()
        self._newer: list[str] = []

    def unapplied(self, files: Files) -> list[str]:
        """The files that `apply` has yet to bring to the folder, with those that the user has put back."""
        note, source, entries = self._note(files), files._source, files._entries
        return [
            path
            for path in sorted({*files.changes(), *note})
            if not all(_is_same(entries.get(path), x) for x in note.get(path, [source.get(path)]))
            or self._is_put_back(path, source.get(path), entries.get(path))
        ]

    def _is_put_back(self, path: str, old: Entry | None, new: Entry | None) -> bool:
        with suppress(OSError):
            sizes = {old.size} if old else None
            return not _is_same(old, new) and _is_same(applying.look(self._folder, path, sizes), old)
        return False

    def newer(self, files: Files | None) -> list[str]:
        """The files that have changed in the folder, other than by `apply`, since the thread read it.

        Give None if the thread has yet to read it.
        """
        started_at = time.time()
        if files is None:
            self._read_at = started_at
        elif self._is_touched(self._paths or files._source):
            now = {path: x for path, x in reading.finish(self._reader.read(None)).items() if x}
            note = self._note(files)
            self._read_at, self._paths = started_at, list(now)
            self._newer = [
                path
                for path, _, found in diffing.pairs(files._source, now)
                if not any(_is_same(found, x) for x in (files._entries.get(path), *note.get(path, ())))
            ]
        return self._newer

    def _is_touched(self, paths: Collection[str]) -> bool:
        """A file that is added or removed changes the time of its folder."""
        for path in ("", *paths):
            with suppress(FileNotFoundError, NotADirectoryError):
                found = os.lstat(f"{self._folder}/{path}")
                if max(found.st_ctime, found.st_mtime) > self._read_at - _COARSEST_TICK_SECONDS:
                    return True
        return False

    def _note(self, files: Files) -> applying.Note:
        return applying.read_note(notes.file_of(files._versions.origin, self._folder))


def _is_same(a: Entry | None, b: Entry | None) -> bool:
    return applying.is_same(*(x if x and x.kind in ("file", "link") else None for x in (a, b)))
