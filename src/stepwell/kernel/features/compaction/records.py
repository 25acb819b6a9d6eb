"""The records that this feature writes."""

from stepwell.kernel.format.memory import Stage
from stepwell.kernel.format.messages import Part
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.values import Value


class Edit(Value, frozen=True):
    turn: int
    index: int
    """The index of the part in its turn, not counting reasoning."""
    part: Part


class Trimmed(BaseRecord, frozen=True, tag="trimmed"):
    """Parts of old turns were replaced with shorter ones, to make room in the window."""

    stage: Stage
    edits: tuple[Edit, ...]


class Compacted(BaseRecord, frozen=True, tag="compacted"):
    """One turn takes the place of all before turn `until`: `opening`, the summary, and the task."""

    stage: Stage
    until: int
    opening: str
    summary: str
    task: tuple[Part, ...] = ()
    usage: Usage = Usage()
    rest: tuple[Part, ...] = ()
    """In a fork: messages that had joined that turn since."""


CompactionRecord = Trimmed | Compacted
