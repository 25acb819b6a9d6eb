"""The calls by which a model works with other agents. Each is answered in the commit that records it."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from stepwell.kernel import bindings, graph_check
from stepwell.kernel import records as r
from stepwell.kernel.actions import SendMail
from stepwell.kernel.config import HANDOFF_PREFIX, Limits, Role, Team, overlay
from stepwell.kernel.errors import UsageError
from stepwell.kernel.graph import FROM_PARENT, GATE_SUFFIX, INPUT, Node
from stepwell.kernel.inputs import Notice
from stepwell.kernel.memory import MEMORY_TOOLS
from stepwell.kernel.results import Success
from stepwell.kernel.rules import children, closing, graph, locks, milestones, retrying, waiting
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Call, Run
from stepwell.kernel.values import Json

Arguments = dict[str, Json]


def start(scope: Scope, run: Run, call: Call, role: Role, arguments: Arguments) -> Moves:
    try:
        yield from _RULES[role](scope, run, call, arguments)
    except UsageError as error:  # Raised before anything is recorded.
        yield from closing.settle(call, "error", f"The call was not run. {error}")


def _child(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    member = (scope.state.profile.team or Team()).members[call.tool]
    name = f"{call.tool}-{call.id.rpartition('-c')[2]}"
    task = bindings.literal(arguments[member.argument] if member.argument else arguments)
    nodes = (Node(name, "agent", call.tool, task),)
    if run.terms.errand:
        yield r.NodesAdded(nodes, call_id=call.id, key=scope.state.thread.removesuffix(GATE_SUFFIX))
    elif member.background:
        yield r.NodesAdded(nodes, background=True, key=call.id)
        yield from closing.settle(call, "done", f"It is at work, as {name}. You will be told when it ends.")
    else:
        yield r.NodesAdded(nodes, call_id=call.id, key=call.id)


def setting(scope: Scope, run: Run) -> graph_check.Setting:
    state = scope.state
    tools = {
        name: spec
        for name, spec in scope.tools.items()
        if spec.role in (None, "child")
        and spec.offered == "always"
        and not (name in MEMORY_TOOLS and state.profile.memory_scope)
        and not any(schema.name == name for schema in run.terms.frontend_tools)
    }
    values = dict.fromkeys([*([] if run.input is None else [INPUT]), *state.working_set])
    nodes = [name for name, at in run.nodes.items() if not at.is_call]
    return graph_check.Setting(tools, (state.profile.team or Team()).members, nodes, values)


def _plan(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    known = setting(scope, run)
    given = [{key: value for key, value in node.items() if value is not None} for node in arguments["nodes"]]
    nodes = graph_check.in_order(msgspec.convert(given, list[Node]), known)
    for node in nodes:
        for target in [node.judge, *(step.target for step in node.steps())]:
            if target and (why := locks.why_locked(scope.state, run, target)):
                raise UsageError(f"Node {node.id!r} uses {target}. {why}")
    for name in arguments["retry"]:
        outcome = run.nodes[name].outcome if name in known.nodes else None
        if outcome is None or not graph.is_spoilt(outcome):
            raise UsageError(
                f"Only a node that has ended without completing can be retried, not {name!r:.80}."
            )
    added = replace(retrying.again(run, arguments["retry"]), nodes=nodes)
    if not nodes and not added.reopened:
        raise UsageError("Give `nodes` to run, or name failed ones in `retry`.")
    if arguments["background"]:
        yield replace(added, background=True)
        yield from closing.settle(call, "done", "The nodes are at work. You will be told as each ends.")
    else:
        yield replace(added, call_id=call.id)


def _unended(run: Run, name: str) -> str:
    names = [name for name, at in run.nodes.items() if at.outcome is None]
    if name not in names:
        raise UsageError(f"{name!r:.80} is not at work. These are: {', '.join(names[:50]) or 'none'}.")
    return name


def _message(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    name = _unended(run, arguments["id"])
    agents = (scope.state.profile.team or Team()).members
    threads = [
        x for x, held in run.children.items() if held.child.node == name and held.child.target in agents
    ]
    if not threads:
        raise UsageError(f"{name} has no agent at work just now, so nobody would read this.")
    for thread in threads:
        yield SendMail(thread, Notice(arguments["message"], FROM_PARENT, in_tree=True))
    yield from closing.settle(call, "done", "It will read that at its next step, if it takes another.")


def _cancel(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    reason = f"Its parent cancelled it. {arguments['reason']}".strip()
    yield from children.preempt(run, [_unended(run, arguments["id"])], reason)
    yield from closing.settle(call, "done", "It is being stopped. You will be told how far it got.")


def _tell(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    yield from children.tell_parent(run, arguments["message"])
    yield from closing.settle(call, "done", "It was sent.")


def _ask(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    if call.answers:
        yield from closing.succeed(scope, call, Success(output=call.answers[-1]))
    else:
        yield from waiting.open_item(scope, run, call, "question", arguments["question"], arguments)


def _handoff(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    if sum(other.status != "ended" for other in run.calls.values()) > 1:
        raise UsageError("A transfer must be the last call of its turn. Call it again, alone.")
    if run.has_open_nodes:
        raise UsageError("You have children at work. Wait for them, or cancel them, and then transfer.")
    if phase := milestones.current(scope.state, run):
        raise UsageError(f"The phase {phase.id!r} has not passed, so you cannot transfer.")
    agent = call.tool.removeprefix(HANDOFF_PREFIX)
    yield from closing.settle(call, "done", f"You are {agent} now, and have the conversation. Go on with it.")
    limits = overlay(scope.config.limits if scope.config else Limits(), run.terms.limits)
    scope.forget_config()
    yield r.HandedOver(run.id, agent, limits)


_RULES: dict[Role, Callable[[Scope, Run, Call, Arguments], Moves]] = {
    "child": _child,
    "plan": _plan,
    "message": _message,
    "cancel": _cancel,
    "tell": _tell,
    "ask": _ask,
    "handoff": _handoff,
}
