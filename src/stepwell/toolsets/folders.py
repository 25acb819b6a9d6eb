"""Lists and reads a folder without leaving it, and notices what has changed in it."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from stepwell.errors import UsageError

log = logging.getLogger("stepwell")
_IGNORED_NAMES = ("__pycache__", "__MACOSX", "node_modules", "Thumbs.db", "desktop.ini")
_COARSEST_TICK_NANOSECONDS = 2_000_000_000  # FAT keeps a file's time in steps of two seconds.


class File(NamedTuple):
    name: str
    """The path from the top of the folder, with `/` on every system."""
    path: Path


class Version(NamedTuple):
    stamp: tuple[int, ...] | None
    """The file's times, size and inode.

    It is None if the file is so fresh that another edit could leave them the same.
    """
    digest: bytes


class Warnings:
    """Logs each problem once, and again only if it goes away and comes back."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def report(self, problems: Iterable[str]) -> None:
        current = set(problems)
        for problem in sorted(current - self._logged):
            log.warning("%s", problem)
        self._logged = current


def given_folder(given: object, what: str) -> Path:
    """Checks a folder that a user gave, and makes it absolute so that it survives a change of directory.

    Links are not resolved, because a deployment may point one somewhere else later.
    """
    if not isinstance(given, str | os.PathLike) or given == "":
        raise UsageError(f"{given!r:.80} is not a path. Give the folder of {what}.")
    folder = Path(given).expanduser().absolute()
    real_folder(folder, what)
    return folder


def real_folder(folder: Path, what: str) -> Path:
    """Resolves the folder's links, after checking that it can be listed."""
    try:
        os.scandir(folder).close()
    except OSError as error:
        raise UsageError(
            f"Cannot read {folder} as a folder of {what}: {error.strerror}. Check the path."
        ) from None
    return folder.resolve()


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _IGNORED_NAMES


def inside(root: Path, path: Path) -> Path | None:
    """Resolves `path`, or returns None if it leads to a hidden file or out of `root`.

    The caller must have resolved `root`.
    """
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        return None
    # Kubernetes mounts each file as a link into a folder named like `..2026_01_01`.
    parts = [part for part in real.relative_to(root).parts if not part.startswith("..")]
    return None if any(map(is_hidden, parts)) else real


def walk(root: Path, problems: list[str]) -> Iterator[File]:
    """Yields the regular files under `root`, the shallowest first and then by name.

    Whatever has to be left out is explained in `problems`.
    """
    folders, links, seen = deque([File("", root)]), deque[File](), set[Path]()
    while folders or links:
        # Links are followed last, so that a folder that is also linked to is listed under its real name.
        prefix, folder = (folders or links).popleft()
        if folder in seen:
            continue
        seen.add(folder)
        try:
            with os.scandir(folder) as found:
                entries = sorted((e for e in found if not is_hidden(e.name)), key=lambda entry: entry.name)
        except OSError as error:
            problems.append(f"{folder} is left out: {error.strerror}. Check its permissions.")
            continue
        for entry in entries:
            path = folder / entry.name
            # A junction on Windows is not a symlink, so every folder is resolved too.
            if entry.is_file(follow_symlinks=False):
                yield File(prefix + entry.name, path)
            elif (real := inside(root, path)) is None:
                problems.append(f"{path} is left out: it links to a hidden or outside place. Copy it in.")
            elif os.path.isdir(real):  # noqa: PTH112 - Unlike `Path`, this never raises.
                (folders if real == path else links).append(File(f"{prefix}{entry.name}/", real))
            elif os.path.isfile(real):  # noqa: PTH113
                yield File(prefix + entry.name, real)
            else:
                problems.append(f"{path} is left out: it is a broken link, or not a file. Remove it.")


def read(root: Path | None, path: Path, label: str, limit_bytes: int) -> bytes:
    """Reads a file of at most `limit_bytes`. If `root` is given, a link must not lead out of it."""
    if (real := inside(root, path) if root else path) is None:
        raise UsageError(f"{label} links to a hidden or outside place. Put the file itself in the folder.")
    try:
        if not real.is_file():  # Opening a pipe would wait for ever.
            raise UsageError(f"{label} is missing, or is not a file. Check the path.")
        with real.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {label}: {error.strerror}. Check its path and permissions.") from None
    if len(data) > limit_bytes:
        raise UsageError(f"{label} is over the limit of {limit_bytes:,} bytes. Split it.")
    return data


def read_if_changed(
    root: Path | None, path: Path, known: Version | None, limit_bytes: int
) -> tuple[Version, bytes | None]:
    """Returns the file's version and its bytes, or None for the bytes if they are the same as at `known`.

    An unchanged file costs only one `stat`.
    """
    stamp = _stamp(path)
    if known and stamp and stamp == known.stamp:
        return known, None
    data = read(root, path, str(path), limit_bytes)
    version = Version(stamp, blake2b(data, digest_size=16).digest())
    return version, None if known and known.digest == version.digest else data


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None  # The caller goes on to read the file, and reports the error then.
    if abs(time.time_ns() - status.st_mtime_ns) < _COARSEST_TICK_NANOSECONDS:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
