"""What has been done to the window. Each fold builds a new list of turns, since requests share the old."""

from collections.abc import Iterator

from msgspec.structs import replace

from stepwell.kernel.core import counting, history
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.features.compaction.records import Compacted, Trimmed
from stepwell.kernel.format.messages import Message, Part, Reasoning, Text, without_opaque_blocks
from stepwell.kernel.format.values import Value


class Compaction(Slice):
    summary: str = ""
    head_parts: int = 0
    """How many parts of the first turn a compaction put there."""
    head_seq: int = 0
    head_task_of: str | None = None
    """The run whose task is among those parts."""
    trimmed: set[str] = set()
    """The keys of the places that have been cut short."""


class Place(Value, frozen=True):
    """Where a part stands in the whole conversation. Reasoning has no place, since it may be dropped."""

    turn: int
    index: int
    role: str
    part: Part

    @property
    def key(self) -> str:
        return f"{self.turn}.{self.index}"


def places(state: State) -> Iterator[Place]:
    """The place of every part in the window, except those that stand for earlier turns."""
    for offset, turn in enumerate(state.turns):
        for index, part in enumerate(part for part in turn.parts if not isinstance(part, Reasoning)):
            if offset or index >= Compaction.of(state).head_parts:
                yield Place(state.first_turn + offset, index, turn.role, part)


def trimmed(state: State, record: Trimmed) -> None:
    turns = list(state.turns)
    for edit in record.edits:
        parts = list(turns[edit.turn - state.first_turn].parts)
        parts[[n for n, part in enumerate(parts) if not isinstance(part, Reasoning)][edit.index]] = edit.part
        edited = replace(turns[edit.turn - state.first_turn], parts=tuple(parts))
        turns[edit.turn - state.first_turn] = without_opaque_blocks(edited)
        Compaction.of(state).trimmed.add(f"{edit.turn}.{edit.index}")
    _change_window(state, turns)


def compacted(state: State, record: Compacted) -> None:
    head = Message("user", (Text(record.opening + record.summary, notice=True), *record.task, *record.rest))
    kept = state.turns[record.until - state.first_turn :]
    state.first_turn, done = record.until - 1, Compaction.of(state)
    done.summary, done.head_parts, done.head_seq = record.summary, 1 + len(record.task), state.seq
    done.head_task_of = (state.run.id if state.run else "") if record.task else None
    done.trimmed = {key for key in done.trimmed if int(key.partition(".")[0]) >= record.until}
    if state.run:
        state.run.usage += record.usage
        state.run.failures = state.run.stale_failures = 0
    _change_window(state, [head, *kept])


def _change_window(state: State, turns: list[Message]) -> None:
    """Reasoning is signed for the context that it was written in, so all but the latest goes with it.

    So does the provider's own form of its tools' blocks, which is large and may depend on that reasoning.
    """
    for index, turn in enumerate(turns[:-2]):
        if any(isinstance(part, Reasoning) for part in turn.parts):
            turn = replace(turn, parts=tuple(p for p in turn.parts if not isinstance(p, Reasoning)))
        turns[index] = without_opaque_blocks(turn) if turn.role == "assistant" else turn
    state.window_changes += 1
    show(state, turns)
    state.read_until = history.end_of(state)  # Any new input has been checked before room is made.


def show(state: State, turns: list[Message]) -> None:
    """Make these turns the window, and count it again."""
    state.turns = turns
    state.turn_tokens = sum(map(counting.of_message, turns))
    # The provider's discount is only for what it counted. The first turn may be new, and the last longer.
    density, estimate = counting.density(state), state.prefix_tokens + state.turn_tokens
    uncounted = max(min(state.counted_until - state.first_turn, len(turns) - 1), 1)
    fresh = sum(map(counting.of_message, turns[:1] + turns[uncounted:]))
    state.reported_tokens = int((estimate - fresh) * density + fresh * max(density, 1))
    state.estimated_then = estimate
