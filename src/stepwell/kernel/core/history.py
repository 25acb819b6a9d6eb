"""Keeps a conversation valid to send: turns alternate, and every call has exactly one result."""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from stepwell.kernel.core import counting
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.format import notices
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult
from stepwell.kernel.format.values import Json, content_digest

_OPENING = notices.message("[Notice] The conversation starts.")
_DANGLING = "No result was recorded for this call. It may or may not have run."


def append(state: State, message: Message) -> None:
    """Add to the conversation. Only the last turn is ever replaced, which `Transcript` relies on."""
    if not message.parts:
        return
    state.turn_tokens += counting.of_message(message)
    if not state.turns and message.role == "assistant":
        state.turns.append(_OPENING)
    if state.turns and state.turns[-1].role == message.role:
        state.turns[-1] = replace(state.turns[-1], parts=state.turns[-1].parts + message.parts)
    else:
        state.turns.append(message)


def end_of(state: State) -> tuple[int, int]:
    """The number of the last turn, and how many parts it has."""
    return (state.first_turn + len(state.turns) - 1, len(state.turns[-1].parts)) if state.turns else (0, 0)


def call_id(state: State, offset: int) -> str:
    return f"{state.id_stem}-c{state.call_count + offset + 1}"


def identities(messages: Sequence[Message]) -> list[str]:
    """A message's own id, else a hash of it and all before it: a longer list keeps the earlier ids."""
    ids: list[str] = []
    for message in messages:
        ids.append(message.id or content_digest([ids[-1:], message]))
    return ids


def shared_opening(state: State, messages: Sequence[Message]) -> int:
    """How many of these messages retell the thread from its start, as clients that resend it all do.

    Only words and the names of calls are compared, since no other format keeps the rest exactly.
    """
    groups = [list(group) for _, group in groupby(messages, lambda message: message.role)]
    # Once the window has been changed, only the model's latest turn is sure to be as it was.
    start = max(len(state.turns) - 1 - len(state.turns) % 2, 0) if state.window_changes else 0
    opens_with_model = bool(groups) and groups[0][0].role == "assistant"
    start = max(start, opens_with_model)
    passed = state.first_turn + start - opens_with_model
    count, matched = sum(map(len, groups[:passed])), 0
    for group, turn in zip(groups[passed:], state.turns[start:], strict=False):
        if turn.id and group[0].id not in (None, turn.id):
            break
        gist = _gist([turn])
        same = next((size for size in range(len(group), 0, -1) if _gist(group[:size]) == gist), 0)
        count, matched = count + same, matched + bool(same)
        if same < len(group):
            break
    # One message with an id of its own may be a new one that says the same as the first.
    return 0 if not matched or (count == 1 and messages[0].id) else count


def _gist(turn: list[Message]) -> tuple[str, list[str], list[str], list[bool]]:
    words = [word for message in turn for word in notices.as_sent(message).text.split()]
    dangling = [result.text.endswith(_DANGLING) for message in turn for result in message.results]
    return turn[0].role, words, [call.name for message in turn for call in message.calls], dangling


def mend(state: State, messages: Sequence[Message]) -> tuple[Message, ...]:
    """Make history from elsewhere valid: calls get our ids, and each is followed by one result."""
    messages = [notices.disclaimed(message) for message in messages]
    if all(message.role == "user" and not message.results for message in messages):
        return tuple(messages)
    mended: list[Message] = []
    unanswered: list[tuple[str, str]] = []  # Each pair is the sender's id of a call, and our own.
    count = 0
    for role, group in groupby([message for message in messages if message.parts], lambda m: m.role):
        turn = list(group)
        if role == "user":
            parts = _answer(unanswered, [part for message in turn for part in message.parts])
            unanswered = []
        else:
            parts = []
            for part in _spoken(turn):
                if isinstance(part, ToolCall):
                    unanswered.append((part.id, call_id(state, count)))
                    part = replace(part, id=unanswered[-1][1])
                    count += 1
                parts.append(part)
        mended.append(Message(role, tuple(parts), turn[0].id))
    if unanswered:
        mended.append(Message("user", tuple(_answer(unanswered, []))))
    return tuple(mended)


def _spoken(turn: list[Message]) -> list[Part]:
    """Several assistant messages as one turn, with a break between their texts."""
    parts: list[Part] = []
    for message in turn:
        gap = "\n\n" if any(isinstance(part, Text) for part in parts) else ""
        for part in message.parts:
            if isinstance(part, Text):
                part, gap = Text(gap + part.text, citations=part.citations), ""
            parts.append(part)
    return parts


def _answer(calls: list[tuple[str, str]], given: list[Part]) -> list[Part]:
    results = [part for part in given if isinstance(part, ToolResult)]
    parts: list[Part] = []
    for theirs, ours in calls:
        found = next((result for result in results if result.call_id == theirs), None)
        if found:
            results.remove(found)
        parts.append(replace(found, call_id=ours) if found else ToolResult(ours, _DANGLING, is_error=True))
    for orphan in results:
        parts += [
            Text(f"[Notice] The result of an earlier tool call: {orphan.text}", notice=True),
            *orphan.images,
        ]
    return parts + [part for part in given if not isinstance(part, ToolResult)]


def is_blank(message: Message) -> bool:
    """Providers reject a turn with nothing in it."""
    return all(
        isinstance(part, Reasoning) or (isinstance(part, Text) and not part.text.strip())
        for part in message.parts
    )


def count(state: State, messages: tuple[Message, ...]) -> None:
    state.call_count += sum(len(message.calls) for message in messages)
    state.message_ids.update(message.id for message in messages if message.id)


def bring_in(state: State, message: Message) -> None:
    state.model_turns += message.role == "assistant"
    append(state, message)


def flush_added(state: State) -> None:
    for message in state.added:
        bring_in(state, message)
    state.added.clear()


def flush_inbox(state: State) -> None:
    for note in state.inbox:
        bring_in(state, note.message)
        if note.settles:
            forget_unknown(state, note.settles)
    state.inbox.clear()


def keep_unknown(state: State, unknown_calls: tuple[UnknownOutcome, ...]) -> None:
    for unknown in unknown_calls:
        for key in (unknown.call_id, *unknown.fingerprints):
            kept = state.unknown_outcomes.get(key)
            # A relative's repeat may be settled alone, and the thread's own call must then still be known.
            is_own = kept and kept.thread == state.thread != unknown.thread
            if kept is None or not (is_own or kept.call_id == unknown.call_id):
                state.unknown_outcomes[key] = unknown


def forget_unknown(state: State, call_id: str) -> None:
    state.unknown_outcomes = {
        key: unknown for key, unknown in state.unknown_outcomes.items() if unknown.call_id != call_id
    }


def export(state: State, run: Run, exports: dict[str, Json]) -> None:
    state.working_set.update(exports)
    run.exported.update(dict.fromkeys(exports, state.seq))
