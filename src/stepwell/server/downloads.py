"""How a file leaves the server. Anyone may have written it, so it is never served as a page."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import quote

from starlette.responses import StreamingResponse
from starlette.types import Message, Send

from stepwell.kernel.format.files import MEDIA_TYPES, UNKNOWN_TYPE
from stepwell.server import sse
from stepwell.server.limits import SLOW_READER_SECONDS
from stepwell.server.state import ServerState

_PASSIVE_TYPES = {x for x in MEDIA_TYPES.values() if x.startswith(("image/", "audio/", "video/"))}
"""A page can show or play these, and they hold no script."""
_UNSAFE_IN_A_NAME = re.compile(r"[^\w .()+,-]")
_SENT_AT_ONCE_BYTES = 65_536
"""This is small, so that a reader on a slow line is not taken for one that has stopped."""


def headers(name: str, media_type: str) -> dict[str, str]:
    name = _safe_name(name, media_type)
    plain = re.sub(r"[^ -~]", "_", name)
    return {
        "Content-Type": media_type if media_type in _PASSIVE_TYPES else UNKNOWN_TYPE,
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "Content-Security-Policy": "default-src 'none'; sandbox; frame-ancestors 'none'",
    }


def _safe_name(given: str, media_type: str) -> str:
    """It has no folder, no leading dot, and no character that a header or a file system treats specially."""
    name = _UNSAFE_IN_A_NAME.sub("_", re.split(r"[/\\]", given)[-1]).strip(" .")
    suffix = next((f".{suffix}" for suffix, kind in MEDIA_TYPES.items() if kind == media_type), "")
    return name or f"file{suffix}"


async def streamed(
    server: ServerState, name: str, size: int, pieces: AsyncIterator[bytes]
) -> StreamingResponse:
    """Its length is declared, so a client can tell when it was cut off."""
    sse.check_room(server)
    first = await anext(pieces, b"")  # This makes a store that fails an error, and not a short file.
    media_type = MEDIA_TYPES.get(name.rpartition(".")[2].lower(), UNKNOWN_TYPE)
    return _Stream(server, _sliced(first, pieces), headers(name, media_type) | {"Content-Length": str(size)})


async def _sliced(piece: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while piece:
        for start in range(0, len(piece), _SENT_AT_ONCE_BYTES):
            yield piece[start : start + _SENT_AT_ONCE_BYTES]
        piece = await anext(rest, b"")


class _Stream(StreamingResponse):
    """Like a stream of events, it counts as open, and is cut off if its reader takes nothing."""

    def __init__(self, server: ServerState, content: AsyncIterator[bytes], headers: dict[str, str]) -> None:
        super().__init__(content, headers=headers)
        self._server = server

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(SLOW_READER_SECONDS):
                await send(message)

        self._server.open_streams += 1
        try:
            with suppress(TimeoutError):
                await super().stream_response(send_in_time)
        finally:
            self._server.open_streams -= 1
