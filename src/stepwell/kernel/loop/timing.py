"""`Limits(seconds=)` while work is under way. A model call, a tool or a verifier that hangs is cut off."""

from stepwell.kernel.core.feature import Moves, TimeLimit
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.format.records import TimeSpent
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.trees import Allowance
from stepwell.kernel.loop import ending, limits

MOST_GRACE_SECONDS = 30
"""Cutting off a call with effects leaves its outcome unknown.

So it may run for as long again as the limit, up to this.
"""
_ROUNDING_SECONDS = 0.002


def own_limit(seconds: float) -> TimeLimit:
    return TimeLimit(seconds, min(seconds, MOST_GRACE_SECONDS))


def _bounds(scope: Scope, run: Run) -> list[TimeLimit]:
    seconds, others = scope.limits.seconds, scope.features.time_limits(scope, run)
    return list(others) if seconds is None else [own_limit(seconds), *others]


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
    if tightest.is_inherited:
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
    if scope.lookup and scope.lookup.is_timed:
        return round(scope.lookup.asked_at + left.seconds, 3)
    return round(scope.state.at + left.seconds, 3) if has_calls or run.model_call_id else None


def may_apply(scope: Scope, run: Run) -> bool:
    """False only if `enforce` has nothing to do. It is much cheaper, and is asked on every pass."""
    return bool(scope.timed or scope.limits.seconds or scope.features.time_limits(scope, run))


def enforce(scope: Scope, run: Run) -> Moves:
    due = deadline(scope, run)
    is_overdue = due is not None and due <= scope.now
    if scope.timed and (is_overdue or scope.timed[1] is not scope.lookup):
        (run_id, lookup), scope.timed = scope.timed, None
        if (
            run_id == run.id
            and (seconds := round(scope.now - lookup.asked_at, 3)) > 0
            and _bounds(scope, run)
        ):
            yield TimeSpent(seconds)
    if is_overdue and run.stopping:
        yield from ending.hurry(scope, run)
    elif is_overdue:
        yield from ending.stop(scope, run, Reason.TIME_LIMIT, reached(scope, run))
