"""A run's graph of nodes."""

from collections import Counter
from itertools import takewhile

from stepwell.kernel import bindings, history
from stepwell.kernel import records as r
from stepwell.kernel.apply import calls
from stepwell.kernel.graph import INPUT, Outcome
from stepwell.kernel.graph_check import dependencies
from stepwell.kernel.messages import Message, ToolCall
from stepwell.kernel.state import Call, NodeState, Run, State
from stepwell.kernel.values import Json, as_text, canonical


def input_accepted(state: State, record: r.InputAccepted) -> None:
    run = state.active_run
    run.input_checked = True
    if record.value is not None:
        run.input = record.value


def errand_begun(state: State, record: r.ErrandBegun) -> None:
    run = state.active_run
    history.append(state, Message.assistant(ToolCall(record.call_id, record.tool, as_text(run.input))))
    state.call_count += 1
    run.calls[record.call_id] = Call(record.call_id, record.tool, run.input)


def workflow_begun(state: State, record: r.WorkflowBegun) -> None:
    state.active_run.workflow = record


def nodes_added(state: State, record: r.NodesAdded) -> None:
    run = state.active_run
    for node in record.nodes:
        needs = dependencies(node, run.nodes)
        key = record.key or f"{state.nonce}-n{state.seq}-{node.id}"
        run.nodes[node.id] = NodeState(node, key, needs, record.background, is_call=bool(record.key))
    for name, again in record.reopened.items():
        _reopen(run.nodes[name], again, record.background)
        run.nodes[name].caution = record.cautions.get(name, "")
    run.must_reopen = False
    if record.call_id:
        call = run.calls[record.call_id]
        call.status, run.screened = "delegated", True
        call.nodes = (*record.reopened, *(node.id for node in record.nodes))


def _reopen(at: NodeState, again: tuple[int, ...] | None, background: bool) -> None:
    at.status, at.outcome, at.stopped, at.background = "waiting", None, None, background
    at.unclear, at.unknown_in = 0, None
    if again is None:
        at.items, at.again = [], []
        return
    at.again = sorted(again, reverse=True)
    for index in again:
        at.items[index] = None


def node_started(state: State, record: r.NodeStarted) -> None:
    """Bound values are fixed now, so that every item, and every later attempt, gets the same."""
    run = state.active_run
    at = run.nodes[record.node]
    at.status, at.deadline = "running", record.deadline
    if not at.items:
        at.bound, at.unbound = {}, {}
        for name in bindings.names(at.node.templates):
            _bind(state, run, at, name)
        try:
            at.over, at.over_problem = bindings.render(at.node.over, at.value_of), None
        except bindings.Unbound as error:
            at.over, at.over_problem = None, str(error)
    elif record.extends:
        had = Counter(map(canonical, at.over))
        at.over = list(at.over)
        for item in bindings.render(at.node.over, lambda name: run.nodes[name].source(name).output) or ():
            had[key := canonical(item)] -= 1
            at.over += [item] if had[key] < 0 else []


def _bind(state: State, run: Run, at: NodeState, name: str) -> None:
    head = bindings.head(name)
    if head in at.needs:
        source = run.nodes[head].source(name)
    elif head == INPUT or head in state.working_set:
        source = Outcome("completed", run.input if head == INPUT else state.working_set[head])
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


def item_failed(state: State, record: r.ItemFailed) -> None:
    at = state.active_run.nodes[record.node]
    reserve(at, record.index)
    at.items[record.index] = Outcome("failed", error=record.error)


def node_ended(state: State, record: r.NodeEnded) -> None:
    run = state.active_run
    at = run.nodes[record.node]
    picked = at.items[record.pick] if record.pick is not None else None
    output: Json = picked.output if picked else None
    if at.node.kind == "map" and at.status == "running":
        output = [item.output for item in at.items if item and item.status == "completed"]
    elif at.node.kind == "event" and record.status == "completed":
        others = len(list(takewhile(lambda event: event.name != at.node.target, state.events)))
        output = state.events.pop(others).value
    at.status = record.status
    unknown = record.status != "completed" and any(item and item.unknown for item in at.items)
    at.outcome = Outcome(record.status, output, picked.exports if picked else {}, record.error, unknown)
    above = (run.nodes[name].unknown_in for name in at.needs)
    at.unknown_in = record.node if unknown else next(filter(None, above), None)
    if record.exported:
        members = state.profile.team.members if state.profile.team else {}
        by = next((step.target for step in at.node.steps() if step.target in members), "")
        calls.export(state, run, at.outcome.exports, by)
    if at.is_call and at.background:
        del run.nodes[record.node]


def event_received(state: State, record: r.EventReceived) -> None:
    state.events.append(record)
