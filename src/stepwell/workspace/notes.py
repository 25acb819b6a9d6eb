"""Where the notes of `Files.apply` are kept, and for how long.

A thread and its forks share a folder of notes. It has a mark for each of them that may need it, and goes with
the last one. `origin` and `tree` are nonces, as in `Versions`.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from stepwell.cache import notes_directory
from stepwell.kernel.format.values import digest

_MARK = ".thread"


def file_of(origin: str, folder: Path) -> Path:
    return notes_directory() / digest(origin) / digest(os.fsencode(folder).hex())


def keep_for(origin: str, tree: str) -> None:
    notes_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    (shared := notes_directory() / digest(origin)).mkdir(exist_ok=True)
    (shared / f"{digest(tree)}{_MARK}").touch()


def share(origin: str, fork: str) -> None:
    """A fork has the changes that were applied before it was made, so it needs their notes."""
    with suppress(OSError):
        (notes_directory() / digest(origin) / f"{digest(fork)}{_MARK}").touch()


def forget(tree: str) -> None:
    for mark in list(notes_directory().glob(f"*/{digest(tree)}{_MARK}")):
        with suppress(FileNotFoundError):  # Another process may be deleting the same tree.
            files = set(mark.parent.iterdir()) - {mark}
            if any(file.suffix == _MARK for file in files):
                mark.unlink()
                continue
            for file in files:  # The mark goes last, so that after a kill it still leads to the rest.
                file.unlink()
            shutil.rmtree(mark.parent, ignore_errors=True)
