"""Calls a tool inside the `around_tool` of each capability, and watches what the tool itself does."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from stepwell.api.capability import Stop
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.errors import ToolError, UsageError
from stepwell.kernel.calls import wrapped
from stepwell.kernel.format.results import ActionResult, Outcome
from stepwell.kernel.format.values import Json
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.tools.outcomes import Reader, RedactionFailed
from stepwell.runtime.performers.tools.result_values import Redact

log = logging.getLogger("stepwell")


class Wrapped:
    """One attempt. The first wrapper is the outermost, and `invoke` enters the tool."""

    def __init__(
        self,
        wrappers: Sequence[Callable[..., Awaitable[Any]]],
        ctx: Context[Any],
        arguments: dict[str, Json],
        invoke: Callable[[], Awaitable[Any]],
    ) -> None:
        self._wrappers, self._ctx, self._arguments, self._invoke = wrappers, ctx, arguments, invoke
        self._reader, self._attempt = Reader.of(ctx), ctx.attempt  # Now, since a wrapper could change `ctx`.
        self._is_entered = self._is_over = False
        self._ending: tuple[Any, BaseException | None] | None = None

    async def run(self, on_ended: Callable[[], None]) -> Outcome | None:
        """`on_ended` is called when the wrappers have ended, before their result is read."""
        value, error = None, None
        try:
            value = await self._enter(0)
        except BaseException as raised:
            if user_code.must_propagate(raised):
                raise
            error = raised
        finally:
            self._is_over = True
        on_ended()

        reader, happened = self._reader, self._happened()
        if happened == "not_entered" and reader.reconciling:
            # A refusal here would read as "it did not happen", and the write would be repeated.
            return await reader.read(None, error)
        if happened == "not_entered" and error and not isinstance(error, ToolError):
            log.error("`around_tool` raised before it called %s", reader.tool, exc_info=error)
            error = ToolError(f"The call was not run: {user_code.describe(error)}")
        said = None if happened == "unfinished" else await reader.read(value, error)
        if (
            reader.reconciling
            and self._ending
            and happened == "no_effect"
            and type(said) is not type(self._ending[0])
        ):
            return None
        return wrapped.outcome(reader.tool, self._attempt, happened, said)

    async def _enter(self, depth: int) -> Any:
        if depth == len(self._wrappers):
            return await self._enter_tool()
        is_spent = False

        async def call(*, redact: Redact | None = None) -> Any:
            nonlocal is_spent
            if is_spent or self._is_over:
                raise UsageError(
                    "`around_tool` may await its `call` once, before it returns. The kernel retries."
                )
            if redact is not None:
                self._add_redaction(redact)
            is_spent = True
            return await self._enter(depth + 1)

        try:
            value = await self._wrappers[depth](self._ctx, deepcopy(self._arguments), call)
        finally:
            is_spent = True
        if isinstance(value, Stop):
            raise UsageError(
                "`around_tool` cannot stop a run. Return `Stop` from `before_tool` or `after_tool`."
            )
        return value

    async def _enter_tool(self) -> Any:
        self._is_entered = True
        try:
            self._ending = await self._invoke(), None
        except BaseException as error:
            if not user_code.must_propagate(error):
                self._ending = None, error
            raise
        return self._ending[0]

    def _add_redaction(self, redact: Redact) -> None:
        if not callable(redact) or is_async_callable(redact):
            raise UsageError("`redact` must be a sync function that takes text and returns text.")
        ctx, outer, own = self._ctx, self._reader.redact, replace(self._reader, redact=redact)
        self._reader = replace(own, redact=lambda text: outer(redact(text))) if outer else own
        redact_messages(ctx, own)

    def _happened(self) -> wrapped.Happened:
        if self._ending is None:
            return "unfinished" if self._is_entered else "not_entered"
        (value, error), reconciling = self._ending, self._reader.reconciling
        if error:
            is_clean = isinstance(error, user_code.DepsError | ToolError) and not reconciling
            return "no_effect" if is_clean else "unknown"
        if reconciling and (value is None or value is False):
            return "unknown"
        return "no_effect" if isinstance(value, ActionResult) and not value.is_success else "done"


def redact_messages(ctx: Context[Any], reader: Reader) -> None:
    """This covers what a tool says while it runs."""
    ctx._on_progress = _redacting(reader, ctx._on_progress)
    ctx._on_cut_off = _redacting(reader, ctx._on_cut_off)
    ctx._on_tell_parent = _redacting(reader, ctx._on_tell_parent)


def _redacting(reader: Reader, send: Callable[[str], None]) -> Callable[[str], None]:
    def send_redacted(text: str) -> None:
        with suppress(RedactionFailed):  # The message is dropped: raising would cut the tool off midway.
            send(reader.text(text))

    return send_redacted
