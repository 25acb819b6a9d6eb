"""Decides what of the user's `mounts` a command is shown."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwell.cache import cache_directory
from stepwell.errors import ToolError, UsageError
from stepwell.workspace.folders.source import STORE_SUFFIXES
from stepwell.workspace.versions.trees import MOUNT_POINT

MAX_MOUNTS = 500


def checked(mount: Path) -> Path:
    """The host's `/proc` would show its variables, and the other places are the sandbox's own."""
    mount = Path(os.path.normpath(mount))
    if not mount.exists():
        raise UsageError(f"There is nothing at {mount} to mount. Check the path.")
    real = mount.resolve()
    is_whole = real == Path(real.anchor) or mount.as_posix() in ("/tmp", "/dev", "/dev/shm")
    if is_whole or real.is_relative_to("/proc") or mount.is_relative_to(MOUNT_POINT):
        raise UsageError(f"{mount} cannot be mounted, since a sandbox has its own. Name another folder.")
    return mount


def private_places(store: Path | None) -> list[Path]:
    return [cache_directory().resolve(), *(Path(f"{store}{x}") for x in STORE_SUFFIXES if store)]


def without(private: Sequence[Path], mounts: Sequence[Path]) -> list[Path]:
    """A folder that holds a private place is replaced by the other things in it.

    Covering the place would not do, since the files beside a store come and go.
    """
    try:
        shown = list(dict.fromkeys(part for mount in mounts for part in _parts(mount, private)))
    except OSError as error:
        raise ToolError(f"The mount {error.filename} cannot be read: {error.strerror}.") from None
    if len(shown) > MAX_MOUNTS:
        raise ToolError(
            f"The workspace's `mounts` come to over {MAX_MOUNTS} places, once the store and the cache are "
            "left out. The user must name smaller folders."
        )
    return shown


def _parts(mount: Path, private: Sequence[Path]) -> Iterator[Path]:
    real = mount.resolve(strict=True)
    if any(real.is_relative_to(place) for place in private):
        return
    if not any(place.is_relative_to(real) for place in private):
        yield mount
        return
    for child in sorted(mount.iterdir()):
        # Mounting a link would show what it leads to, which may be anywhere.
        if not child.is_symlink() and (child.is_dir() or child.is_file()):
            yield from _parts(child, private)
