"""From a file, in whichever encoding an editor chose, to its text."""

from pathlib import Path

from stepwell.errors import UsageError
from stepwell.toolsets.text import decode

MAX_FILE_BYTES = 1_000_000


def read(path: Path, label: str) -> str:
    """With `\\n` for every kind of line end. Errors call the file `label`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        remedy = "Check the path."
        if isinstance(error, FileNotFoundError) and Path(f"{path}.txt").is_file():
            remedy = "An editor saved it with .txt at the end of its name. Rename it."
        raise UsageError(f"Cannot read {label}: {error.strerror}. {remedy}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{label} has more than {MAX_FILE_BYTES:,} bytes. Shorten it.")
    return decode(data, label)
