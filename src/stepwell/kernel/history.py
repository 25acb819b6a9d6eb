"""Keeps a conversation valid to send: turns alternate, and every call has exactly one result."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from stepwell.kernel import counting, notices
from stepwell.kernel.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult
from stepwell.kernel.state import State
from stepwell.kernel.values import Value, content_digest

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
    """Of everything in the window but what stands for earlier turns."""
    for offset, turn in enumerate(state.turns):
        for index, part in enumerate(part for part in turn.parts if not isinstance(part, Reasoning)):
            if offset or index >= state.head_parts:
                yield Place(state.first_turn + offset, index, turn.role, part)


def call_id(state: State, offset: int) -> str:
    return f"{state.nonce}-c{state.call_count + offset + 1}"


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
    start = max(len(state.turns) - 1 - len(state.turns) % 2, 0) if state.has_archive else 0
    opens_with_model = bool(groups) and groups[0][0].role == "assistant"
    start = max(start, opens_with_model)
    passed = state.first_turn + start - opens_with_model
    count, matched = sum(map(len, groups[:passed])), 0
    for group, turn in zip(groups[passed:], state.turns[start:], strict=False):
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
    unanswered: list[tuple[str, str]] = []  # Their id and ours.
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
                part, gap = Text(gap + part.text), ""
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
