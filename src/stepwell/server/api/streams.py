"""Events as the API streams them. Only a record has an `id`, so `Last-Event-ID` is always a cursor."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Header
from starlette.responses import Response

from stepwell.kernel import records as r
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import ThreadView
from stepwell.runtime.streams.child_events import Event
from stepwell.server import sse
from stepwell.server.caller import Caller
from stepwell.server.visibility import Visibility

LastEventId = Annotated[str | None, Header(description="Sent on a reconnect. It goes over `after`.")]
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "Each event's data is JSON with a `type`.", "content": {sse.MEDIA_TYPE: {}}}
}


async def show(caller: Caller, visibility: Visibility, thread: str, event: Event) -> Json:
    """An answer that was hidden while it waited for a verdict comes with the record that accepts it."""
    shown = visibility.event(event)
    match event:
        case r.AnswerVerdict() if shown and not visibility.reviews:
            shown["text"] = await caller.queries.accepted_text(thread, event)
        case r.RunEnded(reason=Reason.ANSWER) if event.output_seq and visibility.hides_outputs:
            shown["output"] = plain(await caller.queries.accepted_output(thread, event))
    return shown


async def respond(
    caller: Caller,
    view: ThreadView,
    after: str | None,
    events: AsyncGenerator[Event, None],
    awaited: Collection[str] = (),
) -> Response:
    """`awaited` has the run that this very request started. A client that only watches awaits none."""
    await caller.queries.check_cursor(view.info.id, after)  # A bad cursor is an error, and not an event.
    visibility = await caller.visibility(view.info)
    await caller.await_results(awaited)

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, RunResult):
                    caller.has_result()
                if shown := await show(caller, visibility, view.info.id, event):
                    yield sse.frame(shown, event=shown["type"], id=shown.get("cursor"))

    return sse.respond(caller.server, frames(), lambda problem: sse.frame(problem.body, event="problem"))
