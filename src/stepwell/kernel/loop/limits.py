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
    for reason, name, used, limit in (
        (Reason.STEP_LIMIT, "steps", run.steps, limits.steps),
        (Reason.TOKEN_LIMIT, "tokens", run.total_usage.total_tokens, limits.tokens),
        (Reason.COST_LIMIT, "cost", run.total_usage.cost or 0.0, limits.cost),
        (Reason.TIME_LIMIT, "seconds", run.seconds, limits.seconds),
        (Reason.REPEAT_LIMIT, "repeats", run.repeats if run.warned else 0, limits.repeats),
    ):
        if limit is not None and used >= limit:
            return reason, reached(run, name, limit)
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
