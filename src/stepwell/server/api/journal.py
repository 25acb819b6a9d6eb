"""What is in a thread: its records and events, its messages, its graph, and what the model saw."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query
from msgspec.structs import replace
from starlette.responses import Response

from stepwell.kernel.assembly import features_for
from stepwell.kernel.core.state import Run
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.graph import GATE_SUFFIX
from stepwell.kernel.format.values import Json
from stepwell.kernel.loop import turns
from stepwell.runtime.drive import journal
from stepwell.server.api import streams
from stepwell.server.api.common import Limit
from stepwell.server.api.schemas import Message, ModelRequest, Node, Page, Records
from stepwell.server.api.streams import LastEventId
from stepwell.server.caller import Asker, Caller
from stepwell.server.problems import Problem
from stepwell.server.visibility import Visibility

router = APIRouter(prefix="/threads/{thread}", tags=["threads"])
_SHOWN_CHILDREN = 20


@router.get("/records", response_model=Records)
async def list_records(
    caller: Asker, thread: str, after: str | None = None, before: str | None = None, limit: Limit = 200
) -> Json:
    """A page of the journal: after a cursor (`0-0` is the start), before one, or else the last page."""
    view = await caller.thread(thread)
    name, visibility = view.info.id, await caller.visibility(view.info)
    end = view.head if before is None else max(await journal.seek(caller.store, name, before) - 1, 0)
    start = max(end - limit, 0) if after is None else await journal.seek(caller.store, name, after)
    entries = await caller.store.read(name, start, max(min(limit, end - start), 0))
    records = [
        replace(journal.to_record(name, x, seq), cursor=journal.cursor(x))
        for seq, x in enumerate(entries, start + 1)
    ]
    return {
        "items": [
            shown for record in records if (shown := await streams.show(caller, visibility, name, record))
        ],
        "before": records[0].cursor if records and start else None,
        "after": records[-1].cursor if records else after,
        "has_more": start + len(records) < view.head,
    }


@router.get("/events", response_class=Response, responses=streams.RESPONSES)
async def follow_thread(
    caller: Asker,
    thread: str,
    after: str | None = None,
    children: bool = False,
    last_event_id: LastEventId = None,
) -> Response:
    """The events of all its runs after a cursor, until it has nothing more to do, and then `run_result`."""
    view, after = await caller.thread(thread), last_event_id or after
    events = caller.runtime.events(view.info.id, after=after, children=children)
    return await streams.respond(caller, view, after, events)


@router.get("/messages", response_model=Page[Message])
async def list_messages(
    caller: Asker, thread: str, after: Annotated[str, Query(pattern="^[0-9]{1,9}$")] = "0", limit: Limit = 200
) -> Json:
    """The conversation as the model has it, oldest first, with notices and before any compaction."""
    view = await caller.thread(thread, "inspect")
    messages = await journal.conversation(caller.store, view.info.id, await caller.state(view))
    end = int(after) + limit
    return {"items": plain(messages[int(after) : end]), "next": str(end) if end < len(messages) else None}


@router.get("/request", response_model=ModelRequest)
async def get_model_request(caller: Asker, thread: str, at: str) -> Json:
    """What the model was sent, `at` the cursor of a `model_requested`."""
    name = (await caller.thread(thread, "inspect")).info.id
    state, _ = await journal.restore(caller.store, name, await journal.seek(caller.store, name, at))
    if state.run is None or state.run.model_call_id is None:
        raise Problem(404, "No model was being asked then. Give the cursor of a `model_requested`.")
    return plain(turns.render(state, state.run, features_for(state))) | {
        "model": state.profile.model(state.run.model_index)
    }


@router.get("/nodes", response_model=Page[Node])
async def list_nodes(caller: Asker, thread: str) -> Json:
    """The graph of its current run, else its last. Each node comes after those that it needs."""
    view = await caller.thread(thread)
    state, visibility = await caller.state(view), await caller.visibility(view.info)
    run = state.run or state.last
    return {
        "items": [await _node(caller, visibility, run, at) for at in nodes_of(run).values()] if run else [],
        "next": None,
    }


async def _node(caller: Caller, visibility: Visibility, run: Run, at: NodeState) -> Json:
    node, errors = at.node, [item and visibility.error(None, item.error) for item in at.items]
    at_work = {
        x.child.index: thread for thread, x in Family.of(run).children.items() if x.child.node == node.id
    }
    statuses = [x.status if x else "running" if n in at_work else "queued" for n, x in enumerate(at.items)]
    shown = sorted(range(len(statuses)), key=lambda n: (n not in at_work, statuses[n] == "completed"))
    children = []
    for index in sorted(shown[:_SHOWN_CHILDREN]):
        thread = at.thread(index)
        if view := await caller.store.view(thread) or await caller.store.view(thread + GATE_SUFFIX):
            statuses[index] = view.info.status if index in at_work else statuses[index]
            children.append(
                {"index": index, "thread": view.info.id, "status": statuses[index], "error": errors[index]}
            )
    unstarted = len(at.over) - len(at.items) if node.kind == "map" and isinstance(at.over, list) else 0
    return {
        **{"id": node.id, "kind": node.kind, "target": node.target, "needs": at.needs, "status": at.status},
        "error": at.outcome and visibility.error(None, at.outcome.error),
        "counts": Counter(statuses) + Counter(queued=unstarted),
        "children": children,
    }
