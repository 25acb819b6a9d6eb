"""What `stream` and `events` yield. Match on the class: more kinds may be added.

Every event but `TextDelta`, `PartialOutput`, `ToolProgress`, `ChildEvent` and `RunResult` is a record of the
journal, and has a `cursor`, a time `at`, and the loop `states` that the run entered with it.
"""

from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.records import (
    CallEnded,
    CallStarted,
    ChildEnded,
    ChildrenSpawned,
    GrantUsed,
    HandedOver,
    MilestoneJudged,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    NodeEnded,
    NodeStarted,
    PendingClosed,
    PendingOpened,
    Rewound,
    RunEnded,
    RunStarted,
    StreamRuleFired,
    Voted,
)
from stepwell.runtime.drive.watch import ToolProgress
from stepwell.runtime.streams.child_events import ChildEvent, Event
from stepwell.runtime.streams.events import PartialOutput, TextDelta

__all__ = [
    "CallEnded",
    "CallStarted",
    "ChildEnded",
    "ChildEvent",
    "ChildrenSpawned",
    "Event",
    "GrantUsed",
    "HandedOver",
    "MilestoneJudged",
    "ModelFailed",
    "ModelReplied",
    "ModelRequested",
    "NodeEnded",
    "NodeStarted",
    "PartialOutput",
    "PendingClosed",
    "PendingOpened",
    "Rewound",
    "RunEnded",
    "RunResult",
    "RunStarted",
    "StreamRuleFired",
    "TextDelta",
    "ToolProgress",
    "Voted",
]
