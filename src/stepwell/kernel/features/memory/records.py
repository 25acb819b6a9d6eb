"""What it stores."""

from stepwell.kernel.format.records import BaseRecord


class Recalled(BaseRecord, frozen=True, tag="recalled"):
    scope: str
    text: str = ""
    keys: tuple[str, ...] = ()
    """Of what `text` holds, so that it is not shown twice in one window."""
    pinned: str | None = None
    """What now follows the instructions, if that has changed."""
    error: str | None = None


MemoryRecord = Recalled
