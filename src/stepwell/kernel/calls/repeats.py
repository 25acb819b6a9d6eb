"""Which new calls must ask a person first, because they may repeat an effect."""

from stepwell.kernel.calls import approvals, settling
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.format.config import Effect
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.records import PendingClosed
from stepwell.kernel.format.values import Json


def twin(state: State, call: Call, arguments: dict[str, Json]) -> UnknownOutcome | None:
    """An earlier call of unknown outcome that this one would repeat, unless that is settled already."""
    if not state.unknown_outcomes or call.twin:
        return None
    if call.unknown and call.effect == "idempotent":  # Its own attempt may have acted, so it keeps that key.
        return None
    keys = settling.fingerprints(call, arguments)
    return next((state.unknown_outcomes[key] for key in keys if key in state.unknown_outcomes), None)


def ask_about(
    scope: Scope, run: Run, call: Call, arguments: dict[str, Json] | None, twin: UnknownOutcome
) -> Moves:
    what = "has since taken" if _has_acted(scope.state, twin.call_id) else "may or may not have taken"
    reason = f"An earlier call of {call.tool} with these arguments {what} effect."
    yield from approvals.open_item(scope, run, call, "uncertain", reason, arguments, twin=twin)


def ask_anew(scope: Scope, call_id: str) -> Moves:
    """Nobody may allow a repeat in the belief that a call which has now acted may have failed."""
    if (run := scope.state.run) and _has_acted(scope.state, call_id):
        for call in run.calls.values():
            if (opened := call.waiting) and opened.twin and opened.twin.call_id == call_id:
                yield PendingClosed(opened.item.id, "withdrawn")
                yield from ask_about(scope, run, call, None, opened.twin)


def _has_acted(state: State, call_id: str) -> bool:
    return any(note.settles == call_id for note in state.inbox)


def why_ask(scope: Scope, run: Run, call: Call, effect: Effect) -> str | None:
    # Only an idempotent call that had started is sure to go on under the same key.
    is_safe = effect == "read" or (effect == "idempotent" and call.attempt)
    return None if is_safe or call.decided_by else scope.features.caution(scope.state, run)
