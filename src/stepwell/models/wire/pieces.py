"""Collects one part of a reply as it streams, so that the deltas add up to exactly what is stored."""

import json
from typing import Self

from stepwell.kernel.format.model import Channel, Delta
from stepwell.kernel.format.values import clean
from stepwell.models.protocol import OnDelta

_Part = tuple[Channel, int, str]
"""A channel and, for arguments, the call's number and its tool."""
_TEXT: _Part = ("text", 0, "")


class Deltas:
    """Passes on a reply's deltas. Within a `with` block, neighbours of the same part are joined into one."""

    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._is_joining = False
        self._part: _Part = _TEXT
        self._held: list[str] = []
        self.count = 0
        """How many were added since the latest block began."""

    def __enter__(self) -> Self:
        self._is_joining, self.count = True, 0
        return self

    def __exit__(self, *_: object) -> None:
        self._is_joining = False
        self._pass_on()

    def add(self, piece: str, part: _Part) -> None:
        if part != self._part:
            self._pass_on()
            self._part = part
        self._held.append(piece)
        self.count += 1
        if not self._is_joining:
            self._pass_on()

    def _pass_on(self) -> None:
        if self._held:
            text = "".join(self._held)
            self._held.clear()
            channel, call, tool = self._part
            self._on_delta(text if channel == "text" else Delta(text, channel, call, clean(tool)))


class Pieces:
    """The pieces of a reply's text, of its reasoning, or of one call's arguments.

    Without `deltas`, they are only collected.
    """

    def __init__(
        self, deltas: Deltas | None, channel: Channel = "text", call: int = 0, tool: str = ""
    ) -> None:
        self.tool = tool
        self._deltas = deltas
        self._channel: Channel = channel
        self._call = call
        self._pieces: list[str] = []
        self._half_character = ""

    def __bool__(self) -> bool:
        return bool(self._pieces or self._half_character)

    @property
    def so_far(self) -> str:
        return "".join(self._pieces)

    def add(self, piece: str) -> None:
        # Servers that count in UTF-16 can split a character between two pieces.
        if self._half_character or not piece.isascii():
            piece, self._half_character = self._half_character + piece, ""
            if "\ud800" <= piece[-1:] <= "\udbff":
                piece, self._half_character = piece[:-1], piece[-1]
            piece = clean(piece)
        self._emit(piece)

    def end(self) -> str:
        """Passes on whatever was held back, and returns the whole part. Blank arguments become `{}`."""
        piece, self._half_character = self._half_character, ""
        self._emit(clean(piece))
        if self._channel == "arguments" and not self.so_far.strip():
            self._emit("{}")
        return self.so_far

    def _emit(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            if self._deltas:
                self._deltas.add(piece, (self._channel, self._call, self.tool))


def ends_early(arguments: str, at_token_limit: bool) -> bool:
    """Says whether a call's arguments were cut off, whatever reason the server gave for stopping."""
    arguments = arguments.strip()
    if not arguments:
        return at_token_limit
    try:
        json.loads(arguments)
    except json.JSONDecodeError as error:
        return at_token_limit or error.pos >= len(arguments) or error.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        pass
    return False
