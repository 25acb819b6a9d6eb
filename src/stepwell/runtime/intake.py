"""Turns a `RunRequest` into one durable batch: its decisions, its thread, its run and its mail.

Every request comes this way, from the library, the command or the server. The kernel's rules of admission
are asked before it is acknowledged.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from stepwell.api.team import children
from stepwell.errors import OwnerBusy, ThreadBusy, UsageError, WorkflowBusy
from stepwell.files import storing
from stepwell.kernel import inputs as i
from stepwell.kernel.features.spooling import long_messages
from stepwell.kernel.features.workflows.requests import WORKFLOW_IS_BUSY, is_chat
from stepwell.kernel.format.codec import decode
from stepwell.kernel.format.messages import File, attachments
from stepwell.kernel.format.request import RunRequest, amendments, fingerprint_of, retries
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.validation import check_request
from stepwell.kernel.loop.admission import has_room
from stepwell.kernel.loop.setup import shadowing
from stepwell.runtime import asides, deciding, redacting_agents
from stepwell.runtime.drive import mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.drive.projection import TRACE_IDS, run_row
from stepwell.runtime.performers import redacting
from stepwell.runtime.performers.loading import no_model_for_an_aside
from stepwell.runtime.performers.model_setup import window_before_loading
from stepwell.runtime.queries import lookup, results
from stepwell.stores.protocol import (
    Batch,
    Branch,
    Caps,
    Conflict,
    NewThread,
    OverCap,
    PendingRow,
    Rescheduling,
    RunInfo,
    ThreadView,
    require_undeleted,
)

_ATTEMPTS = 20
_HEAD_START_SECONDS = 1.0
"""Workers leave a request alone for this long if its caller is going to run it."""


class Ticket(NamedTuple):
    thread: str
    nonce: str
    run_id: str
    after: int = 0
    """The journal's length when the request was sent."""
    is_new: bool = False
    branches: tuple[Branch, ...] = ()
    """The children that were unfinished then."""
    is_fresh: bool = False
    """The run is new, and is neither an aside nor beside unfinished children. So a session tells all."""


class Sender(NamedTuple):
    will_run: bool
    """It will run the request here, so this runtime must have its agent."""
    max_queued: int | None = None
    """A lower limit than the kernel's on the requests that may be queued on the thread."""
    caps: Caps = Caps()
    """The caps on the request's owner where the store has none."""
    rescheduled: Rescheduling | None = None
    """If the request is a schedule's tick, the change to the schedule. They share a commit."""
    must_exist: bool = False
    """The request may not create its thread, which may just have been deleted."""


async def send(host: Host, request: RunRequest, sender: Sender) -> Ticket:
    request = await redacted(host, request)
    turns, files = await storing.set_aside(request.turns)
    whole = request = request if turns is request.turns else replace(request, messages=turns)
    if long_messages.is_huge(request):
        request, texts = await asyncio.to_thread(long_messages.set_aside, request)
    else:
        request, texts = long_messages.set_aside(request)
    check_request(request)
    async with (
        host.sending_to(request.thread_id) if request.thread_id and request.has_task else nullcontext()
    ):
        may_be_repeat = bool(request.run_id_hint or request.dispatch_id_hint or request.decisions)
        for _ in range(_ATTEMPTS):
            batch = Batch(not_before=host.store.clock.now() + _HEAD_START_SECONDS if sender.will_run else 0.0)
            ticket = await _plan(host, request, batch, sender)
            batch.rescheduled = sender.rescheduled
            try:
                with within_caps():
                    if files and batch.new_runs:
                        await storing.write_ahead(host.store, ticket.thread, files.items(), batch)
                    if texts and batch.new_runs:
                        await _with_long_texts(host, batch, whole, texts)
                    if batch.sent or batch.rescheduled:
                        await host.store.commit(batch)
                if may_be_repeat and not (batch.sent or batch.rescheduled):
                    # The first sending may have failed while it waited for a standby.
                    await host.store.replicate()
                    may_be_repeat = False
                    continue
            except Conflict:
                if not batch.new_threads and not _may_go_to_a_new_thread(request, sender):
                    await require_undeleted(host.store, ticket.thread, ticket.nonce)
                continue  # Someone else got there first. Planning again says who.
            return ticket
    raise ThreadBusy("Other requests kept changing the thread, so this one was not sent. Send it again.")


def _may_go_to_a_new_thread(request: RunRequest, sender: Sender) -> bool:
    """A plain message that races a delete counts as sent after it. Any other request meant the old thread."""
    return request.has_task and request.on_busy != "aside" and not sender.must_exist


@contextmanager
def within_caps() -> Iterator[None]:
    """Turns the store's refusal into the error that a caller gets."""
    try:
        yield
    except OverCap as over:
        if over.name == "backlog":
            raise OwnerBusy(
                f"{over.owner!r} has {over.cap:,} requests queued or running, which is their cap. "
                "Send this again when they have fewer."
            ) from None
        raise OwnerBusy(
            f"{over.owner!r} has started {over.cap:,} threads in a minute, which is their cap. "
            "Send this again later.",
            30,
        ) from None


async def redacted(host: Host, request: RunRequest) -> RunRequest:
    """This comes first, so that no write holds what it takes out."""
    # A decision may be for a child that redacts, though its root does not.
    if not ((host.redacts or request.decisions) and redacting.has_text(request)):
        return request
    check_request(replace(request, messages=()))
    threads = [request.thread_id]
    if request.decisions:
        threads = [(await lookup.pending(host.store, x.id)).item.thread for x in request.decisions]
    elif request.continue_run_id:
        threads = [(await lookup.run(host.store, request.continue_run_id)).thread]
    for thread in dict.fromkeys(threads):
        view = await host.store.view(thread) if thread else None
        if redact := redacting.for_thread(host.agents, view, request.agent_id):
            request = await redact.run(partial(redacting.in_request, request, redact), is_large=True)
    return request


async def _with_long_texts(host: Host, batch: Batch, whole: RunRequest, texts: dict[str, str]) -> None:
    """If they fit, they go in the request's mail, the batch's last. Else they are stored before it."""
    thread, body = batch.sent[-1]
    mail = decode(body, i.Requested)
    agent = host.agents.get(mail.default_agent)
    if long_messages.may_stay_whole(texts, window_before_loading(agent, whole) if agent else None):
        batch.sent[-1] = mailbox.letter(
            thread, replace(mail, request=replace(mail.request, messages=whole.turns))
        )
        return
    await storing.write_ahead(host.store, thread, texts.items(), batch)
    batch.sent[-1] = mailbox.letter(
        thread, replace(mail, spools={ref: len(text) for ref, text in texts.items()})
    )


async def _plan(host: Host, request: RunRequest, batch: Batch, sender: Sender) -> Ticket:
    # The time is read before the rows, or an old row could seem expired.
    store, now = host.store, host.store.clock.now()
    rows = [await lookup.pending(store, decision.id) for decision in request.decisions]
    named = await lookup.run(store, request.continue_run_id) if request.continue_run_id else None
    hint = request.run_id_hint or request.dispatch_id_hint
    fingerprint = fingerprint_of(request) if hint else None
    thread = request.thread_id or (named.thread if named else rows[0].item.root if rows else None)
    if named and named.thread != thread:
        raise UsageError(f"Run {named.id} is not a run of thread {thread!r}. Check `continue_run_id`.")
    if hint and (earlier := await lookup.find_run(store, hint)):
        if earlier.fingerprint == fingerprint:
            known = await lookup.thread_of(store, earlier)
            branches = known.branches if known.details.run_id == (earlier.joined or hint) else ()
            return Ticket(earlier.thread, known.nonce, earlier.joined or hint, known.head, branches=branches)
        if not (named and (_is_open(named) or named.id == hint)):
            raise UsageError(
                f"The run id {hint!r} was used for another request. Give each request its own. To go on with "
                f"that run under other limits, send them with only its thread, {earlier.thread!r}."
            )
        request, fingerprint = replace(request, run_id_hint=None, dispatch_id_hint=None), None

    view = await lookup.thread_of(store, named) if named else await store.view(thread) if thread else None
    if thread and view is None and sender.must_exist:
        raise lookup.no_thread(thread)
    if view and view.details.redacts and redacting.has_text(request):
        redacting.require_agent(host.agents, view)
    for child in {row.item.thread for row in rows} - {thread} if redacting.has_text(request) else ():
        redacting.require_agent(host.agents, await lookup.thread(store, child))
    addressee = request.agent_id or (view.info.agent if view else None)
    if addressee and request.has_task and not sender.rescheduled:  # A schedule's text is stored already.
        await redacting_agents.require(host, addressee)
    # A schedule took its thread's owner when it was declared, so with none it did not mean an owner's thread.
    is_owner_open = not sender.rescheduled or request.parent_thread_id or request.parent_run_id
    if view and request.owner != view.info.owner and (request.owner or not is_owner_open):
        raise lookup.other_owner(thread)
    if rows:
        await deciding.add_to(batch, store, thread, list(zip(request.decisions, rows, strict=True)), now)
    is_busy = view and view.run and _is_open(view.run) and not view.info.parent
    if view and is_busy and request.on_busy == "aside" and request.has_task:
        _check_agent(host, request.agent_id or view.info.agent, request, sender)
        if (spec := host.agents.get(request.agent_id or "")) and spec.graph:
            raise UsageError(no_model_for_an_aside(spec.name))
        with within_caps():
            copy = await asides.make_thread(store, view, request, sender.caps)
        if copy:
            request = replace(request, _aside_of=view.info.id, frontend_tools=(), continue_run_id=None)
            return _start(host, request, copy, await lookup.thread(store, copy), batch, sender, fingerprint)

    if (
        request.retry_failed
        and request.has_task
        and view
        and view.run
        and _would_start_over(host, request, view.run)
    ):
        raise UsageError(
            "With an input, the whole workflow would run again. Leave out the input to retry what failed, or "
            "`retry_failed` to start anew."
        )
    target = named or await _resumed(host, request, view, rows)
    if target and (_is_open(target) or not _is_retried(host, request, target)):
        # A decision that is sent again is no error, even if its run has ended since.
        if named and not _is_open(target) and (request.has_task or not rows):
            raise UsageError(
                f"Run {target.id} is {target.status}, so it cannot be continued. Send a new message."
            )
        view = view or await lookup.thread_of(store, target)
        return _resume(host, request, target, view, batch, sender, fingerprint)
    agent = host.agents.get(request.agent_id or next(iter(host.agents), ""))
    if view is None and not request.has_task and agent and not agent.needs_input:
        request = replace(request, input={})
    if view is None and not request.has_task:
        if thread is None:
            raise UsageError("There is nothing to run. Give a message, or the `thread` to continue.")
        raise lookup.no_thread(thread)
    if target:
        return _start(host, _as_successor(request, target), thread, view, batch, sender, fingerprint)
    request, parent_nonce = await _with_lineage(host, request, view)
    return _start(host, request, thread, view, batch, sender, fingerprint, parent_nonce)


def _as_successor(request: RunRequest, failed: RunInfo) -> RunRequest:
    ids = {name: getattr(request, name) or getattr(failed, name) for name in TRACE_IDS}
    lineage = {"parent_run_id": failed.parent_run_id, "parent_thread_id": failed.parent_thread_id}
    # A decider's metadata must not become the run's.
    metadata = {} if request.decisions else request.metadata
    return replace(request, continue_run_id=failed.id, metadata=metadata, **ids, **lineage)


def _is_retried(host: Host, request: RunRequest, run: RunInfo) -> bool:
    """Only a workflow can complete with failures left in it."""
    agent = host.agents.get(run.agent or "")
    return retries(request, run.status) and not (run.status == "completed" and agent and not agent.graph)


def _would_start_over(host: Host, request: RunRequest, run: RunInfo) -> bool:
    """Without the agent, only a request's `input` tells that it is for a workflow."""
    agent = host.agents.get(run.agent or "")
    return run.status in ("failed", "cancelled") and (agent.graph if agent else request.input) is not None


def _is_open(run: RunInfo) -> bool:
    return run.status in ("queued", "running", "waiting")


async def _resumed(
    host: Host, request: RunRequest, view: ThreadView | None, rows: list[PendingRow]
) -> RunInfo | None:
    """The run that a request with no message is about."""
    if view is None or request.has_task or request.messages_already_persisted:
        return None
    if rows:
        return await lookup.run_above(host.store, rows[0].item.run_id, view.info.id)
    return await results.latest_run(host, view)


def _resume(
    host: Host,
    request: RunRequest,
    run: RunInfo,
    view: ThreadView,
    batch: Batch,
    sender: Sender,
    fingerprint: str | None,
) -> Ticket:
    thread = run.thread
    if not _is_open(run):
        return Ticket(thread, view.nonce, run.id, view.head)
    agent = view.info.agent if run.agent is None else run.agent
    top = view.details.top_agent
    if sender.will_run and top is not None and top not in host.agents:
        raise UsageError(
            f"Thread {thread!r} is a child. Run {_name(top)} on thread {view.info.root!r} instead."
            if view.info.root
            else f"The run of this fork is held to the rules of {_name(top)}. Add that agent."
        )
    if request.agent_id not in (None, agent, top):
        raise UsageError(
            f"The unfinished run of thread {thread!r} belongs to {_name(agent)}. Resume it with that."
        )
    _check_agent(host, agent, request, sender)
    batch.nonces[thread] = view.nonce
    if changes := amendments(request):
        batch.sent.append(
            mailbox.letter(thread, i.Amended(run.id, RunRequest(**changes), bool(request.decisions)))
        )
    elif view.details.error:
        batch.sent.append(mailbox.letter(thread, i.Tick()))  # Try its agent again now.
    batch.sent += [mailbox.letter(branch.id, i.Tick()) for branch in view.branches if branch.details.error]
    if request.has_task:
        steering = replace(request, continue_run_id=None, agent_id=agent, on_busy="steer")
        _start(host, steering, thread, view, batch, sender, fingerprint)
    return Ticket(thread, view.nonce, run.id, view.head, branches=view.branches)


def _start(
    host: Host,
    request: RunRequest,
    thread: str | None,
    view: ThreadView | None,
    batch: Batch,
    sender: Sender,
    fingerprint: str | None,
    parent_nonce: str = "",
) -> Ticket:
    clock = host.store.clock
    run_id = request.run_id_hint or request.dispatch_id_hint or lookup.new_id(clock, "run")
    thread = thread or lookup.new_id(clock, "thread")
    if view and view.info.parent and not request._aside_of:
        raise UsageError(
            f"Thread {thread!r} is a child, which only its parent may set to work. Send this to thread "
            f"{view.info.root!r}, or fork the child."
        )
    default = next(iter(host.agents), None)
    latest = view.info.agent if view else None
    agent = next((name for name in (request.agent_id, latest, default) if name is not None), None)
    if agent is None:
        raise UsageError("This runtime has no agent, and the thread has had none. Set `agent_id`.")
    _check_agent(host, agent, request, sender)
    if view and (view.mail >= mailbox.MAX_MAIL or not has_room(view.queued, request, sender.max_queued)):
        raise ThreadBusy(
            f"Thread {thread!r} has {view.queued} requests queued. Send this again when it has fewer."
        )
    if view and is_chat(request) and _runs_workflow(host, view, agent):
        raise WorkflowBusy(WORKFLOW_IS_BUSY)
    owner = view.info.owner if view else request.owner
    dispatch_id = request.dispatch_id or request.dispatch_id_hint
    request = replace(request, owner=owner, dispatch_id=dispatch_id, decisions=(), run_inbox=None)
    if view and (top := view.details.top_agent) is not None and top not in host.agents:
        request = _without_its_team(host, request, agent, top, sender)
    batch.capped = replace(sender.caps, owner=owner) if owner else None
    nonce = batch.nonces[thread] = view.nonce if view else clock.token()
    if view is None:
        batch.new_threads.append(NewThread(thread, nonce, owner, agent))
    batch.new_runs.append(run_row(thread, run_id, replace(request, agent_id=agent), clock.now(), fingerprint))
    batch.sent.append(mailbox.letter(thread, i.Requested(run_id, request, agent, parent_nonce=parent_nonce)))
    joins = view.branches if view and request.on_busy == "steer" else ()
    is_fresh = not (request._aside_of or (view and view.branches))
    return Ticket(thread, nonce, run_id, view.head if view else 0, True, joins, is_fresh)


def _without_its_team(host: Host, request: RunRequest, agent: str, top: str, sender: Sender) -> RunRequest:
    """A program that has the agent of a child's fork on its own means it to have only its own rules."""
    is_in_a_team = any(x.name == agent for other in host.agents.values() for x in children(other))
    if agent in host.agents and not is_in_a_team:
        return replace(request, _above=Lineage(root=""))
    if sender.will_run:
        raise UsageError(
            f"This fork is held to the rules of {top!r}. Add that agent, or run {agent!r} in no team."
        )
    return request


def _runs_workflow(host: Host, view: ThreadView, agent: str) -> bool:
    """A process that lacks the agent cannot tell. The kernel then rejects the request in its turn."""
    spec, is_unfinished = host.agents.get(agent), bool(view.run and _is_open(view.run))
    return bool(spec and spec.graph) and view.info.agent == agent and (is_unfinished or view.queued > 0)


def _name(agent: str | None) -> str:
    return f"the agent {agent!r}" if agent else "an agent with no name"


def _check_agent(host: Host, agent: str | None, request: RunRequest, sender: Sender) -> None:
    if (spec := host.agents.get(agent or "")) is None:
        if sender.will_run:
            have = ", ".join(map(_name, host.agents)) or "none"
            raise UsageError(
                f"This needs {_name(agent)}, and the runtime has {have}. Add it, or use `submit`."
            )
    elif (
        spec.graph
        and not spec.workspace
        and any(isinstance(x, File) and not x._was_image for x in attachments(request.turns))
    ):
        raise UsageError(
            f"{agent!r} takes only text or JSON, so it would not see a file. Send the file's text, or "
            "give it a `Workspace`."
        )
    elif isinstance(spec.tools, dict):
        for schema in request.frontend_tools:
            if schema.name in spec.tools:
                raise UsageError(shadowing(schema.name))


async def _with_lineage(host: Host, request: RunRequest, view: ThreadView | None) -> tuple[RunRequest, str]:
    """The request with its parent and owner filled in, and the nonce of the parent's thread if that
    exists."""
    if request.parent_run_id and (parent := await lookup.find_run(host.store, request.parent_run_id)):
        if request.parent_thread_id not in (None, parent.thread):
            raise UsageError(
                f"Run {parent.id} is not a run of thread {request.parent_thread_id!r}. Give just one."
            )
        request = replace(request, parent_thread_id=parent.thread)
    if request.parent_thread_id is None:
        return request, ""
    if request.parent_thread_id == request.thread_id:
        raise UsageError("A thread cannot be its own parent. Use another thread for the child.")
    if above := await host.store.view(request.parent_thread_id):
        if view is None and request.owner is None:
            return replace(request, owner=above.info.owner), above.nonce
        if (view.info.owner if view else request.owner) != above.info.owner:
            raise lookup.other_owner(request.parent_thread_id)
    return request, above.nonce if above else ""
