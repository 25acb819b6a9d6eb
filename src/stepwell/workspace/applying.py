"""Writes an agent's changes into a folder of the user's, unless that would overwrite newer work.

A note in the cache says what earlier applies of the thread and its forks wrote, so that this is not taken for
the user's own work. If the note is lost, those paths count as conflicts. The note never stands in for a look
at the folder, since the user may have undone an apply.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from stepwell.errors import StepwellError, UsageError
from stepwell.kernel.format.versions import Versions
from stepwell.workspace import notes
from stepwell.workspace.diffing import is_in_git, text_of
from stepwell.workspace.folders import reading
from stepwell.workspace.folders.source import places_of
from stepwell.workspace.versions import trees
from stepwell.workspace.versions.repository import Repository
from stepwell.workspace.versions.trees import REBUILT, Changes, Entries, Entry, is_folder

Note = dict[str, list[Entry | None]]
"""What each path may hold without that being the user's work.

While an apply is under way, that is two things.
"""
_PARTIAL = ".stepwell-partial"
_SOMETHING_ELSE = Entry("link")
_MAX_COMPARED_BYTES = 10_000_000


class ApplyConflict(StepwellError):
    """The folder has newer work at some of the paths that the agent changed. Nothing was written."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(list(paths))
        self.paths = list(paths)

    def __str__(self) -> str:
        return (
            "Nothing was written, since these have changed in the folder too: "
            f"{', '.join(map(repr, self.paths))}. "
            "Put them back as they were and apply again, or merge the diff by hand."
        )


def is_same(a: Entry | None, b: Entry | None) -> bool:
    """Of a mode, only whether a file can be run counts, since umasks and systems differ."""
    if a is None or b is None or a.kind != b.kind:
        return a is b
    return a.data == b.data and (os.name != "posix" or a.mode & 0o100 == b.mode & 0o100)


def read_note(file: Path) -> Note:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        kept = msgspec.msgpack.decode(file.read_bytes(), type=dict[bytes, list[Entry | None]])
        return {trees.decoded(path): entries for path, entries in kept.items()}
    return {}


def look(folder: Path, path: str, sizes: set[int] | None = None) -> Entry | None:
    """What is at a path. It follows no link, and reads a file only if that has one of the sizes."""
    for parent in reversed(list(trees.parents(path))):
        if (folder / parent).is_symlink() or not (folder / parent).is_dir():
            return None
    try:
        found = (place := folder / path).lstat()
    except FileNotFoundError:
        return None
    if place.is_file() and not place.is_symlink() and found.st_size not in (sizes or ()):
        return _SOMETHING_ELSE
    return reading.finish(reading.entry_at(str(place), found)) or _SOMETHING_ELSE


def _still_has_the_change(place: Path, old: str, new: str) -> bool:
    """Whether a file has every line that the change added, and none that it removed."""
    if place.is_symlink() or not place.is_file() or place.stat().st_size > _MAX_COMPARED_BYTES:
        return False
    if (text := place.read_bytes().decode(errors="replace")) == new:
        return old != new or not new  # Otherwise the change was to the mode, and the mode is what differs.
    before, after, found = (Counter(filter(str.strip, x.splitlines())) for x in (old, new, text))
    added, removed = after - before, before - after
    if not (added or removed):  # Counting cannot find a change of order or of spacing.
        return not (old or new)
    return all(found[x] >= after[x] for x in added) and all(found[x] <= after[x] for x in removed)


class _Target:
    def __init__(
        self, folder: Path, versions: Versions, source: Entries, entries: Entries, store: Path | None
    ) -> None:
        self.folder, self._source, self._entries, self._store = folder, source, entries, places_of(store)
        self._versions, self._note_file = versions, notes.file_of(versions.origin, folder)
        self._note: Note = {}
        self.found: Changes = {}
        self.todo: Changes = {}
        self.conflicts: set[str] = set()
        self.edited: list[str] = []
        """The files that were applied as they are wanted, and that the user has changed since."""

    def _wanted(self, path: str) -> Entry | None:
        return None if (entry := self._entries.get(path)) == REBUILT else entry

    def plan(self) -> None:
        self._note = read_note(self._note_file)
        for path in sorted({*trees.differences(self._source, self._entries), *self._note}):
            wanted, noted = self._wanted(path), self._note.get(path, [])
            known = [self._source.get(path), *noted]
            if is_in_git(path) or all(is_same(wanted, each) for each in known):
                continue
            if os.name != "posix" and ("\\" in path or ":" in path):
                raise UsageError(f"{path!r} cannot be a path on this system. Have the agent rename it.")
            if str(self.folder / path) in self._store:
                raise UsageError(f"{path!r} is a file of the store. Have the agent delete or rename its own.")
            found = look(self.folder, path, {x.size for x in (wanted, *known) if x})
            is_users = not any(is_same(found, each) for each in (wanted, *known))
            if is_users and found and noted and all(is_same(wanted, each) for each in noted):
                self.edited.append(path)
                continue
            self.found[path] = found
            if not is_same(found, wanted):
                self.todo[path] = wanted
                self.conflicts |= {path} if is_users else set()
        self.conflicts |= self._in_the_way()

    def _in_the_way(self) -> set[str]:
        """What stands where a folder is needed, and what is left in a folder that a file is to replace."""
        found = set()
        for path in (path for path, entry in self.todo.items() if entry):
            above = (parent for parent in trees.parents(path) if parent not in self.todo)
            found |= {x for x in above if (there := look(self.folder, x)) and not is_folder(there)}
            if is_folder(self.found[path]):
                inside = (x.relative_to(self.folder).as_posix() for x in (self.folder / path).rglob("*"))
                found |= {each for each in inside if each not in self.todo}
        return found

    def write_note(self, *, is_done: bool) -> None:
        for path, found in self.found.items():
            self._note[path] = [self._wanted(path), *([] if is_done else [found])]
            if not is_done and is_folder(found) != is_folder(self._wanted(path)):
                self._note[path].append(None)  # It is removed before its successor is made.
        notes.keep_for(self._versions.origin, self._versions.tree)
        partial = self._note_file.with_suffix(_PARTIAL)
        partial.write_bytes(
            msgspec.msgpack.encode({trees.encoded(x): kept for x, kept in self._note.items()})
        )
        partial.replace(self._note_file)

    def clear_the_way(self) -> None:
        for path in reversed(self.todo):
            found, wanted = self.found[path], self.todo[path]
            if is_folder(found):
                with suppress(OSError):  # A folder stays if the user has put something in it.
                    (self.folder / path).rmdir()
            elif found and (wanted is None or is_folder(wanted)):
                (self.folder / path).unlink()

    def prepare(self, path: str) -> Path:
        """Make the folders above a path, and return where its file is written before it takes its name."""
        place = self.folder / path
        if place.parent.resolve() != place.parent and self._has_a_link(path):
            raise UsageError(f"{path!r} leads through a link in {self.folder}. Have the agent rename it.")
        place.parent.mkdir(parents=True, exist_ok=True)
        (partial := place.with_name(_PARTIAL)).unlink(missing_ok=True)
        return partial

    def with_users_mode(self, path: str, entry: Entry) -> Entry:
        """A file that the user has made private meanwhile stays so."""
        found, was = self.found[path], self._source.get(path, entry)
        if not (found and found.kind == was.kind == entry.kind == "file"):
            return entry
        changed = (found.mode ^ was.mode) & 0o666
        mode = entry.mode & ~changed | found.mode & changed
        return replace(entry, mode=mode & ~((was.mode & ~found.mode & 0o044) >> 2))  # Nor may they run it.

    def _has_a_link(self, path: str) -> bool:
        return any((self.folder / parent).is_symlink() for parent in trees.parents(path))


async def apply(
    repository: Repository, versions: Versions, source: Entries, entries: Entries, folder: Path
) -> list[str]:
    target = _Target(folder, versions, source, entries, repository.store_path)
    try:
        await asyncio.to_thread(target.plan)
        for path in target.edited:
            if not await _is_built_on(repository, source.get(path), entries.get(path), folder / path):
                target.conflicts.add(path)
        if target.conflicts:
            raise ApplyConflict(sorted(target.conflicts))
        if not target.found:
            return []
        await asyncio.to_thread(target.write_note, is_done=False)
        await asyncio.to_thread(target.clear_the_way)
        for path, entry in target.todo.items():
            if entry:
                await _write(
                    repository, target.with_users_mode(path, entry), target.prepare(path), folder / path
                )
        await asyncio.to_thread(target.write_note, is_done=True)
    except OSError as error:
        raise UsageError(
            f"The changes cannot be applied at {error.filename or folder}: {error.strerror}. Some may "
            "have been. "
            "Mend that, and apply again."
        ) from None
    return [x for x, entry in target.todo.items() if not is_folder(entry or target.found[x])]


async def _is_built_on(repository: Repository, old: Entry | None, new: Entry | None, place: Path) -> bool:
    """Whether the user's edits have kept the agent's change. That can be told only of text files."""
    if new is None or any(entry and entry.kind != "file" for entry in (old, new)):
        return False
    before, after = [await text_of(repository, entry, _MAX_COMPARED_BYTES) for entry in (old, new)]
    if before is None or after is None:
        return False
    return await asyncio.to_thread(_still_has_the_change, place, before, after)


async def _write(repository: Repository, entry: Entry, partial: Path, place: Path) -> None:
    """A file takes its name only once it is whole, so a kill leaves either the old one or the new one."""
    if entry.kind == "folder":
        place.mkdir(entry.mode & 0o777, exist_ok=True)
        return
    if entry.kind == "link":
        partial.symlink_to(os.fsdecode(entry.data))
    else:
        with partial.open("xb") as file:
            with suppress(OSError, AttributeError):  # The file may be new, and Windows has no `fchown`.
                os.fchown(file.fileno(), (old := place.lstat()).st_uid, old.st_gid)
            partial.chmod(entry.mode & 0o775)
            async for piece in repository.stream(entry):
                await asyncio.to_thread(file.write, piece)
            await asyncio.to_thread(lambda: (file.flush(), os.fsync(file.fileno())))  # type: ignore[func-returns-value]
    partial.replace(place)
