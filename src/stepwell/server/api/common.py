"""What several routes need: paging past what may not be read, and threads and runs as they are shown."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Annotated, TypeVar

from fastapi import Query, Request
from msgspec.structs import asdict

from stepwell.errors import NotFound
from stepwell.kernel.format.values import Json, as_text
from stepwell.runtime.queries import RunInfo, Table, ThreadView, status
from stepwell.runtime.queries.listing import Listing, Row, key_of_cursor
from stepwell.server.caller import Caller
from stepwell.server.limits import MAX_PAGE
from stepwell.server.problems import Problem
from stepwell.server.visibility import Visibility

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
After = Annotated[str, Query(pattern=r"^[0-9a-f]+$")] | None
Age = Annotated[float | None, Query(ge=0, le=1e11, description="In seconds since it was opened.")]
T = TypeVar("T")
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
    """The page for a principal who asks for another owner's rows, and may list only its own."""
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
            with suppress(NotFound):  # It has been deleted since it was listed.
                items += [shown] if (shown := await show(row)) else []
            if len(items) == limit:
                return {"items": items, "next": rows.cursor(index) if index + 1 < len(rows) else rows.next}
        if (after := rows.next) is None:
            break
    return {"items": items, "next": after}


def cut(
    rows: Iterable[T], key: Callable[[T], Iterable[str | None]], after: str | None, limit: int
) -> tuple[list[T], str | None]:
    """A page of rows that are all at hand, in order of their keys, and the `after` of the next page."""
    by_cursor = {"".join(f"{part or ''}\0" for part in key(row)).encode().hex(): row for row in rows}
    rest = sorted(cursor for cursor in by_cursor if after is None or cursor > after)
    return [by_cursor[cursor] for cursor in rest[:limit]], rest[limit - 1] if len(rest) > limit else None


async def title(caller: Caller, view: ThreadView) -> str:
    if (request := await caller.queries.opening(view)) is None:
        return ""
    if not (request.turns or request.tool_to_run) and request.input == {}:
        return ""
    if not request.turns:
        return f"{request.tool_to_run} {as_text(request.input)}".strip()[:TITLE_CHARACTERS]
    text = _ANYONE.message(request.turns[0]).text
    return " ".join(text[: 2 * TITLE_CHARACTERS].split())[:TITLE_CHARACTERS]


async def thread(caller: Caller, view: ThreadView) -> dict[str, Json]:
    counts = {"records": view.head, "pending": len(view.pending), "queued": view.queued}
    return asdict(view.info) | counts | {"status": status.of_tree(view), "title": await title(caller, view)}


def run_fields(info: RunInfo, view: ThreadView) -> dict[str, Json]:
    copy = info.thread if status.is_aside(view, info) else None
    return asdict(info) | {"thread": status.thread_shown(view, info), "aside_thread": copy}


async def run(caller: Caller, info: RunInfo, view: ThreadView) -> dict[str, Json]:
    """The run, with its result if it has one now."""
    result = await caller.queries.result(info, view)
    shown = result and (await caller.visibility(view.info)).result(result).to_dict()
    is_busy_below = info.status == "waiting" and result is None
    return run_fields(info, view) | {
        "status": "running" if is_busy_below else info.status,
        "is_dropped": bool(await caller.queries.dropped(view, [info])),
        "result": shown,
    }
