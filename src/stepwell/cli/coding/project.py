"""What `stepwell code` keeps about a folder. It is kept outside that folder, which stays as it is."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from stepwell.cache import state_directory
from stepwell.cli import files
from stepwell.errors import UsageError
from stepwell.kernel.format.values import digest


class Last(msgspec.Struct):
    """What the command goes on with when it is run in the folder again."""

    thread: str | None = None
    model: str | None = None
    image: str | None = None


class Project:
    def __init__(self, name: str) -> None:
        self.folder = files.folder(name)
        if Path(os.path.expanduser("~")).resolve().is_relative_to(self.folder):  # noqa: PTH111
            raise UsageError(f"{self.folder} holds all of your home folder. Give the folder of one project.")
        if not state_directory().is_absolute():
            raise UsageError(
                "There is no home folder to keep the thread in. Set XDG_STATE_HOME to a full path."
            )
        label = re.sub(r"[^\w.-]", "_", self.folder.name, flags=re.A)[:40]
        self._home = state_directory() / "code" / f"{label}-{digest(os.fsencode(self.folder).hex())[:12]}"
        self.store = self._home / "stepwell.db"

    def last(self) -> Last:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self._home / "last.json").read_bytes(), type=Last)
        return Last()

    def remember(self, last: Last) -> None:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.replacing(self._home / "last.json") as file:
            file.write(msgspec.json.encode(last).decode())
