"""What several routes need: paging past what may not be read, and threads and runs as they are shown."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Query, Request
from msgspec.structs import asdict

from stepwell.errors import UnreadableRecord
from stepwell.kernel import records as r
from stepwell.kernel.format.status import ThreadStatus
from stepwell.kernel.format.values import Json, as_text
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import results
from stepwell.runtime.queries.listing import Listing, Row, key_of_cursor
from stepwell.server.caller import Caller
from stepwell.server.limits import MAX_PAGE
from stepwell.server.problems import Problem
from stepwell.server.visibility import Visibility
from stepwell.stores.protocol import RunInfo, Table, ThreadView

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
TITLE_CHARACTERS = 120
_MOST_PAGES_SCANNED = 10
_ANYONE = Visibility(inspects=False, approves=False)


async def refuse_stray_parameters(request: Request) -> None:
    """A filter that is misspelt, repeated or empty would else be ignored, and the answer would mislead."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if name not in known:
            takes = ", ".join(known) or "none"
            raise Problem(422, f"This route has no query parameter {name!r:.80}. It takes: {takes}.")
        if len(values) > 1:
            raise Problem(422, f"`{name}` is given {len(values)} times. Give it once.")
        if not values[0]:
            raise Problem(422, f"`{name}` is empty. Give it a value, or leave it out.")


async def owner_filter(caller: Caller, asked: str | None) -> str | None:
    """Without the right to list, a principal gets only its own."""
    return asked if await caller.may("list", None) else caller.principal.id


async def id_to_check(caller: Caller, table: Table, after: str | None) -> str | None:
    """`after`, if it is an id that this principal must be able to read, so that no id can be probed."""
    return None if after is None or key_of_cursor(table, after) or await caller.may("list", None) else after


def no_rows() -> dict[str, Json]:
    """For one who asks for another owner's, and may list only its own."""
    return {"items": [], "next": None}


async def page(
    fetch: Callable[[str | None], Awaitable[Listing[Row]]],
    show: Callable[[Row], Awaitable[Json]],
    after: str | None,
    limit: int,
) -> dict[str, Json]:
    """`show` gives None for a row that is hidden. So a page may be short, and only `next` tells the last."""
    items: list[Json] = []
    for _ in range(_MOST_PAGES_SCANNED):
        rows = await fetch(after)
        for index, row in enumerate(rows):
            items += [shown] if (shown := await show(row)) else []
            if len(items) == limit:
                return {"items": items, "next": rows.cursor(index) if index + 1 < len(rows) else rows.next}
        if (after := rows.next) is None:
            break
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
            return f"{record.request.tool_to_run} {as_text(record.request.input)}".strip()[:TITLE_CHARACTERS]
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
    shown = result and (await caller.visibility(view.info)).result(result).to_dict()
    return asdict(info) | {"status": status, "result": shown}
