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
from stepwell.runtime.queries import PendingRow, RunInfo, ThreadInfo, ThreadView, status
from stepwell.runtime.streams.child_events import Event
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server import held_results
from stepwell.server.access import OPERATOR, Principal, Right
from stepwell.server.limits import MAX_CLIENT_ID_CHARACTERS
from stepwell.server.open_arguments import FixedArguments
from stepwell.server.problems import Problem
from stepwell.server.redaction import stand_in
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
        self._real_by_copy: dict[str, ThreadInfo] = {}
        """An aside runs on a copy of a thread, and the rights on the copy are those on that thread."""

    async def may(self, right: Right, thread: ThreadInfo | None, item: Pending | None = None) -> bool:
        thread = thread and self._real_by_copy.get(thread.id, thread)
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

    async def new_id(self, chosen: str) -> str:
        """`scoped`, for a thread that is about to be stored."""
        self.scoped(chosen)
        return self.scoped(await self.server.redaction.id(chosen))

    async def find(self, thread: str) -> ThreadView | None:
        """Find a thread by the id that this principal chose for it, or else by its stored one."""
        check_id("A thread's id", thread := thread.replace(SLASH, "/"))
        own = [stored_id(self.owner, thread)] if self.owner else []
        redacted = [self.scoped(stand_in(thread))] if self.server.redaction.is_used else []
        for name in (*own, *redacted, thread):
            if view := await self.readable(name):
                return view
        return None

    async def readable(self, thread: str) -> ThreadView | None:
        """Find a thread by its stored id."""
        if (view := await self.queries.find_thread(thread)) is None:
            return None
        if view.info.parent:
            run = await self.queries.latest_run(view)
            if run and status.is_aside(view, run):
                self._real_by_copy[thread] = (await self.queries.thread(view.info.parent)).info
            elif view.info.agent in self.server.screened_agents and not await self._reviews(view.info):
                return None  # What a child says is a result, which a guard may hold back.
        return view if await self.may("read", view.info) else None

    async def _reviews(self, thread: ThreadInfo) -> bool:
        return await self.may("inspect", thread) or await self.may("approve", thread)

    async def thread(self, thread: str, right: Right = "read") -> ThreadView:
        if (view := await self.find(thread)) is None:
            raise _absent("thread", thread.replace(SLASH, "/"))
        await self.require(right, view.info)
        return view

    async def run(self, run_id: str, right: Right = "read") -> tuple[RunInfo, ThreadView]:
        run = await self.queries.find_run(run_id := run_id.replace(SLASH, "/"))
        if run is None or (view := await self.readable(run.thread)) is None:
            raise _absent("run", run_id)
        if await self.queries.find_run(run_id) is None:  # Then the view may be of a new thread with that id.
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
            await self._require_for_edit("edit", view.info, row.item, item)
            await self._require_for_edit(right_to(item), view.info, row.item, item)
            decision = replace(decision, _exact=self.server.access.judges_items and self.owner is not None)
        else:
            await self.require(right_to(item), view.info, item)
        if isinstance(decision, Approve) and decision.always:
            await self._require_grant(decision, item, view.info)
        return replace(decision, by=self.principal.id)

    async def _require_for_edit(self, right: Right, root: ThreadInfo, old: Pending, edited: Pending) -> None:
        """The policy gets an edit unvalidated. If it takes the item as it was, the edit is at fault."""
        try:
            if await self.may(right, root, edited):
                return
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            await self.may(right, root, old)  # If this fails too, the fault is the host's.
            raise Problem(
                422,
                "The host's policy cannot read the edited arguments, so nothing was decided. Check that none "
                "is missing, and that each has its type.",
            ) from error
        await self.require(right, root, old)
        raise Problem(
            403, f"{self.principal.id!r} lacks the right {right!r} for these arguments. Nothing was decided."
        )

    async def _require_grant(self, decision: Approve, item: Pending, root: ThreadInfo) -> None:
        """The policy is shown only the arguments that the grant fixes, since the others may be anything."""
        names = {*item.arguments, *await self.queries.parameter_names(item)}
        arguments = FixedArguments(decision.matching or {}, names)
        fixed = replace(item, arguments=arguments)
        try:
            await self.require("grant", root, fixed)
            await self.require("approve", root, fixed)
            if decision.scope == "owner":
                await self.require("grant_for_owner", root, fixed)
        except Exception:
            if not arguments.missed:
                raise
        if arguments.missed:
            raise Problem(
                403,
                f"The host's policy depends on the argument {min(arguments.missed)!r}, so this grant must "
                "fix it. Add it to `matching`.",
            )

    async def unseen(self, view: ThreadView | None, history: Sequence[Message]) -> list[Message]:
        """The user's messages at the end of a resent history that the journal does not have yet."""
        start = max((n + 1 for n, message in enumerate(history) if message.role != "user"), default=0)
        known = await self.queries.message_ids(view) if view and history[start:] else set()
        return [message for message in history[start:] if message.id not in known]

    # Showing.

    async def updates(self, run_id: str, after: str | None = None) -> AsyncGenerator[u.Update, None]:
        """What this principal is shown of a run, for a protocol to translate."""
        _, view = await self.run(run_id)
        visibility, events = await self.visibility(view.info), self.runtime.follow(run_id, after=after)
        async with aclosing(self.present(events, view.info.agent, visibility)) as updates:
            async for update in updates:
                if shown := visibility.update(update):
                    yield shown

    def present(
        self, events: AsyncGenerator[Event, None], agent: str | None, visibility: Visibility
    ) -> AsyncGenerator[u.Update, None]:
        presenter = self.runtime.presenter(agent)
        if visibility.are_results_checked:
            return held_results.present(presenter, events)
        return presenter.stream(events)

    async def is_asked(self, item: Pending, root: ThreadInfo) -> bool:
        """Whether the item waits for this principal. Once it has voted, the item waits for others."""
        return self._has_a_vote_left(item) and await self.may(right_to(item), root, item)

    def _has_a_vote_left(self, item: Pending) -> bool:
        return self._may_vote(item) and self.principal.id not in item.votes

    def _may_vote(self, item: Pending) -> bool:
        return not item.quorums or any(quorum.admits(self.principal.id) for quorum in item.quorums)

    async def decision_types(self, item: Pending, root: ThreadInfo) -> list[Json]:
        """The kinds of decision that this principal may make about an open item."""
        may = await self.may(right_to(item), root, item)
        kinds = [kind for kind in DECISIONS[item.kind] if kind is not Approve or self._has_a_vote_left(item)]
        return [kind.__struct_config__.tag for kind in kinds if may]

    async def may_edit(self, item: Pending, root: ThreadInfo) -> bool:
        is_editable = item.kind == "approval" and bool(item.call_id) and self._may_vote(item)
        return is_editable and await self.may("edit", root, item)

    async def may_grant(self, item: Pending, root: ThreadInfo) -> bool:
        """Whether it may give at least the narrowest grant, which fixes every argument."""
        return item.can_be_granted and await self.is_asked(item, root) and await self.may("grant", root, item)

    async def visibility(self, thread: ThreadInfo) -> Visibility:
        inspects, approves = await self.may("inspect", thread), await self.may("approve", thread)
        checks_answers = await self.has_had(thread, self.server.checked_agents)
        checks_results = await self.has_had(thread, self.server.screened_agents)
        is_fork = checks_answers and await self.queries.is_fork(thread.id)
        return Visibility(inspects, approves, checks_answers, checks_results, is_fork)

    async def has_had(self, thread: ThreadInfo, agents: Collection[str]) -> bool:
        """A client can send its thread to another agent, which must not uncover what was held back."""
        if thread.agent in agents:
            return True
        return any([await self.runtime.runs(thread=thread.id, agent=name, limit=1) for name in agents])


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
