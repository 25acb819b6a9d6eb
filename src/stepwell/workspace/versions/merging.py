"""Merges what someone did to an older version into the current one, a whole file at a time."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.features.workspace.actions import FileConflict
from stepwell.kernel.format.versions import FileChange
from stepwell.workspace.bounds import MAX_NAME_BYTES
from stepwell.workspace.versions import trees
from stepwell.workspace.versions.repository import Repository, off_the_loop
from stepwell.workspace.versions.trees import Entries, Entry, is_folder

_SUFFIX = ".conflict"


async def merged(
    repository: Repository, ours: Entries, incoming: Iterable[FileChange]
) -> tuple[dict[str, Entry], list[FileConflict]]:
    entries, conflicts = dict(ours), []
    for change in incoming:
        base, theirs = [(await repository.tree(x)).entries for x in (change.base, change.version)]
        if not change.base:
            base, theirs = _as_replacement(entries, theirs)
        by = change.by or "an earlier call"
        conflicts += await off_the_loop(50 * len(theirs), lambda: merge(entries, base, theirs, by))  # noqa: B023
    return entries, conflicts


def _as_replacement(ours: Entries, uploaded: Entries) -> tuple[Entries, Entries]:
    """An upload that was made to no version replaces the file at its path, and keeps that file's mode."""
    files = (path for path, entry in uploaded.items() if entry.kind == "file")
    base = {path: ours[path] for path in files if path in ours and ours[path].kind == "file"}
    return base, {**uploaded, **{path: replace(uploaded[path], mode=old.mode) for path, old in base.items()}}


def merge(ours: dict[str, Entry], base: Entries, theirs: Entries, by: str) -> list[FileConflict]:
    """Change `ours`. Where both sides changed a path, ours stays, and their file is put beside it."""
    changes, clashes = trees.differences(base, theirs), []
    # What is removed goes first, from the bottom up, so that a folder is empty by the time that it goes.
    for path in sorted(changes, reverse=True):
        mine, new = ours.get(path), changes[path]
        if mine is None or mine == new:
            continue
        if is_folder(mine) and is_folder(new):
            ours[path] = new if new and mine == base.get(path) else mine
        elif mine != base.get(path) or (is_folder(mine) and any(x.startswith(f"{path}/") for x in ours)):
            clashes += [] if is_folder(mine) and new is None else [path]
        elif new is None:
            del ours[path]
        else:
            ours[path] = new
    for path, new in sorted(changes.items()):
        if new is None or path in ours:
            continue
        was_deleted_here, above = path in base, trees.missing_parents(ours, path)
        if was_deleted_here or above is None:
            clashes += [path] if new.kind in ("file", "link") else []
        else:
            trees.change(ours, above | {path: new})
    return [
        _set_aside(ours, path, changes[path], by) for path in sorted(clashes) if not _is_moot(changes[path])
    ]


def _is_moot(entry: Entry | None) -> bool:
    """A folder's own files are set aside one by one."""
    return entry is not None and entry.kind in ("folder", "rebuilt")


def _set_aside(ours: dict[str, Entry], path: str, entry: Entry | None, by: str) -> FileConflict:
    if entry is None:
        return FileConflict(path, by)
    parent, _, name = path.rpartition("/")
    if (above := trees.missing_parents(ours, path)) is None:
        parent, above = "", {}
    name = trees.decoded(trees.encoded(name)[: MAX_NAME_BYTES - 2 * len(_SUFFIX)])
    copy = trees.free_name(ours, f"{parent}/{name}{_SUFFIX}".lstrip("/"))
    trees.change(ours, above | {copy: entry})
    return FileConflict(path, by, copy)
