"""The Vercel AI SDK's UI message stream. Each run is one assistant message, which has the run's id."""

from contextlib import suppress
from itertools import takewhile

from fastapi import APIRouter, FastAPI, Request
from starlette.responses import Response

from stepwell.errors import AlreadyDecided
from stepwell.kernel.format.values import digest
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.runtime.queries.requests import busy_workflow
from stepwell.server import asides, revisions, sse, submission
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.limits import MAX_NEW_MESSAGES
from stepwell.server.problems import Problem
from stepwell.server.protocols.ai_sdk import chunks, resending
from stepwell.server.protocols.ai_sdk.history import ADAPTER, Chat, UIMessage
from stepwell.server.revisions import Story

router = APIRouter(prefix="/ai-sdk", include_in_schema=False)


def add_to(app: FastAPI) -> None:
    app.include_router(router)


@router.post("/{agent}")
async def send(
    caller: CurrentCaller, request: Request, agent: str, chat: Chat, reset_step: bool = False
) -> Response:
    caller.agent(agent)
    sse.check_room(caller.server)
    await chat.redact_ids(caller.server.redaction)
    view, continued = await caller.find(chat.id), chat.continued()
    for decision in chat.decisions(view.pending if view else (), caller.principal.id):
        with suppress(AlreadyDecided):  # Someone else was first. The stream tells what came of that.
            await caller.decide([decision])
    if not continued and (ended := await _missed_workflow(caller, view, agent, chat)):
        news = UIMessage(id=digest([ended.id, chat.messages[-1].id]), role="assistant", parts=[])
        return await chunks.respond(caller, request, ended.id, news, may_reset=reset_step)
    if view and continued and (aside := await asides.find(caller, view, continued.id)):
        if not continued.has_ended:
            return await chunks.respond(caller, request, aside.id, continued, may_reset=reset_step)
        # The client can only add to its last message, so the run that waited goes on in the aside's.
        earlier = [y for x in chat.messages if x.role == "assistant" and x is not continued for y in x.parts]
        run_id = await _run_of(caller, view, continued)
        return await chunks.respond(caller, request, run_id, continued, may_reset=reset_step, earlier=earlier)
    run_id = await (_run_of(caller, view, continued) if continued else _submit(caller, view, agent, chat))
    return await chunks.respond(caller, request, run_id, continued, may_reset=reset_step)


@router.get("/{agent}/{chat}/stream")
async def reconnect(
    caller: CurrentCaller, request: Request, agent: str, chat: str, reset_step: bool = False
) -> Response:
    """The stream begins at the run's start, since the client builds the message anew."""
    caller.agent(agent)
    view = await caller.find(chat)
    run = await caller.queries.latest_run(view) if view else None
    if view and run and not run.ended_seq:
        # After an aside the run's message is not the client's last, so the client would add it again.
        run = await asides.latest(caller, view, run, ADAPTER) or run
    if run is None or run.ended_seq:
        return Response(status_code=204)
    return await chunks.respond(caller, request, run.id, None, may_reset=reset_step)


async def _run_of(caller: Caller, view: ThreadView | None, message: UIMessage) -> str:
    """A client that stores messages under ids of its own means the latest run."""
    if view:
        run = await caller.queries.find_run(message.id)
        if run := run if run and run.thread == view.info.id else await caller.queries.latest_run(view):
            if await caller.queries.dropped(view, [run]):
                raise revisions.taken_back()
            return run.id
    raise Problem(422, "This chat has no run to go on with. Send a user's message.")


async def _missed_workflow(caller: Caller, view: ThreadView | None, agent: str, chat: Chat) -> RunInfo | None:
    """The workflow that has ended, if the last message was written to it and not as a new job.

    A message that was refused stays in the client's history, and must not run the workflow again.
    """
    if view is None or view.info.agent != agent or not caller.agent(agent).graph:
        return None
    if submission.runs_workflow(caller, view) or await _answering(caller, view, agent, chat.messages[-1]):
        return None
    if chat.lacks_workflows_end:
        return view.run
    if chat.is_resent:
        raise Problem(409, "That message started no run. To run the workflow again, send a new message.")
    return None


async def _submit(caller: Caller, view: ThreadView | None, agent: str, chat: Chat) -> str:
    spoken = [message for message in reversed(chat.messages) if message.role != "system"]
    tail = list(takewhile(lambda message: message.role == "user", spoken))  # The newest comes first.
    if not tail or tail[0].turn is None:
        raise Problem(422, "The last message must be a user's, of text and files (https or `data:` URLs).")
    last, is_workflow = tail[0], bool(caller.agent(agent).graph)
    redaction = caller.server.redaction_of(agent)
    if view and (aside := await asides.sent_with(caller, view, _key(caller, chat, last))):
        await asides.require_same(caller, aside, last.id, await last.fingerprint(redaction))
        return aside.id
    run = await _answering(caller, view, agent, last) if view else None
    may_revise = (run or chat.is_resent) and not is_workflow  # A workflow has no conversation to take back.
    if view and may_revise and (story := await Story.read(caller, view.info, ADAPTER, last.id)):
        return await resending.answer(caller, view, agent, chat, tail, story)
    if view and run:
        return (await resending.retry(caller, view, run) if chat.regenerates else None) or run.id
    unsent = [last]
    for message in tail[1 : MAX_NEW_MESSAGES + 1]:  # With one too many, it is refused.
        if view and await _answering(caller, view, agent, message):  # It may still be in the mailbox.
            break
        if view and await asides.sent_with(caller, view, _key(caller, chat, message)):
            break
        unsent.insert(0, message)
    # A message that was refused stays in the client's history, and must not block those after it.
    new = await caller.unseen(view, [message.turn for message in unsent if message.turn])
    if not new or new[-1].id != last.id:
        raise resending.not_an_edit()
    # A workflow takes one message, or the client's `input`.
    request = await chat.request(agent, new[-1:] if is_workflow else new, last, redaction)
    if is_workflow and view and view.info.agent == agent and submission.runs_workflow(caller, view):
        # A page sends its `input` and `onBusy` with every message, so they do not make this one a job.
        raise busy_workflow()
    if is_workflow and chat.input is not None:
        request = request.with_messages(()).with_input(chat.input)
    if chat.on_busy is None and await asides.is_due(caller, caller.agent(agent), request):
        request = request.with_on_busy("aside")
    return await submission.submit(caller, request, _key(caller, chat, last))


def _key(caller: Caller, chat: Chat, message: UIMessage) -> str:
    return digest([ADAPTER, caller.scoped(chat.id), message.id])


async def _answering(caller: Caller, view: ThreadView, agent: str, message: UIMessage) -> RunInfo | None:
    """The latest run that was started for this very message."""
    fingerprint = await message.fingerprint(caller.server.redaction_of(agent))
    runs = await caller.runtime.runs(thread=view.info.id, dispatch_id=fingerprint, limit=1)
    return runs[0] if runs else None
