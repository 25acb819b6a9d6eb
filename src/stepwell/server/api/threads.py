"""Threads: listing them, and what can be done to a whole one."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, get_args

from fastapi import APIRouter, Query
from starlette.responses import StreamingResponse

from stepwell.api.team import heirs
from stepwell.errors import ThreadBusy
from stepwell.kernel.format.status import ThreadStatus
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import ThreadInfo, ThreadView
from stepwell.runtime.queries.listing import Listing, ThreadOrder
from stepwell.server import submission
from stepwell.server.access import OF_NO_THREAD, Right
from stepwell.server.api import common, failures, runs
from stepwell.server.api.common import Limit
from stepwell.server.api.schemas import Cancel, Fork, Page, Run, Signal, Thread, ThreadDetail
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.problems import Problem

router = APIRouter(prefix="/threads", tags=["threads"])
_JSON_LINES = "application/x-ndjson"


@router.get("", response_model=Page[Thread])
async def list_threads(
    caller: CurrentCaller,
    status: ThreadStatus | None = None,
    agent: str | None = None,
    owner: str | None = None,
    parent: str | None = None,
    search: Annotated[
        str | None, Query(description="Words that one message or answer must all have.")
    ] = None,
    since: Annotated[float | None, Query(description="Last active at or after this, in seconds.")] = None,
    until: Annotated[float | None, Query(description="Last active before this.")] = None,
    order: ThreadOrder = "created",
    after: str | None = None,
    limit: Limit = 50,
) -> Json:
    """Newest first, or by their last activity. Children are listed only under their `parent`."""
    if parent is not None:
        parent = (await caller.thread(parent)).info.id
    if order == "created" and (last := await common.id_to_check(caller, "threads", after)):
        after = (await caller.thread(last)).info.id
    listed = owner if parent else await common.owner_filter(caller, owner)
    if owner not in (None, listed):
        return common.no_rows()

    async def fetch(after: str | None) -> Listing[ThreadInfo]:
        return await caller.runtime.threads(
            status=status,
            agent=agent,
            owner=listed,
            parent=parent,
            search=search,
            since=since,
            until=until,
            order=order,
            # No short page and no `next` may tell that hidden threads have these words.
            only=None if search is None else partial(caller.may, "read"),
            after=after,
            limit=limit,
        )

    async def show(info: ThreadInfo) -> Json:
        view = await caller.readable(info.id)
        return view and await _listed(caller, view) | {"excerpt": info.excerpt}

    return await common.page(fetch, show, after, limit)


async def _listed(caller: Caller, view: ThreadView) -> dict[str, Json]:
    return await common.thread(caller, view) | {"failure": await failures.of_thread(caller, view)}


@router.get("/{thread}", response_model=ThreadDetail)
async def get_thread(caller: CurrentCaller, thread: str) -> Json:
    return await _detail(caller, await caller.thread(thread))


async def _detail(caller: Caller, view: ThreadView) -> Json:
    return await _listed(caller, view) | {
        "cursor": await caller.queries.last_cursor(view),
        "run": view.run and await common.run(caller, view.run, view),
        "rights": [x for x in get_args(Right) if x not in OF_NO_THREAD and await caller.may(x, view.info)],
        "needs_agent": view.info.agent not in (None, *heirs(caller.server.agents.values())),
        "has_workspace": await _has_workspace(caller, view),
        "may_steer": await submission.may_steer(caller, view),
    }


async def _has_workspace(caller: Caller, view: ThreadView) -> bool:
    root = (view.info.root and await caller.queries.find_thread(view.info.root)) or view
    keepers = {name: agent for name, agent in caller.server.roster.items() if agent.workspace}
    if view.info.agent in keepers or root.info.agent in keepers:
        return True
    # The files stay when the thread goes to another agent. Only its state tells, which takes long to read.
    return await caller.has_had(root.info, heirs(keepers.values())) and await caller.queries.has_files(view)


@router.delete("/{thread}", status_code=204)
async def delete_thread(caller: CurrentCaller, thread: str) -> None:
    """With its children. One that is running must be cancelled first."""
    try:
        await caller.runtime.delete((await caller.thread(thread, "delete")).info.id)
    except ThreadBusy as error:
        raise Problem(409, str(error)) from None


@router.post("/{thread}/cancel", response_model=Run)
async def cancel_thread(caller: CurrentCaller, thread: str, body: Cancel | None = None) -> Json:
    """Cancels its current run, and answers once that has stopped."""
    view = await caller.thread(thread, "cancel")
    if (run := await caller.queries.latest_run(view)) is None:
        raise Problem(404, "The thread has had no run, so there is nothing to cancel.")
    return await runs.cancel_run(caller, run.id, body)


@router.post("/{thread}/fork", status_code=201, response_model=ThreadDetail)
async def fork_thread(caller: CurrentCaller, thread: str, body: Fork | None = None) -> Json:
    """A copy of the conversation as of a cursor. It has the same owner."""
    view, body = await caller.thread(thread, "fork"), body or Fork()
    chosen = None if body.thread is None else await caller.new_id(body.thread)
    made = await caller.runtime.fork_within(view.info.id, body.at, chosen, caller.server.caps)
    return await _detail(caller, await caller.queries.thread(made))


@router.post("/{thread}/signals", status_code=204)
async def signal_thread(caller: CurrentCaller, thread: str, body: Signal) -> None:
    """Tells its workflow of an outside event."""
    await caller.runtime.signal((await caller.thread(thread, "signal")).info.id, body.event, body.value)


@router.get(
    "/{thread}/export", response_class=StreamingResponse, responses={200: {"content": {_JSON_LINES: {}}}}
)
async def export_thread(caller: CurrentCaller, thread: str) -> StreamingResponse:
    """With its children, as the JSON Lines that `stepwell import` reads."""
    lines = caller.runtime.export((await caller.thread(thread, "export")).info.id)
    first = await anext(lines)  # This makes a damaged thread an error, and not an empty file.

    async def whole() -> AsyncIterator[str]:
        yield first
        async for line in lines:
            yield line

    return StreamingResponse(whole(), media_type=_JSON_LINES)
