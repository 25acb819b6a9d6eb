"""What follows when a tool, or its `reconcile`, comes back."""

from typing import Literal

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.inputs import Reconciled, ToolReturned, ToolSpoke
from stepwell.kernel.results import (
    Error,
    Fault,
    NeedApproval,
    NeedClarification,
    Outcome,
    RetryableError,
    Success,
)
from stepwell.kernel.rules import children, closing, spooling, waiting
from stepwell.kernel.scope import Moves, Scope, enter
from stepwell.kernel.state import Call, Run, State
from stepwell.kernel.states import LoopState

TOOL_RETRIES = 3
FIRST_TOOL_BACKOFF_SECONDS = 0.2


def _find(scope: Scope, action_id: str) -> Call | None:
    run = scope.state.run
    return run.calls.get(action_id.rpartition(".")[0]) if run else None


def on_returned(scope: Scope, event: ToolReturned) -> Moves:
    run, call, outcome = scope.state.run, _find(scope, event.action_id), event.outcome
    if run is None or call is None or call.status == "ended":
        yield from _after_the_end(scope, event)
    elif call.status == "running":
        if event.action_id == call.action_id and event.action_id not in scope.spooling:
            yield from _take(scope, run, call, outcome)
    elif event.action_id in [f"{call.id}.{attempt}" for attempt in call.unknown]:
        # A late result. "Nothing happened" settles the call only if no other attempt is in doubt.
        sole = call.unknown == (call.attempt,) and not isinstance(outcome, Fault)
        if _acted(outcome) or sole:
            yield from [r.AttemptHeard(event.action_id)] if event.action_id in scope.state.unheard else ()
            yield from closing.withdraw(call)
            yield from _take(scope, run, call, outcome)
    if event.action_id in scope.state.unheard:
        yield from _put_on_record(scope.state, event)


def _put_on_record(state: State, event: ToolReturned) -> Moves:
    """The call has gone on without this attempt. If both acted, this is the only trace of it."""
    attempt, outcome = state.unheard[event.action_id], event.outcome
    opening = f"[Notice] An attempt at {attempt.tool} that had been given up has ended."
    if not _acted(outcome):
        if not isinstance(outcome, Fault):
            yield r.AttemptHeard(event.action_id, f"{opening} It had no effect.")
        return
    said = closing.shown(outcome) if isinstance(outcome, Success) else getattr(outcome, "message", "")
    twice = (
        " The call was also made again, so it may have taken effect twice." if attempt.was_repeated else ""
    )
    text = f"{opening} It took effect.{twice} Its result: {said[: closing.MAX_RESULT_CHARACTERS]}"
    yield r.AttemptHeard(event.action_id, text, attempt.was_repeated)


def _acted(outcome: Outcome) -> bool:
    return isinstance(outcome, Success) or (isinstance(outcome, Fault) and outcome.cause == "unreadable")


def _take(scope: Scope, run: Run, call: Call, outcome: Outcome) -> Moves:
    match outcome:
        case Success():
            yield from spooling.succeed(scope, run, call, outcome)
        case Error():
            yield from closing.settle(call, "error", outcome.message)
        case RetryableError():
            yield from retry(scope, run, call, outcome, "tool")
        case NeedClarification() | NeedApproval() if run.stopping:
            yield r.CallDeferred(call.id, "tool")
        case NeedClarification():
            yield from waiting.open_item(scope, run, call, "question", outcome.question, question=outcome)
        case NeedApproval(request=request):
            yield from waiting.open_item(scope, run, call, "approval", request.reason, request=request)
        case Fault(cause="unreadable"):
            yield from closing.settle(call, "unreadable", outcome.message)
        case Fault(cause="unstarted"):
            yield r.CallDeferred(call.id, "kernel")
        case Fault(cause="timeout"):
            yield r.CallFaulted(
                call.id, outcome, states=enter(run, LoopState.INTERRUPTED, LoopState.RECOVERY)
            )
        case Fault():
            yield r.CallFaulted(call.id, outcome, states=enter(run, LoopState.RECOVERY))


def retry(
    scope: Scope, run: Run, call: Call, error: RetryableError, source: Literal["tool", "reconcile", "kernel"]
) -> Moves:
    spent = call.retries >= TOOL_RETRIES
    wait = error.retry_after
    if wait is None:
        wait = scope.backoff(FIRST_TOOL_BACKOFF_SECONDS, call.retries)
    yield r.CallDeferred(
        call.id, source, replace(error, attempt=call.attempt), 0.0 if spent else scope.after(wait)
    )
    if spent:
        text = f"The call failed {call.retries} times and was given up. The last error: {error.message}"
        yield from closing.close(scope, run, call, "error", text)


def on_reconciled(scope: Scope, event: Reconciled) -> Moves:
    run, call, outcome = scope.state.run, _find(scope, event.action_id), event.outcome
    if run is None or call is None or call.status != "reconciling" or event.action_id != call.reconcile_id:
        return
    if isinstance(outcome, Fault) and outcome.cause in ("stopped", "unstarted"):
        yield r.Recovered((event.action_id,))  # It gave no answer, so it is asked again.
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
    yield r.ReconcileFailed(call.id, outcome if isinstance(outcome, Fault) else None)


def _still_running(call: Call) -> bool:
    """Then "it did not happen" proves nothing, whoever says it: the tool may act a moment later."""
    return call.fault is not None and call.fault.still_running


def _after_the_end(scope: Scope, event: ToolReturned) -> Moves:
    """The model was told that the outcome is unknown. Now it can be told better."""
    state, outcome = scope.state, event.outcome
    doubt = next((doubt for doubt in state.doubts.values() if doubt.action_id == event.action_id), None)
    if doubt is None or (isinstance(outcome, Fault) and not _acted(outcome)):
        return
    opening = f"[Notice] The call of {doubt.tool} whose outcome was unknown has ended."
    if isinstance(outcome, Success):
        text, exports = closing.read_success(state, outcome, closing.shown(outcome))
        yield r.LateResult(doubt.call_id, f"{opening} It succeeded: {text}", exports)
    elif isinstance(outcome, Fault):
        yield r.LateResult(doubt.call_id, f"{opening} {outcome.message}")
    elif doubt.action_id.endswith(".1"):  # After a later attempt, an earlier one may still have acted.
        yield r.LateResult(doubt.call_id, f"{opening} It had no effect.")


def on_spoke(scope: Scope, event: ToolSpoke) -> Moves:
    run = scope.state.run
    if run and _find(scope, event.action_id):
        yield from children.tell_parent(run, event.text)
