"""Where git finds patterns to ignore, other than in `.gitignore`. A file that is named may not exist."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from shutil import which

_ASKING_SECONDS = 10


def users_ignore_file(top: Path) -> Path:
    """Git is asked, since its settings may include other files. Reading a setting runs no hook."""
    if git := which("git"):
        command = [git, "-C", str(top), "config", "--null", "--path", "--get", "core.excludesFile"]
        with suppress(OSError, subprocess.SubprocessError):
            said = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ASKING_SECONDS, check=True
            )
            return top / os.fsdecode(said.stdout.removesuffix(b"\0"))
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    file = top / settings / "git" / "ignore"
    # A service may run with the home folder of another user, which it cannot read.
    return file if os.access(file, os.R_OK) else Path(os.devnull)


def exclude_file(top: Path) -> Path:
    """In a submodule or a linked work tree, `.git` is a file that names the real folder."""
    folder = top / ".git"
    if folder.is_file():
        folder = top / _first_line(folder).removeprefix("gitdir: ")
    if (common := folder / "commondir").is_file():
        folder /= _first_line(common)
    return folder / "info" / "exclude"


def _first_line(file: Path) -> str:
    return os.fsdecode(file.read_bytes().partition(b"\n")[0]).strip()
