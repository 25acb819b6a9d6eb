"""`EdgeRuntime`: a runtime with the few more things that the command and the server need of it."""

from functools import cached_property

from stepwell.kernel.format.request import RunRequest
from stepwell.runtime.maintenance import exporting, importing, rewinding
from stepwell.runtime.queries.reader import Queries
from stepwell.runtime.runtime import Runtime
from stepwell.runtime.streams.presentation.accepted_text import AcceptedText
from stepwell.runtime.streams.presentation.presenter import Presenter


class EdgeRuntime(Runtime):
    """Nothing that this class adds is public."""

    @cached_property
    def queries(self) -> Queries:
        return Queries(self._store)

    def presenter(self, agent: str | None) -> Presenter:
        """`agent` is the one at work on the thread when the events begin."""
        return Presenter(AcceptedText(self._agents, agent))

    async def submit_within(self, request: RunRequest, max_queued: int) -> str:
        """`submit`, which raises `ThreadBusy` if the thread has this many requests queued."""
        return (await self._send(request, None, {}, None, max_queued)).run_id

    async def rewind(self, thread: str, run_id: str) -> None:
        """Drop that run and all after it from the conversation.

        Calls with effects then ask before they repeat.
        """
        async with self._host.sending_to(thread):
            await rewinding.rewind(self._host, thread, run_id)

    async def upload(
        self, thread: str, path: str, data: bytes, *, agent: str | None = None, owner: str | None = None
    ) -> str:
        """Put a file in the thread's workspace, and return its path there. The model is told.

        If `agent` is given and there is no such thread, one is made for that agent and this `owner`.
        """
        from stepwell.runtime.maintenance import uploading

        async with self._host.sending_to(thread):
            return await uploading.upload(self._host, thread, path, data, agent, owner)

    def abandon(self, thread: str, run_id: str) -> None:
        """Record that the caller of this run has stopped waiting for it."""
        self._host.abandon(thread, run_id)

    async def import_with_report(self, lines: importing.Lines, moved: bool | None) -> importing.Imported:
        return await importing.import_(self._store, lines, moved)

    async def prepare_store(self) -> None:
        """Make or upgrade the store now, and not at its first write."""
        await self._store.prepare()

    async def require_store(self) -> None:
        """Raise `NotFound` if the store has not been made."""
        await self._store.require()

    async def require_store_in_service(self) -> None:
        """Raise `StoreMoved` if the store has been retired."""
        await exporting.require_in_service(self._store)

    async def ping_store(self) -> None:
        await self._store.held("")
