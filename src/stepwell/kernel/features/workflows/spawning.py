"""Starting children. Each is a run on a thread of its own, made in the commit that records it."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwell.kernel.calls import planning
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.features.children import budgets, inheritance, unknown_outcomes
from stepwell.kernel.features.children.actions import SendMail, Spawn, SpawnWorkflow
from stepwell.kernel.features.children.records import Child, ChildrenSpawned
from stepwell.kernel.features.children.state import Family, Shortage
from stepwell.kernel.features.workflows import node_kinds
from stepwell.kernel.features.workflows.bindings import Unbound
from stepwell.kernel.features.workflows.records import ItemFailed
from stepwell.kernel.features.workflows.state import Graph, NodeState
from stepwell.kernel.format.config import Member
from stepwell.kernel.format.graph import ASK_TOOL, FROM_PARENT, GATE_SUFFIX, MAX_VALUE_BYTES
from stepwell.kernel.format.mail import Notice
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.trees import Budget
from stepwell.kernel.format.values import Json, as_text, canonical, is_too_deep


def is_ready(at: NodeState) -> bool:
    return at.status == "running" and at.stopped is None and node_kinds.remaining(at) > 0


def start_some(scope: Scope, run: Run, unended: Sequence[NodeState]) -> Moves:
    """Each node that is ready gets an even part of the free slots, so that a map holds up no other."""
    ready = [at for at in unended if is_ready(at)]
    if not ready or scope.features.holds_children(scope, run):
        return
    behind = {at.node.id for at in ready}
    for at in unended:
        behind |= set() if behind.isdisjoint(at.needs) else {at.node.id}
    later = any(at.background or (at.status == "waiting" and at.node.id not in behind) for at in unended)
    rivals = sum(map(node_kinds.remaining, ready)) + later
    slots = budgets.slots(scope.state, run)
    even = max((slots - Family.of(run).slots_lent) // len(ready), 1)
    for at in sorted(ready, key=lambda at: at.running):
        if at.node.kind == "ask" or at.is_undo:  # Neither takes a slot.
            yield from _start(scope, run, at, 1, 1, 1)
        elif (free := slots - Family.of(run).slots_lent) > 0:
            parts = 1 + min(len(Family.of(run).children) + rivals, slots)
            yield from _start(scope, run, at, min(even, free), max(free // rivals, 1), parts)


def _start(scope: Scope, run: Run, at: NodeState, most: int, slots: int, parts: int) -> Moves:
    state, team = scope.state, scope.state.profile.team
    target = node_kinds.target(at, node_kinds.due(at, 1)[0])
    earlier = None if target in scope.tools else Graph.of(run).earlier_members.get(target)
    member = team.members.get(target, earlier) if team else None
    free = Budget(milliseconds=1, nodes=1) if at.is_undo else budgets.free(state, run)
    if (Family.of(run).is_resting and not at.is_undo) or free.lacking("agent" if member else "tool"):
        Shortage.of(scope).wants.add("agent" if member else "tool")
        return
    if member and Graph.of(run).workflow and scope.config is None:  # A deploy may have brought a rule for it.
        yield from scope.load_agent(run) if scope.load_after <= scope.now else ()
        return
    amounts = (free.steps, free.tokens, free.microdollars, free.milliseconds) if member else ()
    inputs: dict[int, Json] = {}
    for index in node_kinds.due(at, min(most, free.nodes, *amounts)):
        try:
            inputs[index] = _input(scope, run, at, index, member)
        except Unbound as error:
            if not inputs:
                yield ItemFailed(at.node.id, index, str(error))
            break
    if not inputs:
        return
    # Rules judge calls. So an agent that a rule may cover is started by a tool run that calls it.
    is_judged = bool(member and (member.guarded or (member.is_remote and state.untrusted)))
    is_tool_run = member is None or (is_judged and not at.is_call)
    if member and is_tool_run and member.argument:
        inputs = {index: {member.argument: value} for index, value in inputs.items()}
    slots = slots if member and member.leads else 1
    parts = max(parts, len(inputs))
    nodes = (free.nodes - len(inputs)) // parts if member and member.leads else 0
    # A tool run that only starts an agent is not counted, and is lent the node that the agent is.
    budget = replace(free.share(parts), nodes=nodes + is_tool_run) if member else None
    request = inheritance.request(
        scope,
        run,
        target,
        slots,
        is_tool_run=is_tool_run,
        is_background=at.background and at.is_call,
        caution=at.caution,
    )
    if at.is_undo and request.lineage:
        request = replace(request, _lineage=replace(request.lineage, allowance=None, is_undo=True))
    yield from _spawn(scope, at, target, request, inputs, budget)


def _input(scope: Scope, run: Run, at: NodeState, index: int, member: Member | None) -> Json:
    if member and budgets.depth(scope.state, run) < 1:
        raise Unbound("It was not started: the tree is as deep as `Limits(depth=...)` allows.")
    if member and (why := planning.why_locked(scope, run, node_kinds.target(at, index))):
        raise Unbound(f"It was not started. {why}")
    value = node_kinds.input_of(at, index, is_agent=member is not None)
    if is_too_deep(value, 90) or len(canonical(value)) > MAX_VALUE_BYTES:
        raise Unbound(f"Its input is over {MAX_VALUE_BYTES:,} bytes, or nested too deep. Pass less.")
    if member and member.argument and member.is_workflow:
        return {} if value is None else value
    if member and member.argument:
        # A node may name the argument, as a call would. A result that merely has that key stays whole.
        if node_kinds.names_only(at, index, member.argument) and not at.is_call:
            value = value[member.argument]
        if value is None or (member.argument == "task" and not as_text(value).strip()):
            raise Unbound("Its input is empty.")
        return as_text(value) if member.argument == "task" else value
    if not isinstance(value, dict | None):
        raise Unbound(f"Its input must be an object of arguments, and is {as_text(value):.200}")
    return value or {}


def _takes_a_slot(at: NodeState, target: str) -> bool:
    return target != ASK_TOOL and not at.is_undo


def _spawn(
    scope: Scope,
    at: NodeState,
    target: str,
    request: RunRequest,
    inputs: dict[int, Json],
    budget: Budget | None,
) -> Moves:
    state, slots = scope.state, request.lineage.slots if request.lineage and _takes_a_slot(at, target) else 0
    unknown_calls = unknown_outcomes.passed_down(state, None if budget else target)
    children, spawns = [], []
    for index, value in inputs.items():
        thread = at.thread(index) + (GATE_SUFFIX if budget and request.tool_to_run else "")
        run_id = f"{state.id_stem}-r{state.seq}-{index}"
        children.append(child := Child(thread, run_id, target, at.node.id, index, slots))
        spawns.append(Spawn(thread, child.nonce, run_id, replace(request, input=value), unknown_calls))
    yield ChildrenSpawned(tuple(children), budget or Budget())
    yield SpawnWorkflow(tuple(spawns), budget)
    for note in state.inbox if state.active_run.request.tool_to_run else ():
        yield SendMail(
            at.key, Notice(note.message.text.partition("] ")[2], FROM_PARENT, True, state.untrusted_sources)
        )
