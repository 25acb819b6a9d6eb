"""Reading the present state of threads, runs and pending items.

The command and the server read through `reader.Queries`. They take the types of its answers from here.
"""

from stepwell.stores.protocol import Caps, PendingRow, RunInfo, RunStatus, Table, ThreadInfo, ThreadView

__all__ = ["Caps", "PendingRow", "RunInfo", "RunStatus", "Table", "ThreadInfo", "ThreadView"]
