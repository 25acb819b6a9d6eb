"""Runs: starting, finding, following and cancelling them."""

from typing import Annotated, TypeVar

import msgspec
from fastapi import APIRouter, Header, Request
from msgspec.structs import asdict
from starlette.responses import Response

from stepwell.kernel.format.config import Limits, Overrides
from stepwell.kernel.format.messages import Image, Message
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Json, Value
from stepwell.runtime.queries import RunInfo, RunStatus
from stepwell.runtime.queries.listing import Listing
from stepwell.server import attachments, sse, submission
from stepwell.server.api import common, streams
from stepwell.server.api.common import Limit
from stepwell.server.api.schemas import Cancel, NewRun, Page, Run
from stepwell.server.api.streams import LastEventId
from stepwell.server.caller import CurrentCaller
from stepwell.server.problems import Problem

router = APIRouter(prefix="/runs", tags=["runs"])
V = TypeVar("V", bound=Value)
_AS_GIVEN = {
    "on_busy",
    "start_at",
    "continue_run_id",
    "retry_failed",
    "session_id",
    "metadata",
    "origin",
    "run_mode",
    "parent_run_id",
    "parent_thread_id",
}


@router.post(
    "",
    status_code=202,
    response_model=Run,
    responses={
        200: {"model": Run, "description": "It has ended, or waits.", "content": {sse.MEDIA_TYPE: {}}}
    },
)
async def create_run(
    caller: CurrentCaller,
    body: NewRun,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="A repeat with it gives the same run.")] = None,
    last_event_id: LastEventId = None,
) -> Json:
    """The request is durable when this answers. With `Accept: text/event-stream`, it answers in events.

    An idempotency key lasts as long as its thread, and another request with the same key gets a 422. Text for
    a thread whose workflow has not finished gets a 409, since it would run the whole graph again. To queue
    another job there, send `input` as a JSON object or list.
    """
    if (wants_events := sse.MEDIA_TYPE in request.headers.get("accept", "")) or body.wait_seconds:
        sse.check_room(caller.server)
    run_id = await submission.submit(caller, as_request(body), idempotency_key, must_exist=body.must_exist)
    if wants_events:
        (_, view), after = await caller.run(run_id), last_event_id or None
        return await streams.respond(
            caller, view, after, caller.runtime.follow(run_id, after=after), [run_id]
        )
    if body.wait_seconds:
        await caller.wait(run_id, body.wait_seconds)
    shown = await get_run(caller, run_id)
    response.status_code = 200 if shown["result"] else 202
    return shown


def as_request(body: NewRun) -> RunRequest:
    if (body.images or body.files) and not isinstance(body.input, str | None):
        raise Problem(422, "Images and files go with a message, so `input` must be text.")
    is_data = not isinstance(body.input, str)
    files = [attachments.from_client(**file.model_dump()) for file in body.files]
    parts = [*([] if is_data else [body.input]), *map(Image, body.images), *files]
    return RunRequest(
        body.thread,
        [Message.user(*parts)] if parts else (),
        input=body.input if is_data else None,
        agent_id=body.agent,
        frontend_tools=[ToolSchema(**tool.model_dump()) for tool in body.frontend_tools],
        limits=_struct("limits", body.limits, Limits),
        overrides=_struct("overrides", body.overrides, Overrides),
        adapter="http",
        **{name: getattr(body, name) for name in _AS_GIVEN},
    )


def _struct(label: str, given: dict[str, Json] | None, kind: type[V]) -> V | None:
    if unknown := [name for name in given or () if name not in kind.__struct_fields__]:
        raise Problem(
            422, f"`{label}` has no {unknown[0]!r:.80}. It has: {', '.join(kind.__struct_fields__)}."
        )
    try:
        return None if given is None else msgspec.convert(given, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Problem(422, f"`{label}` is not valid: {error}") from None


@router.get("", response_model=Page[Run])
async def list_runs(
    caller: CurrentCaller,
    thread: str | None = None,
    status: RunStatus | None = None,
    agent: str | None = None,
    owner: str | None = None,
    session_id: str | None = None,
    after: str | None = None,
    limit: Limit = 50,
) -> Json:
    """Newest first. Children's runs are listed only by their `thread`."""
    view = None if thread is None else await caller.thread(thread)
    name = view.info.id if view else None
    dropped: set[str] = set()
    session_id = session_id and await caller.server.redaction.id(session_id)
    listed = owner if name else await common.owner_filter(caller, owner)
    if owner not in (None, listed):
        return common.no_rows()
    if last := await common.id_to_check(caller, "runs", after):
        await caller.run(last)

    async def fetch(after: str | None) -> Listing[RunInfo]:
        runs = await caller.runtime.runs(
            thread=name,
            status=status,
            agent=agent,
            session_id=session_id,
            owner=listed,
            is_root=None if name else True,
            after=after,
            limit=limit,
        )
        dropped.update(await caller.queries.dropped(view, runs) if view else ())
        return runs

    async def show(run: RunInfo) -> Json:
        if view:
            return common.run_fields(run, view) | {"is_dropped": run.id in dropped}
        return asdict(run) if await caller.readable(run.thread) else None

    return await common.page(fetch, show, after, limit)


@router.get("/{run}", response_model=Run)
async def get_run(caller: CurrentCaller, run: str) -> Json:
    info, view = await caller.run(run)
    shown = await common.run(caller, info, view)
    return shown | {"result": (await get_run(caller, info.joined))["result"]} if info.joined else shown


@router.get("/{run}/events", response_class=Response, responses=streams.RESPONSES)
async def follow_run(
    caller: CurrentCaller,
    run: str,
    after: str | None = None,
    children: bool = False,
    last_event_id: LastEventId = None,
) -> Response:
    """From its start or after a cursor, until it ends or waits, and then `run_result`.

    Each event is named by its `type`, and a stored one has its cursor as its `id`. A stream that ends with
    neither `run_result` nor `problem` was cut off, so connect again with `Last-Event-ID`. In the middle of an
    answer, the new stream starts with the text so far, and `offset` tells what is new.
    """
    (info, view), after = await caller.run(run), last_event_id or after
    return await streams.respond(
        caller, view, after, caller.runtime.follow(info.id, after=after, children=children)
    )


@router.post("/{run}/cancel", response_model=Run)
async def cancel_run(caller: CurrentCaller, run: str, body: Cancel | None = None) -> Json:
    """Answers once it has stopped. A run that had ended keeps its result."""
    info, _ = await caller.run(run, "cancel")
    await caller.runtime.cancel(run_id=info.id, reason=body.reason if body else None, by=caller.principal.id)
    return await get_run(caller, info.id)
