"""What is in a thread: its records and events, its messages, its graph, and what the model saw."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries.nodes import NodeStatus
from stepwell.server.api import streams
from stepwell.server.api.common import Limit
from stepwell.server.api.schemas import Message, ModelRequest, Node, Page, Records
from stepwell.server.api.streams import LastEventId
from stepwell.server.caller import CurrentCaller
from stepwell.server.problems import Problem
from stepwell.server.visibility import Visibility

router = APIRouter(prefix="/threads/{thread}", tags=["threads"])


@router.get("/records", response_model=Records)
async def list_records(
    caller: CurrentCaller,
    thread: str,
    after: str | None = None,
    before: str | None = None,
    limit: Limit = 200,
) -> Json:
    """A page of the journal: after a cursor (`0-0` is the start), before one, or else the last page."""
    view = await caller.thread(thread)
    viewer = streams.Viewer(caller, view, await caller.visibility(view.info))
    page = await caller.queries.page(view, after, before, limit)
    shown = [await viewer.show(record) for record in page.records]
    return {
        "items": [record for record in shown if record],
        "before": page.records[0].cursor if page.has_earlier else None,
        "after": page.records[-1].cursor if page.records else after,
        "has_more": page.has_later,
    }


@router.get("/events", response_class=Response, responses=streams.RESPONSES)
async def follow_thread(
    caller: CurrentCaller,
    thread: str,
    after: str | None = None,
    children: bool = False,
    reasoning: Annotated[
        bool, Query(description="Adds `reasoning_delta`, given the right `inspect`.")
    ] = False,
    last_event_id: LastEventId = None,
) -> Response:
    """The events of all its runs after a cursor, until it has nothing more to do, and then `run_result`."""
    view, after = await caller.thread(thread), last_event_id or after
    events = caller.runtime.events_of(view, after, children=children, reasoning=reasoning)
    return await streams.respond(caller, view, after, events)


@router.get("/messages", response_model=Page[Message])
async def list_messages(
    caller: CurrentCaller,
    thread: str,
    after: Annotated[str, Query(pattern="^[0-9]{1,9}$")] = "0",
    limit: Limit = 200,
) -> Json:
    """The conversation as the model has it, oldest first, with notices and before any compaction."""
    view = await caller.thread(thread, "inspect")
    messages = await caller.queries.conversation(view)
    end = int(after) + limit
    return {"items": plain(messages[int(after) : end]), "next": str(end) if end < len(messages) else None}


@router.get("/request", response_model=ModelRequest)
async def get_model_request(caller: CurrentCaller, thread: str, at: str) -> Json:
    """What the model was sent, `at` the cursor of a `model_requested`."""
    view = await caller.thread(thread, "inspect")
    if (asked := await caller.queries.model_request(view, at)) is None:
        raise Problem(404, "No model was being asked then. Give the cursor of a `model_requested`.")
    model, request = asked
    return plain(request) | {"model": model}


@router.get("/nodes", response_model=Page[Node])
async def list_nodes(
    caller: CurrentCaller,
    thread: str,
    node: Annotated[str | None, Query(description="This node lists 100 children, in order.")] = None,
    start: Annotated[int, Query(ge=0, description="The index of the first of those.")] = 0,
) -> Json:
    """The graph of its current run, else its last. Each node comes after those that it needs."""
    view = await caller.thread(thread)
    nodes, visibility = await caller.queries.nodes(view, node, start), await caller.visibility(view.info)
    return {"items": [_node(each, visibility) for each in nodes], "next": None}


def _node(node: NodeStatus, visibility: Visibility) -> Json:
    shown = asdict(node)
    for part in (shown, *shown["children"]):
        part["error"] = visibility.error(None, part["error"])
    return shown
