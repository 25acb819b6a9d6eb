"""`around_tool`: lets a wrapper watch a call and change its result, but not what is true of it."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.errors import ToolError, UsageError
from stepwell.kernel.format.results import ActionResult, Error, Fault, Outcome, Success
from stepwell.kernel.format.values import Json
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.tools.outcomes import Reader, RedactionFailed
from stepwell.runtime.performers.tools.result_values import Redact

log = logging.getLogger("stepwell")


async def call(
    around: Callable[..., Awaitable[Any]],
    ctx: Context[Any],
    arguments: dict[str, Json],
    invoke: Callable[[], Awaitable[Any]],
    on_ended: Callable[[], None],
) -> Outcome | None:
    """`on_ended` is called when the wrapper has ended, before its result is read."""
    tool, attempt, reconciling = ctx.tool, ctx.attempt, ctx.reconciling  # The wrapper could change `ctx`.
    reader = Reader.of(ctx)
    entered = over = False
    endings: list[tuple[Any, BaseException | None]] = []

    async def proceed(*, redact: Redact | None = None) -> Any:
        nonlocal entered, reader
        if entered or over:
            raise UsageError(
                "`around_tool` may await its `call` once, before it returns. The kernel retries."
            )
        if redact is not None:
            if not callable(redact) or is_async_callable(redact):
                raise UsageError("`redact` must be a sync function that takes text and returns text.")
            reader = replace(reader, redact=redact)
            ctx._on_progress = _redacting(reader, ctx._on_progress)
            ctx._on_tell_parent = _redacting(reader, ctx._on_tell_parent)
        entered = True
        try:
            endings.append((await invoke(), None))
        except BaseException as error:
            if not user_code.must_propagate(error):
                endings.append((None, error))
            raise
        return endings[0][0]

    value, error = None, None
    try:
        value = await around(ctx, deepcopy(arguments), proceed)
    except BaseException as raised:
        if user_code.must_propagate(raised):
            raise
        error = raised
    finally:
        over = True
    on_ended()

    if not entered:
        if reconciling:  # A refusal here would read as "it did not happen", and the write would be repeated.
            return await reader.read(None, error)
        if error and not isinstance(error, ToolError):
            log.error("`around_tool` raised before it called %s", tool, exc_info=error)
            error = ToolError(f"The call was not run: {user_code.describe(error)}")
        said = await reader.read(value, error)
        if isinstance(said, Error) and attempt > 1:  # Only the tool knows what its earlier attempts did.
            return Fault("raised", f"{tool} was not called again. {said.message}")
        return said
    if not endings:
        # As a timeout, since the kernel counts those: a slow `read` would be called again without end.
        return Fault("timeout", f"`around_tool` stopped waiting for {tool}, which may still act.", None, True)
    kind, said = _kind(reconciling, *endings[0]), await reader.read(value, error)
    if reconciling and kind == "harmless" and type(said) is not type(endings[0][0]):
        return None
    return _truthfully(tool, kind, said)


def _redacting(reader: Reader, send: Callable[[str], None]) -> Callable[[str], None]:
    def send_redacted(text: str) -> None:
        with suppress(RedactionFailed):  # The message is dropped: raising would cut the tool off midway.
            send(reader.text(text))

    return send_redacted


def _kind(reconciling: bool, value: Any, error: BaseException | None) -> str:
    if error:
        is_clean = isinstance(error, user_code.DepsError | ToolError) and not reconciling
        return "harmless" if is_clean else "unknown"
    if reconciling and (value is None or value is False):
        return "unknown"
    return "harmless" if isinstance(value, ActionResult) and not value.is_success else "done"


def _truthfully(tool: str, kind: str, said: Outcome | None) -> Outcome | None:
    """The wrapper's words stand, but it cannot say that a call which may have acted did not."""
    if kind == "harmless" or said is None or (kind == "done" and isinstance(said, Success)):
        return said
    words = said.output if isinstance(said, Success) else getattr(said, "message", "")
    if kind == "done":
        return Fault("unreadable", f"{tool} ran to its end, but its result was withheld. {words}".strip())
    if isinstance(said, Fault):
        return said if said.cause == "raised" else Fault("raised", f"{tool} failed.")
    return Fault("raised", f"{tool} failed. {words or ''}".strip())
