"""A call stays open until its text is stored, so that no record refers to what is not there."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.calls import settling
from stepwell.kernel.core import window
from stepwell.kernel.core.actions import StoreTexts
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.spooling.actions import Spooled, SpoolLargeResult
from stepwell.kernel.features.spooling.previews import MAX_SPOOL_CHARACTERS, PREVIEW_TOKENS, is_large, preview
from stepwell.kernel.features.spooling.records import TextSpooled
from stepwell.kernel.format.mail import Requested
from stepwell.kernel.format.memory import READ_TOOL, SEARCH_TOOL
from stepwell.kernel.format.results import Success

_SPOOLABLE = ("running", "delegated")


class Spools(Slice):
    sizes: dict[str, int] = {}
    """The size of each of the thread's stored texts in characters, by its ref."""


class _BeingStored(Slice):
    results: dict[str, tuple[Success, int]] = {}
    """By action id: the success with a preview as its output, and the size of the whole text."""


def text_spooled(state: State, record: TextSpooled) -> None:
    Spools.of(state).sizes[record.ref] = record.size


def on_requested(scope: Scope, event: Requested) -> Moves:
    for ref, size in event.spools.items():
        yield TextSpooled(ref, size)


def _store(
    scope: Scope, call: Call, success: Success, text: str, window_tokens: int, *, may_wait: bool
) -> Moves:
    """A hook's result has no attempt that could wait, so it is stored in its record's commit."""
    if len(text) > MAX_SPOOL_CHARACTERS:
        problem = (
            f"{call.tool} ran to its end, but its result of {len(text):,} characters is over the limit of "
            f"{MAX_SPOOL_CHARACTERS:,}, and was not kept. Ask for less."
        )
        yield from settling.settle(call, "unreadable", problem)
        return
    shown = preview(text, call.id, min(PREVIEW_TOKENS, window_tokens // 20))
    if not may_wait:
        yield StoreTexts({call.id: text})
        yield TextSpooled(call.id, len(text))
        yield from settling.record_success(scope, call, replace(success, output=shown), shown)
        return
    _BeingStored.of(scope).results[call.action_id] = replace(success, output=shown), len(text)
    scope.held_results.add(call.action_id)
    yield SpoolLargeResult(call.action_id, call.id, call.tool, text, len(text), len(shown))


def on_spooled(scope: Scope, event: Spooled) -> Moves:
    run, held = scope.state.run, _BeingStored.of(scope).results.pop(event.action_id, None)
    scope.held_results.discard(event.action_id)
    calls = [call for call in run.calls.values() if call.status in _SPOOLABLE] if run else []
    if run and held and (call := next((call for call in calls if call.action_id == event.action_id), None)):
        success, size = held
        yield TextSpooled(call.id, size)
        yield from settling.record_success(scope, call, success, success.output)


class Spooling(Feature[Scope]):
    folds = {TextSpooled: text_spooled}
    rules = {Requested: on_requested, Spooled: on_spooled}

    def tool_conditions(self, state: State) -> Iterable[str]:
        return ("after_spool",) if Spools.of(state).sizes else ()

    def take_result(self, scope: Scope, run: Run, call: Call, success: Success, text: str) -> Moves | None:
        # A run that is stopping waits for its running calls, but not for one that was delegated.
        may_wait = call.status == "running" or (call.status == "delegated" and not run.stopping)
        tokens = window.size(scope.state, run)
        # An answer is whole in its decision's record already, and is trimmed if it does not fit.
        is_spoolable = may_wait or (call.status == "queued" and not call.decided_by)
        if is_spoolable and call.tool not in (READ_TOOL, SEARCH_TOOL) and is_large(text, tokens):
            return _store(scope, call, success, text, tokens, may_wait=may_wait)
        return None
