"""The Vercel AI SDK's UI message stream. Each run is one assistant message, which has the run's id."""

from contextlib import suppress
from itertools import takewhile

from fastapi import APIRouter, FastAPI
from starlette.responses import Response

from stepwell.errors import AlreadyDecided
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import digest
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.runtime.queries.requests import busy_workflow
from stepwell.server import sse, submission
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.limits import MAX_NEW_MESSAGES
from stepwell.server.problems import Problem
from stepwell.server.protocols.ai_sdk import chunks
from stepwell.server.protocols.ai_sdk.history import Chat, UIMessage

router = APIRouter(prefix="/ai-sdk", include_in_schema=False)


def add_to(app: FastAPI) -> None:
    app.include_router(router)


@router.post("/{agent}")
async def send(caller: CurrentCaller, agent: str, chat: Chat, reset_step: bool = False) -> Response:
    caller.agent(agent)
    sse.check_room(caller.server)
    view, continued = await caller.find(chat.id), chat.continued()
    for decision in chat.decisions(view.pending if view else ()):
        with suppress(AlreadyDecided):  # Someone else was first. The stream tells what came of that.
            await caller.decide([decision])
    if not continued and (ended := await _missed_workflow(caller, view, agent, chat)):
        news = UIMessage(id=digest([ended.id, chat.messages[-1].id]), role="assistant", parts=[])
        return await chunks.respond(caller, ended.id, news, may_reset=reset_step)
    run_id = await (_run_of(caller, view, continued) if continued else _submit(caller, view, agent, chat))
    return await chunks.respond(caller, run_id, continued, may_reset=reset_step)


@router.get("/{agent}/{chat}/stream")
async def reconnect(caller: CurrentCaller, agent: str, chat: str, reset_step: bool = False) -> Response:
    """The stream begins at the run's start, since the client builds the message anew."""
    caller.agent(agent)
    view = await caller.find(chat)
    run = await caller.queries.latest_run(view) if view else None
    if run is None or run.ended_seq:
        return Response(status_code=204)
    return await chunks.respond(caller, run.id, None, may_reset=reset_step)


async def _run_of(caller: Caller, view: ThreadView | None, message: UIMessage) -> str:
    """A client that stores messages under ids of its own means the latest run."""
    if view:
        run = await caller.queries.find_run(message.id)
        if run := run if run and run.thread == view.info.id else await caller.queries.latest_run(view):
            return run.id
    raise Problem(422, "This chat has no run to go on with. Send a user's message.")


async def _missed_workflow(caller: Caller, view: ThreadView | None, agent: str, chat: Chat) -> RunInfo | None:
    """The workflow that has ended, if the last message was written to it and not as a new job.

    A message that was refused stays in the client's history, and must not run the workflow again.
    """
    if view is None or view.info.agent != agent or not caller.agent(agent).graph:
        return None
    if submission.runs_workflow(caller, view) or await _answering(caller, view, chat.messages[-1]):
        return None
    if chat.lacks_workflows_end:
        return view.run
    if chat.is_resent:
        raise Problem(409, "That message started no run. To run the workflow again, send a new message.")
    return None


async def _submit(caller: Caller, view: ThreadView | None, agent: str, chat: Chat) -> str:
    spoken = [message for message in reversed(chat.messages) if message.role != "system"]
    tail = list(takewhile(lambda message: message.role == "user", spoken))  # The newest comes first.
    if not tail or not tail[0].is_readable:
        raise Problem(422, "The last message must be a user's, of text and images (https or `data:` URLs).")
    if view and (run := await _answering(caller, view, tail[0])):
        is_last = view.run is not None and view.run.id == run.id
        if chat.trigger == "regenerate-message" and run.status == "failed" and is_last:
            again = RunRequest(continue_run_id=run.id, dispatch_id=run.dispatch_id, adapter="ai_sdk")
            return await submission.submit(caller, again, digest(["ai_sdk", run.id]))
        return run.id
    unsent = [tail[0]]
    for message in tail[1 : MAX_NEW_MESSAGES + 1]:  # With one too many, it is refused.
        if view and await _answering(caller, view, message):  # It may still be in the mailbox.
            break
        unsent.insert(0, message)
    # A message that was refused stays in the client's history, and must not block those after it.
    new = await caller.unseen(view, [message.as_turn() for message in unsent if message.is_readable])
    if not new or new[-1].id != tail[0].id:
        raise Problem(409, "A message that was sent cannot be edited. Send a new one, or fork the thread.")
    data = None
    if caller.agent(agent).graph:  # It has no conversation, so it takes one message or the client's `input`.
        new, data = new[-1:], chat.input
        if view and view.info.agent == agent and submission.runs_workflow(caller, view):
            # A page sends its `input` and `onBusy` with every message, so they do not make this one a job.
            raise busy_workflow()
    request = RunRequest(
        chat.id,
        new if data is None else (),
        input=data,
        agent_id=agent,
        frontend_tools=[ToolSchema(**tool.model_dump()) for tool in chat.frontend_tools],
        on_busy=chat.on_busy,
        dispatch_id=tail[0].fingerprint,
        adapter="ai_sdk",
    )
    return await submission.submit(caller, request, digest(["ai_sdk", caller.scoped(chat.id), tail[0].id]))


async def _answering(caller: Caller, view: ThreadView, message: UIMessage) -> RunInfo | None:
    """The latest run that was started for this very message."""
    runs = await caller.runtime.runs(thread=view.info.id, dispatch_id=message.fingerprint, limit=1)
    return runs[0] if runs else None
