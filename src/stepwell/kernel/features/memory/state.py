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

    def in_window(self, state: State) -> set[str]:
        return self.shown if self.shown_after == state.window_changes else set()


class RunMemory(Slice):
    recalled_from: str = ""


def recalled(state: State, record: Recalled) -> None:
    memory = ThreadMemory.of(state)
    RunMemory.of(state.active_run).recalled_from = record.scope
    memory.shown, memory.shown_after = memory.in_window(state).union(record.keys), state.window_changes
    if record.text:
        state.inbox.append(Note(notices.message(record.text)))
    if record.pinned is not None:
        _pin(state, record.pinned)


def memory_configured(state: State, record: Configured) -> None:
    if record.changes.memory_scope is not None:
        memory = ThreadMemory.of(state)
        _pin(state, "")
        is_ours = all(part in state.active_run.task for turn in state.turns[-1:] for part in turn.parts)
        latest = state.first_turn + len(state.turns) - is_ours
        memory.scoped_from = 0 if memory.scoped_from is None else latest


def _pin(state: State, text: str) -> None:
    if text != state.pinned:
        state.pinned = text
        state.prefix_tokens = counting.of_prefix(state.profile, text)
