"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class TextSpooled(BaseRecord, frozen=True, tag="text_spooled"):
    """A long text was stored outside the context window, under `ref`."""

    ref: str
    size: int


SpoolingRecord = TextSpooled
