"""Where a tree meets the loop of each of its runs."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves, TimeLimit
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.core.transitions import park
from stepwell.kernel.features.children import budgets, concurrency, inheritance, reports, unknown_outcomes
from stepwell.kernel.features.children.actions import ToolSpoke
from stepwell.kernel.features.children.folds import CHILDREN_FOLDS, call_ending
from stepwell.kernel.features.children.state import ChildExports, Expected, Family, Shortage
from stepwell.kernel.format.mail import ChildPleaded, ChildReported, Granted, OutcomesShared
from stepwell.kernel.format.records import CallEnded, RequestAccepted, RunInterrupted
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.trees import View
from stepwell.kernel.loop import ending, timing


class Children(Feature[Scope]):
    folds = CHILDREN_FOLDS
    early_folds = {CallEnded: call_ending}
    rules = {
        ChildReported: reports.on_reported,
        ChildPleaded: reports.on_budget_requested,
        Granted: reports.on_granted,
        ToolSpoke: reports.on_spoke,
        OutcomesShared: unknown_outcomes.on_shared,
    }

    def is_used(self, state: State) -> bool:
        leads = bool(state.profile.team and state.profile.team.limits)
        is_bound = bool(state.run and state.run.request._above)
        return (
            leads
            or is_bound
            or bool(Expected.peek(state) or ChildExports.peek(state) or Family.peek(state.run or state.last))
        )

    def prepare(self, scope: Scope, run: Run) -> Moves:
        Shortage.of(scope).wants.clear()
        # Its children hear of unknown outcomes before any of them is told to go on.
        return unknown_outcomes.share(scope.state, run) if Family.of(run).children else ()

    def advance(self, scope: Scope, run: Run) -> Moves:
        return () if run.stopping else concurrency.answer_requests(scope, run)

    def after_step(self, scope: Scope, run: Run) -> Moves:
        if not Shortage.of(scope).wants:
            return ()
        over = budgets.exhausted(scope, run)
        return ending.end(scope, run, *over) if over else budgets.request_more(scope, run)

    def settle(self, scope: Scope, run: Run) -> Moves:
        yield from unknown_outcomes.share(scope.state, run)
        if run.parked and not run.is_over and not Shortage.of(scope).wants:
            yield from concurrency.rest(scope, run)

    def hold_turn(self, scope: Scope, run: Run) -> Moves | None:
        return park(run) if budgets.holds_up(scope, run, "model") else None

    def holds_calls(self, scope: Scope, run: Run) -> bool:
        if Family.of(run).is_resting:
            Shortage.of(scope).wants.add("call")
        return Family.of(run).is_resting

    def rule_views(self, state: State, run: Run) -> Iterable[View]:
        return inheritance.views(state, run)

    def locks(self, state: State, run: Run) -> Iterable[tuple[str, str]]:
        patterns = bounds.locked if (bounds := run.request._bounds) else ()
        return [(pattern, "It is locked until a phase of the run above has passed.") for pattern in patterns]

    def caution(self, state: State, run: Run) -> str | None:
        if Family.of(run).may_repeat:
            return "The workflow began again on a new input, and its earlier attempt may have done this."
        return (run.request.lineage and run.request.lineage.caution) or None

    def time_limits(self, scope: Scope, run: Run) -> Iterable[TimeLimit]:
        if budgets.applies(scope.state, run) and (seconds := budgets.tree_limits(scope.state, run).seconds):
            yield timing.own_limit(seconds)
        if allowance := Family.of(run).allowance:
            yield TimeLimit(allowance.seconds, allowance.grace_seconds, is_inherited=True)

    def describe(self, status: StatusDetails, state: State) -> StatusDetails:
        return replace(status, has_children=True) if state.run and Family.of(state.run).children else status

    def on_stop(self, scope: Scope, run: Run, stopping: RunInterrupted) -> Moves:
        if nodes := dict.fromkeys(held.child.node for held in Family.of(run).children.values()):
            yield from reports.preempt(run, nodes, reports.why_stopped(stopping), patient=stopping.patient)

    def on_end(self, scope: Scope, ended: Run | RequestAccepted, result: RunResult) -> Moves:
        return reports.report_end(scope, ended, result)
