"""What the records of a graph, and of the children of its nodes, do to the state."""

from collections import Counter
from itertools import takewhile

from msgspec.structs import replace

from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Fold
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.children.folds import note_exports
from stepwell.kernel.features.children.records import (
    ChildEnded,
    ChildrenPreempted,
    ChildrenSpawned,
    are_agents,
)
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.workflows import bindings
from stepwell.kernel.features.workflows.checking import dependencies
from stepwell.kernel.features.workflows.records import (
    ChoiceUnclear,
    ErrandBegun,
    EventReceived,
    ItemFailed,
    NodeEnded,
    NodesAdded,
    NodeStarted,
    WorkflowBegun,
)
from stepwell.kernel.features.workflows.state import Graph, NodeState, Signals, nodes_of
from stepwell.kernel.format.graph import INPUT, NodeOutcome
from stepwell.kernel.format.messages import Message, ToolCall
from stepwell.kernel.format.records import CallEnded, Configured, RunStarted
from stepwell.kernel.format.values import Json, as_text, canonical


def tool_run_begun(state: State, record: ErrandBegun) -> None:
    run = state.active_run
    history.append(state, Message.assistant(ToolCall(record.call_id, record.tool, as_text(run.input))))
    state.call_count += 1
    run.calls[record.call_id] = Call(record.call_id, record.tool, run.input)


def workflow_begun(state: State, record: WorkflowBegun) -> None:
    Graph.of(state.active_run).workflow, state.active_run.has_model = record, False


def configuring(state: State, record: Configured) -> None:
    if (graph := Graph.peek(state.run)) and graph.workflow and state.profile.team and record.changes.team:
        graph.earlier_members |= state.profile.team.members


def nodes_added(state: State, record: NodesAdded) -> None:
    run = state.active_run
    for node in record.nodes:
        needs = dependencies(node, nodes_of(run))
        key = record.key or f"{state.id_stem}-n{state.seq}-{node.id}"
        nodes_of(run)[node.id] = NodeState(node, key, needs, record.background, is_call=bool(record.key))
    for name, again in record.reopened.items():
        _reopen(nodes_of(run)[name], again, record.background)
        Family.of(run).unknown_parts.discard(name)
        nodes_of(run)[name].caution = record.cautions.get(name, "")
        nodes_of(run)[name].must_rebind |= name in record.rebound
    Graph.of(run).must_reopen = False
    if record.call_id:
        call = run.calls[record.call_id]
        call.status, run.screened = "delegated", True
        Graph.of(run).awaited_by[call.id] = (*record.reopened, *(node.id for node in record.nodes))


def _reopen(at: NodeState, again: tuple[int, ...] | None, background: bool) -> None:
    at.status, at.outcome, at.stopped, at.background = "waiting", None, None, background
    at.unclear, at.unknown_in, at.is_undone = 0, None, False
    if again is None:
        at.items, at.again, at.may_be_undone = [], [], False
        return
    at.again = sorted(again, reverse=True)
    for index in again:
        at.items[index] = None


def node_started(state: State, record: NodeStarted) -> None:
    """Bound values are fixed now, so that every item, and every later attempt, gets the same."""
    run = state.active_run
    at = nodes_of(run)[record.node]
    at.status, at.deadline = "running", record.deadline
    if at.must_rebind or not at.items:
        at.bound, at.unbound, at.must_rebind = {}, {}, False
        for name in bindings.names(at.node.templates):
            _bind(state, run, at, name)
    if not at.items:
        try:
            at.over, at.over_problem = bindings.render(at.node.over, at.value_of), None
        except bindings.Unbound as error:
            at.over, at.over_problem = None, str(error)
    elif record.extends:
        had = Counter(map(canonical, at.over))
        at.over = list(at.over)
        for item in bindings.render(at.node.over, lambda name: nodes_of(run)[name].source(name).output) or ():
            had[key := canonical(item)] -= 1
            at.over += [item] if had[key] < 0 else []


def _bind(state: State, run: Run, at: NodeState, name: str) -> None:
    head = bindings.head(name)
    if head in at.needs:
        source = nodes_of(run)[head].source(name)
    elif head == INPUT or head in state.working_set:
        source = NodeOutcome("completed", run.input if head == INPUT else state.working_set[head])
    else:
        return
    try:
        at.bound[name] = bindings.read(name, source)
    except bindings.Unbound as error:
        if source.status == "completed":
            at.unbound[name] = str(error)
        else:
            at.bound[name] = None


def reserve(at: NodeState, index: int) -> None:
    if index == len(at.items):
        at.items.append(None)
    elif index == at.again[-1]:
        at.again.pop()
    else:
        at.again.remove(index)


def item_failed(state: State, record: ItemFailed) -> None:
    at = nodes_of(state.active_run)[record.node]
    reserve(at, record.index)
    at.items[record.index] = NodeOutcome("failed", error=record.error)


def node_ended(state: State, record: NodeEnded) -> None:
    run = state.active_run
    at = nodes_of(run)[record.node]
    picked = at.items[record.pick] if record.pick is not None else None
    output: Json = picked.output if picked else None
    if at.node.kind == "map" and at.status == "running":
        output = [item.output for item in at.items if item and item.status == "completed"]
    elif at.node.kind == "event" and record.status == "completed":
        others = len(list(takewhile(lambda event: event.name != at.node.target, Signals.of(state).unused)))
        output = Signals.of(state).unused.pop(others).value
    at.status = record.status
    unknown = record.status != "completed" and any(item and item.unknown for item in at.items)
    at.outcome = NodeOutcome(record.status, output, picked.exports if picked else {}, record.error, unknown)
    if unknown:
        Family.of(run).unknown_parts.add(record.node)
    above = (nodes_of(run)[name].unknown_in for name in at.needs)
    at.unknown_in = record.node if unknown else next(filter(None, above), None)
    if record.exported:
        by = next((step.target for step in at.node.steps() if step.target in at.agents), "")
        note_exports(state, at.outcome.exports, by)
        history.export(state, run, at.outcome.exports)
    if at.is_call and at.background:
        _forget(run, record.node)


def event_received(state: State, record: EventReceived) -> None:
    Signals.of(state).unused.append(record)


def _forget(run: Run, name: str) -> None:
    del nodes_of(run)[name]
    Family.of(run).unknown_parts.discard(name)


def call_ended(state: State, record: CallEnded) -> None:
    graph = Graph.peek(run := state.active_run)
    for name in graph.awaited_by.pop(record.call_id, ()) if graph else ():
        if nodes_of(run)[name].is_call:
            _forget(run, name)


def run_started(state: State, record: RunStarted) -> None:
    run, before = state.active_run, Graph.peek(state.last)
    if run.continues_last and before:
        graph = Graph.of(run)
        graph.workflow, graph.must_reopen = before.workflow, before.workflow is not None
        graph.nodes, before.nodes = before.nodes, {}
        run.has_model &= graph.workflow is None


def children_spawned(state: State, record: ChildrenSpawned) -> None:
    for child in record.children:
        at = nodes_of(state.active_run)[child.node]
        reserve(at, child.index)
        at.running, at.has_spawned = at.running + 1, True
        (at.agents.add if are_agents(record) else at.agents.discard)(child.target)


def child_ending(state: State, record: ChildEnded) -> None:
    run, report = state.active_run, record.report
    child = Family.of(run).children[report.thread].child
    at = nodes_of(run)[child.node]
    at.running -= 1
    at.has_acted |= bool(report.acted or report.doubts)
    outcome = replace(report.outcome, exports={}) if at.node.kind == "map" else report.outcome
    # There is something to undo, but no result to do it with until the item has been settled.
    at.items[child.index] = replace(outcome, unknown=True) if report.is_unpassed and at.node.undo else outcome
    if report.arguments is not None:
        at.changed_inputs[str(child.index)] = report.arguments
    else:
        at.changed_inputs.pop(str(child.index), None)


def children_preempted(state: State, record: ChildrenPreempted) -> None:
    for name in record.nodes:
        nodes_of(state.active_run)[name].stopped = record.reason


def choice_unclear(state: State, record: ChoiceUnclear) -> None:
    at = nodes_of(state.active_run)[record.node]
    at.items[at.node.times], at.again, at.unclear = None, [at.node.times], at.unclear + 1


GRAPH_FOLDS: dict[type, Fold] = {
    WorkflowBegun: workflow_begun,
    ErrandBegun: tool_run_begun,
    NodesAdded: nodes_added,
    NodeStarted: node_started,
    ItemFailed: item_failed,
    NodeEnded: node_ended,
    ChoiceUnclear: choice_unclear,
    EventReceived: event_received,
    CallEnded: call_ended,
    RunStarted: run_started,
    ChildrenSpawned: children_spawned,
    ChildrenPreempted: children_preempted,
}
