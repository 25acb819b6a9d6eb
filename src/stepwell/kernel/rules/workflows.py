"""Runs with no model: a workflow that a developer wrote, and an errand, which makes one call for a node."""

from stepwell.kernel import bindings, graph_check, history
from stepwell.kernel import records as r
from stepwell.kernel.actions import Candidate, CheckCalls
from stepwell.kernel.config import Config
from stepwell.kernel.errors import UsageError
from stepwell.kernel.graph import INPUT, MAX_VALUE_BYTES, Outcome
from stepwell.kernel.inputs import Finding, Signalled
from stepwell.kernel.rules import answers, delegation, ending, graph, retrying, setup, timing
from stepwell.kernel.run_result import FINAL_TOOL, Output, Reason
from stepwell.kernel.scope import Moves, Scope, park, route
from stepwell.kernel.state import Run
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json, canonical, is_too_deep

_UNKNOWN = (
    "A node may or may not have taken effect, so nothing that depends on it has acted. Run the thread with "
    "`retry_failed=True`, and a person is asked what happened."
)


def run_errand(scope: Scope, run: Run) -> Moves:
    if run.errand:
        reason, error = (
            (Reason.ANSWER, None) if run.errand.status == "done" else (Reason.NODE_FAILED, run.errand.text)
        )
        yield from ending.end(scope, run, reason, error, via=LoopState.CONTINUE)
    elif scope.config is None:
        yield from setup.load(scope, run)
    else:
        states = route(run, LoopState.TOOL_PLANNING)
        yield r.ErrandBegun(history.call_id(scope.state, 0), run.terms.errand, states=states)


def lay_out(scope: Scope, run: Run, config: Config) -> Moves:
    """The graph goes into the journal, so a deploy changes no run that is under way."""
    if run.workflow:
        yield from [retrying.again(run, run.nodes)] if run.must_reopen else ()
        return
    try:
        known = delegation.setting(scope, run)._replace(nodes=(), values={INPUT: None})
        nodes = graph_check.in_order(config.nodes, known)
    except UsageError as error:
        yield from ending.end(scope, run, Reason.AGENT_ERROR, str(error))
        return
    yield r.WorkflowBegun(config.result)
    yield r.NodesAdded(nodes)


def advance(scope: Scope, run: Run) -> Moves:
    if run.must_reopen and scope.config is None:  # It is held to today's limits and rules.
        yield from setup.load(scope, run)
    elif run.has_open_nodes:
        yield from park(run)
    elif run.output:
        yield from ending.end(scope, run, Reason.ANSWER, None, via=LoopState.CONTINUE)
    else:
        yield from _conclude(scope, run)


def _conclude(scope: Scope, run: Run) -> Moves:
    try:
        value = _result(run)
    except bindings.Unbound as error:
        over = timing.exceeded(scope, run) or (Reason.NODE_FAILED, str(error))
        yield from ending.end(scope, run, *over, via=LoopState.CONTINUE)
        return
    if not scope.state.profile.output_schema:
        yield r.OutputAccepted(Output(value))
        yield from ending.end(scope, run, Reason.ANSWER, None, via=LoopState.CONTINUE)
    else:
        if states := route(run, LoopState.CONTINUE):
            yield r.Moved(states=states)
        if scope.config is None:
            yield from setup.load(scope, run)
        elif scope.lookup_id is None:
            yield CheckCalls(scope.new_lookup(), (Candidate("", FINAL_TOOL, _as_answer(scope, value)),))


def _as_answer(scope: Scope, value: Json) -> dict[str, Json]:
    return answers.as_arguments(value, bool(scope.config and scope.config.wraps_output))


def judge_result(scope: Scope, run: Run, finding: Finding) -> Moves:
    if finding.problem:
        error = f"The workflow's result does not fit its `output_type`: {finding.problem}."
        yield from ending.end(scope, run, Reason.INVALID_OUTPUT, error)
    else:
        yield answers.accepted(_as_answer(scope, _result(run)), finding)


def _result(run: Run) -> Json:
    """Raises `Unbound`, saying what failed. A failure that a later node accepted is none of the run's."""
    template = run.workflow.result if run.workflow else None
    needed = {name for at in run.nodes.values() for name in at.needs}
    needed -= {bindings.head(name) for name in bindings.names(template)}
    spoilt = {
        name: at.outcome for name, at in run.nodes.items() if at.outcome and graph.is_spoilt(at.outcome)
    }
    if spoilt.keys() - needed:
        causes = [f"Node {name} {x.status}: {x.error}" for name, x in spoilt.items() if x.status != "skipped"]
        if any(x.unknown for x in spoilt.values()):
            causes.insert(0, _UNKNOWN)
        raise bindings.Unbound(" ".join(causes[:10]))

    def value_of(name: str) -> Json:
        head = bindings.head(name)
        source = Outcome("completed", run.input) if head == INPUT else run.nodes[head].source(name)
        return bindings.read(name, source) if source.status == "completed" else None

    value = bindings.render(template, value_of)
    if is_too_deep(value) or len(canonical(value)) > MAX_VALUE_BYTES:
        raise bindings.Unbound(
            f"Its result is over {MAX_VALUE_BYTES:,} bytes, or nested too deep. Reduce it."
        )
    return value


def on_signalled(scope: Scope, event: Signalled) -> Moves:
    yield r.EventReceived(event.name, event.value)
