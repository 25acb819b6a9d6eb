"""Where this machine keeps what can be made again, such as local models, and the user's own state."""

import os
import sys
from pathlib import Path

from stepwell.kernel.format.values import digest


def cache_directory() -> Path:
    if chosen := os.environ.get("STEPWELL_CACHE"):
        return Path(chosen).expanduser().absolute()
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or usual).expanduser().absolute() / "stepwell"


def state_directory() -> Path:
    """For what must last, unlike a cache. If there is no home folder, the path still starts with `~`."""
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_STATE_HOME", "~/Library/Application Support"),
    }.get(sys.platform, ("XDG_STATE_HOME", "~/.local/state"))
    return Path(os.path.expanduser(os.environ.get(variable) or usual), "stepwell")  # noqa: PTH111


def workspaces_directory() -> Path:
    return cache_directory() / "workspaces"


def pool_directory(nonce: str) -> Path:
    """The nonce is hashed, since an import may bring any text as one."""
    return workspaces_directory() / digest(nonce)


def notes_directory() -> Path:
    return cache_directory() / "applied"
