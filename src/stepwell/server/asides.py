"""When a chat's message is answered on the side, and finding that answer again.

An aside's run is on a copy of the thread, so the thread's own runs and message ids do not tell of it.
"""

from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.kernel.format.request import RunRequest
from stepwell.runtime.queries import RunInfo, ThreadView, status
from stepwell.runtime.queries.requests import is_structured
from stepwell.server import revisions, submission
from stepwell.server.caller import Caller
from stepwell.server.problems import Problem

_RECENT_CHILDREN = 20


async def is_due(caller: Caller, agent: AgentSpec[Any], request: RunRequest) -> bool:
    """Whether the request's thread waits only for decisions that are not this principal's to take."""
    view = await caller.find(request.thread_id or "")
    if view is None or not view.pending or agent.graph or submission.runs_workflow(caller, view):
        return False
    if agent.input_type and is_structured(request.turns[-1].text):  # That is a job, and not a question.
        return False
    # An aside's model would read a message or an answer that is being held back, and might repeat it.
    if not all(item.call_id or item.about == "result" for item in view.pending):
        return False
    return not any([await caller.is_asked(item, view.info) for item in view.pending])


async def find(caller: Caller, view: ThreadView, run_id: str) -> RunInfo | None:
    """The run with this id, if it is an aside of this thread."""
    run = await caller.queries.find_run(run_id)
    if run is None or run.thread == view.info.id:
        return None
    copy = await caller.queries.thread(run.thread)
    return run if copy.info.parent == view.info.id and status.is_aside(copy, run) else None


async def sent_with(caller: Caller, view: ThreadView, key: str) -> RunInfo | None:
    """The aside that this principal sent with this idempotency key."""
    return await find(caller, view, submission.run_id_for(caller, key))


async def require_same(caller: Caller, aside: RunInfo, message_id: str, fingerprint: str) -> None:
    sent = revisions.sent_in((await caller.queries.exchanges(aside.thread))[-1])
    if sent.fingerprints.get(message_id, "") not in (fingerprint, ""):
        raise Problem(409, "That message was answered on the side, so it cannot be edited. Send a new one.")


async def latest(caller: Caller, view: ThreadView, since: RunInfo, adapter: str) -> RunInfo | None:
    """The last aside that this principal has sent by this protocol since that run was asked for."""
    for child in await caller.runtime.threads(parent=view.info.id, limit=_RECENT_CHILDREN):
        runs = await caller.runtime.runs(thread=child.id, limit=1)
        if runs and runs[0].created_at >= since.created_at and await find(caller, view, runs[0].id):
            request = (await caller.queries.exchanges(child.id))[-1].request
            if request.adapter == adapter and caller.principal.id in request._senders:
                return runs[0]
    return None
