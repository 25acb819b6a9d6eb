"""What enters a thread, and when a request becomes a run."""

from itertools import accumulate

from msgspec.structs import replace

from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import Refuse
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.format import notices
from stepwell.kernel.format.mail import AddMessages, Amended, Notice, Requested
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.records import (
    MessagesAdded,
    Noted,
    Refused,
    RequestAccepted,
    RequestJoined,
    RunAmended,
    RunStarted,
)
from stepwell.kernel.format.request import RunRequest, amendments
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import as_text, digest
from stepwell.kernel.loop import ending

MAX_QUEUED_REQUESTS = 1000
MAX_INBOX_MESSAGES = 1000


def on_requested(scope: Scope, event: Requested) -> Moves:
    state, request = scope.state, event.request
    if state.queued(event.run_id) or any(run and run.id == event.run_id for run in (state.run, state.last)):
        raise IllegalInput(f"run {event.run_id} exists already")
    if request.decisions:
        raise IllegalInput("its decisions must be fed first, each as Decided")
    problem = _problem_with(state, request)
    messages = () if request.messages_already_persisted else history.mend(state, request.turns)
    stored = replace(request, thread_id=None, messages=messages, run_inbox=None)
    if state.last and _is_retried_by_parent(state.last, request):
        stored = replace(stored, continue_run_id=state.last.id)
    accepted = RequestAccepted(
        event.run_id, stored, event.default_agent, event.budget, event.doubts, event.parent_nonce
    )
    yield accepted
    if problem:
        yield from ending.end_queued(scope, accepted, Reason.REJECTED, problem)


def _is_retried_by_parent(last: Run, request: RunRequest) -> bool:
    """A run that is continued keeps its input and its graph, so another input or agent needs a new run.

    A tool run makes its call anew in each run, with the input of that run.
    """
    if not request.lineage or last.state is LoopState.COMPLETED:
        return False
    return bool(request.tool_to_run) or last.input_digest == digest([request.agent_id, request.input])


def has_room(queued: int, request: RunRequest, max_queued: int | None = None) -> bool:
    """Whether a request may be queued.

    This is asked before it is acknowledged, and never after. One that interrupts gets into a full queue.
    """
    return queued < (max_queued or MAX_QUEUED_REQUESTS) * (2 if request.on_busy == "interrupt" else 1)


def has_room_for_notice(unread: int) -> bool:
    return unread < MAX_INBOX_MESSAGES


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


def on_amended(scope: Scope, event: Amended) -> Moves:
    run, request = scope.state.run, event.request
    if run and run.id == event.run_id:
        scope.forget_config()
        # The decider's metadata must not replace the run's, or a call could run as that person.
        if event.with_decisions:
            added = {key: x for key, x in request.metadata.items() if key not in run.request.metadata}
            request = replace(request, metadata=added)
    elif not scope.state.queued(event.run_id):
        raise IllegalInput(f"run {event.run_id} has ended")
    yield RunAmended(event.run_id, RunRequest(**amendments(request)))


def on_notice(scope: Scope, event: Notice) -> Moves:
    state = scope.state
    text = f"[Notice from {event.source}] {event.text}"
    latest = state.run or state.last
    if latest is None or (state.run and not state.run.stopping) or event.in_tree or not _has_a_say(latest):
        yield Noted(text, event.source)
        return
    # It has no parent to report to. If it had, two threads could wake each other for ever.
    wake = RunRequest(
        messages=[notices.message(text)],
        owner=latest.request.owner,
        metadata=latest.request.metadata,
        limits=latest.request.limits,
        overrides=latest.request.overrides,
        session_id=latest.request.session_id,
        on_busy="steer",
        origin="internal",
        run_mode="internal_wake",
        _senders=latest.request._senders,
    )
    yield RequestAccepted(f"{state.id_stem}-w{state.seq}", wake)


def _has_a_say(run: Run) -> bool:
    """Whether a notice may wake the thread.

    A child that was woken would escape its tree, and a run with no model cannot read it.
    """
    return run.request.lineage is None and run.has_model


def on_add_messages(scope: Scope, event: AddMessages) -> Moves:
    named = dict(zip(history.identities(event.messages), event.messages, strict=True))
    unseen = list(named)[history.shared_opening(scope.state, list(named.values())) :]
    new = {key: named[key] for key in unseen if key not in scope.state.message_ids}
    if new:
        yield MessagesAdded(history.mend(scope.state, list(new.values())), tuple(new))


def on_refuse(scope: Scope, event: Refuse) -> Moves:
    yield Refused(event.item, event.reason)


def admit(scope: Scope) -> Moves:
    """Start the next request if the thread is free. Treat the others as their `on_busy` says."""
    state = scope.state
    for accepted in list(state.queue) if state.run and not state.run.has_model else ():
        if problem := scope.features.refuse_request(state, accepted):
            yield from ending.end_queued(scope, accepted, Reason.REJECTED, problem)
    if state.run and all(x.request.on_busy == "queue" and not x.request.continue_run_id for x in state.queue):
        return
    # The order holds even if the clock went back.
    arrivals = accumulate((accepted.at for accepted in state.queue), max)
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
            yield from ending.hurry(scope, run) if on_busy == "interrupt" else ()
        elif on_busy == "interrupt":
            yield from ending.stop(
                scope, run, Reason.INTERRUPTED, f"Request {accepted.run_id} interrupted it."
            )
        elif on_busy == "steer" and len(state.inbox) < MAX_INBOX_MESSAGES and _can_join(scope, accepted, run):
            yield RequestJoined(accepted.run_id, run.id)


def _can_join(scope: Scope, accepted: RequestAccepted, run: Run) -> bool:
    """A request that names another agent, another parent or other rules needs a run of its own."""
    request = accepted.request
    if (
        not run.has_model
        or request.input is not None
        or scope.features.needs_own_run(scope.state, run, accepted)
    ):
        return False
    if request.run_mode == "internal_wake":
        return True
    if request.adapter != "internal":  # Words from outside must not be acted on with another's rights.
        theirs = ("adapter", "origin", "run_mode", "metadata")
        if any(getattr(request, name) != getattr(run.request, name) for name in theirs):
            return False
    given = amendments(request) | {"agent_id": request.agent_id, "parent_thread_id": request.parent_thread_id}
    names = ("agent_id", "parent_thread_id", "origin", "run_mode")
    return all(given.get(name) in (None, getattr(run.request, name)) for name in names)


def _start(scope: Scope, accepted: RequestAccepted) -> Moves:
    state, continued = scope.state, accepted.request.continue_run_id
    states: tuple[LoopState, ...] = (LoopState.STARTING,)
    if continued:
        last, request = state.last, accepted.request
        is_retry = last and (request.lineage or (request.retry_failed and not last.has_model))
        if not (last and last.id == continued and (last.state is LoopState.FAILED or is_retry)):
            problem = f"Run {continued} is not the thread's latest run, or did not fail. Send a new message."
            yield from ending.end_queued(scope, accepted, Reason.REJECTED, problem)
            return
        states += (LoopState.RECOVERY,)
    if refusal := scope.features.refuse_request(state, accepted):
        yield from ending.end_queued(scope, accepted, Reason.REJECTED, refusal)
        return
    given = accepted.request.input  # It becomes a message when the run starts.
    if given is not None and not accepted.request.tool_to_run and notices.is_imitation(as_text(given)):
        yield Noted(notices.DISCLAIMER.text, "input")
    scope.forget_config()
    yield RunStarted(accepted.run_id, state.agent_for(accepted), states=states)
