"""A run that is a graph which a developer wrote, and has no model."""

from stepwell.kernel.core.actions import Candidate, CheckCalls
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import CallsChecked, Finding
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.core.transitions import move, park, route
from stepwell.kernel.errors import UsageError
from stepwell.kernel.features.output import answers
from stepwell.kernel.features.workflows import bindings, checking, model_plans, retrying, scheduling
from stepwell.kernel.features.workflows.records import NodesAdded, WorkflowBegun
from stepwell.kernel.features.workflows.state import Graph, nodes_of
from stepwell.kernel.format.config import Config
from stepwell.kernel.format.graph import INPUT, MAX_VALUE_BYTES, NodeOutcome
from stepwell.kernel.format.records import Moved, OutputAccepted
from stepwell.kernel.format.run_result import FINAL_TOOL, Output, Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import Json, canonical, is_too_deep
from stepwell.kernel.loop import ending, timing

_UNKNOWN = (
    "A node may or may not have taken effect, so nothing that depends on it has acted. Run the thread with "
    "`retry_failed=True`, and a person is asked what happened."
)


def lay_out(scope: Scope, run: Run, config: Config) -> Moves:
    """The graph goes into the journal, so a deploy changes no run that is under way."""
    if Graph.of(run).workflow:
        yield from [retrying.again(run, nodes_of(run))] if Graph.of(run).must_reopen else ()
        return
    try:
        known = model_plans.setting(scope, run)._replace(nodes=(), values={INPUT: None})
        nodes = checking.in_order(config.nodes, known)
    except UsageError as error:
        yield from ending.end(scope, run, Reason.AGENT_ERROR, str(error))
        return
    yield WorkflowBegun(config.result)
    yield NodesAdded(nodes)


def take_step(scope: Scope, run: Run) -> Moves:
    if Graph.of(run).must_reopen and scope.config is None:  # It is held to today's limits and rules.
        yield from scope.load_agent(run)
    elif Graph.of(run).has_open_nodes:
        is_loading = scope.config is None and scope.lookup  # Any process that takes over must load it too.
        yield from (move(run, LoopState.CONTINUE) if run.parked else ()) if is_loading else park(run)
    elif run.output:
        yield from _finish(scope, run)
    else:
        yield from _conclude(scope, run)


def _finish(scope: Scope, run: Run) -> Moves:
    if (check := scope.features.check_answer(scope, run)) is None:
        yield from ending.end(scope, run, Reason.ANSWER, None, via=LoopState.CONTINUE)
    else:
        yield from check


def _conclude(scope: Scope, run: Run) -> Moves:
    try:
        value = _result(run)
    except bindings.Unbound as error:
        over = timing.exceeded(scope, run) or (Reason.NODE_FAILED, str(error))
        yield from ending.end(scope, run, *over, via=LoopState.CONTINUE)
        return
    if not scope.state.profile.output_schema:
        yield OutputAccepted(Output(value))
        yield from _finish(scope, run)
    else:
        if states := route(run, LoopState.CONTINUE):
            yield Moved(states=states)
        if scope.config is None:
            yield from scope.load_agent(run)
        elif scope.lookup is None:
            yield CheckCalls(
                scope.ask(CheckingResult()), (Candidate("", FINAL_TOOL, _as_answer(scope, value)),)
            )


def _as_answer(scope: Scope, value: Json) -> dict[str, Json]:
    return answers.as_arguments(value, bool(scope.config and scope.config.wraps_output))


class CheckingResult(Lookup[CallsChecked]):
    def answer(self, scope: Scope, run: Run, event: CallsChecked) -> Moves:
        for finding in event.findings[:1]:
            yield from judge_result(scope, run, finding)


def judge_result(scope: Scope, run: Run, finding: Finding) -> Moves:
    if finding.problem:
        error = f"The workflow's result does not fit its `output_type`: {finding.problem}."
        yield from ending.end(scope, run, Reason.INVALID_OUTPUT, error)
    else:
        yield answers.accepted(_as_answer(scope, _result(run)), finding)


def _result(run: Run) -> Json:
    """Raises `Unbound`, saying what failed. A failure that a later node accepted is none of the run's."""
    template = workflow.result if (workflow := Graph.of(run).workflow) else None
    needed = {name for at in nodes_of(run).values() for name in at.needs}
    needed -= {bindings.head(name) for name in bindings.names(template)}
    spoilt = {
        name: at.outcome
        for name, at in nodes_of(run).items()
        if at.outcome and scheduling.is_spoilt(at.outcome)
    }
    if spoilt.keys() - needed:
        causes = [f"Node {name} {x.status}: {x.error}" for name, x in spoilt.items() if x.status != "skipped"]
        if any(x.unknown for x in spoilt.values()):
            causes.insert(0, _UNKNOWN)
        raise bindings.Unbound(" ".join(causes[:10]))

    def value_of(name: str) -> Json:
        head = bindings.head(name)
        source = NodeOutcome("completed", run.input) if head == INPUT else nodes_of(run)[head].source(name)
        return bindings.read(name, source) if source.status == "completed" else None

    value = bindings.render(template, value_of)
    if is_too_deep(value) or len(canonical(value)) > MAX_VALUE_BYTES:
        raise bindings.Unbound(
            f"Its result is over {MAX_VALUE_BYTES:,} bytes, or nested too deep. Reduce it."
        )
    return value
