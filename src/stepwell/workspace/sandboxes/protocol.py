"""What a sandbox is asked to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from stepwell.workspace.bounds import Bounds


@dataclass(frozen=True, kw_only=True)
class Command:
    """A command for a `Sandbox` to run, with all that it may use."""

    text: str
    """What the model wrote, for a shell to run."""
    folder: Path
    """The workspace. The command starts in it, and its changes must be there when `run` returns."""
    scratch: Path
    """An empty folder to serve as `/tmp`."""
    env: Mapping[str, str]
    """Variables to set, over the sandbox's own `PATH` and `HOME`. None of the host's may be passed on."""
    mounts: Sequence[Path]
    """Folders and files of the host to show read-only, each at its own path. None holds the store."""
    network: bool
    bounds: Bounds
    """The sandbox holds the command to `memory_bytes`, `processes` and `file_bytes`.

    Its caller does the rest.
    """


class Sandbox(Protocol):
    """What a sandbox of your own must have: a `run` method.

    It may also have `async def prepare(self)`, which is awaited before each command's time starts.
    """

    is_confined: bool
    """Whether a command can reach nothing but what `Command` gives it. If not, each one needs approval."""

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> int:
        """Run the command, pass on its output and its errors as they come, and return its exit status.

        However this ends, even by a cancel, all of the command's processes must be dead. Raise `OverLimit` if
        it was stopped, as at a bound. Raise `ToolError` only if it never started.
        """
