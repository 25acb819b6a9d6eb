"""Whether a run may make another model call."""

from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.state import Run
from stepwell.kernel.format.config import Limits
from stepwell.kernel.format.records import Noted
from stepwell.kernel.format.run_result import Reason

_WARNING = (
    "[Notice] You have made the same tool calls {} times in a row, with the same results. "
    "Try something else or give your answer. If this goes on, the run will be stopped."
)


def exceeded(run: Run, limits: Limits) -> tuple[Reason, str] | None:
    if limits.steps and run.steps >= limits.steps:
        return Reason.STEP_LIMIT, reached(run, "steps", limits.steps)
    if limits.tokens and run.total_usage.total_tokens >= limits.tokens:
        return Reason.TOKEN_LIMIT, reached(run, "tokens", limits.tokens)
    if limits.cost and (run.total_usage.cost or 0.0) >= limits.cost:
        return Reason.COST_LIMIT, reached(run, "cost", limits.cost)
    if limits.seconds and run.seconds >= limits.seconds:
        return Reason.TIME_LIMIT, reached(run, "seconds", limits.seconds)
    if limits.repeats and run.warned and run.repeats >= limits.repeats:
        return Reason.REPEAT_LIMIT, reached(run, "repeats", limits.repeats)
    return None


def reached(run: Run, name: str, limit: float) -> str:
    text = f"The run reached its limit of {limit} {'US dollars' if name == 'cost' else name}"
    text += ", which counts its children's too." if run.below.nodes and name != "repeats" else "."
    remedy = (
        f"To go on, continue it with a higher one: `continue_run_id={run.id!r}, limits=Limits({name}=...)`."
    )
    return text if run.request.lineage else f"{text} {remedy}"


def warn_of_repeats(run: Run, limits: Limits) -> Moves:
    """Warn the model two repeats before the limit, so that it has a chance to change course."""
    if not run.warned and limits.repeats and run.repeats >= max(limits.repeats - 2, 2):
        yield Noted(_WARNING.format(run.repeats), "repeats")
