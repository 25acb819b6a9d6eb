"""Splits a reply's bytes into events, as they arrive."""

from codecs import getincrementaldecoder
from collections.abc import Iterable
from typing import Protocol

import msgspec


class Event(msgspec.Struct, gc=False):
    type: str
    data: str


class Splitter(Protocol):
    """It is also given a reply that is not a stream, and finds no event in that."""

    @property
    def unfinished_bytes(self) -> int:
        """How much has arrived of an event that has not ended."""

    def split(self, received: bytes) -> Iterable[Event]:
        """Returns the events that these bytes complete."""


class ServerSentEvents:
    """Follows the HTML standard. `id` and `retry` are ignored, since a reply is never resumed."""

    def __init__(self) -> None:
        self.unfinished_bytes = 0
        self._decode = getincrementaldecoder("utf-8-sig")("replace").decode
        self._line: list[str] = []
        self._follows_return = False
        self._type = ""
        self._data: list[str] = []

    def split(self, received: bytes) -> list[Event]:
        self.unfinished_bytes += len(received)
        events, data = [], self._data
        for line in self._whole_lines(self._decode(received)):
            if line:
                field, _, value = line.partition(":")
                if field == "data":
                    data.append(value.removeprefix(" "))
                elif field == "event":
                    self._type = value.removeprefix(" ")
                continue
            # The standard drops an event with no data, but a bare `error` must not go unnoticed.
            if data or self._type:
                events.append(Event(self._type or "message", "\n".join(data)))
                data.clear()
            self._type, self.unfinished_bytes = "", 0
        return events

    def _whole_lines(self, text: str) -> list[str]:
        if self._follows_return and text:
            text, self._follows_return = text.removeprefix("\n"), False
        if "\r" in text:
            self._follows_return = text.endswith("\r")
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        *lines, rest = text.split("\n")
        if lines and self._line:
            lines[0] = "".join([*self._line, lines[0]])
            self._line.clear()
        if rest:
            self._line.append(rest)
        return lines
