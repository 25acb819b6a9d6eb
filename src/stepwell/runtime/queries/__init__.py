"""Reading the present state of threads, runs and pending items.

The command and the server read through `reader.Queries`. They take the types of its answers from here.
"""

from stepwell.kernel.features.spending.budgets import Budget, Period
from stepwell.stores.protocol import (
    Caps,
    Grouping,
    ItemPlace,
    Missed,
    Overlap,
    PendingRow,
    RunInfo,
    RunStatus,
    Schedule,
    Table,
    ThreadInfo,
    ThreadView,
)

__all__ = [
    "Budget",
    "Caps",
    "Grouping",
    "ItemPlace",
    "Missed",
    "Overlap",
    "PendingRow",
    "Period",
    "RunInfo",
    "RunStatus",
    "Schedule",
    "Table",
    "ThreadInfo",
    "ThreadView",
]
