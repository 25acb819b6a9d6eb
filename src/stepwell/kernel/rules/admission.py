"""What enters a thread, and when a request becomes a run."""

from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from stepwell.kernel import history, notices
from stepwell.kernel import records as r
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.inputs import AddMessages, Amended, Fork, Notice, Refuse, Requested
from stepwell.kernel.messages import Message
from stepwell.kernel.request import RunRequest, amendments
from stepwell.kernel.rules import abandonment, children, ending
from stepwell.kernel.run_result import Reason
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run, State
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import as_text

MAX_QUEUED_REQUESTS = 1000
MAX_INBOX_MESSAGES = 1000
MAX_WAITING_EVENTS = 1000
WORKFLOW_IS_BUSY = (
    "The thread's workflow has not finished, and a message would run all of it again. Decide what it waits "
    "for, cancel it, or start the new job on another thread."
)
_WORKFLOW_IS_IN_DOUBT = (
    "The thread's workflow stopped at a call of unknown outcome, and a message would run all of it again. "
    "Run the thread with `retry_failed=True`, or start the new job on another thread."
)


def on_requested(scope: Scope, event: Requested) -> Moves:
    state, request = scope.state, event.request
    if state.queued(event.run_id) or any(run and run.id == event.run_id for run in (state.run, state.last)):
        raise IllegalInput(f"run {event.run_id} exists already")
    if request.decisions:
        raise IllegalInput("its decisions must be fed first, each as Decided")
    problem = _problem_with(state, request)
    messages = () if request.messages_already_persisted else history.mend(state, request.turns)
    stored = replace(request, thread_id=None, messages=messages, run_inbox=None)
    if request.lineage and state.last and state.last.state is not LoopState.COMPLETED:
        stored = replace(stored, continue_run_id=state.last.id)  # Its parent retries it.
    for ref, size in event.spools.items():
        yield r.TextSpooled(ref, size)
    accepted = r.RequestAccepted(
        event.run_id, stored, event.default_agent, event.budget, event.doubts, event.parent_nonce
    )
    yield accepted
    if problem:
        yield from ending.end_queued(scope, accepted, Reason.REJECTED, problem)


def has_room(queued: int, request: RunRequest) -> bool:
    """Asked before a request is acknowledged, and never after. An urgent one gets into a full queue."""
    return queued < MAX_QUEUED_REQUESTS * (2 if request.on_busy == "interrupt" else 1)


def has_room_for_notice(unread: int) -> bool:
    return unread < MAX_INBOX_MESSAGES


def has_room_for_signal(unused: int) -> bool:
    return unused < MAX_WAITING_EVENTS


def _problem_with(state: State, request: RunRequest) -> str | None:
    if (
        request.continue_run_id
        or request.input is not None
        or (request.turns and not request.messages_already_persisted)
    ):
        return None
    last = (state.added or state.turns or [Message.assistant()])[-1]
    if last.role != "user":
        return "The thread does not end with a user's message, so there is nothing to answer. Send one."
    said = request.turns[-1].parts if request.turns else ()
    if not request.turns or request.turns[-1].results or last.parts[-len(said) :] == said:
        return None
    return "The thread does not end with these messages. Add them first, or drop messages_already_persisted."


def is_chat(request: RunRequest) -> bool:
    """Words for whoever is at work, as against a job of its own. A workflow would take them for one.

    The command and the server turn a client's text into an input before they send it.
    """
    is_text = bool(request.turns) or request.messages_already_persisted
    is_text |= isinstance(request.input, str) and request.adapter != "internal"
    return is_text and request.on_busy != "interrupt" and not request.start_time


def on_amended(scope: Scope, event: Amended) -> Moves:
    run, request = scope.state.run, event.request
    if run and run.id == event.run_id:
        scope.forget_config()
        if event.with_decisions:  # Else a call could run as the person who approved it.
            added = {key: x for key, x in request.metadata.items() if key not in run.terms.metadata}
            request = replace(request, metadata=added)
    elif not scope.state.queued(event.run_id):
        raise IllegalInput(f"run {event.run_id} has ended")
    yield r.RunAmended(event.run_id, RunRequest(**amendments(request)))


def on_notice(scope: Scope, event: Notice) -> Moves:
    state = scope.state
    if state.run and state.run.terms.errand and event.in_tree:
        yield from children.relay(state.run, event)
    text = f"[Notice from {event.source}] {event.text}"
    latest = state.run or state.last
    if latest is None or (state.run and not state.run.stopping) or event.in_tree or not _has_a_say(latest):
        yield r.Noted(text, event.source)
        return
    # It has no parent to report to. If it had, two threads could wake each other for ever.
    wake = RunRequest(
        messages=[notices.message(text)],
        owner=latest.terms.owner,
        metadata=latest.terms.metadata,
        limits=latest.terms.limits,
        overrides=latest.terms.overrides,
        session_id=latest.terms.session_id,
        on_busy="steer",
        origin="internal",
        run_mode="internal_wake",
    )
    yield r.RequestAccepted(f"{state.nonce}-w{state.seq}", wake)


def _has_a_say(run: Run) -> bool:
    """A child that was woken would escape its tree, and a workflow has no model to read the notice."""
    return run.terms.lineage is None and run.workflow is None


def on_add_messages(scope: Scope, event: AddMessages) -> Moves:
    named = dict(zip(history.identities(event.messages), event.messages, strict=True))
    unseen = list(named)[history.shared_opening(scope.state, list(named.values())) :]
    new = {key: named[key] for key in unseen if key not in scope.state.message_ids}
    if new:
        yield r.MessagesAdded(history.mend(scope.state, list(new.values())), tuple(new))


def fork_of(state: State, whole: Sequence[Message]) -> Fork:
    """What a fork takes. Doubts come along without their keys, so a repeated call waits for a person."""
    doubts = state.doubts_by_call.values()
    return Fork(
        state.thread,
        state.agent,
        tuple(whole),
        () if state.added or state.queue else tuple(sorted(state.message_ids)),  # Else some are not in it.
        dict(state.working_set),
        tuple(replace(doubt, effect="write", idempotency_key="", action_id="") for doubt in doubts),
        dict(state.spools),
        state.summary,
        state.turns[0].parts if state.summary else (),
        state.first_turn,
        state.head_parts,
        {key: export.value for key, export in state.shadowed.items()},
    )


def on_fork(scope: Scope, event: Fork) -> Moves:
    if scope.state.seq != 1:
        raise IllegalInput("only a new thread can be a fork")
    yield r.ThreadForked(event.source, event.agent, event.working_set, event.doubts, event.shadowed)
    for ref, size in event.spools.items():  # First, since this thread may be forked at its messages.
        yield r.TextSpooled(ref, size)
    yield r.MessagesAdded(history.mend(scope.state, event.messages), event.message_ids)
    if event.summary:
        opening = Message("user", event.head[:1]).text.removesuffix(event.summary)
        task, rest = event.head[1 : event.head_parts], event.head[event.head_parts :]
        yield r.Compacted("summarise", event.first_turn + 1, opening, event.summary, task, rest=rest)


def on_refuse(scope: Scope, event: Refuse) -> Moves:
    yield r.Refused(event.item, event.reason)


def admit(scope: Scope) -> Moves:
    """Start the next request if the thread is free. Put the others to their `on_busy`."""
    state = scope.state
    if (run := state.run) and run.workflow:
        for accepted in list(state.queue):
            if state.agent_for(accepted) == run.terms.agent_id and is_chat(accepted.request):
                yield from ending.end_queued(scope, accepted, Reason.REJECTED, WORKFLOW_IS_BUSY)
    if state.run and all(x.request.on_busy == "queue" and not x.request.continue_run_id for x in state.queue):
        return
    arrivals = accumulate((accepted.at for accepted in state.queue), max)  # Even if the clock went back.
    ranked = sorted(zip(state.queue, arrivals, strict=True), key=lambda x: x[0].request.start_time or x[1])
    due = [accepted for accepted, _ in ranked if accepted.request.start_time <= scope.now]
    if state.run is None and state.last_reason is Reason.INTERRUPTED:
        due.sort(key=lambda accepted: accepted.request.on_busy != "interrupt")
    for accepted in due:
        run, on_busy = state.run, accepted.request.on_busy
        if run is None:
            yield from _start(scope, accepted)
        elif on_busy == "reject" or accepted.request.continue_run_id:
            problem = f"The thread is busy with run {run.id}. Send this later, or with on_busy='queue'."
            yield from ending.end_queued(scope, accepted, Reason.REJECTED, problem)
        elif run.stopping:
            yield from ending.hurry(run) if on_busy == "interrupt" else ()
        elif on_busy == "interrupt":
            yield from ending.stop(
                scope, run, Reason.INTERRUPTED, f"Request {accepted.run_id} interrupted it."
            )
        elif on_busy == "steer" and len(state.inbox) < MAX_INBOX_MESSAGES and _can_join(scope, accepted, run):
            yield r.RequestJoined(accepted.run_id, run.id)


def _can_join(scope: Scope, accepted: r.RequestAccepted, run: Run) -> bool:
    """A request that names another agent, another parent or other rules needs a run of its own."""
    request = accepted.request
    if abandonment.overtakes(scope, run, accepted):
        return False  # If it joined, a call that the model has asked for already would still come first.
    if run.workflow or request.input is not None:
        return False
    if request.run_mode == "internal_wake":
        return True
    if request.adapter != "internal":  # Words from outside must not be acted on with another's rights.
        theirs = ("adapter", "origin", "run_mode", "metadata")
        if any(getattr(request, name) != getattr(run.terms, name) for name in theirs):
            return False
    given = amendments(request) | {"agent_id": request.agent_id, "parent_thread_id": request.parent_thread_id}
    names = ("agent_id", "parent_thread_id", "origin", "run_mode")
    return all(given.get(name) in (None, getattr(run.terms, name)) for name in names)


def _start(scope: Scope, accepted: r.RequestAccepted) -> Moves:
    state, continued = scope.state, accepted.request.continue_run_id
    states: tuple[LoopState, ...] = (LoopState.STARTING,)
    if continued:
        last, request = state.last, accepted.request
        is_retry = last and (request.lineage or (request.retry_failed and last.workflow))
        if not (last and last.id == continued and (last.state is LoopState.FAILED or is_retry)):
            problem = f"Run {continued} is not the thread's latest run, or did not fail. Send a new message."
            yield from ending.end_queued(scope, accepted, Reason.REJECTED, problem)
            return
        states += (LoopState.RECOVERY,)
    elif _is_for_a_workflow_in_doubt(state, accepted):
        yield from ending.end_queued(scope, accepted, Reason.REJECTED, _WORKFLOW_IS_IN_DOUBT)
        return
    given = accepted.request.input  # It becomes a message when the run starts.
    if given is not None and not accepted.request.errand and notices.is_imitation(as_text(given)):
        yield r.Noted(notices.DISCLAIMER.text, "input")
    scope.forget_config()
    yield r.RunStarted(accepted.run_id, state.agent_for(accepted), states=states)


def _is_for_a_workflow_in_doubt(state: State, accepted: r.RequestAccepted) -> bool:
    """One that failed on an unknown outcome needs a person, as one that waits does."""
    last = state.last
    if not (last and last.workflow and last.state is LoopState.FAILED and is_chat(accepted.request)):
        return False
    return state.agent_for(accepted) == last.terms.agent_id and not last.at_stake.isdisjoint(state.doubts)
