"""A tree of files in memory. Its paths are relative, with `/`, and the parent of each is a folder in it."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from stepwell.errors import UsageError
from stepwell.workspace.bounds import MAX_NAME_BYTES, MAX_PATH_BYTES

MOUNT_POINT = "/workspace"
"""Where a confined command finds the workspace."""
HASH_BYTES = 32
PIECE_BYTES = 1 << 20
"""A file is stored in pieces of this size, so that none has to fit in memory. It is part of the format."""
_MAX_LINKS = 40


class Entry(Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "link", "folder", "rebuilt"]
    """Of a folder that can be `rebuilt`, a tree says only that it was there."""
    mode: int = 0
    size: int = 0
    data: bytes = b""
    """The hashes of a file's pieces, or the target of a link."""

    @property
    def pieces(self) -> list[bytes]:
        starts = range(0, len(self.data), HASH_BYTES) if self.kind == "file" else ()
        return [self.data[at : at + HASH_BYTES] for at in starts]


FOLDER = Entry("folder", 0o755)
REBUILT = Entry("rebuilt")
Entries = Mapping[str, Entry]
Changes = dict[str, Entry | None]
"""None stands for a path that is gone."""


@dataclass(frozen=True)
class Tree:
    version: str
    entries: Entries
    size: int = 0
    weight: int = 0
    """How dear it is to read the versions since the last one that lists every path."""


EMPTY = Tree("", {})


def encoded(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def decoded(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def parents(path: str) -> Iterator[str]:
    """The folders above a path, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def differences(old: Entries, new: Entries) -> Changes:
    changes: Changes = {path: entry for path, entry in new.items() if old.get(path) != entry}
    return changes | dict.fromkeys(old.keys() - new.keys())


def change(entries: dict[str, Entry], changes: Changes) -> None:
    for path, entry in changes.items():
        if entry is None:
            entries.pop(path, None)
        else:
            entries[path] = entry


def missing_parents(entries: Entries, path: str) -> Changes | None:
    """The folders to add for a new path. None if something else stands where one of them should."""
    above = {parent: entries.get(parent) for parent in parents(path)}
    if any(entry and not is_folder(entry) for entry in above.values()):
        return None
    return {parent: FOLDER for parent, entry in above.items() if entry is None}


def free_name(entries: Entries, path: str) -> str:
    """The path itself if it is free, and else `name-2.suffix` or a later one."""
    stem, suffix = posixpath.splitext(path)
    names = (path if number == 1 else f"{stem}-{number}{suffix}" for number in range(1, len(entries) + 2))
    return next(name for name in names if name not in entries)


def resolve(entries: Entries, given: str, *, follows_last_link: bool = True) -> str:
    """The path that a name leads to, which is empty for the top. Raises UsageError if it leads outside."""
    if "\0" in given or len(given.encode("utf-8", "replace")) > MAX_PATH_BYTES:
        raise UsageError(f"A path may have {MAX_PATH_BYTES:,} bytes, and no NUL.")
    outside = UsageError(f"{given!r} leads outside the workspace. Give a path that is relative to its top.")
    done: list[str] = []
    todo, links = _steps(given, outside), 0
    while todo:
        if (name := todo.pop()) == "..":
            if not done:
                raise outside
            done.pop()
            continue
        if len(encoded(name)) > MAX_NAME_BYTES:
            raise UsageError(f"The name of a file or a folder may have {MAX_NAME_BYTES} bytes.")
        entry = entries.get("/".join([*done, name]))
        if not (entry and entry.kind == "link" and (todo or follows_last_link)):
            done.append(name)
            continue
        if (links := links + 1) > _MAX_LINKS:
            raise UsageError(f"The links on the way to {given!r} go in a circle.")
        todo += _steps(target := decoded(entry.data), outside)
        done = [] if target.startswith("/") else done
    return "/".join(done)


def _steps(path: str, outside: UsageError) -> list[str]:
    """The names in a path, the last first."""
    if path.startswith("/"):
        if not f"{path}/".startswith(f"{MOUNT_POINT}/"):
            raise outside
        path = path.removeprefix(MOUNT_POINT)
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]
