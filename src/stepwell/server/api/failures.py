"""Why a thread's last run failed, and how the caller can go on from there."""

from stepwell.errors import NotFound, UnreadableRecord
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import ThreadView
from stepwell.runtime.queries.limits import LIMITS
from stepwell.server.caller import Caller

ERROR_CHARACTERS = 300
_WOULD_FAIL_AGAIN = (Reason.REJECTED, Reason.INVALID_INPUT)
"""A successor has the same input."""


async def of_thread(caller: Caller, view: ThreadView) -> Json:
    if view.info.status != "failed" or (run := view.run) is None or run.reason is None:
        return None
    try:
        result = await caller.queries.result(run, view)
    except (NotFound, UnreadableRecord):  # A damaged or deleted thread must not hide the others in a listing.
        result = None
    error = result and (await caller.visibility(view.info)).error(run.reason, result.error)
    can_help = result and not view.info.parent and run.reason not in _WOULD_FAIL_AGAIN
    remedy = "retry" if run.reason is Reason.NODE_FAILED else "continue"
    # A successor starts from the failed run's counts, except that of repeats.
    limit = None if run.reason is Reason.REPEAT_LIMIT else LIMITS.get(run.reason)
    if limit and error:
        error = error.partition(" To go on,")[0]  # The rest is advice in Python.
    return {
        "run_id": run.id,
        "reason": run.reason.value,
        "error": error[:ERROR_CHARACTERS] if error else None,
        "remedy": remedy if can_help and await caller.may("run", view.info) else None,
        "limit": limit,
        "may_raise_limit": limit is not None and "limits" in caller.server.client_may_set,
    }
