"""Calls that may already have taken effect: which new call would repeat one, and so must ask a person."""

from stepwell.kernel import records as r
from stepwell.kernel.config import Effect
from stepwell.kernel.inputs import Doubt, Restored
from stepwell.kernel.rules import closing
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Call, Run, State
from stepwell.kernel.values import Json


def twin(state: State, call: Call, arguments: dict[str, Json]) -> Doubt | None:
    """An earlier call of unknown outcome that this one would repeat, unless that is settled already."""
    if not state.doubts or call.twin:
        return None
    keys = closing.fingerprints(call, arguments)
    return next((state.doubts[key] for key in keys if key in state.doubts), None)


def on_restored(scope: Scope, event: Restored) -> Moves:
    if scope.state.run or scope.state.queue:
        yield r.ThreadRestored(event.open_items)


def is_restored(state: State, run: Run) -> bool:
    return run.id in state.restored or bool(run.terms.lineage and run.terms.lineage.restored)


def original_may_have_made(state: State, run: Run, call: Call, effect: Effect) -> bool:
    """Whether the store that a backup was taken from may have made this call since, unknown to anyone."""
    if effect == "read" or call.decided_by or not is_restored(state, run):
        return False
    # Only a call that had started is sure to have the key that it had in the original.
    return effect == "write" or not call.attempt
