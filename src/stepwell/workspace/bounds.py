"""The limits on a workspace and on each of its commands."""

import math
from dataclasses import asdict, dataclass

from stepwell.errors import StepwellError, UsageError

MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255


class OverLimit(StepwellError):
    """A command or a workspace has passed one of its `Bounds`. The message is for the model."""


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """Limits on a workspace. A command that passes one is stopped and rolled back, and the model is told why.

    The kernel refuses a process more than `memory_bytes`, and a file more than `file_bytes`. The sum of
    memory, `processes` and `disk_bytes` are checked several times a second, so a fast command can overshoot
    them. `tree_bytes` and `paths` are checked when the command ends.
    """

    seconds: float = 300
    """How long one command may run."""
    memory_bytes: int = 4_000_000_000
    """The memory of one command."""
    processes: int = 256
    """The processes of one command."""
    output_bytes: int = 10_000_000
    """The output of one command."""
    file_bytes: int = 1_000_000_000
    """The size of one versioned file."""
    tree_bytes: int = 2_000_000_000
    """The size of all versioned files together."""
    paths: int = 200_000
    """How many files and folders may be versioned."""
    disk_bytes: int = 10_000_000_000
    """All that a running command may have on the disk, with its `/tmp` and the folders that can be
    rebuilt."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) not in ((int, float) if name == "seconds" else (int,)) or not 0 < value < math.inf:
                kind = "number" if name == "seconds" else "whole number"
                raise UsageError(f"Bounds({name}={value!r}) is not a positive {kind}. Give one, or omit it.")

    def check_file(self, path: str, size: int) -> None:
        """Raise `OverLimit` if a file of this size is too large."""
        if size > self.file_bytes:
            raise OverLimit(f"The file {path!r} is over the limit of {self.file_bytes:,} bytes.")

    def check_tree(self, paths: int, size: int) -> None:
        """Raise `OverLimit` if a workspace with this many paths, or of this size, is too large."""
        if paths > self.paths:
            raise OverLimit(f"The workspace is over its limit of {self.paths:,} files and folders.")
        if size > self.tree_bytes:
            raise OverLimit(f"The workspace is over its limit of {self.tree_bytes:,} bytes.")
