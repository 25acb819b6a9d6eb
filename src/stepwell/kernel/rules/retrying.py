"""Running a graph's failures again."""

from collections.abc import Collection

from stepwell.kernel import bindings
from stepwell.kernel import records as r
from stepwell.kernel.rules import shapes
from stepwell.kernel.rules.graph import follows_a_map, is_spoilt
from stepwell.kernel.state import NodeState, Run


def again(run: Run, names: Collection[str]) -> r.NodesAdded:
    reopened = to_reopen(run, names)
    cautions: dict[str, str] = {}
    for name in reopened:
        if reason := _caution(run, run.nodes[name]):
            # Whatever else builds on the steps before it may have lost its ground too.
            steps = [x for x in _before(run, name) if run.nodes[x].has_acted]
            affected = {name}.union(*(_after(run, x) for x in (name, *steps)))
            cautions = {x: reason for x in reopened if x in affected} | cautions
    return r.NodesAdded(reopened=reopened, cautions=cautions)


def to_reopen(run: Run, names: Collection[str]) -> dict[str, tuple[int, ...] | None]:
    """These, and what they held up. Nothing that completed runs again but a reduce, which has no effects."""
    reopened: dict[str, tuple[int, ...] | None] = {}
    for name, at in run.nodes.items():
        follows = not reopened.keys().isdisjoint(at.needs)
        if at.outcome is None or not (follows or name in names):
            continue
        if at.node.kind == "reduce" and (follows or is_spoilt(at.outcome)):
            reopened[name] = None
        elif is_spoilt(at.outcome) or (follows and follows_a_map(run, at)):
            reopened[name] = shapes.to_repeat(at) if at.has_spawned else None
    return reopened


def _caution(run: Run, failed: NodeState) -> str:
    """A `partial` node that acted on a failure may have undone an earlier step, or done the work instead."""
    name = failed.node.id
    if not (failed.outcome and is_spoilt(failed.outcome)):
        return ""
    after = [run.nodes[x] for x in _after(run, name)]
    actors = [x for x in after if (x.has_acted or x.running) and not follows_a_map(run, x)]
    # With nothing before it to undo, a report on the sum of the items that completed has done neither.
    if failed.node.kind == "map" and not any(run.nodes[x].has_acted for x in _before(run, name)):
        bound = [x.split(".")[:2] for at in after for x in bindings.names(at.node.templates)]
        actors = [x for x in actors if name in x.needs or [name, "outcomes"] in bound]
    if not actors:
        return ""
    return (
        f"The node {actors[0].node.id} acted on the failure of {name}. It may have undone what this call "
        "builds on, or have done its work in another way."
    )


def _after(run: Run, name: str) -> list[str]:
    """The nodes that depend on this one, directly or not."""
    found = {name: None}
    for other, at in run.nodes.items():
        if not found.keys().isdisjoint(at.needs):
            found[other] = None
    return list(found)[1:]


def _before(run: Run, name: str) -> set[str]:
    """The nodes that this one depends on, directly or not."""
    found = set(run.nodes[name].needs)
    for other, at in reversed(run.nodes.items()):
        found.update(at.needs if other in found else ())
    return found
