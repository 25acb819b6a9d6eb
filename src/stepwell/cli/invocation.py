"""What one command works with: its terminal, its event loop and its store."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import typer

from stepwell.api.agent import AgentSpec
from stepwell.cli.display.hints import Hints
from stepwell.cli.display.terminal import Terminal
from stepwell.cli.loop import Loop
from stepwell.errors import NotFound
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.location import StoreLocation
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.runtime.runtime import SHORT_GRACE_SECONDS

T = TypeVar("T")


@dataclass
class Process:
    """What `main` hands to every command."""

    terminal: Terminal
    loop: Loop


class Invocation:
    def __init__(self, ctx: typer.Context, store: str | None, as_json: bool, *, create: bool = False) -> None:
        process: Process = ctx.obj
        self.terminal, self.loop = process.terminal, process.loop
        self.terminal.wants_json = as_json
        self.location = StoreLocation(store)
        self.hints = Hints(None if store is None else self.location.name)
        self._may_create = create
        if not create:
            self.require_store()

    def require_store(self) -> None:
        """A file is looked for at once, before anything is asked or loaded. `do` looks for the tables."""
        self._may_create = False
        if not self.location.may_exist:
            raise self._no_store()

    def mention_a_new_store(self) -> None:
        """A limit that is set in the wrong store holds nobody back, so a slip in its path must show."""
        if not self.location.may_exist:
            self.terminal.err.line((f"There is no store at {self.location.name}, so one is made.", "yellow"))

    def _no_store(self) -> NotFound:
        kind = "URL" if self.location.is_url else "path"
        return NotFound(
            f"There is no store at {self.location.name}. Give its {kind} with --store or STEPWELL_STORE, "
            "or make one with `stepwell run APP PROMPT`."
        )

    def do(self, work: Callable[[EdgeRuntime], Awaitable[T]], agents: Sequence[AgentSpec] = ()) -> T:
        """The runtime is open only for this long, so no thread is held while a person thinks."""

        async def opened() -> T:
            async with self.location.runtime(agents) as runtime:
                if not self._may_create:
                    try:
                        await runtime.require_store()
                    except NotFound:
                        raise self._no_store() from None
                if agents:
                    await runtime.prepare_store()
                    await runtime.require_store_in_service()
                return await work(runtime)

        return self.loop.run(opened())

    @contextmanager
    def grace(self, runtime: EdgeRuntime, seconds: float) -> Iterator[None]:
        """Sets the runtime's grace just before it closes, when it is known which signal came."""
        try:
            yield
        finally:
            runtime.set_grace(min(seconds, SHORT_GRACE_SECONDS) if self.loop.is_hurried else seconds)

    def thread(self, thread: str) -> ThreadView:
        return self.do(lambda runtime: runtime.queries.thread(thread))

    def run(self, run_id: str) -> RunInfo:
        return self.do(lambda runtime: runtime.queries.run(run_id))
