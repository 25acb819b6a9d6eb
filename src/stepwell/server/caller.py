"""The runtime as one principal may use it. Every route goes through this, so each check is written once."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import Depends
from msgspec.structs import replace
from sse_starlette.sse import AppStatus
from starlette.requests import HTTPConnection
from starlette.types import Receive

from stepwell.api.agent import AgentSpec
from stepwell.api.team import roster
from stepwell.kernel.core.state import State
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.pending import DECISIONS, Approve, Decision, Pending
from stepwell.kernel.format.request import Origin, RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import Json, digest
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import lookup
from stepwell.runtime.runtime import Runtime
from stepwell.runtime.streams.accepted_text import AcceptedText, AnswerFilter
from stepwell.runtime.streams.child_events import Event
from stepwell.server import submission
from stepwell.server.access import OPERATOR, Access, Principal, Right
from stepwell.server.limits import MAX_CLIENT_ID_CHARACTERS
from stepwell.server.problems import Problem
from stepwell.server.visibility import Visibility
from stepwell.stores.protocol import PendingRow, RunInfo, Store, ThreadInfo, ThreadView

SLASH = "\x1f"
"""Stands for a slash in an id while a path is routed. No id can hold it."""


@dataclass
class Site:
    """What all requests to one server share."""

    runtime: Runtime
    store: Store
    agents: Mapping[str, AgentSpec[Any]]
    """Those that a client may name. No sub-agent is among them, since it would escape its parent's rules."""
    access: Access
    client_may_set: Collection[str]
    is_open: bool = False
    open_streams: int = 0
    """With requests that wait for a result."""
    _turns: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    @cached_property
    def roster(self) -> Mapping[str, AgentSpec[Any]]:
        """With all that they can start or hand over to."""
        return roster(self.agents.values())

    def turn_at(self, thread: str) -> asyncio.Lock:
        return self._turns.setdefault(thread, asyncio.Lock())

    def require_open(self) -> None:
        if not self.is_open:
            raise Problem(
                503, "The server is not running. If it is mounted, give its `lifespan` to your app."
            )


class Caller:
    def __init__(self, site: Site, principal: Principal, receive: Receive) -> None:
        self._receive = receive
        self.site, self.principal, self.runtime, self.store = site, principal, site.runtime, site.store
        self.owner = None if principal is OPERATOR else principal.id
        self.sent: list[str] = []
        """The runs that this HTTP request has started, or has decided something of."""
        self._awaited: dict[str, str] = {}
        """The thread of each run whose result the client waits for."""

    async def may(self, right: Right, thread: ThreadInfo | None, item: Pending | None = None) -> bool:
        return await self.site.access.allows(self.principal, right, thread, item)

    async def require(self, right: Right, thread: ThreadInfo, item: Pending | None = None) -> None:
        """Of a thread that it may read."""
        if right != "read" and not await self.may(right, thread, item):
            raise Problem(403, f"{self.principal.id!r} lacks the right {right!r} on this thread.")

    def agent(self, name: str | None) -> AgentSpec[Any]:
        agents = self.site.agents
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
        """By the id that this principal chose for it, or else by its stored one."""
        check_id("A thread's id", thread := thread.replace(SLASH, "/"))
        own = [stored_id(self.owner, thread)] if self.owner else []
        for name in (*own, thread):
            if view := await self.readable(name):
                return view
        return None

    async def readable(self, thread: str) -> ThreadView | None:
        """By its stored id."""
        view = await self.store.view(thread)
        return view if view and await self.may("read", view.info) else None

    async def thread(self, thread: str, right: Right = "read") -> ThreadView:
        if (view := await self.find(thread)) is None:
            raise _absent("thread", thread.replace(SLASH, "/"))
        await self.require(right, view.info)
        return view

    async def run(self, run_id: str, right: Right = "read") -> tuple[RunInfo, ThreadView]:
        run = await lookup.find_run(self.store, run_id := run_id.replace(SLASH, "/"))
        if run is None or (view := await self.readable(run.thread)) is None:
            raise _absent("run", run_id)
        await self.require(right, view.info)
        return run, view

    async def item(self, item_id: str) -> tuple[PendingRow, ThreadView]:
        """With the root of its tree."""
        check_id("A pending item's id", item_id)
        row = await self.store.pending_row(item_id)
        if row is None or (view := await self.readable(row.item.root)) is None:
            raise _absent("pending item", item_id)
        return row, view

    async def state(self, view: ThreadView) -> State:
        return (await journal.restore(self.store, view.info.id, view.head))[0]

    async def cursor(self, view: ThreadView) -> str | None:
        """Of its last record."""
        entries = await self.store.read(view.info.id, view.head - 1, 1) if view.head else []
        return journal.cursor(entries[0]) if entries else None

    # Acting.

    async def submit(
        self, request: RunRequest, key: str | None = None, *, origin: Origin | None = None
    ) -> str:
        """Takes a request as a client gave it, and returns its run's id. A `key` makes a repeat harmless."""
        self.sent.append(run_id := await submission.submit(self, request, key, origin))
        return run_id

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
        while self._awaited and self.site.is_open:
            run_id, thread = self._awaited.popitem()
            self.runtime._host.abandon(thread, run_id)

    async def wait(self, work: Awaitable[RunResult], seconds: float | None = None) -> None:
        """For the result of what was `sent`. It stops waiting once the client, or the server, is going."""
        tasks = [
            asyncio.ensure_future(work),
            asyncio.create_task(self._until_gone()),
            asyncio.create_task(_until_exit()),
        ]
        self.site.open_streams += 1
        try:
            await self.await_results(self.sent)
            await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if tasks[0].done():
                tasks[0].result()
                self.has_result()
        finally:
            self.leave()  # Before the answer, since the client's next message may follow it at once.
            self.site.open_streams -= 1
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
        self.sent.append(run_id := await self.runtime.submit(request))
        return run_id

    async def _signed(self, decision: Decision) -> Decision:
        row, view = await self.item(decision.id)
        item = row.item
        if isinstance(decision, Approve) and decision.arguments is not None:
            item = replace(item, arguments=decision.arguments)  # What is judged is what would run.
            await self.require("edit", view.info, item)
            decision = replace(decision, _exact=self.site.access.judges_items and self.owner is not None)
        await self.require(right_to(item), view.info, item)
        return replace(decision, by=self.principal.id)

    async def unseen(self, view: ThreadView | None, history: Sequence[Message]) -> list[Message]:
        """Of a history that a client has resent, the user's messages at its end that the journal lacks."""
        start = max((n + 1 for n, message in enumerate(history) if message.role != "user"), default=0)
        known = (await self.state(view)).message_ids if view and history[start:] else set()
        return [message for message in history[start:] if message.id not in known]

    # Showing.

    async def events(
        self, run_id: str, after: str | None = None
    ) -> AsyncGenerator[Event | AcceptedText, None]:
        """A run's events for a protocol to translate. It must pass on only kinds that `Visibility` shows."""
        _, view = await self.run(run_id)
        visibility, answers = (
            await self.visibility(view.info),
            AnswerFilter(self.site.roster, view.info.agent),
        )
        async with aclosing(self.runtime.follow(run_id, after=after)) as stream:
            async for event in stream:
                for each in answers.let_out(event):
                    yield each if isinstance(each, AcceptedText) else visibility.censored(each)

    async def decision_types(self, item: Pending, root: ThreadInfo) -> list[Json]:
        """Those that this principal may make of an open item."""
        may = await self.may(right_to(item), root, item)
        return [kind.__struct_config__.tag for kind in DECISIONS[item.kind] if may]

    async def may_edit(self, item: Pending, root: ThreadInfo) -> bool:
        return item.kind == "approval" and bool(item.call_id) and await self.may("edit", root, item)

    async def visibility(self, thread: ThreadInfo) -> Visibility:
        agent = self.site.roster.get(thread.agent or "")
        has_milestones = bool(agent and agent.milestones)
        return Visibility(
            await self.may("inspect", thread), await self.may("approve", thread), has_milestones
        )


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
    return caller_of(connection)  # Async, so that FastAPI takes no thread for it.


Asker = Annotated[Caller, Depends(_caller)]
