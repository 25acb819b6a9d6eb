"""The store that a command works on."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import typer

from stepwell.api.agent import AgentSpec
from stepwell.cli.display import tree
from stepwell.cli.display.hints import Hints
from stepwell.cli.display.terminal import Terminal
from stepwell.cli.loop import Loop
from stepwell.credentials import without_password
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.core.state import State
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.inputs import MailItem
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.maintenance import exporting
from stepwell.runtime.queries import lookup
from stepwell.runtime.runtime import Runtime
from stepwell.stores import MEMORY, is_url, locate, store_at
from stepwell.stores.protocol import RunInfo, ThreadView

T = TypeVar("T")
_FOR_POSTGRES = re.compile(r"^postgres(ql)?:|(^|\s)(host|dbname|password) ?=")


@dataclass
class Process:
    """What `main` hands to every command."""

    terminal: Terminal
    loop: Loop


class StoreLocation:
    def __init__(self, ctx: typer.Context, store: str | None, as_json: bool, *, create: bool = False) -> None:
        process: Process = ctx.obj
        self.terminal, self.loop = process.terminal, process.loop
        self.terminal.wants_json = as_json
        location = str(locate(store))
        if not is_url(location) and _FOR_POSTGRES.search(location):  # It would become a file's name.
            raise UsageError("The store is not a URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
        self.store = store_at(location)
        self.name = without_password(location) if is_url(location) else location
        self.is_durable = location != MEMORY
        self.path = Path(location).expanduser() if self.is_durable and not is_url(location) else None
        self.hints = Hints(None if store is None else self.name)
        self._is_url, self._may_create = is_url(location), create
        if not create:
            self.require_store()

    def require_store(self) -> None:
        """A file is looked for at once, before anything is asked or loaded. `do` looks for the tables."""
        self._may_create = False
        if not (self._is_url or (self.path and self.path.exists() and self.path.stat().st_size)):
            raise self._no_store()

    def _no_store(self) -> NotFound:
        return NotFound(
            f"There is no store at {self.name}. Give its {'URL' if self._is_url else 'path'} with --store or "
            "STEPWELL_STORE, or make one with `stepwell run APP PROMPT`."
        )

    def do(self, work: Callable[[Runtime], Awaitable[T]], agents: Sequence[AgentSpec] = ()) -> T:
        """The runtime is open only for this long, so no thread is held while a person thinks."""

        async def opened() -> T:
            async with Runtime(agents, store=self.store) as runtime:
                if not self._may_create:
                    try:
                        await self.store.require()
                    except NotFound:
                        raise self._no_store() from None
                if agents:
                    await self.store.prepare()
                    await exporting.require_in_service(self.store)
                return await work(runtime)

        return self.loop.run(opened())

    def new_thread_id(self) -> str:
        """Made here, so that it can be printed before the run starts."""
        return lookup.new_id(self.store.clock, "thread")

    # Reads that `Runtime` has no verb for. They work inside `do`.

    async def view(self, thread: str) -> ThreadView:
        return await lookup.thread(self.store, thread)

    async def run(self, run_id: str) -> RunInfo:
        return await lookup.run(self.store, run_id)

    async def latest_run(self, thread: str) -> RunInfo | None:
        return await lookup.latest_run(self.store, await self.view(thread))

    async def item(self, item_id: str) -> Pending:
        check_id("A pending item's id", item_id)
        return (await lookup.pending(self.store, item_id)).item

    async def state(self, thread: str) -> State:
        return (await journal.restore(self.store, thread, (await self.view(thread)).head))[0]

    async def tree(self, view: ThreadView, *, full: bool) -> tree.Tree:
        return await tree.read(self.store, view, full=full)

    async def signals(self, thread: str) -> list[tuple[str, str]]:
        """The threads and names of the events that nodes wait for, anywhere in its tree."""
        view = await self.view(thread)
        standings = {thread: view.standing} | {branch.id: branch.standing for branch in view.branches}
        return [(key, name) for key, stands in standings.items() for name in stands.events]

    async def mail(self, thread: str) -> list[MailItem]:
        return mailbox.read(thread, await self.store.mail(thread))
