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
        at = run.nodes[name]
        if reason := next((cautions[x] for x in at.needs if x in cautions), None) or _caution(run, at):
            cautions[name] = reason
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
    after = _after(run, name)
    actor = next((x for x in after if (x.has_acted or x.running) and not follows_a_map(run, x)), None)
    if actor is None:
        return ""
    # With nothing before it to undo, and told only of the items that completed, it has done neither.
    if failed.node.kind == "map" and not _follows_an_effect(run, failed):
        bound = [x.split(".")[:2] for at in after for x in bindings.names(at.node.templates)]
        if [name, "outcomes"] not in bound:
            return ""
    return (
        f"The node {actor.node.id} acted on the failure of {name}. It may have undone what this call builds "
        "on, or have done its work in another way."
    )


def _after(run: Run, name: str) -> list[NodeState]:
    found = {name}
    for other, at in run.nodes.items():
        found |= set() if found.isdisjoint(at.needs) else {other}
    return [at for other, at in run.nodes.items() if other in found and other != name]


def _follows_an_effect(run: Run, at: NodeState) -> bool:
    before = set(at.needs)
    for name, other in reversed(run.nodes.items()):
        before.update(other.needs if name in before else ())
    return any(run.nodes[name].has_acted for name in before)
