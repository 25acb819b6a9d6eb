"""A store's files: making them, and telling whether a name still leads to the file that we have open."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Identity = tuple[int, int] | None


class Parts(NamedTuple):
    database: Path
    log: Path
    log_index: Path


def parts(path: Path) -> Parts:
    return Parts(path, Path(f"{path}-wal"), Path(f"{path}-shm"))


def identity(name: str) -> Identity:
    """Return the file's device and inode. No other file can get them while this one is open."""
    try:
        found = os.stat(name)  # noqa: PTH116 - Every commit calls this, and pathlib doubles its cost.
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def require_folder(path: Path) -> None:
    """Raise now the error that creating the file would raise later, so that a service fails as it starts."""
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir():
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))


def make(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.parent.name == ".stepwell":  # Conversations must not end up in a git commit.
        with suppress(OSError), (path.parent / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
    # Only a new file is opened here: closing any descriptor of a file drops SQLite's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    path.chmod(0o600)
