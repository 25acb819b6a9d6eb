"""Room is made just before a request that would not fit."""

from collections.abc import Iterable

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.compaction import pressure
from stepwell.kernel.features.compaction.records import Compacted, Trimmed
from stepwell.kernel.features.compaction.state import compacted, trimmed


class Compacting(Feature[Scope]):
    folds = {Trimmed: trimmed, Compacted: compacted}

    def tool_conditions(self, state: State) -> Iterable[str]:
        return ("after_archive",) if state.window_changes else ()

    def hold_request(self, scope: Scope, run: Run) -> Moves | None:
        return pressure.relieve(scope, run) if pressure.is_full(scope.state, run) else None
