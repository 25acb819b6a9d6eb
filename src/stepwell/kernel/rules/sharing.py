"""One budget for a whole tree.

A parent lends each child a part of what it has left, and the child's report brings back the rest. A run
calls a model only while it has something left, so a tree overshoots by at most one call for each leaf.
"""

import math
import sys

from stepwell.kernel import records as r
from stepwell.kernel.actions import SendMail
from stepwell.kernel.budget import Budget, Plea, Want
from stepwell.kernel.config import TREE_LIMITS, Limits, overlay
from stepwell.kernel.inputs import ChildPleaded
from stepwell.kernel.rules.limits import reached
from stepwell.kernel.run_result import Reason
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run, State

_ENDLESS = sys.maxsize
_LIMIT_OF = {
    "steps": (Reason.STEP_LIMIT, "steps"),
    "tokens": (Reason.TOKEN_LIMIT, "tokens"),
    "microdollars": (Reason.COST_LIMIT, "cost"),
    "milliseconds": (Reason.TIME_LIMIT, "seconds"),
    "nodes": (Reason.NODE_LIMIT, "nodes"),
}


def applies(state: State, run: Run) -> bool:
    return run.granted is not None or bool(state.profile.team and state.profile.team.limits)


def limits(state: State, run: Run) -> Limits:
    """Of this run and all below it. Only the root has defaults."""
    given = state.profile.team.limits if state.profile.team else None
    return overlay(overlay(Limits() if run.terms.lineage else TREE_LIMITS, given), run.terms.limits)


def slots(state: State, run: Run) -> int:
    """A child that rests has none, but goes by those that it started with to tell what it would do."""
    lineage = run.terms.lineage
    return min(
        limits(state, run).concurrency or _ENDLESS, run.slots or (lineage.slots if lineage else _ENDLESS)
    )


def depth(state: State, run: Run) -> int:
    lineage = run.terms.lineage
    return min(limits(state, run).depth or _ENDLESS, lineage.depth if lineage else _ENDLESS)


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
    return run.spent + run.lent + Budget(steps=int(run.request_id is not None))


def free(state: State, run: Run) -> Budget:
    cap = _cap(limits(state, run))
    return (cap if run.granted is None else cap.combined(min, run.granted)) - _committed(run)


def holds_up(scope: Scope, run: Run, want: Want) -> bool:
    if run.is_resting or (applies(scope.state, run) and free(scope.state, run).lacking(want)):
        scope.wants.add(want)
        return True
    return False


def unused(run: Run) -> Budget:
    return Budget() if run.granted is None else run.granted - _committed(run)


def plead(scope: Scope, run: Run) -> Moves:
    """Ask the parent for what the run's own limits would allow."""
    own = _cap(limits(scope.state, run)) - _committed(run)
    wants = tuple(sorted(want for want in scope.wants if not own.lacking(want)))
    # With a lookup out, it would give back the very grant that it is about to use.
    if not run.terms.lineage or not wants or scope.lookup_id:
        return
    blocked = _is_blocked(run)
    if run.plea is None or (run.plea.wants, run.plea.blocked) != (wants, blocked):
        yield from send(scope, run, Plea(wants, unused(run), blocked, run.grants))


def send(scope: Scope, run: Run, plea: Plea) -> Moves:
    yield r.BudgetAsked(plea)
    yield SendMail(run.terms.parent_thread_id or "", ChildPleaded(scope.state.thread, run.id, plea))


def _is_blocked(run: Run) -> bool:
    return run.parked and len(run.pleas) == len(run.children) and all(x.blocked for x in run.pleas.values())


def exhausted(scope: Scope, run: Run) -> tuple[Reason, str] | None:
    """The limit that ends the run: it is used up, or nothing can move and nothing can come back."""
    if not run.parked:
        return None
    given, wants = limits(scope.state, run), sorted(scope.wants)
    cap = _cap(given)
    uncommitted, unspent = cap - _committed(run), cap - run.spent
    lacking = [uncommitted.lacking(want) for want in wants]
    used_up = [name for want in wants if (name := unspent.lacking(want)) and name != "nodes"]
    if not (used_up or (all(lacking) and _is_blocked(run))):
        return None
    reason, name = _LIMIT_OF[(used_up or lacking)[0] or ""]
    return reason, reached(run, name, getattr(given, name))
