"""Server-sent events. Whatever becomes of a stream, the run goes on."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

import msgspec
from sse_starlette import EventSourceResponse

from stepwell.kernel.format.values import Json
from stepwell.server import problems
from stepwell.server.caller import Site
from stepwell.server.limits import MAX_OPEN_STREAMS, SLOW_READER_SECONDS
from stepwell.server.problems import Problem

MEDIA_TYPE = "text/event-stream"


def frame(data: Json, *, event: str = "", id: str = "") -> bytes:
    """JSON has no raw line break, so no text in `data` can start a frame. The other two are our own."""
    head = (f"id: {id}\n" if id else "") + (f"event: {event}\n" if event else "")
    return b"%sdata: %s\n\n" % (head.encode(), msgspec.json.encode(data))


def check_room(site: Site) -> None:
    if site.open_streams >= MAX_OPEN_STREAMS:
        raise Problem(429, f"The server has {MAX_OPEN_STREAMS:,} streams open. Try again soon.")


def respond(
    site: Site,
    frames: AsyncGenerator[bytes, None],
    on_problem: Callable[[Problem], bytes],
    headers: Mapping[str, str] | None = None,
) -> EventSourceResponse:
    """Check all that can be checked first: from here on an error is the last frame, made by `on_problem`."""
    check_room(site)

    async def counted() -> AsyncGenerator[bytes, None]:
        site.open_streams += 1
        try:
            async with aclosing(frames):
                async for each in frames:
                    yield each
                    await asyncio.sleep(0)  # Or a long replay would hold the loop, and miss a disconnect.
        except Exception as error:
            yield on_problem(problems.of(error))
        finally:
            site.open_streams -= 1

    return EventSourceResponse(counted(), headers=headers, sep="\n", send_timeout=SLOW_READER_SECONDS)
