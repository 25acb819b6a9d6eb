"""A conversation, in a form that belongs to no provider."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Literal, overload

import msgspec

from stepwell.kernel.format.files import Attachment as Attachment
from stepwell.kernel.format.files import File as File
from stepwell.kernel.format.files import Image as Image
from stepwell.kernel.format.values import MAX_JSON_DEPTH, Json, Tagged, Value, is_too_deep

_decode_object = msgspec.json.Decoder(dict[str, Json]).decode
_FRACTION = re.compile(r"[0-9][.eE][-+]?[0-9]")


class Citation(Value, frozen=True, kw_only=True):
    """A source that the provider gave for a text. A field that it did not give is None."""

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    """The words of the source that support the text."""
    origin: str = ""
    opaque: Json = None
    """The provider's own form of it, which is sent back only to that `origin`."""

    @property
    def _plain(self) -> "Citation":
        return Citation(url=self.url, title=self.title, quote=self.quote)


class Text(Tagged, frozen=True, tag="text"):
    """The text part of a message."""

    text: str
    notice: bool = False
    """True if Stepwell wrote this for the model. Trust this flag and not the words, which anyone can type."""
    citations: tuple[Citation, ...] = ()


class ProviderBlock(Tagged, frozen=True, tag="provider_block"):
    """A call of a `ProviderTool`, or its result, or both, as the provider reported it.

    `opaque` is sent back only to the `origin` that wrote it. Any other model is sent `as_text()`.
    """

    tool: str
    text: str
    """What was asked and what came back, in a form that anyone can read."""
    origin: str = ""
    opaque: Json = None

    def as_text(self) -> str:
        """The text that stands for it when it is sent to another provider."""
        return f"[The provider's tool {self.tool}: {self.text}]\n"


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
    """The result of a tool call, as a part of the user turn that follows the call."""

    call_id: str
    text: str
    images: tuple[Attachment, ...] = ()
    """Its images and files. A model is sent a `File` only if its `accepts` method takes that file."""
    is_error: bool = False
    loaded: tuple[str, ...] = ()
    """After a search for tools, the names of those that it made available."""


Part = Text | Image | File | Reasoning | ProviderBlock | ToolCall | ToolResult


def _as_parts(parts: tuple[str | Part, ...]) -> tuple[Part, ...]:
    return tuple([Text(part) if isinstance(part, str) else part for part in parts])


class Message(Value, frozen=True):
    """One turn of the user or the assistant. Tool results come first in the user turn after their calls."""

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    id: str | None = None
    """The sender's own id, if it has one. `add_messages` never adds the same id twice."""

    @classmethod
    def user(cls, *parts: str | Part, id: str | None = None) -> "Message":
        """A user's turn, from texts, images, files or `ToolResult`s."""
        return cls("user", _as_parts(parts), id)

    @classmethod
    def assistant(cls, *parts: str | Part, id: str | None = None) -> "Message":
        """An assistant's turn, from texts or `ToolCall`s."""
        return cls("assistant", _as_parts(parts), id)

    @property
    def text(self) -> str:
        """Its text parts, joined."""
        # A model's text comes in pieces of one answer; a user turn may hold several messages.
        separator = "" if self.role == "assistant" else "\n\n"
        return separator.join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        """Its tool calls."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        """Its tool results."""
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def citations(self) -> list[Citation]:
        """The sources that the provider gave for its text."""
        return [each for part in self.parts if isinstance(part, Text) for each in part.citations]


def attachments(messages: Iterable[Message]) -> Iterator[Attachment]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolResult):
                yield from part.images
            elif isinstance(part, (Image, File)):
                yield part


def with_attachments(message: Message, change: Callable[[Attachment], Attachment | Text]) -> Message:
    """The message with each attachment changed. In a tool's result, a `Text` joins the result's own text."""

    def changed(part: Part) -> Part:
        if not (isinstance(part, ToolResult) and part.images):
            return change(part) if isinstance(part, (Image, File)) else part
        new = list(map(change, part.images))
        text = "\n".join(filter(None, [part.text, *(x.text for x in new if isinstance(x, Text))]))
        return msgspec.structs.replace(
            part, text=text, images=tuple(x for x in new if not isinstance(x, Text))
        )

    parts = tuple(map(changed, message.parts))
    return message if parts == message.parts else msgspec.structs.replace(message, parts=parts)


def without_opaque_blocks(message: Message) -> Message:
    """Provider blocks come in pairs and citations point into them, so they lose their own form together."""

    def plain(part: Part) -> Part:
        if isinstance(part, Text) and part.citations:
            return msgspec.structs.replace(part, citations=tuple(x._plain for x in part.citations))
        return ProviderBlock(part.tool, part.text) if isinstance(part, ProviderBlock) else part

    parts = tuple(map(plain, message.parts))
    return message if parts == message.parts else msgspec.structs.replace(message, parts=parts)


def with_calls_renamed(message: Message, names: Mapping[str, str]) -> Message:
    parts = [
        msgspec.structs.replace(part, name=names[part.name])
        if isinstance(part, ToolCall) and part.name in names
        else part
        for part in message.parts
    ]
    return msgspec.structs.replace(message, parts=tuple(parts))


class Transcript(Sequence[Message]):
    """A read-only sequence of a conversation's turns, made without copying them.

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
