"""Running a graph's failures again."""

from collections.abc import Collection

from msgspec.structs import replace

from stepwell.kernel.core.state import Run
from stepwell.kernel.features.workflows import bindings, node_kinds
from stepwell.kernel.features.workflows.records import NodesAdded
from stepwell.kernel.features.workflows.scheduling import follows_a_map, is_spoilt
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.values import Json


def again(run: Run, names: Collection[str]) -> NodesAdded:
    reopened = to_reopen(run, names)
    cautions: dict[str, str] = {}
    for name in reopened:
        if reason := _caution(run, nodes_of(run)[name]):
            # Any other node that builds on the steps before this one may be affected too.
            steps = [x for x in _before(run, name) if nodes_of(run)[x].has_acted]
            affected = {name}.union(*(_after(run, x) for x in (name, *steps)))
            cautions = {x: reason for x in reopened if x in affected} | cautions
    return _with_new_answers(run, _after_undos(run, NodesAdded(reopened=reopened, cautions=cautions)))


def _with_new_answers(run: Run, added: NodesAdded) -> NodesAdded:
    """A person's answer holds only for the values that the question showed."""
    nodes, reopened, cautions = nodes_of(run), dict(added.reopened), dict(added.cautions)
    for name, at in nodes.items():
        shown = _bound_in(at.node.input) & nodes.keys() if at.node.kind == "ask" else set()
        if name in reopened or reopened.keys().isdisjoint(shown.union(*(_before(run, x) for x in shown))):
            continue
        after = [x for x in _after(run, name) if nodes[x].node.kind not in ("ask", "event")]
        is_acted_on = any(nodes[x].outcome is None or _has_effects_left(nodes[x]) for x in after)
        if is_acted_on or reopened.keys().isdisjoint(
            shown
        ):  # A new question would come too late, or mislead.
            reason = f"The question {name} was answered for values that may have changed since."
            cautions = {x: reason for x in after if x in reopened} | cautions
        elif not after or not reopened.keys().isdisjoint(after):
            reopened |= dict.fromkeys([name, *after])
    return replace(added, reopened=reopened, cautions=cautions)


def _has_effects_left(at: NodeState) -> bool:
    return (at.has_acted or at.node.undo is not None) and any(
        x and (x.status == "completed" or x.unknown) for x in at.items
    )


def _bound_in(template: Json) -> set[str]:
    return set(map(bindings.head, bindings.names(template)))


def _after_undos(run: Run, added: NodesAdded) -> NodesAdded:
    """Whatever builds on a node that was undone takes its new result.

    What only read the old one runs again.
    """
    nodes = nodes_of(run)
    stale = {x for name, at in nodes.items() if at.is_undone for x in (name, *_after(run, name))}
    reopened, cautions, rebound = dict(added.reopened), dict(added.cautions), []
    for name, at in nodes.items():
        if at.may_be_undone:
            reason = f"The node {name}, which this call builds on, may or may not have been undone."
            cautions = dict.fromkeys(_after(run, name), reason) | cautions
        if at.outcome and at.outcome.unknown and (name in stale or (name in reopened and at.changed_inputs)):
            # With other values it would not be known for a repeat.
            cautions.setdefault(name, f"An earlier attempt of the node {name} may have taken effect.")
        if name not in stale:
            continue
        keeps_items = any(
            x and x.status == "completed" and not node_kinds.is_judge(at, n) for n, x in enumerate(at.items)
        )
        only_read = not (at.has_acted or (at.node.undo and at.items) or at.node.kind in ("ask", "event"))
        if only_read or (name in reopened and not keeps_items):
            reopened[name] = None
        elif name in reopened:
            rebound.append(name)
            if not stale.isdisjoint(_bound_in(at.node.over)):
                cautions.setdefault(name, f"The items of {name} come from a step that was undone.")
    return replace(added, reopened=reopened, cautions=cautions, rebound=tuple(rebound))


def to_reopen(run: Run, names: Collection[str]) -> dict[str, tuple[int, ...] | None]:
    """The named nodes, and those that they held up.

    No completed node runs again except a reduce, which has no effects.
    """
    reopened: dict[str, tuple[int, ...] | None] = {}
    for name, at in nodes_of(run).items():
        follows = not reopened.keys().isdisjoint(at.needs)
        if at.outcome is None or not (follows or name in names):
            continue
        did_nothing = is_spoilt(at.outcome) and not (at.has_acted or at.outcome.unknown)
        takes_new_values = follows and did_nothing and at.node.kind in ("tool", "agent", "branch")
        if takes_new_values or (at.node.kind == "reduce" and (follows or is_spoilt(at.outcome))):
            reopened[name] = None
        elif is_spoilt(at.outcome) or (follows and follows_a_map(run, at)):
            reopened[name] = node_kinds.to_repeat(at) if at.has_spawned else None
    return reopened


def _caution(run: Run, failed: NodeState) -> str:
    """A `partial` node that acted on a failure may have undone an earlier step, or done the work instead."""
    name = failed.node.id
    if failed.is_undone or not (failed.outcome and is_spoilt(failed.outcome)):
        return ""
    after = [nodes_of(run)[x] for x in _after(run, name)]
    actors = [x for x in after if (x.has_acted or x.running) and not follows_a_map(run, x)]
    # With nothing before it to undo, a report on the sum of the items that completed has done neither.
    if failed.node.kind == "map" and not any(nodes_of(run)[x].has_acted for x in _before(run, name)):
        bound = [x.split(".")[:2] for at in after for x in bindings.names(at.node.templates)]
        actors = [x for x in actors if name in x.needs or [name, "outcomes"] in bound]
    if not (actors and any(x.node.partial for x in after)):  # Others acted before it was undone.
        return ""
    return (
        f"The node {actors[0].node.id} acted on the failure of {name}. It may have undone what this call "
        "builds on, or have done its work in another way."
    )


def _after(run: Run, name: str) -> list[str]:
    """The nodes that depend on this one, directly or not."""
    found = {name: None}
    for other, at in nodes_of(run).items():
        if not found.keys().isdisjoint(at.needs):
            found[other] = None
    return list(found)[1:]


def _before(run: Run, name: str) -> set[str]:
    """The nodes that this one depends on, directly or not."""
    found = set(nodes_of(run)[name].needs)
    for other, at in reversed(nodes_of(run).items()):
        found.update(at.needs if other in found else ())
    return found
