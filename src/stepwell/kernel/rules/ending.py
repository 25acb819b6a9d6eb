"""Cancelling a run, and ending one."""

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.actions import AbortRun, Addressee, FinishRun, SendMail, StopWork
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.inputs import Cancel, ChildReported, Notice
from stepwell.kernel.rules import children, closing, handlers
from stepwell.kernel.run_result import Reason, RunResult, UnknownCall
from stepwell.kernel.scope import Moves, Scope, enter, park, route
from stepwell.kernel.state import Run, result_of
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import as_text

MAX_UNKNOWN_CALLS = 1000
_FINAL = {"completed": LoopState.COMPLETED, "cancelled": LoopState.CANCELLED, "failed": LoopState.FAILED}
_FAULTS = (Reason.MODEL_ERROR, Reason.AGENT_ERROR, Reason.CRASH_LOOP, Reason.REJECTED)


def on_cancel(scope: Scope, event: Cancel) -> Moves:
    run, error = scope.state.run, event.reason or "It was cancelled."
    if run and (run.id == event.run_id or event.run_id in run.joined):
        if not run.stopping:
            yield from stop(scope, run, Reason.CANCELLED, error, event.by, patient=event.patient)
        elif not event.patient:
            yield from hurry(run, event.by)
    elif accepted := scope.state.queued(event.run_id):
        yield from end_queued(scope, accepted, Reason.CANCELLED, error)
    else:
        raise IllegalInput(f"run {event.run_id} has ended")


def stop(
    scope: Scope, run: Run, reason: Reason, error: str, by: str | None = None, *, patient: bool = False
) -> Moves:
    """Start nothing more. The run ends in `wind_down`, once its tools and children have been heard from.

    A failure is in no hurry, so it lets calls with effects finish. Cutting one off would leave a doubt.
    """
    patient |= reason.status == "failed"
    in_flight = run.open_actions()
    text = "".join(scope.streamed) if run.request_id else ""
    states = enter(run, LoopState.INTERRUPTED) if in_flight else ()
    yield (stopping := r.RunInterrupted(reason, error, text, by, patient, states=states))
    if scope.lookup_id:
        in_flight.append(scope.lookup_id)
        scope.lookup_id = None
    for item in run.pending:
        yield r.PendingClosed(item.id, "withdrawn")
    yield from _cut_off(run, stopping, in_flight)


def hurry(run: Run, by: str | None = None) -> Moves:
    """A run that is waiting for its calls to finish waits no longer. It ends for the same reason."""
    if run.stopping and run.stopping.patient:
        yield (stopping := r.RunInterrupted(run.stopping.reason, run.stopping.error, by=by))
        yield from _cut_off(run, stopping, run.open_actions())


def _cut_off(run: Run, stopping: r.RunInterrupted, in_flight: list[str]) -> Moves:
    patient = stopping.patient
    spared = [call.action_id for call in run.calls.values() if patient and call.effect != "read"]
    if stopped := tuple(action_id for action_id in in_flight if action_id not in spared):
        yield StopWork(stopped)
    if run.children:
        nodes = dict.fromkeys(held.child.node for held in run.children.values())
        yield from children.preempt(run, nodes, children.why_stopped(stopping), patient=patient)


def wind_down(scope: Scope, run: Run, stopping: r.RunInterrupted) -> Moves:
    for call in list(run.calls.values()):
        if call.status in ("running", "delegated", "ended"):
            continue
        if call.unknown and call.fault:
            yield from closing.close(scope, run, call, "unknown", call.fault.message)
        else:
            yield from closing.close(
                scope, run, call, "not_started", "The call did not run: the run was stopped."
            )
    if not run.calls and not run.children:
        yield from end(scope, run, stopping.reason, stopping.error)
    elif not run.open_actions():
        yield from park(run)


def end(scope: Scope, run: Run, reason: Reason, error: str | None, via: LoopState | None = None) -> Moves:
    if run.has_open_nodes:  # No child outlives its parent's run.
        yield from stop(scope, run, reason, error or "")
        return
    if reason is Reason.CRASH_LOOP:
        via = LoopState.RECOVERY
    final = _FINAL[reason.status]
    states = (via, final) if via and via is not run.state else route(run, final)
    notify = handlers.wanted(scope.state, run.terms.agent_id, "on_finished")
    output = run.output if reason is Reason.ANSWER else None
    output_seq = run.output_seq if output else 0
    doubts = [] if run.terms.lineage else list(scope.state.doubts_by_call.values())[-MAX_UNKNOWN_CALLS:]
    unknown = tuple(UnknownCall(doubt.thread, doubt.call_id, doubt.tool) for doubt in doubts)
    ended = r.RunEnded(
        run.id, reason, error, run.usage, run.text_seqs, notify, output_seq, unknown, states=states
    )
    if run.earlier_usage != ended.earlier_usage:  # Else it is not stored.
        ended = replace(ended, earlier_usage=run.earlier_usage)
    yield ended
    yield from _report(scope, run, result_of(scope.state.thread, ended, run.text, output), reason)


def end_queued(scope: Scope, accepted: r.RequestAccepted, reason: Reason, error: str) -> Moves:
    """A request that never started. Its messages stay in the journal, but not in the conversation."""
    notify = handlers.wanted(scope.state, scope.state.agent_for(accepted), "on_finished")
    ended = r.RunEnded(accepted.run_id, reason, error, notify=notify)
    yield ended
    yield from _report(scope, accepted, result_of(scope.state.thread, ended, ""), reason)


def _report(scope: Scope, ended: Run | r.RequestAccepted, result: RunResult, reason: Reason) -> Moves:
    run, terms = (ended, ended.terms) if isinstance(ended, Run) else (None, ended.request)
    if terms.parent_thread_id and terms.lineage:
        yield SendMail(terms.parent_thread_id, ChildReported(children.report(scope.state, run, result)))
    elif terms.parent_thread_id:
        text = f"The run is {result.status}: {result.error or as_text(result.output)}"
        notice = Notice(text, f"run {result.run_id}")
        yield SendMail(terms.parent_thread_id, notice, Addressee(terms.owner, ended.parent_nonce))
    if result.status == "cancelled" or reason in _FAULTS:
        yield AbortRun(result.error or "", result)
    else:
        yield FinishRun(reason, result.usage, result, terms.agent_id)
