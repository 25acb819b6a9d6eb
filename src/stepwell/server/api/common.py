"""What several routes need: paging past what may not be read, and threads and runs as they are shown."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Protocol, TypeVar

from fastapi import Query
from msgspec.structs import asdict

from stepwell.errors import UnreadableRecord
from stepwell.kernel import records as r
from stepwell.kernel.standing import ThreadStatus
from stepwell.kernel.values import Json, as_text
from stepwell.runtime import journal, results
from stepwell.server.caller import Caller
from stepwell.server.limits import MAX_PAGE
from stepwell.server.sight import Sight
from stepwell.stores.protocol import RunInfo, ThreadView

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
TITLE_CHARACTERS = 120
_MOST_PAGES_SCANNED = 10
_ANYONE = Sight(inspects=False, approves=False)


class _Row(Protocol):
    @property
    def id(self) -> str: ...


Row = TypeVar("Row", bound=_Row)


async def owner_filter(caller: Caller, asked: str | None) -> str | None:
    return asked if await caller.may("list", None) else caller.principal.id


async def page(
    fetch: Callable[[str | None], Awaitable[Sequence[Row]]],
    show: Callable[[Row], Awaitable[Json]],
    after: str | None,
    limit: int,
) -> dict[str, Json]:
    """`show` gives None for a row that is hidden. So a page may be short, and only `next` tells the last."""
    items: list[Json] = []
    for _ in range(_MOST_PAGES_SCANNED):
        rows = await fetch(after)
        for number, row in enumerate(rows, 1):
            after = row.id
            items += [shown] if (shown := await show(row)) else []
            if len(items) == limit:
                return {"items": items, "next": after if number < len(rows) or len(rows) == limit else None}
        if len(rows) < limit:
            return {"items": items, "next": None}
    return {"items": items, "next": after}


async def title(caller: Caller, view: ThreadView) -> str:
    thread = view.info.id
    try:
        entries = await caller.store.read(thread, 1, 3)
        records = [journal.to_record(thread, entry, entry.seq) for entry in entries]
    except UnreadableRecord:
        return ""
    for record in records:
        if isinstance(record, r.RequestAccepted) and not record.request.turns:
            return f"{record.request.errand} {as_text(record.request.input)}".strip()[:TITLE_CHARACTERS]
        if isinstance(record, r.RequestAccepted | r.MessagesAdded):
            said = record.messages if isinstance(record, r.MessagesAdded) else record.request.turns
            text = _ANYONE.message(said[0]).text if said else ""
            return " ".join(text[: 2 * TITLE_CHARACTERS].split())[:TITLE_CHARACTERS]
    return ""


def status_of(view: ThreadView) -> ThreadStatus:
    below = () if view.info.root and not view.standing.has_children else view.branches
    return "running" if any(x.mail or x.standing.status == "running" for x in below) else view.info.status


async def thread(caller: Caller, view: ThreadView) -> dict[str, Json]:
    counts = {"records": view.head, "pending": len(view.pending), "queued": view.queued}
    return asdict(view.info) | counts | {"status": status_of(view), "title": await title(caller, view)}


async def run(caller: Caller, info: RunInfo, view: ThreadView) -> dict[str, Json]:
    """With its result, if it has one now."""
    result = None
    if info.ended_seq:
        result = await results.ended(caller.store, info)
    elif status_of(view) == "waiting" and not info.joined:
        result = results.waiting(view, info)
    status = "running" if info.status == "waiting" and result is None else info.status
    shown = result and (await caller.sight(view.info)).result(result).to_dict()
    return asdict(info) | {"status": status, "result": shown}
