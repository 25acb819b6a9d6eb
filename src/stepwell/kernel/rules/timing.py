"""`Limits(seconds=)` while work is under way. A model call, a tool or a verifier that hangs is cut off."""

from stepwell.kernel import records as r
from stepwell.kernel.budget import Allowance
from stepwell.kernel.rules import ending, limits, sharing
from stepwell.kernel.run_result import Reason
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run

MOST_GRACE_SECONDS = 30
"""Cutting off a call with effects leaves a doubt, so it may overrun by the limit again, up to this."""
_ROUNDING_SECONDS = 0.002


def _own_limit(scope: Scope, run: Run) -> float | None:
    return sharing.limits(scope.state, run).seconds if sharing.applies(scope.state, run) else None


def _bounds(scope: Scope, run: Run) -> list[Allowance]:
    own = [x for x in (scope.limits.seconds, _own_limit(scope, run)) if x is not None]
    inherited = [run.allowance] if run.allowance else []
    return [Allowance(seconds, min(seconds, MOST_GRACE_SECONDS)) for seconds in own] + inherited


def allowance(scope: Scope, run: Run) -> Allowance | None:
    """What is left of the tightest limit on this run."""
    if not (bounds := _bounds(scope, run)):
        return None
    tightest = min(bounds, key=lambda bound: bound.seconds)
    left = tightest.seconds - run.seconds - run.below.milliseconds / 1000
    return Allowance(round(left, 3), tightest.grace_seconds)


def exceeded(scope: Scope, run: Run) -> tuple[Reason, str] | None:
    left = allowance(scope, run)
    is_used_up = left is not None and left.seconds <= _ROUNDING_SECONDS
    return (Reason.TIME_LIMIT, reached(scope, run)) if is_used_up else None


def reached(scope: Scope, run: Run) -> str:
    tightest = min(_bounds(scope, run), key=lambda bound: bound.seconds)
    if tightest is run.allowance:
        return "The run above it reached its limit of seconds."
    return limits.reached(run, "seconds", tightest.seconds)


def deadline(scope: Scope, run: Run) -> float | None:
    """When the work that is in flight must be stopped."""
    if (left := allowance(scope, run)) is None:
        return None
    has_calls = any(call.status == "running" for call in run.calls.values())
    if run.stopping:
        is_spared = run.stopping.patient and has_calls
        return round(run.stopping.at + max(left.seconds, 0) + left.grace_seconds, 3) if is_spared else None
    if scope.aside and scope.aside.id == scope.lookup_id:
        return round(scope.aside.since + left.seconds, 3)
    return round(scope.state.at + left.seconds, 3) if has_calls or run.request_id else None


def enforce(scope: Scope, run: Run) -> Moves:
    due = deadline(scope, run)
    is_overdue = due is not None and due <= scope.now
    if (aside := scope.aside) and (is_overdue or aside.id != scope.lookup_id):
        scope.aside, seconds = None, round(scope.now - aside.since, 3)
        if aside.run_id == run.id and seconds > 0 and _bounds(scope, run):
            yield r.TimeSpent(seconds)
    if is_overdue and run.stopping:
        yield from ending.hurry(run)
    elif is_overdue:
        yield from ending.stop(scope, run, Reason.TIME_LIMIT, reached(scope, run))
