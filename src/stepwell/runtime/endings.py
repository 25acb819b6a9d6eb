"""Warns of the runs whose end a developer must look into, since a server or a worker shows no result."""

import logging

from stepwell.kernel.format.run_result import Reason, RunResult

log = logging.getLogger("stepwell")
_MAX_ERROR_CHARACTERS = 2000
_FAULTS = frozenset(
    {
        Reason.AGENT_ERROR,
        Reason.MODEL_ERROR,
        Reason.CRASH_LOOP,
        Reason.CONTEXT_LIMIT,
        Reason.OUTPUT_LIMIT,
        Reason.INVALID_OUTPUT,
    }
)
"""The other reasons are a guard, a limit or a person doing their job, or the caller's own mistake."""
_MARK = "tells_of_an_ending"


def warn_of(result: RunResult, *, is_child: bool) -> None:
    # A failed node fails each workflow above it, and one warning is enough.
    if result.reason in _FAULTS or (result.reason is Reason.NODE_FAILED and not is_child):
        error = " ".join((result.error or "")[:_MAX_ERROR_CHARACTERS].splitlines())
        said = f"failed ({result.reason}): {error}"
    elif result.status == "completed" and result.unknown_calls:
        tools = ", ".join(dict.fromkeys(call.tool for call in result.unknown_calls))
        said = f"completed, but calls of {tools} may or may not have acted. See its `unknown_calls`."
    else:
        return
    log.warning("Thread %r: run %s %s", result.thread, result.run_id, said, extra={_MARK: True})


def is_other_news(record: logging.LogRecord) -> bool:
    """A filter for the log of a program that shows each result itself."""
    return not hasattr(record, _MARK)
