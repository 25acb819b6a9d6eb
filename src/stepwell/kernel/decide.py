"""The loop: take an input, then move the thread as far as it can go without the outside world."""

from collections.abc import Callable
from typing import Any

from stepwell.kernel import inputs as i
from stepwell.kernel.actions import AwaitingResume
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.rules import (
    abandonment,
    admission,
    children,
    doubts,
    ending,
    entry,
    graph,
    handlers,
    interventions,
    milestones,
    outcomes,
    places,
    planning,
    recovery,
    remembering,
    setup,
    sharing,
    spooling,
    timing,
    turns,
    waiting,
    workflows,
)
from stepwell.kernel.run_result import Reason
from stepwell.kernel.scope import Moves, Scope, park
from stepwell.kernel.standing import standing
from stepwell.kernel.state import Run
from stepwell.kernel.states import LoopState


def decide(scope: Scope, event: i.Input) -> Moves:
    """A rule that raises `IllegalInput` does so before it yields or changes anything."""
    if not scope.opened and type(event) is not i.Opened:
        raise IllegalInput("a kernel's first input must be Opened")
    yield from _RULES[type(event)](scope, event)
    if scope.moving and type(event) is not i.ModelStreamed:
        yield from _advance(scope)


def _advance(scope: Scope) -> Moves:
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
        wake_at = standing(state, scope.now).wake_at
        if items or wake_at is not None or (state.run and state.run.state is LoopState.WAITING_FOR_RESUME):
            yield AwaitingResume(items, wake_at)


def _advance_run(scope: Scope, run: Run) -> Moves:
    if run.crashes >= recovery.MAX_CRASHES and not run.stopping:
        error = f"Its process died {run.crashes} times in a row. Find what kills it, then continue the run."
        yield from ending.stop(scope, run, Reason.CRASH_LOOP, error)
    scope.wants.clear()
    yield from timing.enforce(scope, run)
    if run.children:  # Before any of them is told to go on.
        yield from doubts.share(scope.state, run)
    if scope.config and not run.stopping:
        yield from entry.prepare(scope, run, scope.config)
    if scope.state.abandoned and not run.is_over:
        yield from abandonment.give_way(scope, run)
    if run.nodes and not run.is_over:
        yield from graph.advance(scope, run)
    if not run.is_over and not run.request_id:
        yield from _next_step(scope, run)
    if scope.wants and not run.is_over:
        over = sharing.exhausted(scope, run)
        yield from ending.end(scope, run, *over) if over else sharing.plead(scope, run)
    if run.stopping and not run.ended:
        yield from graph.advance(scope, run)
        yield from ending.wind_down(scope, run, run.stopping)
    if not run.ended:
        yield from doubts.share(scope.state, run)
    if run.parked and not run.is_over and not scope.wants:
        yield from places.rest(scope, run)
        yield from abandonment.settle(scope, run)


def _next_step(scope: Scope, run: Run) -> Moves:
    if run.calls or run.held_item:
        yield from waiting.expire(scope, run)
    if run.held_item or run.is_over:
        return
    # Any move, such as a denial, ends a stall and its timer. So the agent is then tried again.
    if (run.calls or run.children) and run.stalled and scope.load_after > scope.now:
        yield from () if run.open_actions() else park(run)
        return
    if run.calls and scope.config:
        yield from recovery.resolve(scope, run)
    if run.calls:
        yield from planning.plan(scope, run)
    elif run.terms.errand:
        yield from workflows.run_errand(scope, run)
        yield from planning.plan(scope, run) if run.calls else ()
    elif run.workflow:
        yield from workflows.advance(scope, run)
    elif not (scope.config and entry.is_due(run, scope.config)):
        yield from turns.begin(scope, run)


def _on_tick(scope: Scope, event: i.Tick) -> Moves:
    scope.moving = True
    yield from ()


_RULES: dict[type, Callable[[Scope, Any], Moves]] = {
    i.Opened: recovery.on_opened,
    i.Tick: _on_tick,
    i.Requested: admission.on_requested,
    i.Amended: admission.on_amended,
    i.Notice: admission.on_notice,
    i.AddMessages: admission.on_add_messages,
    i.Fork: admission.on_fork,
    i.Restored: doubts.on_restored,
    i.Abandoned: abandonment.on_abandoned,
    i.Doubted: doubts.on_doubted,
    i.Refuse: admission.on_refuse,
    i.Decided: waiting.on_decided,
    i.Cancel: ending.on_cancel,
    i.AgentLoaded: setup.on_loaded,
    i.AgentFailed: setup.on_failed,
    i.ModelStreamed: turns.on_streamed,
    i.StreamMatched: interventions.on_matched,
    i.ModelReturned: turns.on_returned,
    i.ModelRaised: turns.on_raised,
    i.CallsChecked: planning.on_checked,
    i.ToolReturned: outcomes.on_returned,
    i.Reconciled: outcomes.on_reconciled,
    i.ToolSpoke: outcomes.on_spoke,
    i.Spooled: spooling.on_spooled,
    i.MemoryFound: remembering.on_found,
    i.Verified: milestones.on_verified,
    i.Signalled: workflows.on_signalled,
    i.ChildReported: children.on_reported,
    i.ChildPleaded: children.on_pleaded,
    i.Granted: children.on_granted,
    i.HandlerReturned: handlers.on_returned,
}
