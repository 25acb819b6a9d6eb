"""`EdgeRuntime`: a runtime with the few more things that the command and the server need of it."""

from collections.abc import AsyncGenerator
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from stepwell.errors import ThreadBusy, missing_extra
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.versions import FileChange
from stepwell.runtime.intake import Sender, within_caps
from stepwell.runtime.maintenance import exporting, history, importing, rewinding, workspaces
from stepwell.runtime.owners import usage
from stepwell.runtime.queries import searching
from stepwell.runtime.queries.reader import Queries
from stepwell.runtime.runtime import Runtime
from stepwell.runtime.schedules import ticking
from stepwell.runtime.streams import child_events
from stepwell.runtime.streams.presentation.accepted_text import AcceptedText
from stepwell.runtime.streams.presentation.presenter import Presenter
from stepwell.stores.protocol import Caps, Rescheduled, Schedule, ThreadView

if TYPE_CHECKING:
    from stepwell.runtime.telemetry.prometheus import Page
    from stepwell.workspace import Files

SERVICE_GRACE_SECONDS = 25
"""A worker's and a server's default. Kubernetes, ECS and gunicorn kill a process 30 seconds after SIGTERM."""


class EdgeRuntime(Runtime):
    """Nothing that this class adds is public."""

    @cached_property
    def queries(self) -> Queries:
        return Queries(self._store)

    @property
    def holder(self) -> str:
        """The id under which this runtime holds threads."""
        return self._host.holder

    def set_grace(self, seconds: float) -> None:
        self._grace_seconds = seconds

    def metrics_page(self) -> "Page":
        try:
            from stepwell.runtime.telemetry.prometheus import Page
        except ModuleNotFoundError as error:
            raise missing_extra("server", error) from None
        return Page(self._store)

    def presenter(self, agent: str | None) -> Presenter:
        """`agent` is the one at work on the thread when the events begin."""
        return Presenter(AcceptedText(self._agents, agent))

    async def submit_within(
        self, request: RunRequest, max_queued: int, caps: Caps, must_exist: bool = False
    ) -> str:
        """`submit`, which raises `ThreadBusy` if the thread has this many requests queued.

        `caps` hold for the owner where the store has none.
        """
        sender = Sender(False, max_queued, caps, must_exist=must_exist)
        return (await self._send(request, None, {}, None, sender)).run_id

    async def fork_within(self, thread: str, at: str | None, new_thread: str | None, caps: Caps) -> str:
        """`fork`, which counts against the owner's caps."""
        with within_caps():
            return await history.fork(self._store, thread, at, new_thread, caps)

    async def run_schedule_for(
        self, schedule: Schedule, by: str | None, max_queued: int | None = None, caps: Caps | None = None
    ) -> str:
        """`run_schedule`, only if it is still as it was read. The limits are those of `submit_within`."""
        sender = Sender(False, max_queued, caps or Caps())
        try:
            return await ticking.start(self._host, schedule, schedule, sender, by)
        except Rescheduled:
            raise ThreadBusy("The schedule has just changed, so nothing was started. Try again.") from None

    async def start(self, request: RunRequest) -> str:
        """`submit`, but the run is taken up here, ahead of any worker."""
        with self._host.callers.visit() as visit:
            return (await self._send(request, None, {}, visit)).run_id

    def events_of(
        self, view: ThreadView, after: str | None, *, children: bool, reasoning: bool
    ) -> AsyncGenerator[child_events.Event, None]:
        """`events` of the thread that was viewed. With `reasoning`, also its model's, as that arrives."""
        return child_events.of_thread(
            self._host, view, after, follow=True, children=children, reasoning=reasoning
        )

    async def rewind(self, thread: str, run_id: str) -> None:
        """Drop that run and all after it from the conversation.

        Calls with effects then ask before they repeat.
        """
        async with self._host.sending_to(thread):
            await rewinding.rewind(self._host, thread, run_id)

    async def upload(
        self,
        thread: str,
        path: str,
        data: bytes,
        *,
        agent: str | None = None,
        owner: str | None = None,
        caps: Caps | None = None,
    ) -> str:
        """Put a file in the thread's workspace, and return its path there. The model is told.

        If `agent` is given and there is no such thread, one is made for that agent and this `owner`. That
        counts against the owner's caps, and `caps` hold where the store has none.
        """
        from stepwell.runtime.maintenance import uploading

        async with self._host.sending_to(thread):
            with within_caps():
                capped = replace(caps or Caps(), owner=owner)
                return await uploading.upload(self._host, thread, path, data, agent, capped)

    async def files_after(self, change: FileChange) -> "Files":
        """The files as a call left them, with those that it found as their source. No journal is read."""
        return await workspaces.files_after(self._store, change)

    def abandon(self, thread: str, run_id: str) -> None:
        """Record that the caller of this run has stopped waiting for it."""
        self._host.abandon(thread, run_id)

    async def import_with_report(self, lines: importing.Lines, moved: bool | None) -> importing.Imported:
        return await importing.import_(self._store, lines, moved)

    async def prepare_store(self) -> None:
        """Make or upgrade the store now, and not at its first write."""
        await self._store.prepare()

    async def backfill_usage(self) -> None:
        """Count the usage of older and imported threads now, and not at the first report."""
        await usage.backfill(self._store)

    async def backfill_search(self) -> None:
        """Index older and imported threads now, and not at the first search."""
        await searching.catch_up(self._store)

    async def require_store(self) -> None:
        """Raise `NotFound` if the store has not been made."""
        await self._store.require()

    async def require_store_in_service(self) -> None:
        """Raise `StoreMoved` if the store has been retired."""
        await exporting.require_in_service(self._store)

    async def ping_store(self) -> None:
        await self._store.held("")
