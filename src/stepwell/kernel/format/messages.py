"""A conversation, in a form that belongs to no provider."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Literal, overload

import msgspec

from stepwell.kernel.format.values import MAX_JSON_DEPTH, Json, Tagged, Value, is_too_deep

_decode_object = msgspec.json.Decoder(dict[str, Json]).decode
_FRACTION = re.compile(r"[0-9][.eE][-+]?[0-9]")


class Text(Tagged, frozen=True, tag="text"):
    text: str
    notice: bool = False
    """Whether Stepwell wrote this for the model. The words cannot tell, since anyone can type a notice."""


class Image(Tagged, frozen=True, tag="image"):
    url: str
    """An `https:` address, or a `data:` URL that holds the image itself."""


class Reasoning(Tagged, frozen=True, tag="reasoning"):
    """What a model thought before it spoke. It is sent back only to the `origin` that wrote it."""

    text: str
    origin: str = ""
    opaque: Json = None


class ToolCall(Tagged, frozen=True, tag="tool_call"):
    """A call as the model wrote it: `arguments` is text, and may not be JSON at all.

    The kernel replaces `id` with one of its own, since providers send blank and repeated ones.
    """

    id: str
    name: str
    arguments: str = "{}"
    origin: str = ""
    opaque: Json = None


class ToolResult(Tagged, frozen=True, tag="tool_result"):
    call_id: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


Part = Text | Image | Reasoning | ToolCall | ToolResult


def _as_parts(parts: tuple[str | Part, ...]) -> tuple[Part, ...]:
    return tuple([Text(part) if isinstance(part, str) else part for part in parts])


class Message(Value, frozen=True):
    """One side's turn. Tool results open the user turn that follows their calls."""

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    id: str | None = None
    """The sender's own id, if it has one. `add_messages` never adds the same id twice."""

    @classmethod
    def user(cls, *parts: str | Part, id: str | None = None) -> "Message":
        return cls("user", _as_parts(parts), id)

    @classmethod
    def assistant(cls, *parts: str | Part, id: str | None = None) -> "Message":
        return cls("assistant", _as_parts(parts), id)

    @property
    def text(self) -> str:
        # A model's text comes in pieces of one answer; a user turn may hold several messages.
        separator = "" if self.role == "assistant" else "\n\n"
        return separator.join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


def with_calls_renamed(message: Message, names: Mapping[str, str]) -> Message:
    parts = [
        msgspec.structs.replace(part, name=names[part.name])
        if isinstance(part, ToolCall) and part.name in names
        else part
        for part in message.parts
    ]
    return msgspec.structs.replace(message, parts=tuple(parts))


class Transcript(Sequence[Message]):
    """An unchanging view of a list of turns, made without copying it.

    The list may grow and its last turn may be replaced; earlier turns stay the same objects.
    """

    __slots__ = ("_last", "_settled", "_turns")

    def __init__(self, turns: Sequence[Message]) -> None:
        self._turns = turns
        self._settled = max(len(turns) - 1, 0)
        self._last = turns[-1:]

    def __len__(self) -> int:
        return self._settled + len(self._last)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = range(len(self))[index]
        return self._turns[position] if position < self._settled else self._last[0]

    def __iter__(self) -> Iterator[Message]:
        return chain(islice(self._turns, self._settled), self._last)

    def __reversed__(self) -> Iterator[Message]:
        return chain(self._last, map(self._turns.__getitem__, range(self._settled - 1, -1, -1)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Transcript({list(self)!r})"


def parse_arguments(text: str) -> dict[str, Json]:
    """Read a call's arguments. Blank means none. Raises ValueError, in words for the model."""
    try:
        arguments = _decode_object(text.strip() or "{}")
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"the arguments are not a JSON object ({error})") from None
    if len(text) > 2 * MAX_JSON_DEPTH and is_too_deep(arguments):
        raise ValueError(f"the arguments are nested more than {MAX_JSON_DEPTH} deep")
    return arguments


def with_fractions(text: str) -> str:
    """The JSON text itself if reading it may round a number or drop its trailing zeros, and else nothing."""
    return text if _FRACTION.search(text) else ""
