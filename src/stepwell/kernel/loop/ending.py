"""Cancelling a run, and ending one."""

from msgspec.structs import replace

from stepwell.kernel.calls import settling
from stepwell.kernel.core.actions import AbortRun, FinishRun, StopWork
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, result_of
from stepwell.kernel.core.transitions import enter, park, route
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.format.mail import Cancel
from stepwell.kernel.format.records import PendingClosed, RequestAccepted, RunEnded, RunInterrupted
from stepwell.kernel.format.run_result import Reason, RunResult, UnknownCall
from stepwell.kernel.format.states import LoopState

MAX_UNKNOWN_CALLS = 1000
_FINAL = {"completed": LoopState.COMPLETED, "cancelled": LoopState.CANCELLED, "failed": LoopState.FAILED}
_FAULTS = (Reason.MODEL_ERROR, Reason.AGENT_ERROR, Reason.CRASH_LOOP, Reason.REJECTED)


def on_cancel(scope: Scope, event: Cancel) -> Moves:
    run, error = scope.state.run, event.reason or "It was cancelled."
    if run and (run.id == event.run_id or event.run_id in run.joined):
        if scope.features.is_unstoppable(run):
            if (moves := scope.features.take_late_cancel(run, error)) is None:
                raise IllegalInput(f"run {run.id} has stopped already, and is undoing its work")
            yield from moves
        elif not run.stopping:
            yield from stop(scope, run, Reason.CANCELLED, error, event.by, patient=event.patient)
        elif not event.patient:
            yield from hurry(scope, run, event.by)
    elif accepted := scope.state.queued(event.run_id):
        yield from end_queued(scope, accepted, Reason.CANCELLED, error)
    else:
        raise IllegalInput(f"run {event.run_id} has ended")


def stop(
    scope: Scope, run: Run, reason: Reason, error: str, by: str | None = None, *, patient: bool = False
) -> Moves:
    """Start nothing more.

    The run ends in `wind_down`, once its tools and children have been heard from. A failure lets calls with
    effects finish, since cutting one off would leave its outcome unknown.
    """
    if scope.features.is_unstoppable(run):
        return
    patient |= reason.status == "failed"
    in_flight = run.open_actions()
    text = "".join(scope.streamed) if run.model_call_id else ""
    states = enter(run, LoopState.INTERRUPTED) if in_flight else ()
    yield (stopping := RunInterrupted(reason, error, text, by, patient, states=states))
    if scope.lookup:
        in_flight.append(scope.lookup.id)
        scope.lookup = None
    for item in run.pending:
        yield PendingClosed(item.id, "withdrawn")
    yield from _cut_off(scope, run, stopping, in_flight)


def hurry(scope: Scope, run: Run, by: str | None = None) -> Moves:
    """A run that is waiting for its calls to finish waits no longer. It ends for the same reason."""
    if run.stopping and run.stopping.patient:
        yield (stopping := RunInterrupted(run.stopping.reason, run.stopping.error, by=by))
        yield from _cut_off(scope, run, stopping, run.open_actions())


def _cut_off(scope: Scope, run: Run, stopping: RunInterrupted, in_flight: list[str]) -> Moves:
    patient = stopping.patient
    spared = [call.action_id for call in run.calls.values() if patient and call.effect != "read"]
    if stopped := tuple(action_id for action_id in in_flight if action_id not in spared):
        yield StopWork(stopped)
    yield from scope.features.on_stop(scope, run, stopping)


def wind_down(scope: Scope, run: Run, stopping: RunInterrupted) -> Moves:
    for call in list(run.calls.values()):
        if call.status in ("running", "delegated", "ended"):
            continue
        if call.unknown and call.fault:
            yield from settling.close(scope, run, call, "unknown", call.fault.message)
        else:
            yield from settling.close(
                scope, run, call, "not_started", "The call did not run: the run was stopped."
            )
    if not run.calls and not scope.features.is_busy(run):
        yield from end(scope, run, stopping.reason, stopping.error)
    elif not run.open_actions():
        yield from park(run)


def end(scope: Scope, run: Run, reason: Reason, error: str | None, via: LoopState | None = None) -> Moves:
    if scope.features.is_busy(run):  # Nothing that a run has started outlives it.
        yield from stop(scope, run, reason, error or "")
        return
    if (held := scope.features.hold_end(scope, run, reason, error)) is not None:
        yield from held
    else:
        yield from end_now(scope, run, reason, error, via)


def end_now(scope: Scope, run: Run, reason: Reason, error: str | None, via: LoopState | None = None) -> Moves:
    if reason is Reason.CRASH_LOOP:
        via = LoopState.RECOVERY
    final = _FINAL[reason.status]
    states = (via, final) if via and via is not run.state else route(run, final)
    notify = scope.state.has_handler(run.request.agent_id, "on_finished")
    output = run.output if reason is Reason.ANSWER else None
    output_seq = run.output_seq if output else 0
    unknown_calls = (
        [] if run.request.lineage else list(scope.state.unknown_by_call.values())[-MAX_UNKNOWN_CALLS:]
    )
    unknown = tuple(
        UnknownCall(unknown_call.thread, unknown_call.call_id, unknown_call.tool)
        for unknown_call in unknown_calls
    )
    ended = RunEnded(
        run.id, reason, error, run.usage, run.text_seqs, notify, output_seq, unknown, states=states
    )
    if run.earlier_usage != ended.earlier_usage:  # Else it is not stored.
        ended = replace(ended, earlier_usage=run.earlier_usage)
    if run.citations:
        ended = replace(ended, citations=run.citations)
    yield ended
    yield from _report(scope, run, result_of(scope.state.thread, ended, run.text, output), reason)


def end_queued(scope: Scope, accepted: RequestAccepted, reason: Reason, error: str) -> Moves:
    """A request that never started. Its messages stay in the journal, but not in the conversation."""
    notify = scope.state.has_handler(scope.state.agent_for(accepted), "on_finished")
    ended = RunEnded(accepted.run_id, reason, error, notify=notify)
    yield ended
    yield from _report(scope, accepted, result_of(scope.state.thread, ended, ""), reason)


def _report(scope: Scope, ended: Run | RequestAccepted, result: RunResult, reason: Reason) -> Moves:
    yield from scope.features.on_end(scope, ended, result)
    if result.status == "cancelled" or reason in _FAULTS:
        yield AbortRun(result.error or "", result)
    else:
        yield FinishRun(reason, result.usage, result, ended.request.agent_id)
