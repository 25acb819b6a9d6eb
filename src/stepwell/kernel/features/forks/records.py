"""The records that this feature writes."""

from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import Json


class ThreadForked(BaseRecord, frozen=True, tag="thread_forked"):
    """The thread began as a copy of `source`."""

    source: str
    agent: str | None = None
    working_set: dict[str, Json] = {}
    doubts: tuple[UnknownOutcome, ...] = ()
    shadowed: dict[str, Json] = {}
    """Values of the working set that a child's exports had replaced."""
    dropped_effects: tuple[str, ...] = ()
    """The tools that had acted in a part of the source that was taken back."""
    above: Lineage | None = None
    """The agents whose rules held for the source, with what those read, and the tools that were locked."""
    is_restored: bool = False
    """The source came from a backup, and has given no answer since."""


ForkRecord = ThreadForked
