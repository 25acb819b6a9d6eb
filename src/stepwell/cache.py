"""Where this machine keeps what can be made again: local models, and the folders of workspaces."""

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


def workspaces_directory() -> Path:
    return cache_directory() / "workspaces"


def pool_directory(nonce: str) -> Path:
    """The nonce is hashed, since an import may bring any text as one."""
    return workspaces_directory() / digest(nonce)
