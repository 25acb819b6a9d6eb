"""The events of a whole tree as one stream. A child's events come between its start and its end."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple

from stepwell.kernel import records as r
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Tagged
from stepwell.runtime.drive import journal
from stepwell.runtime.drive.host import Host
from stepwell.runtime.streams import events
from stepwell.runtime.streams.events import OwnEvent
from stepwell.stores.protocol import Branch, Store, ThreadView, require_undeleted

_BUFFERED_EVENTS = 64


class ChildEvent(Tagged, frozen=True, tag="child_event"):
    """An event of a thread anywhere below the one that is followed. Its cursor is that thread's."""

    thread: str
    name: str
    """The name of the child's agent, or of its tool."""
    event: OwnEvent


Event = OwnEvent | ChildEvent
"""Any event that a stream can yield."""


class Start(NamedTuple):
    thread: str
    nonce: str
    name: str
    seq: int = 0
    run_id: str | None = None
    """If given, earlier runs of the thread are passed over."""


def heads(branches: Iterable[Branch]) -> list[Start]:
    return [Start(branch.id, branch.nonce, branch.details.agent or "", branch.head) for branch in branches]


async def open_at(store: Store, thread: str, nonce: str, seq: int) -> list[Start]:
    """The children that were at work then. A cursor does not say how far they had got, so they start over."""
    state, _ = await journal.restore(store, thread, seq, nonce)
    return [_start_of(held.child) for held in (Family.of(state.run).children.values() if state.run else ())]


def _start_of(child: r.Child) -> Start:
    return Start(child.thread, child.nonce, child.target, 0, child.run_id)


async def of_thread(
    host: Host, view: ThreadView, after: str | None, *, follow: bool, children: bool, reasoning: bool
) -> AsyncGenerator[Event, None]:
    store, thread, nonce = host.store, view.info.id, view.nonce
    seq = await journal.seek(store, thread, after)
    starts = await open_at(store, thread, nonce, seq) if children else []
    own = (
        events.of_thread(host, view, seq, reasoning=reasoning) if follow else events.stored(store, view, seq)
    )
    async with aclosing(among(host, thread, nonce, own, starts) if children else own) as stream:
        async for event in stream:
            yield event


async def among(
    host: Host, thread: str, nonce: str, own: AsyncGenerator[OwnEvent, None], starts: list[Start]
) -> AsyncGenerator[Event, None]:
    merger = _Merger(host, thread, nonce)
    try:
        for start in starts:
            merger.follow(start)
        merger.spawn(merger.read_root(own))
        while (item := await merger.queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        for task in merger.tasks:
            task.cancel()
        await asyncio.gather(*merger.tasks, return_exceptions=True)


class _Merger:
    """One reader for each child at work. A slow subscriber holds up the readers, and never a run."""

    def __init__(self, host: Host, thread: str, nonce: str) -> None:
        self._host, self._thread, self._nonce = host, thread, nonce
        self.queue: asyncio.Queue[Event | Exception | None] = asyncio.Queue(_BUFFERED_EVENTS)
        self.tasks: set[asyncio.Task[None]] = set()
        self._readers: dict[str, tuple[asyncio.Future[RunResult | None], asyncio.Task[None]]] = {}

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def follow(self, start: Start) -> None:
        if start.thread not in self._readers:
            done: asyncio.Future[RunResult | None] = asyncio.get_running_loop().create_future()
            self._readers[start.thread] = done, self.spawn(self._read_child(start, done))

    async def _finish(self, thread: str) -> None:
        """Have the child's reader pass on what is stored by now, and then stop."""
        if reader := self._readers.pop(thread, None):
            if not reader[0].done():
                reader[0].set_result(None)
            await reader[1]

    async def _finish_all(self) -> None:
        while self._readers:
            await self._finish(next(iter(self._readers)))

    async def _pass(self, event: OwnEvent, shown: Event) -> None:
        if isinstance(event, r.ChildEnded):
            await self._finish(event.report.thread)
        await self.queue.put(shown)
        for child in event.children if isinstance(event, r.ChildrenSpawned) else ():
            self.follow(_start_of(child))

    async def _follow_those_at_work(self, joined: r.RequestJoined) -> None:
        """The run may have started a child while the request that joins it was on its way."""
        store, thread = self._host.store, self._thread
        seq = await journal.seek(store, thread, joined.cursor)
        for start in await open_at(store, thread, self._nonce, seq):
            self.follow(start)

    async def read_root(self, own: AsyncGenerator[OwnEvent, None]) -> None:
        try:
            async with aclosing(own):
                async for event in own:
                    if isinstance(event, RunResult):
                        await self._finish_all()
                    await self._pass(event, event)
                    if isinstance(event, r.RequestJoined):
                        await self._follow_those_at_work(event)
            await self._finish_all()
        except Exception as error:
            await self.queue.put(error)
        await self.queue.put(None)

    async def _read_child(self, start: Start, done: "asyncio.Future[RunResult | None]") -> None:
        has_begun = start.run_id is None
        try:
            async with aclosing(
                events.follow(self._host, start.thread, start.nonce, start.seq, done)
            ) as stream:
                async for event in stream:
                    has_begun = has_begun or getattr(event, "run_id", None) == start.run_id
                    if has_begun:
                        await self._pass(event, ChildEvent(start.thread, start.name, event))
                        if isinstance(event, r.RunEnded):
                            return
            # The child's end may have gone with its tree.
            await require_undeleted(self._host.store, self._thread, self._nonce)
        except Exception as error:
            await self.queue.put(error)
