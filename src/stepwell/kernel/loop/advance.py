"""The loop: move the thread as far as it can go without the outside world."""

from stepwell.kernel.calls import approvals, planning, recovery
from stepwell.kernel.core.actions import AwaitingResume
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.core.transitions import park
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.loop import admission, ending, handlers, status, timing, turns

MAX_CRASHES = 5
"""A run fails after this many crashes in a row, with no model reply or tool result between them."""


def advance(scope: Scope) -> Moves:
    state = scope.state
    while True:
        if state.queue:
            yield from admission.admit(scope)
        if (run := state.run) is None:
            break
        yield from _advance_run(scope, run)
        if state.run is run:
            break
    if state.outbox:
        yield from handlers.deliver(scope)
    if state.run.parked if state.run else state.queue:
        items = tuple(item for item in (state.run.pending if state.run else ()) if item.kind != "approval")
        wake_at = status.of(state, scope.now, scope.features).wake_at
        if items or wake_at is not None or (state.run and state.run.state is LoopState.WAITING_FOR_RESUME):
            yield AwaitingResume(items, wake_at)


def _advance_run(scope: Scope, run: Run) -> Moves:
    if run.crashes >= MAX_CRASHES and not run.stopping:
        error = f"Its process died {run.crashes} times in a row. Find what kills it, then continue the run."
        yield from ending.stop(scope, run, Reason.CRASH_LOOP, error)
    if timing.may_apply(scope, run):
        yield from timing.enforce(scope, run)
    yield from scope.features.prepare(scope, run)
    if not (run.ended or run.stopping):
        yield from scope.features.advance(scope, run)
    if not (run.ended or run.stopping or run.model_call_id):
        yield from next_step(scope, run)
    if not (run.ended or run.stopping):
        yield from scope.features.after_step(scope, run)
    if run.stopping and not run.ended:
        yield from scope.features.advance(scope, run)
        yield from ending.wind_down(scope, run, run.stopping)
    if not run.ended:
        yield from scope.features.settle(scope, run)


def next_step(scope: Scope, run: Run) -> Moves:
    is_held_up = run.calls and any(call.waiting or call.fault for call in run.calls.values())
    if is_held_up or run.held_item:
        yield from approvals.expire(scope, run)
    if run.held_item or run.ended or run.stopping:
        return
    # Any move, such as a denial, ends a stall and its timer. So the agent is then tried again.
    if run.stalled and scope.load_after > scope.now and (run.calls or scope.features.is_busy(run)):
        yield from () if run.open_actions() else park(run)
        return
    if is_held_up and scope.config:
        yield from recovery.resolve(scope, run)
    if (held := scope.features.hold_step(scope, run)) is not None:
        yield from held
    elif run.calls:
        yield from planning.plan(scope, run)
    else:
        yield from turns.begin(scope, run)
