"""The steps of a thread that changed its workspace, each with the cursors that show its diff."""

from collections.abc import AsyncIterable, AsyncIterator, Callable
from itertools import pairwise
from typing import Literal, NamedTuple

from stepwell.kernel import records as r

Cause = Literal["call", "upload", "attachment", "child", "rewind"]
Read = Callable[[int, int], AsyncIterable[r.Record]]
MOST_SCANNED_RECORDS = 10_000
_READ_AT_ONCE_RECORDS = 500


class FileStep(NamedTuple):
    cause: Cause
    tool: str | None
    changed_at: float
    since: str
    at: str
    fork_at: str | None
    """Where a fork has just these files. It is None if other calls were open until the next change."""


async def latest_first(read: Read, last: int, limit: int) -> tuple[list[FileStep], int | None]:
    """The steps up to the record with the seq `last`, and the `last` of the next page if there is one."""
    steps: list[FileStep] = []
    later: r.Record | None = None
    calm: str | None = None  # The cursor at which the calls of this turn have all ended.
    async for seq, earlier, record in _backwards(read, last):
        if isinstance(record, r.ModelRequested | r.RunEnded):
            if last - seq >= MOST_SCANNED_RECORDS:
                return steps, seq
            calm = record.cursor
        elif cause := _cause(record):
            tool = later.tool if cause == "call" and isinstance(later, r.CallEnded) else None
            fork_at = calm if cause in ("call", "child") else record.cursor
            steps.append(FileStep(cause, tool, record.at, earlier.cursor, record.cursor, fork_at))
            if len(steps) == limit:
                return steps, seq - 1
            calm = None
        later = record
    return steps, None


async def _backwards(read: Read, last: int) -> AsyncIterator[tuple[int, r.Record, r.Record]]:
    """Each record's seq, the record before it, and the record. The first one only creates the thread."""
    while last > 1:
        first = max(last - _READ_AT_ONCE_RECORDS, 1)
        pairs = pairwise([record async for record in read(first, last)])
        for seq, (earlier, record) in reversed(list(enumerate(pairs, first + 1))):
            yield seq, earlier, record
        last = first


def _cause(record: r.Record) -> Cause | None:
    match record:
        case r.FilesChanged():
            return "upload" if record.change.by else "call"
        case r.FilesSet() if record.placed:
            return "attachment"
        case r.ChildEnded() if record.report.files:
            return "child"
        case r.Rewound():
            return "rewind"
    return None
