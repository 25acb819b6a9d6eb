"""The records that this feature writes."""

from stepwell.kernel.format.graph import Node
from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.run_result import Reason


class UndoBegun(BaseRecord, frozen=True, tag="undo_begun"):
    """The run will end for this reason, once its work is undone. Until then nothing stops it."""

    reason: Reason
    error: str = ""


class UndoStepAdded(BaseRecord, frozen=True, tag="undo_step_added"):
    """`step` undoes one item of `node`, or with `settles` finds out whether that took effect."""

    node: str
    index: int
    step: Node
    thread: str
    settles: bool = False


class UndoStepEnded(BaseRecord, frozen=True, tag="undo_step_ended"):
    """One step of undoing a workflow ended."""

    node: str
    index: int
    error: str | None = None
    """Why the item was not undone, or is not known to have taken effect."""


class UndoDropped(BaseRecord, frozen=True, tag="undo_dropped"):
    """What had seemed to fail had taken effect after all, so the workflow goes on."""


CompensationRecord = UndoBegun | UndoStepAdded | UndoStepEnded | UndoDropped
