"""A run that meets its owner's budget stops, and so does each run above it."""

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.spending.actions import CallRefused
from stepwell.kernel.format.mail import Report
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.loop import ending


class MetBelow(Slice):
    error: str = ""


def on_refused(scope: Scope, event: CallRefused) -> Moves:
    run = scope.state.run
    if run and event.action_id in (run.model_call_id, scope.lookup and scope.lookup.id):
        yield from ending.stop(scope, run, event.reason, event.error)


def child_ended(state: State, record: ChildEnded) -> None:
    if record.report.over_budget:
        MetBelow.of(state.active_run).error = record.report.over_budget


class Spending(Feature[Scope]):
    folds = {ChildEnded: child_ended}
    rules = {CallRefused: on_refused}

    def is_used(self, state: State) -> bool:
        return state.last_reason is Reason.BUDGET_LIMIT or MetBelow.peek(state.run) is not None

    def prepare(self, scope: Scope, run: Run) -> Moves:
        """Otherwise a workflow would retry the node, or go on without it."""
        if (met := MetBelow.peek(run)) and not run.is_over:
            yield from ending.stop(scope, run, Reason.BUDGET_LIMIT, met.error)

    def shape_report(self, report: Report, state: State, run: Run) -> Report:
        is_met = run.stopping and run.stopping.reason is Reason.BUDGET_LIMIT
        return replace(report, over_budget=run.stopping.error) if run.stopping and is_met else report
