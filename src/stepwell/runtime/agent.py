"""`Agent`: a declaration, with the verbs that run it without a `Runtime` of one's own."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

from typing_extensions import TypeVar

from stepwell.api.agent import AgentSpec
from stepwell.api.workflow import WorkflowSpec
from stepwell.errors import NotFound
from stepwell.kernel.format.run_result import RunResult
from stepwell.runtime import background
from stepwell.runtime.requests import RunInput, RunOptions
from stepwell.runtime.runtime import Runtime
from stepwell.runtime.streams.child_events import Event
from stepwell.stores import MEMORY, Location, locate, store_at
from stepwell.stores.protocol import Store

OutputT = TypeVar("OutputT", default=str)
ResultT = TypeVar("ResultT", default=Any)


@dataclass
class _Shared:
    """Calls that overlap share one runtime, which closes with the last of them."""

    runtime: Runtime
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_open: bool = False
    callers: int = 0


_shared: dict[tuple[int, int, object], _Shared] = {}


class Agent(AgentSpec[OutputT]):
    """A model with its instructions, tools and rules. Run it with `run`, `run_sync` or `stream`."""

    async def run(
        self, input: RunInput = None, *, store: Location = None, **options: Unpack[RunOptions]
    ) -> RunResult[OutputT]:
        """Start or resume a run, and return when it ends or waits.

        With only `thread`, this continues whatever is unfinished there, or returns the last result.

        `thread` is the thread's id. The other options are the fields of a `RunRequest`.
        """
        async with self._runtime(store) as runtime:
            return await runtime.run(input, agent=self._addressee, **options)

    def run_sync(
        self, input: RunInput = None, *, store: Location = None, **options: Unpack[RunOptions]
    ) -> RunResult[OutputT]:
        """Like `run`, for code that is not async. It also works where an event loop is running."""
        return background.run(self.run(input, store=store, **options))

    async def stream(
        self,
        input: RunInput = None,
        *,
        store: Location = None,
        children: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Event, None]:
        """Like `run`, but yields events and then the result."""
        last: list[Event] = []
        async with (
            self._runtime(store) as runtime,
            aclosing(runtime.stream(input, agent=self._addressee, children=children, **options)) as events,
        ):
            async for event in events:
                if isinstance(event, RunResult):
                    last.append(event)  # Held until all is closed, since many callers stop reading at it.
                else:
                    yield event
        for event in last:
            yield event

    @property
    def _addressee(self) -> AgentSpec[OutputT] | None:
        """The agent to send a request to.

        None means whoever has the thread now, since it may have been handed over.
        """
        return None if self.team("handoffs") else self

    @cached_property
    def _memory(self) -> Store:
        """`store=":memory:"` lasts as long as the agent, so that one call can resume another's thread."""
        return store_at(MEMORY)

    @asynccontextmanager
    async def _runtime(self, location: Location) -> AsyncIterator[Runtime]:
        place = locate(location)
        store = self._memory if place == MEMORY else store_at(place)
        key = (id(self), id(asyncio.get_running_loop()), store)
        shared = _shared.get(key) or _shared.setdefault(key, _Shared(Runtime(self, store=store)))
        shared.callers += 1
        returned = False
        try:
            async with shared.opening:
                if not shared.is_open:
                    await shared.runtime.__aenter__()
                    shared.is_open = True
            yield shared.runtime
            returned = True
        except NotFound:
            if shared.is_open:
                await store.require()  # If there is no store at all, that is what the caller needs to hear.
            raise
        finally:
            shared.callers -= 1
            if not shared.callers:
                del _shared[key]
                if shared.is_open:
                    await _close(shared.runtime, drain=returned)


class Workflow(WorkflowSpec[ResultT], Agent[ResultT]):
    """A graph of agents and tools, which runs wherever an agent does.

    `docs/guides/workflows.md` explains it.
    """


async def _close(runtime: Runtime, *, drain: bool) -> None:
    """The last caller waits for handlers and for queued requests, since nobody may come after it."""
    try:
        if drain:
            await runtime.drain()
    finally:
        await runtime.__aexit__()
