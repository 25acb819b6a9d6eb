"""One budget for a whole tree.

A parent lends each child a part of what it has left, and the child's report brings back the rest. A run
calls a model only while it has something left, so a tree overshoots by at most one call for each leaf.
"""

import math
import sys

from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.children.actions import SendMail
from stepwell.kernel.features.children.records import BudgetAsked
from stepwell.kernel.features.children.state import Family, Shortage, spent
from stepwell.kernel.format.config import TREE_LIMITS, Limits, overlay
from stepwell.kernel.format.mail import ChildPleaded
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.trees import Budget, BudgetRequest, Want
from stepwell.kernel.loop import limits

_ENDLESS = sys.maxsize
_LIMIT_OF = {
    "steps": (Reason.STEP_LIMIT, "steps"),
    "tokens": (Reason.TOKEN_LIMIT, "tokens"),
    "microdollars": (Reason.COST_LIMIT, "cost"),
    "milliseconds": (Reason.TIME_LIMIT, "seconds"),
    "nodes": (Reason.NODE_LIMIT, "nodes"),
}


def applies(state: State, run: Run) -> bool:
    return Family.of(run).granted is not None or bool(state.profile.team and state.profile.team.limits)


def tree_limits(state: State, run: Run) -> Limits:
    """The limits on this run and all below it. Only the root has defaults."""
    given = state.profile.team.limits if state.profile.team else None
    return overlay(overlay(Limits() if run.request.lineage else TREE_LIMITS, given), run.request.limits)


def slots(state: State, run: Run) -> int:
    """How many children the run may have at work.

    A resting child has no slots, so its first number is used.
    """
    lineage = run.request.lineage
    return min(
        tree_limits(state, run).concurrency or _ENDLESS,
        Family.of(run).slots or (lineage.slots if lineage else _ENDLESS),
    )


def depth(state: State, run: Run) -> int:
    lineage = run.request.lineage
    return min(tree_limits(state, run).depth or _ENDLESS, lineage.depth if lineage else _ENDLESS)


def _cap(given: Limits) -> Budget:
    amounts = (
        (given.steps, 1),
        (given.tokens, 1),
        (given.cost, 1e6),
        (given.seconds, 1000),
        (given.nodes, 1),
    )
    return Budget(
        *[math.ceil(min(amount * unit, _ENDLESS)) if amount else _ENDLESS for amount, unit in amounts]
    )


def _committed(run: Run) -> Budget:
    return spent(run) + Family.of(run).lent + Budget(steps=int(run.model_call_id is not None))


def free(state: State, run: Run) -> Budget:
    """What a child gives back first pays for what the run has overdrawn."""
    cap, family = _cap(tree_limits(state, run)), Family.of(run)
    if family.granted is not None:
        cap = cap.combined(min, family.granted + family.overdrawn)
    return cap - _committed(run)


def holds_up(scope: Scope, run: Run, want: Want) -> bool:
    if Family.of(run).is_resting or (applies(scope.state, run) and free(scope.state, run).lacking(want)):
        Shortage.of(scope).wants.add(want)
        return True
    return False


def unused(run: Run) -> Budget:
    granted = Family.of(run).granted
    return Budget() if granted is None else granted - _committed(run)


def request_more(scope: Scope, run: Run) -> Moves:
    """Ask the parent for what the run's own limits would allow."""
    family = Family.of(run)
    own = _cap(tree_limits(scope.state, run)) - _committed(run)
    wants = tuple(sorted(want for want in Shortage.of(scope).wants if not own.lacking(want)))
    # With a lookup out, it would give back the very grant that it is about to use.
    if not run.request.lineage or not wants or scope.lookup:
        return
    blocked = _is_blocked(run)
    if family.asked is None or (family.asked.wants, family.asked.blocked) != (wants, blocked):
        yield from send(scope, run, BudgetRequest(wants, unused(run), blocked, family.grants))


def send(scope: Scope, run: Run, request: BudgetRequest) -> Moves:
    yield BudgetAsked(request)
    yield SendMail(run.request.parent_thread_id or "", ChildPleaded(scope.state.thread, run.id, request))


def _is_blocked(run: Run) -> bool:
    family = Family.of(run)
    return (
        run.parked
        and len(family.requests) == len(family.children)
        and all(x.blocked for x in family.requests.values())
    )


def exhausted(scope: Scope, run: Run) -> tuple[Reason, str] | None:
    """The limit that ends the run: it is used up, or nothing can move and nothing can come back."""
    if not run.parked:
        return None
    given, wants = tree_limits(scope.state, run), sorted(Shortage.of(scope).wants)
    cap = _cap(given)
    uncommitted, unspent = cap - _committed(run), cap - spent(run)
    lacking = [uncommitted.lacking(want) for want in wants]
    used_up = [name for want in wants if (name := unspent.lacking(want)) and name != "nodes"]
    if not (used_up or (all(lacking) and _is_blocked(run))):
        return None
    reason, name = _LIMIT_OF[(used_up or lacking)[0] or ""]
    return reason, limits.reached(run, name, getattr(given, name))
