"""Where a graph meets the loop."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.typed_input.feature import InputCheck
from stepwell.kernel.features.workflows import model_plans, requests, scheduling, tool_runs, whole_runs
from stepwell.kernel.features.workflows.folds import GRAPH_FOLDS, child_ending, configuring
from stepwell.kernel.features.workflows.state import Graph, Signals, nodes_of
from stepwell.kernel.format.mail import Notice, Signalled
from stepwell.kernel.format.records import Configured, RequestAccepted
from stepwell.kernel.format.results import Success
from stepwell.kernel.format.status import StatusDetails


class Workflows(Feature[Scope]):
    folds = GRAPH_FOLDS
    early_folds = {ChildEnded: child_ending, Configured: configuring}
    rules = {Signalled: requests.on_signalled, Notice: tool_runs.relay}
    tools = {"plan": model_plans.plan, "ask": tool_runs.ask_a_person}

    def is_used(self, state: State) -> bool:
        latest = state.run or state.last
        is_one = bool(state.profile.team and state.profile.team.is_workflow)
        return is_one or bool(Signals.peek(state) or Graph.peek(latest) or (latest and not latest.has_model))

    def refuse_request(self, state: State, accepted: RequestAccepted) -> str | None:
        return requests.why_refused(state, accepted)

    def prepare(self, scope: Scope, run: Run) -> Moves:
        config, is_ready = scope.config, InputCheck.of(run).is_done and not run.is_over
        # With a lookup out or an item open, another feature has yet to pass the input.
        is_passed = Graph.of(run).workflow or not (scope.lookup or run.held_item)
        if config and config.team.is_workflow and is_ready and is_passed:
            yield from () if run.request.tool_to_run else whole_runs.lay_out(scope, run, config)

    def advance(self, scope: Scope, run: Run) -> Moves:
        return scheduling.advance(scope, run) if nodes_of(run) else ()

    def hold_step(self, scope: Scope, run: Run) -> Moves | None:
        if run.calls:
            return None
        if run.request.tool_to_run:
            return tool_runs.take_step(scope, run)
        if Graph.of(run).workflow:
            return whole_runs.take_step(scope, run)
        return () if scope.config and scope.config.team.is_workflow else None

    def is_busy(self, run: Run) -> bool:
        return Graph.of(run).has_open_nodes

    def awaits_event(self, run: Run) -> bool:
        return bool(Graph.of(run).awaited_events)

    def take_result(self, scope: Scope, run: Run, call: Call, success: Success, text: str) -> Moves | None:
        return tool_runs.take_result(scope, run, call, success) if run.request.tool_to_run else None

    def timers(self, run: Run) -> Iterable[float]:
        return [at.deadline for at in nodes_of(run).values() if at.deadline and at.status == "running"]

    def describe(self, status: StatusDetails, state: State) -> StatusDetails:
        events = Graph.of(state.run).awaited_events if state.run and state.run.parked else ()
        return replace(status, events=events, signals=len(Signals.of(state).unused))
