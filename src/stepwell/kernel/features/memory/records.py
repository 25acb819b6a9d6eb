"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class Recalled(BaseRecord, frozen=True, tag="recalled"):
    """Long-term memory was searched, and the model is shown what was found."""

    scope: str
    text: str = ""
    keys: tuple[str, ...] = ()
    """The keys of the memories in `text`, so that none is shown twice in one window."""
    pinned: str | None = None
    """What now follows the instructions, if that has changed."""
    error: str | None = None


MemoryRecord = Recalled
