"""A large result is stored whole outside the journal, and the model gets a preview of it."""

from stepwell.kernel import counting
from stepwell.kernel import records as r
from stepwell.kernel.actions import SpoolLargeResult
from stepwell.kernel.inputs import Spooled
from stepwell.kernel.memory import READ_TOOL, SEARCH_TOOL
from stepwell.kernel.results import Success
from stepwell.kernel.rules import closing, window
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Call, Run

SPOOL_BYTES = 50_000
MAX_SPOOL_CHARACTERS = 200_000_000
PREVIEW_TOKENS = 500
_MESSAGE_SHARE = 0.7
_SPOOLABLE = ("running", "delegated")


def is_large(text: str, window_tokens: int = window.DEFAULT_WINDOW_TOKENS) -> bool:
    if len(text) < 100 or len(text) > SPOOL_BYTES:
        return len(text) > SPOOL_BYTES
    size, most = len(text.encode("utf-8", "replace")), window_tokens / 8
    return size > SPOOL_BYTES or (size * counting.MOST_TOKENS_A_BYTE > most and counting.of_text(text) > most)


def message_fits(text: str, window_tokens: int) -> bool:
    """A user means all of a message to be read, so it may fill most of the window, where a result may not."""
    return counting.of_text(text) <= window_tokens * _MESSAGE_SHARE


def preview(text: str, ref: str, tokens: int = PREVIEW_TOKENS) -> str:
    return (
        f"[This is {len(text):,} characters long, so only its start and end are shown. Read or search all of "
        f"it with {READ_TOOL}, ref {ref!r}.]\n" + counting.fit(text, tokens, "\n[…]\n")
    )


def succeed(scope: Scope, run: Run, call: Call, success: Success) -> Moves:
    """The call stays open until its text is stored, so that no record refers to what is not there."""
    text, tokens = closing.shown(success, call), window.size(scope.state, run)
    stays = call.tool in (READ_TOOL, SEARCH_TOOL) or run.terms.errand
    if stays or not is_large(text, tokens) or call.status not in _SPOOLABLE:
        yield from closing.succeed(scope, call, success, text)
    elif len(text) > MAX_SPOOL_CHARACTERS:
        problem = (
            f"{call.tool} ran to its end, but its result of {len(text):,} characters is over the limit of "
            f"{MAX_SPOOL_CHARACTERS:,}, and was not kept. Ask for less."
        )
        yield from closing.settle(call, "unreadable", problem)
    else:
        shown = preview(text, call.id, min(PREVIEW_TOKENS, tokens // 20))
        scope.spooling[call.action_id] = Success(success.exports, shown, success.images), len(text)
        yield SpoolLargeResult(call.action_id, call.id, call.tool, text, len(text), len(shown))


def on_spooled(scope: Scope, event: Spooled) -> Moves:
    run, held = scope.state.run, scope.spooling.pop(event.action_id, None)
    calls = [call for call in run.calls.values() if call.status in _SPOOLABLE] if run else []
    if held and (call := next((call for call in calls if call.action_id == event.action_id), None)):
        success, size = held
        yield r.TextSpooled(call.id, size)
        yield from closing.succeed(scope, call, success, success.output)
