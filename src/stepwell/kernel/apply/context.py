"""Changes to the view that the model has of the journal. Each builds a new list of turns, since requests
that were made already still look at the old one."""

from msgspec.structs import replace

from stepwell.kernel import counting, notices
from stepwell.kernel import records as r
from stepwell.kernel.apply import threads
from stepwell.kernel.messages import Message, Reasoning, Text
from stepwell.kernel.state import Note, State


def text_spooled(state: State, record: r.TextSpooled) -> None:
    state.spools[record.ref] = record.size


def inbox_read(state: State, record: r.InboxRead) -> None:
    state.active_run.finish = state.active_run.output = None
    threads.flush_inbox(state)


def recalled(state: State, record: r.Recalled) -> None:
    state.active_run.recalled_from = record.scope
    state.recalled.update(record.keys)
    if record.text:
        state.inbox.append(Note(notices.message(record.text)))
    if record.pinned is not None:
        state.pinned = record.pinned
        state.prefix_tokens = counting.of_prefix(state.profile, state.pinned)


def trimmed(state: State, record: r.Trimmed) -> None:
    turns = list(state.turns)
    for edit in record.edits:
        parts = list(turns[edit.turn - state.first_turn].parts)
        parts[[n for n, part in enumerate(parts) if not isinstance(part, Reasoning)][edit.index]] = edit.part
        turns[edit.turn - state.first_turn] = replace(turns[edit.turn - state.first_turn], parts=tuple(parts))
        state.trimmed.add(f"{edit.turn}.{edit.index}")
    _show(state, turns)


def compacted(state: State, record: r.Compacted) -> None:
    head = Message("user", (Text(record.opening + record.summary, notice=True), *record.task, *record.rest))
    kept = state.turns[record.until - state.first_turn :]
    state.first_turn, state.summary = record.until - 1, record.summary
    state.head_parts, state.head_seq = 1 + len(record.task), state.seq
    state.head_task_of = (state.run.id if state.run else "") if record.task else None
    state.trimmed = {key for key in state.trimmed if int(key.partition(".")[0]) >= record.until}
    if state.run:
        state.run.usage += record.usage
        state.run.failures = state.run.stale_failures = 0
    _show(state, [head, *kept])


def _show(state: State, turns: list[Message]) -> None:
    """Reasoning is signed for the context that it was written in, so all but the latest goes with it."""
    for index, turn in enumerate(turns[:-2]):
        if any(isinstance(part, Reasoning) for part in turn.parts):
            turns[index] = replace(turn, parts=tuple(p for p in turn.parts if not isinstance(p, Reasoning)))
    state.turns, state.has_archive, state.recalled = turns, True, set()
    state.turn_tokens = sum(map(counting.of_message, turns))
    # The provider's discount is only for what it counted. The first turn may be new, and the last longer.
    density, estimate = counting.density(state), state.prefix_tokens + state.turn_tokens
    uncounted = max(min(state.counted_until - state.first_turn, len(turns) - 1), 1)
    fresh = sum(map(counting.of_message, turns[:1] + turns[uncounted:]))
    state.reported_tokens = int((estimate - fresh) * density + fresh * max(density, 1))
    state.estimated_then = estimate
