"""Server-sent events, parsed as the HTML standard says: any split of the bytes gives the same events."""

from collections.abc import Iterator
from typing import NamedTuple

MAX_EVENT_BYTES = 16 * 1024 * 1024
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class Event(NamedTuple):
    type: str
    data: str


class EventTooLarge(Exception):
    pass


class EventParser:
    """`id` and `retry` are ignored, since a model's stream cannot be resumed.

    An event that the end of the stream cuts off is never given out.
    """

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._line = bytearray()
        self._at_start = True
        self._after_carriage_return = False
        self._type = b""
        self._data: list[bytearray] = []
        self._data_bytes = 0

    def feed(self, received: bytes) -> Iterator[Event]:
        # Unlike `str.splitlines`, this splits at CR, LF and CRLF only.
        for piece in received.splitlines(keepends=True):
            ends_split_pair = self._after_carriage_return and piece == b"\n"
            self._after_carriage_return = piece.endswith(b"\r")
            if ends_split_pair:
                continue
            content = piece.rstrip(b"\r\n")
            self._line += content
            if self._data_bytes + len(self._line) > self._max_event_bytes:
                raise EventTooLarge(f"an event of more than {self._max_event_bytes:,} bytes")
            if len(content) < len(piece) and (event := self._end_line()):
                yield event

    def _end_line(self) -> Event | None:
        line, self._line = self._line, bytearray()
        if self._at_start:
            line, self._at_start = line.removeprefix(_BYTE_ORDER_MARK), False
        if not line:
            return self._end_event()
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
            self._data_bytes += len(line)
        elif field == b"event":
            self._type = bytes(value.removeprefix(b" "))
        return None

    def _end_event(self) -> Event | None:
        kind, data = self._type, self._data
        self._type, self._data, self._data_bytes = b"", [], 0
        if not data:
            return None
        return Event(kind.decode(errors="replace") or "message", b"\n".join(data).decode(errors="replace"))
