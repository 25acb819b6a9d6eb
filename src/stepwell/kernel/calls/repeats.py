"""Which new calls must ask a person first, because they may repeat an effect."""

from stepwell.kernel.calls import settling
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.format.config import Effect
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.values import Json


def twin(state: State, call: Call, arguments: dict[str, Json]) -> UnknownOutcome | None:
    """An earlier call of unknown outcome that this one would repeat, unless that is settled already."""
    if not state.unknown_outcomes or call.twin:
        return None
    if call.unknown and call.effect == "idempotent":  # Its own attempt may have acted, so it keeps that key.
        return None
    keys = settling.fingerprints(call, arguments)
    return next((state.unknown_outcomes[key] for key in keys if key in state.unknown_outcomes), None)


def why_ask(scope: Scope, run: Run, call: Call, effect: Effect) -> str | None:
    # Only an idempotent call that had started is sure to go on under the same key.
    is_safe = effect == "read" or (effect == "idempotent" and call.attempt)
    return None if is_safe or call.decided_by else scope.features.caution(scope.state, run)
