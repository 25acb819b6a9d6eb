"""Server-sent events. Whatever becomes of a stream, the run goes on."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from itertools import count

import msgspec
from sse_starlette import EventSourceResponse, ServerSentEvent

from stepwell.kernel.format.values import Json
from stepwell.server import problems
from stepwell.server.limits import MAX_OPEN_STREAMS, SLOW_READER_SECONDS
from stepwell.server.problems import Problem
from stepwell.server.state import ServerState

MEDIA_TYPE = "text/event-stream"
_FRAMES_AT_ONCE = 4
"""asyncio logs a warning from the fifth write to a connection that was lost."""


def frame(data: Json, *, event: str | None = None, id: str | None = None) -> bytes:
    return text_frame(msgspec.json.encode(data).decode(), event=event, id=id)


def text_frame(data: str, *, event: str | None = None, id: str | None = None) -> bytes:
    return ServerSentEvent(data, event=event or None, id=id or None, sep="\n").encode()


def check_room(server: ServerState) -> None:
    if server.open_streams >= MAX_OPEN_STREAMS:
        raise Problem(429, f"The server has {MAX_OPEN_STREAMS:,} streams open. Try again soon.")


def respond(
    server: ServerState,
    frames: AsyncGenerator[bytes, None],
    on_problem: Callable[[Problem], bytes],
    headers: Mapping[str, str] | None = None,
) -> EventSourceResponse:
    """Check all that can be checked first: from here on an error is the last frame, made by `on_problem`."""
    check_room(server)

    async def counted() -> AsyncGenerator[bytes, None]:
        server.open_streams += 1
        sent = count(1)
        try:
            async with aclosing(frames):
                async for each in frames:
                    yield each
                    # Otherwise a long replay would hold the loop, and miss a disconnect.
                    if next(sent) % _FRAMES_AT_ONCE == 0:
                        await asyncio.sleep(0)
        except Exception as error:
            yield on_problem(problems.of(error))
        finally:
            server.open_streams -= 1

    return EventSourceResponse(counted(), headers=headers, sep="\n", send_timeout=SLOW_READER_SECONDS)
