"""Which limit a run has met, and how much it would need to go on."""

from typing import NamedTuple

from stepwell.kernel.core.state import State
from stepwell.kernel.features.children import budgets
from stepwell.kernel.features.children.state import spent
from stepwell.kernel.features.workflows.state import nodes_of
from stepwell.kernel.format.run_result import Reason

LIMITS = {
    Reason.STEP_LIMIT: "steps",
    Reason.TOKEN_LIMIT: "tokens",
    Reason.COST_LIMIT: "cost",
    Reason.TIME_LIMIT: "seconds",
    Reason.REPEAT_LIMIT: "repeats",
    Reason.NODE_LIMIT: "nodes",
}


class ReachedLimit(NamedTuple):
    name: str
    """The field of `Limits`."""
    amount: float
    """The limit, or what was used if that is more. For nodes, it covers all the items of the run's maps."""


def reached(state: State, reason: Reason | None) -> ReachedLimit | None:
    if not (reason and (name := LIMITS.get(reason)) and (run := state.last)):
        return None
    # A run has limits of its own, and a tree has larger ones. What was used tells which it met.
    limit = getattr(state.profile.limits, name, None) or getattr(budgets.tree_limits(state, run), name)
    items = sum(
        len(at.over) for at in nodes_of(run).values() if at.node.kind == "map" and isinstance(at.over, list)
    )
    used = {"steps": spent(run).steps, "tokens": spent(run).tokens, "nodes": items}.get(name, 0)
    return ReachedLimit(name, max(limit, used)) if limit else None
