"""What the records of threads, runs and the model's turns do to the state."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from stepwell.kernel.core import counting, history
from stepwell.kernel.core.actions import CallHandler
from stepwell.kernel.core.feature import Fold
from stepwell.kernel.core.state import Call, Delivery, Note, Run, State, model_call_id, result_of
from stepwell.kernel.format import notices
from stepwell.kernel.format.config import overlay
from stepwell.kernel.format.messages import (
    File,
    Image,
    Message,
    Part,
    ProviderBlock,
    Text,
    parse_arguments,
    with_calls_renamed,
    with_fractions,
)
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.records import (
    Configured,
    HandedOver,
    HandlerRan,
    InboxRead,
    MessagesAdded,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    OutputAccepted,
    Recovered,
    RequestAccepted,
    RequestJoined,
    RunAmended,
    RunEnded,
    RunInterrupted,
    RunStarted,
    Stalled,
    ThreadCreated,
    TimeSpent,
)
from stepwell.kernel.format.request import RunRequest, amended, with_senders
from stepwell.kernel.format.values import as_text, digest

MAX_CITATIONS = 1000


def thread_created(state: State, record: ThreadCreated) -> None:
    state.thread, state.nonce = record.thread, record.nonce


def messages_added(state: State, record: MessagesAdded) -> None:
    state.message_ids.update(record.ids)
    history.count(state, record.messages)
    state.added += record.messages
    if state.run is None:
        history.flush_added(state)


def noted(state: State, record: Noted) -> None:
    state.inbox.append(Note(notices.message(record.text)))
    if record.source == "repeats":
        state.active_run.warned = True


def handler_ran(state: State, record: HandlerRan) -> None:
    delivery = next(delivery for delivery in state.outbox if delivery.action.id == record.delivery_id)
    if record.retry_at is None:
        state.outbox.remove(delivery)
    else:
        delivery.attempts += 1
        delivery.retry_at = record.retry_at


def request_accepted(state: State, record: RequestAccepted) -> None:
    history.count(state, record.request.turns)
    state.queue.append(record)


def _dequeue(state: State, run_id: str) -> RequestAccepted:
    return state.queue.pop([accepted.run_id for accepted in state.queue].index(run_id))


def request_joined(state: State, record: RequestJoined) -> None:
    state.active_run.joined.append(record.run_id)
    request = _dequeue(state, record.run_id).request
    turns, state.active_run.request = request.turns, with_senders(state.active_run.request, request)
    state.inbox += [Note(message) for message in turns]
    state.active_run.task += _asked_in(turns)


def _asked_in(turns: Sequence[Message]) -> list[Part]:
    """The user's latest words, pictures and files."""
    latest = list(takewhile(lambda turn: turn.role == "user", reversed(turns)))
    return [part for turn in reversed(latest) for part in turn.parts if isinstance(part, Text | Image | File)]


def run_started(state: State, record: RunStarted) -> None:
    request = _dequeue(state, record.run_id).request
    turns = request.turns
    run = Run(record.run_id, replace(request, messages=(), input=None, _as_sent=""), input=request.input)
    run.has_model, run.started_at = not request.tool_to_run, record.at
    if request.lineage and run.has_model:
        run.input_digest = digest([request.agent_id, request.input])
    if request.continue_run_id and (last := state.last):
        _pick_up(run, last, request)
    elif request.input is not None and run.has_model:
        turns = (*turns, Message.user(as_text(request.input)))
    run.request = replace(run.request, agent_id=record.agent)
    state.run, state.agent = run, record.agent
    if run.has_model:  # A tool run's inbox is for the agent that it may start.
        history.flush_inbox(state)
    for message in turns:
        history.bring_in(state, message)
    inherited = state.last.task if run.continues_last and state.last else []
    run.task = inherited + _asked_in(turns) or _asked_in(state.turns[-1:])


def _pick_up(run: Run, last: Run, request: RunRequest) -> None:
    run.continues_last, run.citations = True, last.citations
    run.has_called = last.has_called and not request.turns
    if not request.lineage:  # A child starts on new terms, and its parent has counted what it used.
        run.request = amended(last.request, request)
        run.steps, run.seconds, run.below = last.steps, last.seconds, last.below
        run.earlier_usage = last.total_usage
    run.depends_on_unknown, run.exported = set(last.depends_on_unknown), dict(last.exported)
    if last.continuations and not request.turns:
        run.text, run.text_seqs, run.continuations = last.text, last.text_seqs, 1
    if run.has_model:
        run.input, run.input_digest = last.input, last.input_digest


def handed_over(state: State, record: HandedOver) -> None:
    run = state.active_run
    run.request, state.agent = replace(run.request, agent_id=record.agent, limits=record.limits), record.agent
    run.is_instructed, run.has_called, run.model_index, run.guessed_window = False, False, 0, 0


def run_amended(state: State, record: RunAmended) -> None:
    if state.run and state.run.id == record.run_id:
        state.run.request = amended(state.run.request, record.request)
    for index, accepted in enumerate(state.queue):
        if accepted.run_id == record.run_id:
            state.queue[index] = replace(accepted, request=amended(accepted.request, record.request))


def configured(state: State, record: Configured) -> None:
    changes = record.changes
    state.profile = overlay(state.profile, changes)
    if changes.windows is not None:
        state.learned_windows = {}
    if changes.models is not None:
        state.reported_tokens = state.estimated_then = 0  # Another model counts tokens differently.
    state.prefix_tokens = counting.of_prefix(state.profile, state.pinned)


def recovered(state: State, record: Recovered) -> None:
    run = state.active_run
    run.crashes += record.crashed
    if run.model_call_id in record.lost:
        run.model_call_id = None
    for call in run.calls.values():
        if call.status == "reconciling" and call.reconcile_id in record.lost:
            call.status = "faulted"


def stalled(state: State, record: Stalled) -> None:
    state.active_run.stalled = record


def time_spent(state: State, record: TimeSpent) -> None:
    state.active_run.seconds += record.seconds


def run_interrupted(state: State, record: RunInterrupted) -> None:
    run = state.active_run
    run.stopping, run.model_call_id = record, None
    if record.text.strip():
        history.bring_in(state, Message.assistant(record.text))
        say(state, run, record.text)


def say(state: State, run: Run, text: str) -> None:
    """A reply that continues one that was cut off adds to its text."""
    before, seqs = (run.text, run.text_seqs) if run.continuations else ("", ())
    run.text, run.text_seqs = before + text, (*seqs, state.seq)


def run_ended(state: State, record: RunEnded) -> None:
    run = state.run
    if run and run.id == record.run_id:
        run.ended = record
        state.run, state.last = None, run
        # A tool run has no model to learn that a call has acted, so a repeat of that must still ask.
        unread = [note for note in state.inbox if note.settles] if run.request.tool_to_run else []
        state.inbox = [note for note in state.inbox if note not in unread]
        history.flush_inbox(state)
        state.inbox += unread
        history.flush_added(state)
        request, text, output = run.request, run.text, run.output if record.output_seq else None
    else:
        accepted = _dequeue(state, record.run_id)
        request = replace(accepted.request, messages=(), input=None, agent_id=state.agent_for(accepted))
        text, output = "", None
    if record.notify:
        # A handler hears of every run, so what it is told must add up to what was spent.
        result = result_of(state.thread, replace(record, earlier_usage=Usage()), text, output)
        state.outbox.append(
            Delivery(CallHandler(f"finished {record.run_id}", record.run_id, request, result=result))
        )


def inbox_read(state: State, record: InboxRead) -> None:
    state.active_run.finish = state.active_run.output = None
    history.flush_inbox(state)


def model_requested(state: State, record: ModelRequested) -> None:
    run = state.active_run
    state.model_attempts = record.attempt
    run.model_call_id, run.model_index = model_call_id(record.attempt), record.model_index
    run.is_instructed, run.retry_at = True, 0.0
    run.finish = run.output = None
    if state.inbox:
        history.flush_inbox(state)
    state.read_until = history.end_of(state)


def count_turn(state: State, run: Run, usage: Usage) -> None:
    state.model_turns += 1
    run.model_call_id = None
    run.failures = run.stale_failures = run.overflows = run.crashes = 0
    run.steps += 1
    run.usage += usage


def _measured(state: State, tokens: int) -> None:
    state.reported_tokens, state.estimated_then = tokens, state.prefix_tokens + state.turn_tokens


def output_accepted(state: State, record: OutputAccepted) -> None:
    run = state.active_run
    run.output, run.output_seq = record.output, state.seq


def model_replied(state: State, record: ModelReplied) -> None:
    run, message = state.active_run, record.message
    if not run.is_reply_counted:
        count_turn(state, run, record.usage)
    calls, used_provider_tool = message.calls, False
    if len(calls) < len(message.parts):
        used_provider_tool = ProviderBlock in map(type, message.parts)
        if citations := [each._plain for each in message.citations]:
            run.citations = tuple(dict.fromkeys([*run.citations, *citations]))[:MAX_CITATIONS]
    # A provider reads the context again after each of its own tools, and reports the sum.
    if record.usage.input_tokens and not (record.estimated or used_provider_tool):
        _measured(state, record.usage.input_tokens)
        state.counted_until = state.first_turn + len(state.turns)
    if calls or not history.is_blank(message):
        aliases = run.request.frontend_tools and run.request.frontend_aliases
        history.append(state, with_calls_renamed(message, aliases) if aliases else message)
    say(state, run, message.text)
    run.is_reply_counted = run.screened = False
    run.finish, run.has_called = None if calls else record.finish, run.has_called or bool(calls)
    run.continuations = run.continuations + 1 if run.finish in ("truncated", "paused") else 0
    for call in calls:
        state.call_count += 1
        try:
            written = parse_arguments(call.arguments)
        except ValueError:
            written = None
        run.calls[call.id] = Call(call.id, call.name, written, with_fractions(call.arguments))


def model_failed(state: State, record: ModelFailed) -> None:
    run = state.active_run
    run.model_call_id, run.retry_at = None, record.retry_at
    run.usage += record.usage
    if record.fall_back:
        run.model_index += 1
        run.failures = run.stale_failures = run.overflows = run.guessed_window = 0
        state.reported_tokens = state.estimated_then = 0
    elif record.window:
        run.overflows += 1
        _measured(state, max(counting.of_request(state), record.window))
        if record.fault.context_window:
            state.learned_windows[state.profile.model(run.model_index)] = record.window
        else:
            run.guessed_window = record.window
    elif record.fault.kind == "stale":
        run.stale_failures += 1
    else:
        run.failures += 1


LOOP_FOLDS: dict[type, Fold] = {
    ThreadCreated: thread_created,
    MessagesAdded: messages_added,
    Noted: noted,
    HandlerRan: handler_ran,
    RequestAccepted: request_accepted,
    RequestJoined: request_joined,
    RunStarted: run_started,
    RunAmended: run_amended,
    HandedOver: handed_over,
    Configured: configured,
    Recovered: recovered,
    Stalled: stalled,
    TimeSpent: time_spent,
    RunInterrupted: run_interrupted,
    RunEnded: run_ended,
    InboxRead: inbox_read,
    ModelRequested: model_requested,
    ModelReplied: model_replied,
    ModelFailed: model_failed,
    OutputAccepted: output_accepted,
}
