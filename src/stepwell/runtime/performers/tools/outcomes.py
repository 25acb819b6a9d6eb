"""Turns what a tool returned or raised into an outcome that can be stored."""

import asyncio
import logging
import math
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell.api.capability_state import NO_STATES, States
from stepwell.api.carrying import WouldChange, carried
from stepwell.api.context import Context
from stepwell.api.values.json_values import to_json
from stepwell.api.values.use import Use
from stepwell.credentials import hide
from stepwell.errors import StepwellError, ToolError
from stepwell.files.storing import Contents
from stepwell.kernel.format.graph import MAX_VALUE_BYTES
from stepwell.kernel.format.memory import READ_TOOL
from stepwell.kernel.format.messages import Attachment, File, Image
from stepwell.kernel.format.results import (
    ActionResult,
    ApprovalRequest,
    Error,
    Fault,
    NeedApproval,
    NeedClarification,
    Outcome,
    RetryableError,
    Success,
)
from stepwell.kernel.format.validation import check_image
from stepwell.kernel.format.values import Json, clean
from stepwell.runtime.performers import user_code
from stepwell.runtime.performers.tools.result_values import (
    ConverterForCode,
    ConverterForModel,
    Redact,
    is_small,
    redacted,
)
from stepwell.runtime.performers.user_code import DepsError, describe

log = logging.getLogger("stepwell")
MAX_TRACEBACK_CHARACTERS = 8000
MAX_QUESTION_CHARACTERS = 100_000


class _HoldsAMatch(ValueError):
    """An attachment holds what is to be redacted."""


class RedactionFailed(Exception):
    """The user's `redact` function raised, or returned no text."""


class Reader(msgspec.Struct, frozen=True):
    """Reads the outcome of one attempt at a call. An outcome of None means that `reconcile` cannot tell."""

    tool: str
    reconciling: bool = False
    is_node: bool = False
    """Whether the result goes to a graph's node, and not to a model."""
    redact: Redact | None = None
    states: States | None = None
    """What the call did to these is stored with its success."""
    found_tools: Sequence[str] = ()
    """A search for tools adds to this list while it runs."""
    uses: Sequence[Use] = ()
    """Where a workflow uses the result."""

    @classmethod
    def of(cls, ctx: Context[Any]) -> "Reader":
        return cls(
            ctx.tool,
            ctx.reconciling,
            bool(ctx._request.tool_to_run),
            ctx._redact,
            states=ctx._states,
            found_tools=ctx._found_tools,
            uses=ctx._uses,
        )

    async def read(self, value: Any, error: BaseException | None) -> Outcome | None:
        """Read the outcome, on a thread if it is large.

        A cancel does not drop it, since the tool has ended.
        """
        if is_small(value if error is None else error.args) and not getattr(self.redact, "is_slow", False):
            return self.read_now(value, error)
        reading = asyncio.create_task(user_code.in_thread(lambda: self._read_large(value, error)))
        while not reading.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([reading])
        # The task is cancelled only when its loop closes.
        return self._read_large(value, error) if reading.cancelled() else reading.result()

    def _read_large(self, value: Any, error: BaseException | None) -> Outcome | None:
        outcome = self.read_now(value, error)
        if not (isinstance(outcome, Success) and isinstance(outcome.output, dict | list)):
            return outcome
        # No node accepts a result this large, and a model reads it as text. So it is encoded here, and the
        # kernel need not do that on the event loop.
        if len(text := msgspec.json.encode(outcome.output)) > MAX_VALUE_BYTES:
            return replace(outcome, output=text.decode())
        return outcome

    def read_now(self, value: Any, error: BaseException | None) -> Outcome | None:
        try:
            if error is not None:
                return self._from_exception(error)
            # False must not be read as a result, which would mean that the call happened.
            if self.reconciling and (value is None or value is False):
                return None
            return self._with_changes(self._from_value(value))
        except RedactionFailed:
            return self._withheld(value, error)

    def _with_changes(self, outcome: Outcome) -> Outcome:
        if self.found_tools and isinstance(outcome, Success):
            outcome = replace(outcome, _loaded=tuple(self.found_tools))
        if self.states is None or self.states is NO_STATES or not isinstance(outcome, Success):
            return outcome
        try:
            changes = self.states.changes()
        except ValueError as error:
            log.error("After %s, %s.", self.tool, problem := self._error_text(str(error)))
            return Fault("unreadable", f"{self.tool} ran to its end, but {problem}.")
        return replace(
            outcome, _changes={k: replace(x, values=self._json(x.values)) for k, x in changes.items()}
        )

    def _withheld(self, value: Any, error: BaseException | None) -> Outcome | None:
        """Return the outcome for when `redact` has failed.

        It says how the call ended, but quotes none of it.
        """
        if error is None and not (isinstance(value, ActionResult) and not value.is_success):
            return Fault("unreadable", f"{self.tool} ran to its end, but its result was withheld.")
        if self.reconciling:
            return None
        if error is None or isinstance(error, ToolError):
            return Error("The call had no effect, and what it said was withheld.")
        return Fault("raised", f"{self.tool} raised {type(error).__name__}.")

    def text(self, text: str) -> str:
        """Return the text after `redact`, if there is such a function.

        Raise RedactionFailed if that fails.
        """
        if self.redact is None:
            return text
        try:
            return clean(str.__str__(self.redact(text)))
        except Exception as error:
            # Only the error's type is logged, because its message may quote what was to be redacted.
            log.error("`redact` failed for %s (%s). It must return text.", self.tool, type(error).__name__)
        raise RedactionFailed

    def _error_text(self, text: str) -> str:
        return hide(self.text(text))

    def _json(self, value: Json) -> Json:
        return redacted(value, self.text) if self.redact else value

    def _from_value(self, value: Any) -> Outcome:
        try:
            return Success({}, clean(self.text(value))) if type(value) is str else self._outcome(value)
        except RedactionFailed:
            raise
        except (_HoldsAMatch, WouldChange) as error:
            log.error("The result of %s was withheld: %s.", self.tool, error)
            words = f"{self.tool} ran to its end, but its result was withheld: {error}. Do not repeat it."
            return Fault("unreadable", words)
        except Exception as error:
            is_ours = isinstance(error, ValueError)
            cause = self._error_text(str(error)) if is_ours else describe(error, self.text)
        tool = self.tool
        log.error("%s returned what cannot be stored: %s. Return JSON, a dataclass or a model.", tool, cause)
        return Fault(
            "unreadable", f"{tool} ran to its end, but its result is not JSON: {cause}. Do not repeat it."
        )

    def _outcome(self, value: Any) -> Outcome:
        match value:
            case Error():
                return Error(self._error_text(str(value.message)))
            case RetryableError(retry_after=wait):
                seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
                usable = isinstance(seconds, int | float) and 0 <= seconds < math.inf
                return RetryableError(self._error_text(str(value.message)), seconds if usable else None)
            case NeedClarification():
                question = self.text(str(value.question))[:MAX_QUESTION_CHARACTERS]
                schema = None if value.schema is None else self._json(to_json(dict(value.schema)))
                return NeedClarification(
                    question, schema, self._json(to_json(value.memo)), value._may_have_acted
                )
            case NeedApproval(request=request):
                command = None if request.command is None else self.text(str(request.command))
                return NeedApproval(ApprovalRequest(self.text(str(request.reason)), command))
        return self._success(value if isinstance(value, Success) else Success(output=value))

    def _success(self, success: Success) -> Success:
        if not isinstance(success.exports, Mapping):
            raise ValueError("the first field of `Success` is `exports`, a dict; write `Success(output=...)`")
        output, images = success.output, list(success.images)
        # A node cannot pass a file on, so there it stays in the output, and is refused as not JSON.
        kinds: tuple[type[Attachment], ...] = (Image,) if self.is_node else (Image, File)
        if isinstance(output, kinds):
            output = [output]
        if type(output) in (list, tuple) and not set(kinds).isdisjoint(map(type, output)):
            images += [item for item in output if isinstance(item, kinds)]
            rest = [item for item in output if not isinstance(item, kinds)]
            output = rest[0] if len(rest) == 1 else rest or None
        values = ConverterForCode() if self.is_node else ConverterForModel(images)
        exports = ConverterForCode().convert(dict(success.exports))
        exports = carried(success.exports, exports, [use for use in self.uses if use.path or output is None])
        output = carried(output, values.convert(output), self.uses)
        if isinstance(values, ConverterForModel) and values.first_problem:
            problem = self._error_text(values.first_problem)
            log.warning("A part of the result of %s was left out: %s.", self.tool, problem)
        contents = Contents()
        attached = tuple(self._attachment(each, contents) for each in images)
        return Success(self._json(exports), self._json(output), attached, _texts=contents.texts)

    def _attachment(self, given: Attachment, contents: Contents) -> Attachment:
        """An attachment cannot be edited, so one that holds what is to be redacted is refused."""
        if self.tool == READ_TOOL:
            return given  # The thread has it already, so it is only a reference.
        kept = contents.take(given if isinstance(given, File) else check_image(given))
        if not kept.url.startswith("data:") and self.text(kept.url) != kept.url:
            raise _HoldsAMatch("an image's address holds what is to be redacted; give it as a `data:` URL")
        if self.redact and isinstance(kept, File) and self.text(words := contents.words(kept)) != words:
            raise _HoldsAMatch("a file holds what is to be redacted; return its text instead")
        return kept

    def _from_exception(self, error: BaseException) -> Outcome:
        tool = self.tool
        # From `reconcile`, a ToolError may only mean "I cannot find out".
        if isinstance(error, ToolError) and not self.reconciling:
            return Error(self._error_text(str(error)))
        said = describe(error, self.text)
        if isinstance(error, StepwellError):  # This was raised on purpose, so it needs no traceback.
            log.warning("%s failed: %s", tool, said.partition(": ")[2])
            return Fault("raised", f"{tool} raised {said.rstrip('.')}.")
        trace = self._log_traceback(error)
        if isinstance(error, DepsError) and not self.reconciling:
            cause = said.partition(": ")[2]
            return RetryableError(f"the dependencies of {tool} could not be built ({cause})")
        return Fault("raised", f"{tool} raised {said.rstrip('.')}.", trace[-MAX_TRACEBACK_CHARACTERS:])

    def _log_traceback(self, error: BaseException) -> str:
        """Log the traceback from the user's first frame on, and return it in a form that may be stored."""
        who = f"The reconcile of {self.tool}" if self.reconciling else self.tool
        at = error.__traceback__
        while at and at.tb_next and at.tb_frame.f_globals.get("__name__", "").startswith("stepwell."):
            at = at.tb_next
        trace = self._error_text("".join(traceback.format_exception(error.with_traceback(at))))
        if self.redact:
            # Only text is logged. A handler that got the exception could read all of it, and its frames'
            # variables.
            log.error("%s raised an exception\n%s", who, trace.rstrip())
        else:
            log.error("%s raised an exception", who, exc_info=error)
        return trace
