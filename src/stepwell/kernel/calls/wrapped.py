"""What is recorded of a call that went through `around_tool` or `on_result`.

A wrapper's words stand, but it cannot say that a call which may have acted did not.
"""

from typing import Literal

from msgspec.structs import replace

from stepwell.kernel.format.results import Error, Fault, Outcome, RetryableError, Success

Happened = Literal["not_entered", "unfinished", "no_effect", "done", "unknown"]
"""What the driver saw of the tool itself."""


def outcome(tool: str, attempt: int, happened: Happened, said: Outcome | None) -> Outcome | None:
    """`said` is what the outermost wrapper returned or raised."""
    if happened == "not_entered" and isinstance(said, Error) and attempt > 1:
        # Only the tool knows what its earlier attempts did.
        return Fault("raised", f"{tool} was not called again. {said.message}")
    if happened == "unfinished":
        # It counts as a timeout, since those are limited. A slow `read` would be called again without end.
        return Fault("timeout", f"`around_tool` stopped waiting for {tool}, which may still act.", None, True)
    is_true = happened in ("not_entered", "no_effect") or (happened == "done" and isinstance(said, Success))
    if is_true or said is None:
        return said
    words = said.output if isinstance(said, Success) else getattr(said, "message", "")
    if happened == "done":
        return Fault("unreadable", f"{tool} ran to its end, but its result was withheld. {words}".strip())
    if isinstance(said, Fault):
        return said if said.cause == "raised" else Fault("raised", f"{tool} failed.")
    return Fault("raised", f"{tool} failed. {words or ''}".strip())


def withheld(said: Outcome, why: str = "") -> Outcome:
    """The same ending, with none of what the tool said."""
    if isinstance(said, Success):
        return Fault("unreadable", f"The call ran to its end, but its result was withheld. {why}".strip())
    return with_message(said, f"The call failed, and what it said was withheld. {why}".strip())


def with_message(said: Outcome, message: str) -> Outcome:
    if isinstance(said, Fault):
        return replace(said, message=message, traceback=None)
    return replace(said, message=message) if isinstance(said, Error | RetryableError) else said
