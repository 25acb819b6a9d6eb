"""The runtime as one principal may use it. Every route goes through this, so each check is written once."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Depends
from msgspec.structs import replace
from sse_starlette.sse import AppStatus
from starlette.requests import HTTPConnection
from starlette.types import Receive

from stepwell.api.agent import AgentSpec
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.pending import DECISIONS, Approve, Decision, Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import Json, digest
from stepwell.runtime.queries import PendingRow, RunInfo, ThreadInfo, ThreadView
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.access import OPERATOR, Principal, Right
from stepwell.server.limits import MAX_CLIENT_ID_CHARACTERS
from stepwell.server.problems import Problem
from stepwell.server.state import ServerState
from stepwell.server.visibility import Visibility

SLASH = "\x1f"
"""Stands for a slash in an id while a path is routed. No id can hold it."""


class Caller:
    def __init__(self, server: ServerState, principal: Principal, receive: Receive) -> None:
        self._receive = receive
        self.server, self.principal = server, principal
        self.runtime, self.queries = server.runtime, server.runtime.queries
        self.owner = None if principal is OPERATOR else principal.id
        self._awaited: dict[str, str] = {}
        """The thread of each run whose result the client waits for."""

    async def may(self, right: Right, thread: ThreadInfo | None, item: Pending | None = None) -> bool:
        return await self.server.access.allows(self.principal, right, thread, item)

    async def require(self, right: Right, thread: ThreadInfo, item: Pending | None = None) -> None:
        """Refuse with a 403. The thread is one that this principal may read."""
        if right != "read" and not await self.may(right, thread, item):
            raise Problem(403, f"{self.principal.id!r} lacks the right {right!r} on this thread.")

    def agent(self, name: str | None) -> AgentSpec[Any]:
        agents = self.server.agents
        if (found := agents.get(next(iter(agents), "") if name is None else name)) is None:
            raise Problem(404, f"There is no agent {name!r:.80}. There are: {', '.join(agents) or 'none'}.")
        return found

    # Finding things. What a principal may not read does not exist, so that no id can be probed.

    def scoped(self, chosen: str) -> str:
        """The stored id of a thread that this principal names anew."""
        check_id("A thread's id", chosen)
        if len(chosen) > MAX_CLIENT_ID_CHARACTERS or chosen in (".", ".."):  # No URL can name those two.
            raise Problem(422, f"Choose another id, of up to {MAX_CLIENT_ID_CHARACTERS} characters.")
        return chosen if self.owner is None else stored_id(self.owner, chosen)

    async def find(self, thread: str) -> ThreadView | None:
        """Find a thread by the id that this principal chose for it, or else by its stored one."""
        check_id("A thread's id", thread := thread.replace(SLASH, "/"))
        own = [stored_id(self.owner, thread)] if self.owner else []
        for name in (*own, thread):
            if view := await self.readable(name):
                return view
        return None

    async def readable(self, thread: str) -> ThreadView | None:
        """Find a thread by its stored id."""
        view = await self.queries.find_thread(thread)
        return view if view and await self.may("read", view.info) else None

    async def thread(self, thread: str, right: Right = "read") -> ThreadView:
        if (view := await self.find(thread)) is None:
            raise _absent("thread", thread.replace(SLASH, "/"))
        await self.require(right, view.info)
        return view

    async def run(self, run_id: str, right: Right = "read") -> tuple[RunInfo, ThreadView]:
        run = await self.queries.find_run(run_id := run_id.replace(SLASH, "/"))
        if run is None or (view := await self.readable(run.thread)) is None:
            raise _absent("run", run_id)
        await self.require(right, view.info)
        return run, view

    async def item(self, item_id: str) -> tuple[PendingRow, ThreadView]:
        """The item, and the thread at the root of its tree."""
        row = await self.queries.find_item(item_id)
        if row is None or (view := await self.readable(row.item.root)) is None:
            raise _absent("pending item", item_id)
        return row, view

    # Acting.

    async def await_results(self, run_ids: Collection[str]) -> None:
        """The client waits for these runs. Only one who may write in the thread counts as their caller."""
        for run_id in run_ids:
            run, view = await self.run(run_id)
            if await self.may("run", view.info):
                self._awaited[run.id] = run.thread

    def has_result(self) -> None:
        self._awaited.clear()

    def leave(self) -> None:
        """A client that goes without its result may next take back what it asked, so its runs are told."""
        while self._awaited and self.server.is_open:
            run_id, thread = self._awaited.popitem()
            self.runtime.abandon(thread, run_id)

    async def wait(self, run_id: str, seconds: float | None = None) -> None:
        """Wait for the run's result, or until the client leaves or the server begins to stop."""
        tasks: list[asyncio.Task[object]] = [
            asyncio.create_task(self.runtime.result(run_id)),
            asyncio.create_task(self._until_gone()),
            asyncio.create_task(_until_exit()),
        ]
        self.server.open_streams += 1
        try:
            await self.await_results([run_id])
            await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if tasks[0].done():
                tasks[0].result()
                self.has_result()
        finally:
            self.leave()  # This precedes the response, which the client's next message may follow at once.
            self.server.open_streams -= 1
            for task in tasks:
                task.cancel()

    async def _until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def decide(
        self, decisions: Sequence[Decision], *, dispatch_id: str | None = None, as_sent: str = ""
    ) -> str:
        """All are taken or none, each in this principal's name. Returns the id of their tree's run."""
        signed = [await self._signed(decision) for decision in decisions]
        request = RunRequest(decisions=signed, dispatch_id=dispatch_id, _as_sent=as_sent)
        return await self.runtime.submit(request)

    async def _signed(self, decision: Decision) -> Decision:
        row, view = await self.item(decision.id)
        item = row.item
        if isinstance(decision, Approve) and decision.arguments is not None:
            item = replace(item, arguments=decision.arguments)  # What is judged is what would run.
            await self.require("edit", view.info, item)
            decision = replace(decision, _exact=self.server.access.judges_items and self.owner is not None)
        await self.require(right_to(item), view.info, item)
        return replace(decision, by=self.principal.id)

    async def unseen(self, view: ThreadView | None, history: Sequence[Message]) -> list[Message]:
        """The user's messages at the end of a resent history that the journal does not have yet."""
        start = max((n + 1 for n, message in enumerate(history) if message.role != "user"), default=0)
        known = await self.queries.message_ids(view) if view and history[start:] else set()
        return [message for message in history[start:] if message.id not in known]

    # Showing.

    async def updates(self, run_id: str, after: str | None = None) -> AsyncGenerator[u.Update, None]:
        """What this principal is shown of a run, for a protocol to translate."""
        _, view = await self.run(run_id)
        visibility, presenter = await self.visibility(view.info), self.runtime.presenter(view.info.agent)
        async with aclosing(presenter.stream(self.runtime.follow(run_id, after=after))) as updates:
            async for update in updates:
                if shown := visibility.update(update):
                    yield shown

    async def decision_types(self, item: Pending, root: ThreadInfo) -> list[Json]:
        """The kinds of decision that this principal may make about an open item."""
        may = await self.may(right_to(item), root, item)
        return [kind.__struct_config__.tag for kind in DECISIONS[item.kind] if may]

    async def may_edit(self, item: Pending, root: ThreadInfo) -> bool:
        return item.kind == "approval" and bool(item.call_id) and await self.may("edit", root, item)

    async def visibility(self, thread: ThreadInfo) -> Visibility:
        inspects, approves = await self.may("inspect", thread), await self.may("approve", thread)
        return Visibility(inspects, approves, thread.agent in self.server.checked_agents)


async def _until_exit() -> None:
    """uvicorn ends its lifespan only after the last request, so that cannot tell of a shutdown."""
    while not AppStatus.should_exit:
        await asyncio.sleep(0.5)


def stored_id(owner: str, chosen: str) -> str:
    return f"{digest(owner)}.{chosen}"


def _absent(kind: str, name: str) -> Problem:
    return Problem(404, f"There is no {kind} {name!r} that you may read.")


def right_to(item: Pending) -> Right:
    return "approve" if item.kind in ("approval", "uncertain") else "answer"


def caller_of(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope["stepwell.caller"]
    return caller


async def _caller(connection: HTTPConnection) -> Caller:
    return caller_of(connection)  # FastAPI would take a thread to call a sync function.


CurrentCaller = Annotated[Caller, Depends(_caller)]
