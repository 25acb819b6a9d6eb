"""Work whose outcome nobody saw: after a crash, a timeout or an exception."""

from stepwell.kernel import records as r
from stepwell.kernel.actions import ExecuteTools
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.inputs import Opened
from stepwell.kernel.results import Fault, RetryableError
from stepwell.kernel.rules import closing, handlers, outcomes, planning, waiting
from stepwell.kernel.scope import Moves, Scope, enter
from stepwell.kernel.state import Call, Run
from stepwell.kernel.states import LoopState

MAX_CRASHES = 5
"""In a row, with no model reply or tool result between them."""


def on_opened(scope: Scope, event: Opened) -> Moves:
    state = scope.state
    if state.seq and event.thread != state.thread:
        raise IllegalInput(f"this is the journal of thread {state.thread!r}")
    scope.opened, scope.moving = True, False
    scope.forget_config()
    scope.spooling.clear()
    scope.delivering = {delivery.action.id for delivery in state.outbox}.intersection(event.alive)
    if not state.seq:
        yield r.ThreadCreated(event.thread, event.nonce)
    if run := state.run:
        lost = tuple(action_id for action_id in run.open_actions() if action_id not in event.alive)
        if lost or (event.crashed and not run.parked):
            # A request that has outlived the crash of another holder is still streaming.
            states = () if run.request_id in event.alive else enter(run, LoopState.RECOVERY)
            yield r.Recovered(lost, event.crashed, states=states)
        for call in run.calls.values():
            if call.status == "running" and call.action_id in lost:
                yield r.CallFaulted(
                    call.id, Fault("crash", f"The process stopped while {call.tool} was running.")
                )
    if event.crashed:
        yield from handlers.after_crash(scope)


def resolve(scope: Scope, run: Run) -> Moves:
    """Decide what becomes of each faulted call. This is the table of effects."""
    for call in list(run.calls.values()):
        if call.status == "faulted" and call.fault:
            yield from _resolve(scope, run, call, call.fault)


def _resolve(scope: Scope, run: Run, call: Call, fault: Fault) -> Moves:
    spec, effect = scope.tools.get(call.tool), closing.effect_of(scope, call)
    raised, timed_out = fault.cause == "raised", fault.cause == "timeout"
    spent = timed_out and call.retries >= outcomes.TOOL_RETRIES

    if effect == "read" and raised:
        yield from closing.close(scope, run, call, "error", fault.message)
    elif effect == "read" or (effect == "idempotent" and spec and not raised and not spent):
        if timed_out:
            yield from outcomes.retry(scope, run, call, RetryableError(fault.message), "kernel")
        else:
            yield r.CallDeferred(call.id, "kernel")
    elif spec and spec.can_reconcile and not call.reconciled:
        yield r.ReconcileStarted(call.id, states=enter(run, LoopState.RECOVERY))
        yield ExecuteTools((planning.invocation(call, reconcile=True),))
    elif raised or (spec and spec.on_unknown == "tell_model"):
        yield from closing.close(scope, run, call, "unknown", fault.message)
    else:
        reason = f"{fault.message} It may or may not have taken effect."
        yield from waiting.open_item(scope, run, call, "uncertain", reason)
