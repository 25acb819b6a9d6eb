"""What follows when a tool, or its `reconcile`, comes back."""

from typing import Literal

from msgspec.structs import replace

from stepwell.kernel.calls import approvals, repeats, settling, wrapped
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import Reconciled
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.core.transitions import enter
from stepwell.kernel.format.mail import ToolReturned
from stepwell.kernel.format.records import (
    AttemptHeard,
    CallDeferred,
    CallFaulted,
    FilesChanged,
    LateResult,
    ReconcileFailed,
    Recovered,
    StateChanged,
)
from stepwell.kernel.format.results import (
    Error,
    Fault,
    NeedApproval,
    NeedClarification,
    Outcome,
    RetryableError,
    Success,
)
from stepwell.kernel.format.states import LoopState

TOOL_RETRIES = 3
FIRST_TOOL_BACKOFF_SECONDS = 0.2


def call_of(scope: Scope, action_id: str) -> Call | None:
    run = scope.state.run
    return run.calls.get(action_id.rpartition(".")[0]) if run else None


def on_returned(scope: Scope, event: ToolReturned) -> Moves:
    run, call = scope.state.run, call_of(scope, event.action_id)
    if event.screening and event.screening.question is not None and not (call and _awaits(call, event)):
        event = replace(event, outcome=wrapped.withheld(event.outcome))  # It is too late to ask anyone.
    outcome = event.outcome
    if run is None or call is None or call.status == "ended":
        yield from _after_the_end(scope, event)
    elif call.status == "running":
        if event.action_id == call.action_id and event.action_id not in scope.held_results:
            yield from _take(scope, run, call, outcome)
    elif event.action_id in [f"{call.id}.{attempt}" for attempt in call.unknown]:
        # This result is late. "Nothing happened" settles the call only if no other attempt may have acted.
        sole = call.unknown == (call.attempt,) and not isinstance(outcome, Fault)
        if _acted(outcome) or sole:
            yield from [AttemptHeard(event.action_id)] if event.action_id in scope.state.unheard else ()
            yield from settling.withdraw(call)
            yield from _take(scope, run, call, outcome)
    if event.action_id in scope.state.unheard:
        yield from _put_on_record(scope.state, event)


def _awaits(call: Call, event: ToolReturned) -> bool:
    return call.status == "running" and event.action_id == call.action_id


def _put_on_record(state: State, event: ToolReturned) -> Moves:
    """The call has gone on without this attempt. If both acted, this is the only trace of it."""
    attempt, outcome = state.unheard[event.action_id], event.outcome
    opening = f"[Notice] An attempt at {attempt.tool} that had been given up has ended."
    if not _acted(outcome):
        if not isinstance(outcome, Fault):
            yield AttemptHeard(event.action_id, f"{opening} It had no effect.")
        return
    said = settling.shown(outcome) if isinstance(outcome, Success) else getattr(outcome, "message", "")
    if isinstance(outcome, Success) and outcome._files and outcome._files.version != outcome._files.base:
        said = f"[Its changes to the workspace's files were rolled back.] {said}"
    twice = (
        " The call was also made again, so it may have taken effect twice." if attempt.was_repeated else ""
    )
    text = f"{opening} It took effect.{twice} Its result: {said[: settling.MAX_RESULT_CHARACTERS]}"
    yield AttemptHeard(event.action_id, text, attempt.was_repeated)


def _acted(outcome: Outcome) -> bool:
    return isinstance(outcome, Success) or (isinstance(outcome, Fault) and outcome.cause == "unreadable")


def _take(scope: Scope, run: Run, call: Call, outcome: Outcome) -> Moves:
    match outcome:
        case Success():
            yield from settling.succeed(scope, run, call, outcome)
        case Error() if call.status == "running" and call.unknown and not call.vouched:
            # That this attempt did nothing says nothing of the one whose outcome is unknown.
            yield from settling.close(scope, run, call, "error", outcome.message)
        case Error():
            yield from settling.settle(call, "error", outcome.message)
        case RetryableError():
            yield from retry(scope, run, call, outcome, "tool")
        case NeedClarification(_may_have_acted=True) if run.stopping:
            yield from _take(scope, run, call, Fault("stopped", f"{call.tool} was cut off."))
        case NeedClarification() | NeedApproval() if run.stopping:
            yield CallDeferred(call.id, "tool")
        case NeedClarification():
            yield from approvals.open_item(scope, run, call, "question", outcome.question, question=outcome)
        case NeedApproval(request=request):
            yield from approvals.open_item(scope, run, call, "approval", request.reason, request=request)
        case Fault(cause="unreadable"):
            yield from settling.settle(call, "unreadable", outcome.message)
        case Fault(cause="unstarted"):
            yield CallDeferred(call.id, "kernel")
        case Fault(cause="timeout"):
            yield CallFaulted(call.id, outcome, states=enter(run, LoopState.INTERRUPTED, LoopState.RECOVERY))
        case Fault():
            yield CallFaulted(call.id, outcome, states=enter(run, LoopState.RECOVERY))


def retry(
    scope: Scope, run: Run, call: Call, error: RetryableError, source: Literal["tool", "reconcile", "kernel"]
) -> Moves:
    spent = call.retries >= TOOL_RETRIES
    wait = error.retry_after
    if wait is None:
        wait = scope.backoff(FIRST_TOOL_BACKOFF_SECONDS, call.retries)
    yield CallDeferred(
        call.id, source, replace(error, attempt=call.attempt), 0.0 if spent else scope.after(wait)
    )
    if spent:
        text = f"The call failed {call.retries} times and was given up. The last error: {error.message}"
        yield from settling.close(scope, run, call, "error", text)


def on_reconciled(scope: Scope, event: Reconciled) -> Moves:
    run, call, outcome = scope.state.run, call_of(scope, event.action_id), event.outcome
    if run is None or call is None or call.status != "reconciling" or event.action_id != call.reconcile_id:
        return
    if isinstance(outcome, Fault) and outcome.cause in ("stopped", "unstarted"):
        yield Recovered((event.action_id,))  # It gave no answer, so it is asked again.
        return
    if outcome is not None and (_acted(outcome) or isinstance(outcome, Error)):
        if not (isinstance(outcome, Error) and _still_running(call)):
            yield from _take(scope, run, call, outcome)
            return
    elif isinstance(outcome, RetryableError) and not _still_running(call):
        if call.fault and call.fault.cause == "raised":
            outcome = replace(outcome, message=f"{call.fault.message} ({outcome.message})")
        yield from retry(scope, run, call, outcome, "reconcile")
        return
    yield ReconcileFailed(call.id, outcome if isinstance(outcome, Fault) else None)


def _still_running(call: Call) -> bool:
    """While the tool still runs, "it did not happen" proves nothing, since it may act a moment later."""
    return call.fault is not None and call.fault.still_running


def _after_the_end(scope: Scope, event: ToolReturned) -> Moves:
    """A result has come for a call that the model was told has an unknown outcome. Tell it the truth now."""
    state, outcome = scope.state, event.outcome
    unknown = next(
        (unknown for unknown in state.unknown_outcomes.values() if unknown.action_id == event.action_id), None
    )
    if unknown is None or (isinstance(outcome, Fault) and not _acted(outcome)):
        return
    opening = f"[Notice] The call of {unknown.tool} whose outcome was unknown has ended."
    if isinstance(outcome, Success):
        text, exports = settling.read_success(state, outcome, settling.shown(outcome))
        yield from [StateChanged(outcome._changes)] if outcome._changes else ()
        yield from [FilesChanged(outcome._files)] if outcome._files else ()
        yield LateResult(unknown.call_id, f"{opening} It succeeded: {text}", exports)
    elif isinstance(outcome, Fault):
        yield LateResult(unknown.call_id, f"{opening} {outcome.message}")
    elif unknown.action_id.endswith(".1"):  # After a later attempt, an earlier one may still have acted.
        yield LateResult(unknown.call_id, f"{opening} It had no effect.", had_no_effect=True)
    yield from repeats.ask_anew(scope, unknown.call_id)
