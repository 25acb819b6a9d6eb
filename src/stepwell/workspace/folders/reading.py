"""Turns what is at a path on the disk into an entry of a tree."""

import os
import stat

from stepwell.workspace.bounds import MAX_PATH_BYTES, OverLimit
from stepwell.workspace.versions import codec, trees
from stepwell.workspace.versions.repository import Packer, T, Work
from stepwell.workspace.versions.trees import PIECE_BYTES, Entry

_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def mode_of(found: os.stat_result) -> int:
    """The owner can always read a file and change a folder, or neither could be versioned or put back."""
    return found.st_mode & 0o777 | (0o700 if stat.S_ISDIR(found.st_mode) else 0o400)


def check_path(path: str) -> None:
    if len(path) > MAX_PATH_BYTES // 4 and len(trees.encoded(path)) > MAX_PATH_BYTES:
        raise OverLimit(f"The path {path!r:.80} is over the limit of {MAX_PATH_BYTES:,} bytes.")


def entry_at(
    place: str, found: os.stat_result, packer: Packer | None = None, old: Entry | None = None
) -> Work[Entry | None]:
    """None for a pipe, a socket or a device.

    The pieces that `old` lacks go to the packer, if there is one.
    """
    if stat.S_ISDIR(found.st_mode):
        return Entry("folder", mode_of(found))
    if stat.S_ISLNK(found.st_mode):
        return Entry("link", data=os.readlink(os.fsencode(place)))  # noqa: PTH115
    if not stat.S_ISREG(found.st_mode):
        return None
    names, size, stored = [], 0, set(old.pieces if old else ())
    with open(os.open(place, _FLAGS), "rb") as file:  # noqa: PTH123
        while data := file.read(min(PIECE_BYTES, found.st_size - size)):
            names.append(packer.add(data, stored) if packer else codec.name_of(codec.PIECE, data))
            size += len(data)
            if packer and packer.is_full:
                yield
    return Entry("file", mode_of(found), size, b"".join(names))


def finish(work: Work[T]) -> T:
    """Work that has no packer never yields."""
    try:
        next(work)
    except StopIteration as stop:
        result: T = stop.value
    return result
