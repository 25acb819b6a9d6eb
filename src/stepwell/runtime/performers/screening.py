"""Shows a function's outcome to `on_result` before it is stored, so that what a hook removes never is."""

from typing import Any

from msgspec.structs import replace

from stepwell.api.context import Context
from stepwell.files.storing import text_of
from stepwell.kernel.actions import CallHooks, HookedCall, Invocation
from stepwell.kernel.calls import wrapped
from stepwell.kernel.format.mail import Screening
from stepwell.kernel.format.results import Error, NeedApproval, NeedClarification, Outcome, Success
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.values import as_text
from stepwell.kernel.inputs import HooksReturned
from stepwell.runtime.performers import hooks
from stepwell.runtime.performers.binding import Binding
from stepwell.stores.protocol import Clock


async def screen(
    binding: Binding, call: Invocation, ctx: Context[Any], clock: Clock, outcome: Outcome
) -> tuple[Outcome, Screening | None]:
    """A question goes to a person and not to the model, so it passes."""
    if isinstance(outcome, NeedApproval | NeedClarification):
        return outcome, None
    shown = HookedCall(call.call.call_id, call.call.tool, call.call.expected or {})
    action = CallHooks("", "on_result", call=shown)
    said = await hooks.call_each(binding, action, lambda **_: ctx, clock, result=_shown(outcome))
    question = said.question
    if said.error is not None or isinstance(said.result, Error):
        outcome, question = wrapped.withheld(outcome, _why_withheld(binding, call, said)), None
    elif said.result and isinstance(outcome, Success):  # Its exports and its files may hold the same.
        outcome = replace(outcome, output=said.result.output, exports={}, images=(), _texts={})
    elif said.result:
        outcome = wrapped.with_message(outcome, as_text(said.result.output))
    can_ask = isinstance(outcome, Success) and not (call.reconcile or ctx._request._aside_of)
    if question is not None and not can_ask:
        outcome, question = wrapped.withheld(outcome), None
    if isinstance(outcome, Success) and said.changes:
        outcome = replace(outcome, _changes=said.changes)
    screening = Screening(said.by_model, question)
    return outcome, None if screening == Screening() else screening


def _why_withheld(binding: Binding, call: Invocation, said: HooksReturned) -> str:
    if isinstance(said.result, Error):
        return said.result.message
    if said.reason is not Reason.BUDGET_LIMIT:
        return "A check of it failed."
    # The result cannot be kept for a later check, since that would store what the hook may remove.
    is_read = binding.tools[call.call.tool].spec.effect == "read"
    advice = "Make the call again if you still need it." if is_read else "Do not repeat the call to see it."
    return f"The budget ran out before it could be checked. {advice}"


def _shown(outcome: Outcome) -> Any:
    if not isinstance(outcome, Success):
        return getattr(outcome, "message", "")
    value = (outcome.exports or None) if outcome.output is None else outcome.output
    if not (texts := [text for each in outcome.images if (text := text_of(each, outcome._texts))]):
        return value
    return "\n\n".join(([] if value is None else [as_text(value)]) + texts)
