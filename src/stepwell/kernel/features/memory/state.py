"""What has been recalled, and which turns belong to the present scope."""

from stepwell.kernel.core import counting
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Note, State
from stepwell.kernel.features.memory.records import Recalled
from stepwell.kernel.format import notices
from stepwell.kernel.format.records import Configured


class ThreadMemory(Slice):
    shown: set[str] = set()
    """The keys of the memories in the window, so that none is shown twice."""
    shown_after: int = 0
    """The thread's `window_changes` when `shown` began. Any later change may have taken them out."""
    scoped_from: int | None = None
    """The first turn that was said under the present memory scope. None before the first run."""
    run_starts: list[tuple[int, float]] = []
    """The first turn and the time of each run in the window, in order."""

    def said_since(self, turn: int) -> float:
        """The turn was said at this time or later. It is 0 if that is not known."""
        return next((at for first, at in reversed(self.run_starts) if first <= turn), 0.0)

    def in_window(self, state: State) -> set[str]:
        return self.shown if self.shown_after == state.window_changes else set()


class RunMemory(Slice):
    recalled_from: str = ""


def recalled(state: State, record: Recalled) -> None:
    memory = ThreadMemory.of(state)
    RunMemory.of(state.active_run).recalled_from = record.scope
    memory.shown, memory.shown_after = memory.in_window(state).union(record.keys), state.window_changes
    starts, first = memory.run_starts, _first_turn_of_run(state)
    while starts and starts[-1][0] >= first:  # A rewind has dropped those turns.
        starts.pop()
    starts.append((first, record.at))
    while len(starts) > 1 and starts[1][0] <= state.first_turn:
        del starts[0]
    if record.text:
        state.inbox.append(Note(notices.message(record.text)))
    if record.pinned is not None:
        _pin(state, record.pinned)


def memory_configured(state: State, record: Configured) -> None:
    if record.changes.memory_scope is not None:
        memory = ThreadMemory.of(state)
        _pin(state, "")
        memory.scoped_from = 0 if memory.scoped_from is None else _first_turn_of_run(state)


def _first_turn_of_run(state: State) -> int:
    """A turn that also holds something older does not count as the run's."""
    is_ours = all(part in state.active_run.task for turn in state.turns[-1:] for part in turn.parts)
    return state.first_turn + len(state.turns) - is_ours


def _pin(state: State, text: str) -> None:
    if text != state.pinned:
        state.pinned = text
        state.prefix_tokens = counting.of_prefix(state.profile, text)
