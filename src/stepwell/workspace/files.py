"""`Files`: a thread's workspace at one point of its conversation."""

import os
from collections.abc import AsyncIterator, Collection
from functools import cached_property
from pathlib import Path
from typing import Literal

from stepwell.errors import NotFound
from stepwell.kernel.format.versions import Versions
from stepwell.stores.protocol import Store, ThreadView
from stepwell.workspace import applying, diffing
from stepwell.workspace.versions import merging, trees
from stepwell.workspace.versions.repository import Repository
from stepwell.workspace.versions.trees import Entries, Entry


class Files:
    """A thread's files at one moment, from `runtime.files`. Use it while that runtime is open."""

    def __init__(self, repository: Repository, versions: Versions, source: Entries, entries: Entries) -> None:
        self._repository, self._versions, self._source, self._entries = repository, versions, source, entries

    @classmethod
    async def _of(cls, store: Store, versions: Versions, view: ThreadView | None = None) -> "Files":
        """Changes that wait for their merge are merged here in the same way."""
        repository = Repository(store, read_from=view)
        source, tree = await repository.tree(versions.source), await repository.tree(versions.current)
        entries = tree.entries
        if versions.incoming:
            entries, _ = await merging.merged(repository, entries, versions.incoming)
        return cls(repository, versions, source.entries, entries)

    def __repr__(self) -> str:
        return f"<Files: {len(self.paths):,} paths>"

    @cached_property
    def paths(self) -> list[str]:
        """Its files and links, sorted. They are relative, with `/`."""
        return sorted(path for path, entry in self._entries.items() if entry.kind in ("file", "link"))

    def changes(self, since: "Files | None" = None) -> dict[str, Literal["added", "changed", "deleted"]]:
        """The files and links that differ from the source, or from other files."""
        pairs = diffing.pairs(since._entries if since else self._source, self._entries)
        return {path: "changed" if old and new else "added" if new else "deleted" for path, old, new in pairs}

    def _file(self, path: str) -> Entry:
        entry = self._entries.get(trees.resolve(self._entries, os.fspath(path)))
        if entry is None or entry.kind != "file":
            raise NotFound(f"The workspace has no file {path!r}. See `paths` for those that it has.")
        return entry

    def link_target(self, path: str) -> str | None:
        """What one of `paths` points to if it is a link, which may be nothing or lie outside. Else None."""
        entry = self._entries.get(path)
        return trees.decoded(entry.data) if entry and entry.kind == "link" else None

    def size(self, path: str) -> int:
        """A file's length in bytes."""
        return self._file(path).size

    async def read(self, path: str) -> bytes:
        """Return a file's bytes. A link is followed, as long as it stays in the workspace."""
        return await self._repository.read(self._file(path))

    def stream(self, path: str) -> AsyncIterator[bytes]:
        """The file in pieces of a megabyte."""
        return self._repository.stream(self._file(path))

    async def diff(self, since: "Files | None" = None, *, binary: bool = False) -> str:
        """A unified diff, as git writes one, against the source or against other files.

        With `binary`, it also holds the files that are not UTF-8 text, as `git apply` needs them.
        """
        return await diffing.unified(
            self._repository, since._entries if since else self._source, self._entries, binary
        )

    async def _texts(self, path: str, most_bytes: int) -> tuple[str, str] | None:
        """A changed path as it is in the source and here. None if either is too large, or is not text."""
        entries = (diffing.shown(tree.get(path)) for tree in (self._source, self._entries))
        old, new = [await diffing.text_of(self._repository, entry, most_bytes) for entry in entries]
        return None if old is None or new is None else (old, new)

    def _without(self, paths: Collection[str]) -> "Files":
        entries = {path: entry for path, entry in self._entries.items() if path not in paths}
        return Files(self._repository, self._versions, self._source, entries)

    async def apply(self, folder: str | os.PathLike[str]) -> list[str]:
        """Write the agent's changes into a folder, and return the paths that this changed.

        Raises `ApplyConflict`, with nothing written, if the folder has newer work at any of those paths.
        It never writes through a link, into `.git` or over the store. A file keeps its owner, and any
        permissions that you have changed. A note in the cache records what earlier applies wrote. If that
        note is lost, those paths count as conflicts.

        A file that is back as it was in the source is written again. One that you have edited since it was
        applied is left alone if it still has the agent's change, and is otherwise a conflict.
        """
        target = Path(folder).expanduser().resolve()
        return await applying.apply(self._repository, self._versions, self._source, self._entries, target)
