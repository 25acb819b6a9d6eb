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
from stepwell.runtime.streams.child_events import ChildEvent, Event
from stepwell.server import held_results, sse
from stepwell.server.caller import Caller
from stepwell.server.visibility import Visibility

LastEventId = Annotated[str | None, Header(description="Sent on a reconnect. It goes over `after`.")]
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "Each event's data is JSON with a `type`.", "content": {sse.MEDIA_TYPE: {}}}
}


class Viewer:
    """Shows one principal the events of a thread and of its children."""

    def __init__(self, caller: Caller, view: ThreadView, visibility: Visibility) -> None:
        self._caller, self._view, self._visibility = caller, view, visibility
        self._by_child: dict[str, Visibility] = {}

    async def show(self, event: Event) -> Json:
        """An answer or a result that was hidden until its verdict comes with a later record."""
        if isinstance(event, ChildEvent):
            return await self._of_child(event)
        if isinstance(event, r.RunStarted | r.HandedOver):
            self._visibility = self._with_checks_of(event.agent, self._visibility)
        visibility, queries, view = self._visibility, self._caller.queries, self._view
        shown = visibility.event(event)
        match event:
            case r.AnswerVerdict() if shown and not visibility.reviews:
                shown["text"] = await queries.accepted_text(view, event)
            case r.RunEnded(reason=Reason.ANSWER) if event.output_seq and visibility.hides_outputs:
                shown["output"] = plain(await queries.accepted_output(view, event))
            case r.ModelRequested() if visibility.hides_results:
                passed = await held_results.passed(queries, await queries.again(view), event)
                results = map(visibility._replace(are_results_checked=False).event, passed)
                shown["results"] = list(filter(None, results))
        return shown

    async def _of_child(self, child: ChildEvent) -> Json:
        if child.thread not in self._by_child:
            agent = (await self._caller.queries.thread(child.thread)).info.agent
            self._by_child[child.thread] = self._with_checks_of(agent, self._visibility)
        visibility = self._by_child[child.thread]
        if isinstance(child.event, r.RunEnded):
            del self._by_child[child.thread]
        inner = None if visibility.hides_results else visibility.event(child.event)
        return inner and {"type": "child_event", "thread": child.thread, "name": child.name, "event": inner}

    def _with_checks_of(self, agent: str | None, visibility: Visibility) -> Visibility:
        server = self._caller.server
        return visibility._replace(
            are_answers_checked=visibility.are_answers_checked or agent in server.checked_agents,
            are_results_checked=visibility.are_results_checked or agent in server.screened_agents,
        )


async def respond(
    caller: Caller,
    view: ThreadView,
    after: str | None,
    events: AsyncGenerator[Event, None],
    awaited: Collection[str] = (),
) -> Response:
    """`awaited` has the run that this very request started. A client that only watches awaits none."""
    await caller.queries.check_cursor(view.info.id, after)  # A bad cursor is an error, and not an event.
    viewer = Viewer(caller, view, await caller.visibility(view.info))
    await caller.await_results(awaited)

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, RunResult):
                    caller.has_result()
                if shown := await viewer.show(event):
                    yield sse.frame(shown, event=shown["type"], id=shown.get("cursor"))

    return sse.respond(caller.server, frames(), lambda problem: sse.frame(problem.body, event="problem"))
