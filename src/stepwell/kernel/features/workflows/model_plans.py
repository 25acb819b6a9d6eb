"""The tool by which a model submits a graph of its own."""

import msgspec
from msgspec.structs import replace

from stepwell.kernel.calls import planning, settling
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.errors import UsageError
from stepwell.kernel.features.workflows import checking, retrying, scheduling
from stepwell.kernel.features.workflows.state import nodes_of
from stepwell.kernel.format.config import Team
from stepwell.kernel.format.graph import INPUT, Node
from stepwell.kernel.format.values import Json


def setting(scope: Scope, run: Run) -> checking.Setting:
    state = scope.state
    tools = {
        name: spec
        for name, spec in scope.tools.items()
        if spec.role in (None, "child") and spec.offered == "always"
    }
    values = dict.fromkeys([*([] if run.input is None else [INPUT]), *state.working_set])
    nodes = [name for name, at in nodes_of(run).items() if not at.is_call]
    return checking.Setting(tools, (state.profile.team or Team()).members, nodes, values)


def plan(scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves:
    known = setting(scope, run)
    given = [{key: value for key, value in node.items() if value is not None} for node in arguments["nodes"]]
    nodes = checking.in_order(msgspec.convert(given, list[Node]), known)
    for node in nodes:
        for target in [node.judge, *(step.target for step in node.steps())]:
            if target and (why := planning.why_locked(scope, run, target)):
                raise UsageError(f"Node {node.id!r} uses {target}. {why}")
    for name in arguments["retry"]:
        outcome = nodes_of(run)[name].outcome if name in known.nodes else None
        if outcome is None or not scheduling.is_spoilt(outcome):
            raise UsageError(
                f"Only a node that has ended without completing can be retried, not {name!r:.80}."
            )
    added = replace(retrying.again(run, arguments["retry"]), nodes=nodes)
    if not nodes and not added.reopened:
        raise UsageError("Give `nodes` to run, or name failed ones in `retry`.")
    if arguments["background"]:
        yield replace(added, background=True)
        yield from settling.settle(call, "done", "The nodes are at work. You will be told as each ends.")
    else:
        yield replace(added, call_id=call.id)
