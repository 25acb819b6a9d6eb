"""Removes folders that a command has had its way with."""

import os
import secrets
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from stepwell.cache import workspaces_directory


def remove(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.name == "posix" and folder.exists():  # It has folders that are read-only, or nested very deep.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], capture_output=True, check=False)


def _can() -> Path:
    return workspaces_directory() / "trash"


def throw_away(folder: Path) -> None:
    """The folder loses its name at once, so nothing that still works in it can reach its successor."""
    with suppress(OSError):
        _can().mkdir(mode=0o700, exist_ok=True)
        folder.rename(_can() / secrets.token_hex(8))


def empty() -> None:
    with suppress(OSError):
        for folder in _can().iterdir():
            remove(folder)


def empty_soon() -> None:
    threading.Thread(target=empty, name="stepwell-trash", daemon=True).start()
