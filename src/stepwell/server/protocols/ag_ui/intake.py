"""What a request may change: it adds user messages, replaces its last one, and decides open items.

The rest is only a claim.
"""

from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import Any

from ag_ui import core as ag

from stepwell.api.agent import AgentSpec
from stepwell.kernel.format.messages import Attachment, Image, Message, Text
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.pending import Answer, Decision, Deny
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import clean, digest
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.server import asides, attachments, revisions, submission
from stepwell.server.caller import Caller
from stepwell.server.limits import MAX_NEW_MESSAGES
from stepwell.server.problems import Problem
from stepwell.server.protocols.ag_ui import interrupts
from stepwell.server.revisions import Story

ADAPTER = "ag_ui"
RECENT_RUNS = 100


async def take(
    caller: Caller, agent: AgentSpec[Any], body: ag.RunAgentInput, regenerate_on_resend: bool
) -> tuple[ThreadView, list[str]]:
    """Returns the thread, and the runs to tell the client of: any aside, and then the oldest first."""
    view, body = await caller.find(body.thread_id), await _with_redacted_ids(caller, body)
    new = await _new_messages(caller, view, body)
    may_revise = not (new or agent.graph)
    if view and may_revise and (run_id := await _revised(caller, view, agent, body, regenerate_on_resend)):
        return view, [run_id]  # Its `resume` can only be about runs that have now been dropped.
    request = await _request(caller, agent, body, new) if new else None
    if request:  # A bad request must be refused before anything is decided.
        submission.check(caller, request)
    decisions, behind = await _resumed(caller, view, body.resume or [])
    decisions += _tool_answers(view, body.messages)
    if view and view.run and view.info.agent == agent.name and agent.graph:
        # A message that was refused stays in the client's history. It must not block a decision, nor start
        # the workflow again when it is resent after the end.
        is_open = submission.runs_workflow(caller, view)
        if decisions or (not is_open and (body.resume or _lacks_end(view.run, body.messages))):
            request = None
    if decisions:
        behind.add(await caller.decide(decisions))
    if request:
        if _option(body, "onBusy") != "queue" and await asides.is_due(caller, agent, request):
            request = request.with_on_busy("aside")
        await submission.submit(caller, request, _key(body, request.dispatch_id))
    view = await caller.find(body.thread_id)
    if view is None or not (runs := await _recent_runs(caller, view)):
        raise Problem(422, "There is nothing to run. End `messages` with a new message from the user.")
    said = {message.id for message in body.messages}
    behind |= _with_open_calls(runs, body.messages)
    ours = [run for run in runs if run.dispatch_id in said or run.id in behind] or runs[-1:]
    owed = list(dropwhile(lambda run: run.ended_seq and run.id not in behind, ours)) or ours[-1:]
    dropped = await caller.queries.dropped(view, owed)
    if owed[-1].id in dropped:
        raise revisions.taken_back()
    last = next((message.id for message in reversed(body.messages) if message.role == "user"), None)
    aside = await asides.sent_with(caller, view, _key(body, last))
    return view, [run.id for run in (aside, *owed) if run and run.id not in dropped]


def _key(body: ag.RunAgentInput, message_id: str | None) -> str:
    return f"ag-ui-{digest([body.thread_id, message_id and clean(message_id)])}"


def _option(body: ag.RunAgentInput, name: str) -> object:
    ours = body.forwarded_props.get("stepwell") if isinstance(body.forwarded_props, dict) else None
    return ours.get(name) if isinstance(ours, dict) else None


async def _with_redacted_ids(caller: Caller, body: ag.RunAgentInput) -> ag.RunAgentInput:
    """It is a copy, since the stream gives the client's messages back under their own ids."""
    if not (redaction := caller.server.redaction).is_used:
        return body
    messages = [
        x.model_copy(update={"id": await redaction.id(x.id)}) if x.role == "user" else x
        for x in body.messages
    ]
    return body.model_copy(update={"messages": messages})


async def _revised(
    caller: Caller, view: ThreadView, agent: AgentSpec[Any], body: ag.RunAgentInput, on_resend: bool
) -> str | None:
    """The run that takes the place of an earlier one, if the history's last message asks for that.

    A client that reconnects also sends a history that lacks the answer, so that alone asks for nothing.
    """
    spoken = [x for x in reversed(body.messages) if x.role in ("user", "assistant", "tool")]
    tail = [x for x in takewhile(lambda x: x.role == "user", spoken) if isinstance(x, ag.UserMessage)]
    if not tail:
        return None
    redaction = caller.server.redaction_of(agent.name)
    if aside := await asides.sent_with(caller, view, _key(body, tail[0].id)):
        await asides.require_same(caller, aside, tail[0].id, await redaction.fingerprint(_message(tail[0])))
        return None
    if not (story := await Story.read(caller, view.info, ADAPTER, tail[0].id)):
        return None
    said, current = await redaction.fingerprint(_message(tail[0])), story.current
    is_same = story.fingerprints[-1] in (said, "")
    is_asked = _option(body, "regenerate") is True
    is_asked |= on_resend and is_same and current.has_ended and not (story.later or body.resume)
    for version, fingerprint in zip(story.versions, story.fingerprints, strict=True):
        if fingerprint == said and revisions.sent_in(version).attempt == _attempt(body):
            is_asked = False  # This very request has been acted on.
    if not is_asked and is_same and not current.is_dropped:
        return None
    if not is_asked and (is_same or said in story.fingerprints):
        raise revisions.taken_back()
    carried = revisions.sent_in(current).fingerprints
    messages = story.messages({x.id: _message(x) for x in tail if x.id in carried})
    return await story.send_anew(caller, await _request(caller, agent, body, messages))


def _attempt(body: ag.RunAgentInput) -> str:
    return digest(clean(body.run_id))


def _lacks_end(run: RunInfo, history: Sequence[ag.Message]) -> bool:
    """Whether the history has the message that started this workflow, and no reply since."""
    since = list(dropwhile(lambda message: message.id != run.dispatch_id, history))
    return bool(since) and all(message.role != "assistant" for message in since)


def _with_open_calls(runs: Sequence[RunInfo], history: Sequence[ag.Message]) -> set[str]:
    """The runs that have a call whose result the client lacks."""
    answered = {message.tool_call_id for message in history if message.role == "tool"}
    turn, turns = None, set()
    for message in history:
        if message.role == "user":
            turn = message.id
        elif (
            turn
            and message.role == "assistant"
            and any(x.id not in answered for x in message.tool_calls or ())
        ):
            turns.add(turn)
    return {run.id for run in runs if run.dispatch_id in turns}


async def _recent_runs(caller: Caller, view: ThreadView | None) -> list[RunInfo]:
    return (await caller.runtime.runs(thread=view.info.id, limit=RECENT_RUNS))[::-1] if view else []


async def _new_messages(caller: Caller, view: ThreadView | None, body: ag.RunAgentInput) -> list[Message]:
    # A message that has a run is old even if the journal lacks it: it is still mail, or became an input.
    started = {run.dispatch_id for run in await _recent_runs(caller, view)}
    history = body.messages
    for last in reversed(history[-MAX_NEW_MESSAGES - 1 :]):
        if view is None or last.role in ("assistant", "tool"):
            break
        if last.role == "user" and await asides.sent_with(caller, view, _key(body, last.id)):
            started.add(last.id)
    outline = [
        Message(
            "user" if message.role == "user" and message.id not in started else "assistant", (), message.id
        )
        for message in history
        if message.role in ("user", "assistant", "tool")
    ]
    said = {message.id: message for message in history if message.role == "user"}
    unseen = dict.fromkeys(message.id or "" for message in await caller.unseen(view, outline))
    return [_message(said[id]) for id in unseen]


def _message(message: ag.UserMessage) -> Message:
    check_id("A message's id", message.id)
    parts = [message.content] if isinstance(message.content, str) else map(_part, message.content)
    return Message.user(*parts, id=message.id)


def _part(part: ag.ContentPart) -> Text | Attachment:
    match part:
        case ag.TextPart():
            return Text(part.text)
        case ag.ImagePart(source=ag.UrlSource() as source):
            return Image(source.value)
        case ag.ImagePart(source=ag.DataSource() as source):
            return Image(f"data:{source.mime_type};base64,{source.value}")
    about = part.metadata if isinstance(part.metadata, dict) else {}
    name = next((x for x in (about.get("filename"), about.get("name")) if isinstance(x, str)), "")
    match part.source:
        case ag.UrlSource(value=url, mime_type=kind):
            return attachments.from_client(url, name, kind or "")
        case ag.DataSource(value=data, mime_type=kind):
            return attachments.from_client(f"data:;base64,{data}", name, kind)
    # A provider's handle would reach any file of the host's account there.
    raise Problem(422, f"A file is taken as data or by URL. Remove that {part.type} part.")


async def _request(
    caller: Caller, agent: AgentSpec[Any], body: ag.RunAgentInput, new: list[Message]
) -> RunRequest:
    request = RunRequest(
        body.thread_id,
        new,
        agent_id=agent.name,
        frontend_tools=[ToolSchema(x.name, x.description, x.parameters or {}) for x in body.tools or ()],
        dispatch_id=new[-1].id,  # By this, a request that is sent again finds its run.
        adapter=ADAPTER,
    )
    return await revisions.noted(request, caller.server.redaction_of(agent.name), _attempt(body))


async def _resumed(
    caller: Caller, view: ThreadView | None, entries: Sequence[ag.ResumeEntry]
) -> tuple[list[Decision], set[str]]:
    """The decisions, and the runs that the entries are about."""
    decisions, run_ids = [], set()
    if len({entry.interrupt_id for entry in entries}) < len(entries):
        raise Problem(422, "`resume` names an interrupt twice. Give each one entry.")
    for entry in entries:
        if entry.interrupt_id.startswith(interrupts.WAIT):
            run_ids.add(entry.interrupt_id.removeprefix(interrupts.WAIT))
            continue
        row, root = await caller.item(entry.interrupt_id)
        if view is None or root.info.id != view.info.id:
            raise Problem(422, f"{row.item.id} is an interrupt of another thread. Check `threadId`.")
        run_ids.add((await caller.queries.root_run(row.item)).id)
        # A client sends nothing more until it has an entry for every interrupt. So it must be able to get
        # past one that is closed, or is not its to decide.
        if caller.queries.is_open(row) and (
            entry.status == "resolved" or await caller.is_asked(row.item, root.info)
        ):
            decisions.append(interrupts.decision(row.item, entry))
    return decisions, run_ids


def _tool_answers(view: ThreadView | None, history: Sequence[ag.Message]) -> list[Decision]:
    results = {message.tool_call_id: message for message in history if message.role == "tool"}
    return [
        Deny(item.id, result.error) if result.error else Answer(item.id, _text(result))
        for item in (view.pending if view else ())
        if item.kind == "frontend_tool" and (result := results.get(item.call_id))
    ]


def _text(result: ag.ToolMessage) -> str:
    if isinstance(result.content, str):
        return result.content
    return "\n".join(
        part.text if part.type == "text" else f"[{part.type} left out]" for part in result.content
    )
