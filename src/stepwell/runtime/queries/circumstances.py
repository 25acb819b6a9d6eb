"""What the journal tells about a pending item: what led to it, and what became of an edit."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from stepwell.kernel import records as r
from stepwell.kernel.format.pending import Approve, Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import canonical
from stepwell.runtime.queries.reader import Queries
from stepwell.stores.protocol import PendingRow, ThreadView

MAX_RECORDS = 1000
"""Only the last records of the item's run are read, so the cost does not grow with its thread."""

EditStatus = Literal["checking", "accepted", "asked_again", "refused", "unknown"]


class Attempt(NamedTuple):
    idempotency_key: str
    at: float | None


class Edit(NamedTuple):
    status: EditStatus
    record: r.Record | None = None
    """The item that asks again, or the end of the call that was refused."""


class Circumstances(NamedTuple):
    request: RunRequest | None
    """The last that the model had read: the run's own, or one that steered it."""
    reply: r.ModelReplied | None
    """The reply that made the call."""
    attempt: Attempt | None
    """For an `uncertain` item, the call whose outcome is in doubt, if one was made."""
    edit: Edit | None
    asides: list[r.AsideHeard]


async def read(queries: Queries, row: PendingRow) -> Circumstances:
    item, run = row.item, await queries.run(row.item.run_id)
    view = await queries.thread_of(run)
    records = await _last(queries, view, run.accepted_seq, run.ended_seq)
    opened = next((x for x in records if isinstance(x, r.PendingOpened) and x.item.id == item.id), None)
    if opened is None:
        return Circumstances(None, None, None, Edit("unknown") if _is_edited(row) else None, [])
    place = records.index(opened)
    before, since = records[:place], records[place + 1 :]
    first = [x async for x in queries.records(view, run.accepted_seq, run.accepted_seq)]
    replies = (x for x in reversed(before) if isinstance(x, r.ModelReplied))
    found = Circumstances(
        _last_request([*first, *before], run.id),
        next((x for x in replies if any(call.id == item.call_id for call in x.message.calls)), None),
        await _attempt(queries, opened, before) if item.kind == "uncertain" else None,
        _edit(item, since) if _is_edited(row) else None,
        [] if row.closed else await _asides(queries, item, since),
    )
    await queries.again(view)  # Other threads of its tree were read by their ids.
    return found


async def _last(queries: Queries, view: ThreadView, first: int = 1, last: int = 0) -> list[r.Record]:
    """With no `last`, they go to the end of the thread."""
    last = last or view.head
    return [record async for record in queries.records(view, max(first, last - MAX_RECORDS + 1), last)]


def _last_request(records: Sequence[r.Record], run_id: str) -> RunRequest | None:
    requests = {x.run_id: x.request for x in records if isinstance(x, r.RequestAccepted)}
    heard = latest = run_id
    for record in records:
        if isinstance(record, r.RequestJoined) and record.run_id in requests:
            latest = record.run_id
        elif isinstance(record, r.ModelRequested):
            heard = latest
    return requests.get(heard)


async def _attempt(queries: Queries, opened: r.PendingOpened, before: Sequence[r.Record]) -> Attempt | None:
    call_id = opened.item.call_id
    openings = [x for x in (*before, opened) if isinstance(x, r.PendingOpened) and x.item.call_id == call_id]
    starts = _starts(before, call_id)
    twins = [*(x.twin for x in openings), *(x.twin for x in starts)]
    twin = next(filter(None, twins), None)
    # A repeat is made under the key of the call that it repeats. A fork has not kept that key.
    key = twin.idempotency_key if twin else ""
    if starts:
        return Attempt(key or call_id, starts[-1].at)
    if twin is None or not key:
        return None
    view = await queries.find_thread(twin.thread or opened.item.thread)
    earlier = _starts(await _last(queries, view), twin.call_id) if view else []
    return Attempt(key, earlier[-1].at if earlier else None)


def _starts(records: Sequence[r.Record], call_id: str) -> list[r.CallStarted]:
    return [x for x in records if isinstance(x, r.CallStarted) and x.call_id == call_id]


def _is_edited(row: PendingRow) -> bool:
    decision = row.closed.decision if row.closed else None
    edit = decision.arguments if isinstance(decision, Approve) else None
    return edit is not None and canonical(edit) != canonical(row.item.arguments)


def _edit(item: Pending, since: Sequence[r.Record]) -> Edit:
    """An edit closes its item at once. It is validated and judged only when its call's turn comes."""
    for record in since:
        match record:
            case r.CallStarted() | r.NodesAdded() if record.call_id == item.call_id:
                return Edit("accepted")
            case r.PendingOpened() if record.item.call_id == item.call_id:
                is_handed_on = record.item.kind == "frontend_tool"
                return Edit("accepted") if is_handed_on else Edit("asked_again", record)
            case r.CallEnded() if record.call_id == item.call_id:
                return Edit("accepted") if record.status == "done" else Edit("refused", record)
    return Edit("checking")


async def _asides(queries: Queries, item: Pending, since: Sequence[r.Record]) -> list[r.AsideHeard]:
    """An aside is sent to the top of the tree, also when the item is a child's."""
    records = since if item.thread == item.root else await _last(queries, await queries.thread(item.root))
    return [x for x in records if isinstance(x, r.AsideHeard) and x.at >= item.opened_at]
