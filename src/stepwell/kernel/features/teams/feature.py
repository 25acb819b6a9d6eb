"""Each call is answered in the commit that records it. A call of a sub-agent adds a node to the graph."""

from stepwell.kernel.calls import settling
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.errors import UsageError
from stepwell.kernel.features.children import reports
from stepwell.kernel.features.children.actions import SendMail
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.workflows import bindings
from stepwell.kernel.features.workflows.records import NodesAdded
from stepwell.kernel.features.workflows.state import Graph, nodes_of
from stepwell.kernel.format.config import HANDOFF_PREFIX, Limits, Team, overlay
from stepwell.kernel.format.graph import FROM_PARENT, GATE_SUFFIX, Node
from stepwell.kernel.format.mail import Notice
from stepwell.kernel.format.records import HandedOver
from stepwell.kernel.format.values import Json

Arguments = dict[str, Json]


def _child(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    member = (scope.state.profile.team or Team()).members[call.tool]
    name = f"{call.tool}-{call.id.rpartition('-c')[2]}"
    task = bindings.literal(arguments[member.argument] if member.argument else arguments)
    nodes = (Node(name, "agent", call.tool, task),)
    if run.request.tool_to_run:
        yield NodesAdded(nodes, call_id=call.id, key=scope.state.thread.removesuffix(GATE_SUFFIX))
    elif member.background:
        yield NodesAdded(nodes, background=True, key=call.id)
        yield from settling.settle(call, "done", f"It is at work, as {name}. You will be told when it ends.")
    else:
        yield NodesAdded(nodes, call_id=call.id, key=call.id)


def _unended(run: Run, name: str) -> str:
    names = [name for name, at in nodes_of(run).items() if at.outcome is None]
    if name not in names:
        raise UsageError(f"{name!r:.80} is not at work. These are: {', '.join(names[:50]) or 'none'}.")
    return name


def _message(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    name = _unended(run, arguments["id"])
    threads = [x for x, held in Family.of(run).children.items() if held.child.node == name and held.is_agent]
    if not threads:
        raise UsageError(f"{name} has no agent at work just now, so nobody would read this.")
    for thread in threads:
        yield SendMail(thread, Notice(arguments["message"], FROM_PARENT, True, scope.state.untrusted_sources))
    yield from settling.settle(call, "done", "It will read that at its next step, if it takes another.")


def _cancel(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    reason = f"Its parent cancelled it. {arguments['reason']}".strip()
    yield from reports.preempt(run, [_unended(run, arguments["id"])], reason)
    yield from settling.settle(call, "done", "It is being stopped. You will be told how far it got.")


def _tell(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    yield from reports.tell_parent(scope.state, run, arguments["message"])
    yield from settling.settle(call, "done", "It was sent.")


def _handoff(scope: Scope, run: Run, call: Call, arguments: Arguments) -> Moves:
    if sum(other.status != "ended" for other in run.calls.values()) > 1:
        raise UsageError("A transfer must be the last call of its turn. Call it again, alone.")
    if Graph.of(run).has_open_nodes:
        raise UsageError("You have children at work. Wait for them, or cancel them, and then transfer.")
    if refusal := scope.features.refuse_handoff(scope.state, run):
        raise UsageError(refusal)
    agent = call.tool.removeprefix(HANDOFF_PREFIX)
    yield from settling.settle(
        call, "done", f"You are {agent} now, and have the conversation. Go on with it."
    )
    limits = overlay(scope.config.limits if scope.config else Limits(), run.request.limits)
    scope.forget_config()
    yield HandedOver(run.id, agent, limits)


class Teams(Feature[Scope]):
    tools = {"child": _child, "message": _message, "cancel": _cancel, "tell": _tell, "handoff": _handoff}
