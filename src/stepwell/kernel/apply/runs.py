"""Requests, and the start and end of runs."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from stepwell.kernel import counting
from stepwell.kernel import records as r
from stepwell.kernel.actions import CallHandler
from stepwell.kernel.apply import threads
from stepwell.kernel.config import overlay
from stepwell.kernel.messages import Image, Message, Part, Text
from stepwell.kernel.model import Usage
from stepwell.kernel.request import RunRequest, amended
from stepwell.kernel.run_result import Reason
from stepwell.kernel.state import Delivery, Note, Run, State, result_of
from stepwell.kernel.values import as_text


def request_accepted(state: State, record: r.RequestAccepted) -> None:
    threads.count(state, record.request.turns)
    state.queue.append(record)


def _dequeue(state: State, run_id: str) -> r.RequestAccepted:
    return state.queue.pop([accepted.run_id for accepted in state.queue].index(run_id))


def request_joined(state: State, record: r.RequestJoined) -> None:
    state.active_run.joined.append(record.run_id)
    state.restored.discard(record.run_id)
    state.abandoned.discard(record.run_id)
    turns = _dequeue(state, record.run_id).request.turns
    state.inbox += [Note(message) for message in turns]
    state.active_run.task += _asked_in(turns)


def _asked_in(turns: Sequence[Message]) -> list[Part]:
    """The user's latest words and pictures."""
    latest = list(takewhile(lambda turn: turn.role == "user", reversed(turns)))
    return [part for turn in reversed(latest) for part in turn.parts if isinstance(part, Text | Image)]


def run_started(state: State, record: r.RunStarted) -> None:
    accepted = _dequeue(state, record.run_id)
    request, turns = accepted.request, accepted.request.turns
    run = Run(record.run_id, replace(request, messages=(), input=None, _as_sent=""), input=request.input)
    run.granted, run.parent_nonce = accepted.budget, accepted.parent_nonce
    if state.last and state.last.id in state.restored:
        state.restored = state.restored - {state.last.id} | {run.id}
    run.inherited_doubts = {doubt.call_id for doubt in accepted.doubts}
    threads.keep_doubts(state, accepted.doubts)
    if lineage := request.lineage:
        run.slots, run.allowance, run.shared_doubts = (
            lineage.slots,
            lineage.allowance,
            set(state.doubts_by_call),
        )
        threads.export(state, lineage.working_set)
    if request.continue_run_id and (last := state.last):
        _pick_up(run, last, request)
    elif request.input is not None and not request.errand:
        turns = (*turns, Message.user(as_text(request.input)))
    run.terms = replace(run.terms, agent_id=record.agent)
    state.run, state.agent = run, record.agent
    if not request.errand:  # Its inbox is for the agent that it may start.
        threads.flush_inbox(state)
    for message in turns:
        threads.bring_in(state, message)
    inherited = state.last.task if request.continue_run_id and state.last else []
    run.task = inherited + _asked_in(turns) or _asked_in(state.turns[-1:])


def _pick_up(run: Run, last: Run, request: RunRequest) -> None:
    if not request.lineage:  # A child starts with new terms, and its parent has counted what it used.
        run.terms = amended(last.terms, request)
        run.steps, run.seconds, run.below = last.steps, last.seconds, last.below
        run.earlier_usage, run.parent_nonce = last.total_usage, last.parent_nonce
    run.at_stake = set(last.at_stake)
    if last.continuations and not request.turns:
        run.text, run.text_seqs, run.continuations = last.text, last.text_seqs, 1
    if last.errand and last.errand.status == "unreadable":
        run.errand = last.errand
    if not request.errand:
        run.input, run.input_checked = last.input, last.input_checked
    run.workflow, run.must_reopen, run.nodes, last.nodes = last.workflow, True, last.nodes, {}
    run.phase, run.passed = last.phase, list(last.passed)
    run.evidence, run.exported = set(last.evidence), set(last.exported)


def run_amended(state: State, record: r.RunAmended) -> None:
    if state.run and state.run.id == record.run_id:
        state.run.terms = amended(state.run.terms, record.request)
    for index, accepted in enumerate(state.queue):
        if accepted.run_id == record.run_id:
            state.queue[index] = replace(accepted, request=amended(accepted.request, record.request))


def configured(state: State, record: r.Configured) -> None:
    changes = record.changes
    state.profile = overlay(state.profile, changes)
    if changes.windows is not None:
        state.learned_windows = {}
    if changes.models is not None:
        state.reported_tokens = state.estimated_then = 0  # Another model counts otherwise.
    if changes.memory_scope is not None:
        state.pinned = ""
        is_ours = all(part in state.active_run.task for turn in state.turns[-1:] for part in turn.parts)
        latest = state.first_turn + len(state.turns) - is_ours
        state.scoped_from = 0 if state.scoped_from is None else latest
    state.prefix_tokens = counting.of_prefix(state.profile, state.pinned)


def recovered(state: State, record: r.Recovered) -> None:
    run = state.active_run
    run.crashes += record.crashed
    if run.request_id in record.lost:
        run.request_id = None
    for call in run.calls.values():
        if call.status == "reconciling" and call.reconcile_id in record.lost:
            call.status = "faulted"


def stalled(state: State, record: r.Stalled) -> None:
    state.active_run.stalled = record


def time_spent(state: State, record: r.TimeSpent) -> None:
    state.active_run.seconds += record.seconds


def run_abandoned(state: State, record: r.RunAbandoned) -> None:
    state.abandoned = (
        state.abandoned - {record.run_id} if record.is_over else state.abandoned | {record.run_id}
    )


def run_interrupted(state: State, record: r.RunInterrupted) -> None:
    run = state.active_run
    run.stopping, run.request_id = record, None
    if record.text.strip():
        threads.bring_in(state, Message.assistant(record.text))
        say(state, run, record.text)


def say(state: State, run: Run, text: str) -> None:
    """A reply that continues one that was cut off adds to its text."""
    before, seqs = (run.text, run.text_seqs) if run.continuations else ("", ())
    run.text, run.text_seqs = before + text, (*seqs, state.seq)


def run_ended(state: State, record: r.RunEnded) -> None:
    run = state.run
    if record.reason is Reason.ANSWER or not (run and run.id == record.run_id):
        state.restored.discard(record.run_id)
    state.abandoned.discard(record.run_id)
    if run and run.id == record.run_id:
        run.ended = record
        state.run, state.last = None, run
        threads.flush_inbox(state)
        threads.flush_added(state)
        terms, text, output = run.terms, run.text, run.output if record.output_seq else None
    else:
        accepted = _dequeue(state, record.run_id)
        terms = replace(accepted.request, messages=(), input=None, agent_id=state.agent_for(accepted))
        text, output = "", None
    if record.notify:
        # A handler hears of every run, so what it is told must add up to what was spent.
        result = result_of(state.thread, replace(record, earlier_usage=Usage()), text, output)
        state.outbox.append(
            Delivery(CallHandler(f"finished {record.run_id}", record.run_id, terms, result=result))
        )
