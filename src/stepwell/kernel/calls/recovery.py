"""Work whose outcome nobody saw: after a crash, a timeout or an exception."""

from stepwell.kernel.calls import approvals, outcomes, planning, settling
from stepwell.kernel.core.actions import ExecuteTools
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.core.transitions import enter
from stepwell.kernel.format.records import CallDeferred, ReconcileStarted
from stepwell.kernel.format.results import Fault, RetryableError
from stepwell.kernel.format.states import LoopState


def resolve(scope: Scope, run: Run) -> Moves:
    """Decide what becomes of each faulted call. This is the table of effects."""
    for call in list(run.calls.values()):
        if call.status == "faulted" and call.fault:
            yield from _resolve(scope, run, call, call.fault)


def _resolve(scope: Scope, run: Run, call: Call, fault: Fault) -> Moves:
    spec, effect = scope.tools.get(call.tool), settling.effect_of(scope, call)
    raised, timed_out = fault.cause == "raised", fault.cause == "timeout"
    spent = timed_out and call.retries >= outcomes.TOOL_RETRIES

    if effect == "read" and raised:
        yield from settling.close(scope, run, call, "error", fault.message)
    elif effect == "read" or (effect == "idempotent" and spec and not raised and not spent):
        if timed_out:
            yield from outcomes.retry(scope, run, call, RetryableError(fault.message), "kernel")
        else:
            yield CallDeferred(call.id, "kernel")
    elif spec and spec.can_reconcile and not call.reconciled:
        yield ReconcileStarted(call.id, states=enter(run, LoopState.RECOVERY))
        yield ExecuteTools((planning.invocation(call, reconcile=True),))
    elif raised or (spec and spec.on_unknown == "tell_model"):
        yield from settling.close(scope, run, call, "unknown", fault.message)
    else:
        reason = f"{fault.message} It may or may not have taken effect."
        yield from approvals.open_item(scope, run, call, "uncertain", reason)
