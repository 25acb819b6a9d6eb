"""Leaves out of a request the thinking and images that the server has refused.

History cannot be changed, so one refused block would otherwise fail every later request of its thread.
Only the server can tell that an image is corrupt or its link dead, or that a signature no longer holds
because the instructions, the tools or an earlier turn have changed.
"""

import re
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from stepwell.kernel.format.messages import Image, Message, Part, Reasoning, Text, ToolResult
from stepwell.models.anthropic.turns import encode_turn
from stepwell.models.protocol import ModelError
from stepwell.models.wire.encoding import EncodedTurns
from stepwell.models.wire.faults import ServerError

MAX_REMEMBERED_REFUSALS = 10_000

Refused = dict[int, list[int]]
"""Maps the hash of a refused conversation to the indexes of the turns that had to be stripped.

The key is the whole conversation and not one turn, because the same turn may be acceptable in another thread.
"""

_THINKING = re.compile(r"signature|thinking`? block|redacted_thinking|server_tool_use", re.I)
_IMAGE = re.compile(r"\bimage|media_(download|processing)_failed|unable to download|https urls", re.I)
_PATH = re.compile(r"messages\.(\d{1,6})\.content")
_LEFT_OUT = "(an image that the server refused)"


def _stripped(turn: Message) -> Message:
    """Returns the turn without its reasoning, and with a note in place of each image."""
    parts: list[Part] = []
    for part in turn.parts:
        if isinstance(part, ToolResult) and part.images:
            parts.append(replace(part, text=f"{part.text}\n{_LEFT_OUT}".lstrip(), images=()))
        elif not isinstance(part, Reasoning):
            parts.append(Text(_LEFT_OUT) if isinstance(part, Image) and turn.role == "user" else part)
    return Message(turn.role, tuple(parts))


_whole_turns = EncodedTurns(encode_turn)
_stripped_turns: EncodedTurns[Message, str] = EncodedTurns(
    lambda turn, origin: encode_turn(_stripped(turn), origin)
)


class Outgoing:
    """The encoded turns of one call. `refused` is shared between calls, and remembers what they learned."""

    def __init__(self, messages: Sequence[Message], origin: str, refused: Refused) -> None:
        self._messages = messages
        self._origin = origin
        self._refused = refused
        self._whole = _whole_turns.encode(messages, origin)
        self._stripped_indexes: list[int] = []
        self._has_guessed_an_image = False
        self.left_out: set[str] = set()
        self.turns = list(self._whole)
        for conversation in self._prefix_hashes() if refused else ():
            for index in refused.get(conversation, ()):
                self.turns[index] = self._stripped(index)

    def leave_out(self, error: ModelError) -> bool:
        """Takes out what the error blames, and returns whether there was anything to take out."""
        cause = error.__context__
        if not (error.fault.kind == "fatal" and isinstance(cause, ServerError) and cause.status == 400):
            return False
        # All thinking must go, because each signature covers the thinking before it.
        if _THINKING.search(cause.body) and (blamed := self._strippable("assistant")):
            self.left_out.add("earlier thinking")
        elif _IMAGE.search(cause.body) and (blamed := self._strippable("user")):
            self.left_out.add("an image")
            named = {int(index) for index in _PATH.findall(cause.body)}.intersection(blamed)
            # Unless the error names a turn, the newest image is tried first, since the server has accepted
            # the others before.
            if not self._has_guessed_an_image:
                blamed = sorted(named) or blamed[-1:]
            self._has_guessed_an_image = True
        else:
            return False
        for index in blamed:
            self.turns[index] = self._stripped(index)
        self._stripped_indexes += blamed
        return True

    def accepted(self) -> None:
        """Remembers that leaving these parts out worked, so that later requests leave them out from the
        start.
        """
        if self._stripped_indexes:
            if len(self._refused) >= MAX_REMEMBERED_REFUSALS:
                self._refused.clear()
            self._refused.setdefault(self._prefix_hashes()[-1], []).extend(self._stripped_indexes)

    def _prefix_hashes(self) -> list[int]:
        """Returns the hash of the conversation up to each turn.

        This is cheap, since bytes cache their own hash.
        """
        return list(accumulate(self._whole, lambda before, turn: hash((before, turn)), initial=0))

    def _strippable(self, role: str) -> list[int]:
        indexes = [index for index, turn in enumerate(self._messages) if turn.role == role]
        return [index for index in indexes if self._stripped(index) != self.turns[index]]

    def _stripped(self, index: int) -> bytes:
        return _stripped_turns.encode([self._messages[index]], self._origin)[0]
