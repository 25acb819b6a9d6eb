"""Reading what a tool returned or raised as an outcome that can be stored."""

import logging
import math
import traceback
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from stepwell.agent.json_values import to_json
from stepwell.errors import StepwellError, ToolError
from stepwell.kernel.messages import Image
from stepwell.kernel.results import (
    ApprovalRequest,
    Error,
    Fault,
    NeedApproval,
    NeedClarification,
    Outcome,
    RetryableError,
    Success,
)
from stepwell.kernel.validation import check_image
from stepwell.runtime.performers.user_code import DepsError, describe

log = logging.getLogger("stepwell")
MAX_TRACEBACK_CHARACTERS = 8000
MAX_QUESTION_CHARACTERS = 100_000


def from_value(tool: str, value: Any) -> Outcome:
    try:
        return Success({}, to_json(value)) if type(value) is str else _read(value)
    except Exception as error:
        cause = str(error) if isinstance(error, ValueError) else describe(error)
        log.error("%s returned what cannot be stored: %s. Return JSON, a dataclass or a model.", tool, cause)
        return Fault(
            "unreadable", f"{tool} ran to its end, but its result is not JSON: {cause}. Do not repeat it."
        )


def _read(value: Any) -> Outcome:
    match value:
        case Error():
            return Error(str(value.message))
        case RetryableError(retry_after=wait):
            seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
            usable = isinstance(seconds, int | float) and 0 <= seconds < math.inf
            return RetryableError(str(value.message), seconds if usable else None)
        case NeedClarification():
            schema = None if value.schema is None else to_json(dict(value.schema))
            return NeedClarification(
                str(value.question)[:MAX_QUESTION_CHARACTERS], schema, to_json(value.memo)
            )
        case NeedApproval(request=request):
            command = None if request.command is None else str(request.command)
            return NeedApproval(ApprovalRequest(str(request.reason), command))
    success = value if isinstance(value, Success) else Success(output=value)
    if not isinstance(success.exports, Mapping):
        raise ValueError("the first field of `Success` is `exports`, a dict; write `Success(output=...)`")
    output, images = success.output, list(success.images)
    if isinstance(output, Image):
        output = [output]
    if isinstance(output, list | tuple) and any(isinstance(item, Image) for item in output):
        images += [item for item in output if isinstance(item, Image)]
        rest = [item for item in output if not isinstance(item, Image)]
        output = rest[0] if len(rest) == 1 else rest or None
    return Success(to_json(dict(success.exports)), to_json(output), tuple(map(check_image, images)))


def from_exception(tool: str, error: BaseException, *, reconcile: bool = False) -> Outcome:
    if isinstance(error, ToolError) and not reconcile:  # There it may only mean "I cannot find out".
        return Error(str(error))
    if isinstance(error, StepwellError):  # Raised on purpose: its message says it all.
        log.warning("%s failed: %s", tool, error)
        return Fault("raised", f"{tool} raised {describe(error).rstrip('.')}.")
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("stepwell."):
        frames = frames.tb_next
    error = error.with_traceback(frames)
    log.error("%s raised an exception", f"The reconcile of {tool}" if reconcile else tool, exc_info=error)
    if isinstance(error, DepsError) and not reconcile:
        return RetryableError(f"the dependencies of {tool} could not be built ({error})")
    trace = "".join(traceback.format_exception(error))[-MAX_TRACEBACK_CHARACTERS:]
    return Fault("raised", f"{tool} raised {describe(error).rstrip('.')}.", trace)
