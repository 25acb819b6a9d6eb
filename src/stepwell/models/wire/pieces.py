"""Collects one part of a reply as it streams, so that the deltas add up to exactly what is stored."""

import json

from stepwell.kernel.format.model import Channel, Delta
from stepwell.kernel.format.values import clean
from stepwell.models.protocol import OnDelta


class Pieces:
    """The pieces of a reply's text, of its reasoning, or of one call's arguments."""

    def __init__(self, on_delta: OnDelta, channel: Channel = "text", call: int = 0, tool: str = "") -> None:
        self.tool = tool
        self._on_delta = on_delta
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
        piece, self._half_character = self._half_character + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._half_character = piece[:-1], piece[-1]
        self._emit(piece)

    def end(self) -> str:
        """Passes on whatever was held back, and returns the whole part. Blank arguments become `{}`."""
        piece, self._half_character = self._half_character, ""
        self._emit(piece)
        if self._channel == "arguments" and not self.so_far.strip():
            self._emit("{}")
        return self.so_far

    def _emit(self, piece: str) -> None:
        if piece:
            piece = clean(piece)
            self._pieces.append(piece)
            is_text = self._channel == "text"
            self._on_delta(piece if is_text else Delta(piece, self._channel, self._call, clean(self.tool)))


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
