"""`Runtime`: a store, some agents, and every verb on their threads."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import aclosing
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from stepwell.api import team
from stepwell.api.agent import AgentSpec
from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.features.workflows.requests import MAX_WAITING_EVENTS, has_room_for_signal
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.graph import MAX_VALUE_BYTES
from stepwell.kernel.format.pending import Pending, PendingKind
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.status import ThreadStatus
from stepwell.kernel.format.validation import check_id, check_json, check_value
from stepwell.kernel.inputs import Cancel, Signalled
from stepwell.memory.host import ScopeMemory
from stepwell.runtime import intake, worker
from stepwell.runtime.drive.callers import Visit
from stepwell.runtime.drive.host import Host
from stepwell.runtime.inbox import InboxReceiver
from stepwell.runtime.maintenance import erasing, exporting, grants, history, importing, removal, workspaces
from stepwell.runtime.maintenance.retention import Retention, seconds_of
from stepwell.runtime.owners.verbs import OwnerVerbs, Time, as_seconds
from stepwell.runtime.performers import redacting
from stepwell.runtime.performers.tools.execution import inside_tool, keep
from stepwell.runtime.queries import lookup, results, searching, snapshots
from stepwell.runtime.queries.listing import Bookmarks, ItemFilter, Lister, Listing, ThreadOrder, ThreadTest
from stepwell.runtime.queries.snapshots import ThreadContextSnapshot
from stepwell.runtime.requests import RunInput, RunOptions, as_request
from stepwell.runtime.schedules.verbs import ScheduleVerbs
from stepwell.runtime.streams import child_events, events
from stepwell.runtime.streams.child_events import Event
from stepwell.stores import Location, store_at
from stepwell.stores.protocol import RunFilter, RunInfo, RunStatus, ThreadFilter, ThreadInfo

if TYPE_CHECKING:
    from stepwell.workspace import Files

SHORT_GRACE_SECONDS = 5.0


class RunQuery(TypedDict, total=False):
    id: str | None
    thread: str | None
    status: RunStatus | None
    agent: str | None
    parent_run_id: str | None
    parent_thread_id: str | None
    dispatch_id: str | None
    session_id: str | None
    transport_request_id: str | None
    owner: str | None
    is_root: bool | None


class Runtime(OwnerVerbs, ScheduleVerbs):
    """Runs agents on one store, and reads and manages that store's threads.

    Use it as `async with Runtime(agents, store=...) as runtime`. The first agent is the default.

    On leaving, running tools get `grace_seconds` to finish, and unfinished runs stay in the store.
    """

    def __init__(
        self,
        agents: AgentSpec | Iterable[AgentSpec] = (),
        *,
        store: Location = None,
        grace_seconds: float = SHORT_GRACE_SECONDS,
    ) -> None:
        given = list(agents) if isinstance(agents, Iterable) else [agents]
        for agent in given:
            if not isinstance(agent, AgentSpec):
                raise UsageError(f"{agent!r} is not an Agent. Give a list of agents.")
        self._agents = team.roster(given)
        self._store, self._grace_seconds = store_at(store), grace_seconds
        self._open: Host | None = None
        self._bookmarks: Bookmarks = OrderedDict()

    async def __aenter__(self) -> Self:
        if self._open:
            raise UsageError("This runtime is open already. Enter it once, and share it.")
        await self._store.open()
        try:
            self._open = Host(self._store, await self._store.join(), self._agents)
        except BaseException:
            await self._store.close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        # The shield keeps a second cancel from letting go of threads whose tools are still running.
        await asyncio.shield(keep(asyncio.create_task(self._close(self._host))))

    async def _close(self, host: Host) -> None:
        grace_seconds = self._grace_seconds
        if not any(session.in_flight.has_effects for session in host.sessions.values()):
            grace_seconds = min(grace_seconds, SHORT_GRACE_SECONDS)  # All else is safe to do again.
        with self._store.closing(grace_seconds):
            try:
                await host.close(grace_seconds)
            finally:
                self._open = None
                await self._store.close()

    async def _require_store(self) -> None:
        """An empty listing would hide a mistyped name. A runtime with agents may yet make its store."""
        if not self._agents:
            await self._host.store.require()

    @property
    def _host(self) -> Host:
        if self._open is None:
            raise UsageError("This runtime is not open. Use it as `async with Runtime(...) as runtime`.")
        if asyncio._get_running_loop() not in (None, self._open.loop):
            raise UsageError(
                "A runtime belongs to the event loop that opened it. From another thread, use "
                "`asyncio.run_coroutine_threadsafe`, or `agent.run_sync`."
            )
        return self._open

    # Running.

    async def run(
        self, input: RunInput = None, *, agent: AgentSpec | str | None = None, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Start or resume a run, and return when it ends or waits. If the caller stops, the run goes on."""
        with self._host.callers.visit(self._host.abandon) as visit:
            ticket = await self._send(input, agent, options, visit)
            return await results.wait(self._host, ticket.thread, ticket.run_id, is_fresh=ticket.is_fresh)

    async def stream(
        self,
        input: RunInput = None,
        *,
        agent: AgentSpec | str | None = None,
        children: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Event, None]:
        """Like `run`, but yields events and then the result. With `children`, it yields `ChildEvent`s too."""
        host = self._host
        with host.callers.visit(host.abandon) as visit:
            ticket = await self._send(input, agent, options, visit)
            own = events.of_run(host, ticket)
            starts = child_events.heads(ticket.branches)
            source = child_events.among(host, ticket.thread, ticket.nonce, own, starts) if children else own
            async with aclosing(source) as stream:
                async for event in stream:
                    visit.is_answered = isinstance(event, RunResult)
                    yield event

    async def submit(
        self, input: RunInput = None, *, agent: AgentSpec | str | None = None, **options: Unpack[RunOptions]
    ) -> str:
        """Store a request, and return its run's id. A worker, or `result`, then runs it."""
        return (await self._send(input, agent, options, None)).run_id

    async def _send(
        self,
        input: RunInput,
        agent: AgentSpec | str | None,
        options: Mapping[str, Any],
        visit: Visit | None,
        sender: intake.Sender | None = None,
    ) -> intake.Ticket:
        """With a `visit`, the caller will wait for the run, and run it here."""
        host = self._host
        request = as_request(input, agent, options, self._agents)
        if inside_tool.get() and not request.independent:
            raise UsageError(
                "A run that a tool starts would escape its caller's budget and rules, and a crash could "
                "start it twice. Declare the agent in `Agent(subagents=[...])` (see "
                "docs/guides/teams.md), or pass "
                "`independent=True` if that is what you want."
            )
        if not isinstance(request.run_inbox, InboxReceiver | None):
            raise UsageError("`run_inbox` must be the receiver from `sender, receiver = open_inbox()`.")
        return await host.see_through(lambda: self._post(host, request, visit, sender))

    async def _post(
        self, host: Host, request: RunRequest, visit: Visit | None, sender: intake.Sender | None
    ) -> intake.Ticket:
        ticket = await intake.send(host, request, sender or intake.Sender(visit is not None))
        if visit:
            visit.begin(ticket.thread, ticket.run_id)
        if request.run_inbox:
            await request.run_inbox.attach(host, ticket.thread)
        # Even if its last run has ended, a thread may owe a handler.
        if visit and (ticket.is_new or await results.is_neglected(host, ticket.thread)):
            # The wake is put off, so that a caller who streams can subscribe before the first word.
            host.loop.call_soon(host.wake, ticket.thread)
        else:
            host.posted(ticket.thread)
        return ticket

    async def result(self, run_id: str) -> RunResult:
        """Wait until the run ends or waits. If nobody is running it and its agent is here, it runs here."""
        run = await lookup.run(self._host.store, run_id)
        with self._host.callers.visit() as visit:
            if not self._host.workers:  # Else it only watches, and may be anyone.
                visit.begin(run.thread, run.id)
            return await results.wait(self._host, run.thread, run.id)

    async def cancel(
        self,
        thread: str | None = None,
        *,
        run_id: str | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> RunResult | None:
        """Cancel the thread's current run, or the named one, and return its result once it has stopped.

        A run that had ended keeps its result. None means that the thread has had no run.

        With no current run, it cancels the oldest queued one. Text that was streamed stays in the thread.
        """
        host = self._host
        if run_id is not None:
            run: RunInfo | None = await lookup.run(host.store, run_id)
        elif thread is not None:
            run = await lookup.latest_run(host.store, await lookup.thread(host.store, thread))
        else:
            raise UsageError("Say what to cancel: a `thread`, or a `run_id`.")
        if run is None:
            return None
        if thread not in (None, run.thread):
            raise UsageError(f"Run {run.id} is not a run of thread {thread!r}. Give just one of them.")
        if not run.ended_seq:
            check_value("reason and by", Cancel(run.id, reason, by), Cancel)
            view = await lookup.thread_of(host.store, run)
            cancel = await redacting.of_cancel(
                host.agents, view if reason else None, Cancel(run.id, reason, by)
            )
            await host.see_through(lambda: host.post(view, cancel))
        return await results.wait(host, run.thread, run.id, is_cancel=True)

    async def signal(self, thread: str, event: str, value: object = None) -> None:
        """Tell the workflow on this thread of an outside event. It is stored, and kept until a node waits."""
        check_id("An event's name", event)
        check_json("value", value)
        check_value("value", signalled := Signalled(event, value), Signalled, MAX_VALUE_BYTES)
        host = self._host
        view = await lookup.thread(host.store, thread)
        if not has_room_for_signal(view.mail + view.details.signals):
            raise ThreadBusy(
                f"Thread {thread!r} has {MAX_WAITING_EVENTS:,} signals or other items that it has not used. "
                "Start a worker, or send this again when it has fewer."
            )
        mail = signalled if value is None else await redacting.before_posting(host.agents, view, signalled)
        await host.see_through(lambda: host.post(view, mail))

    async def work(
        self, *, concurrency: int = 32, until_idle: bool = False, retention: Retention = None
    ) -> None:
        """Be a worker: run requests, fire timers and recover orphaned runs, until cancelled or closed.

        With `retention`, it also deletes what `prune` would with that age.

        `concurrency` counts neither waiting threads nor those that a caller waits for. `until_idle` returns
        once nothing is due now.
        """
        await worker.work(self._host, concurrency, until_idle, seconds_of(retention))

    async def drain(self) -> None:
        """Wait until this runtime has nothing in flight: no run, queued request or handler."""
        await self._host.drain()

    # Reading.

    async def _lister(self) -> Lister:
        await self._require_store()
        return Lister(self._host.store, self._bookmarks)

    async def events(
        self, thread: str, *, after: str | None = None, follow: bool = True, children: bool = False
    ) -> AsyncGenerator[Event, None]:
        """The thread's events after a cursor, until it has nothing more to do, and then the result.

        With `follow=False`: only the records stored so far, and nothing is run.
        """
        host = self._host
        view = await lookup.thread(host.store, thread)
        source = child_events.of_thread(host, view, after, follow=follow, children=children, reasoning=False)
        async with aclosing(source) as stream:
            async for event in stream:
                yield event

    async def follow(
        self, run_id: str, *, after: str | None = None, children: bool = False
    ) -> AsyncGenerator[Event, None]:
        """One run's events, from its start or after a cursor, until it ends or waits, and then its result."""
        host = self._host
        ticket = await events.ticket_for(host.store, run_id, after)
        thread, nonce, own = ticket.thread, ticket.nonce, events.of_run(host, ticket)
        starts = await child_events.open_at(host.store, thread, nonce, ticket.after) if children else []
        async with aclosing(
            child_events.among(host, thread, nonce, own, starts) if children else own
        ) as stream:
            async for event in stream:
                yield event

    async def pending(
        self,
        thread: str | None = None,
        *,
        owner: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        kind: PendingKind | None = None,
        older_than: float | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Listing[Pending]:
        """List the items that wait for a person, oldest first: all of them, unless there is a `limit`.

        `after` is the `next` of the page before, or its last id. `older_than` is in seconds.
        """
        where = ItemFilter(owner, agent, tool, kind, older_than)
        return await (await self._lister()).pending(thread, where, after, limit)

    async def pending_item(self, id: str) -> Pending:
        """Get one item, even if it has been decided since. Use it to check who may decide it."""
        check_id("A pending item's id", id)
        return (await lookup.pending(self._host.store, id)).item

    async def grants(self, thread: str | None = None, *, owner: str | None = None) -> list[Grant]:
        """The standing approvals that have not expired, oldest first.

        With `thread`, those that hold there.
        """
        await self._require_store()
        return await grants.listed(self._host.store, thread, owner)

    async def revoke(self, id: str) -> None:
        """End a grant. Calls that have not started are asked about again."""
        await grants.revoke(self._host.store, id)

    async def thread(self, id: str) -> ThreadInfo:
        """Describe one thread, as `threads` lists it."""
        return (await lookup.thread(self._host.store, id)).info

    async def threads(
        self,
        *,
        status: ThreadStatus | None = None,
        agent: str | None = None,
        owner: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        since: Time = None,
        until: Time = None,
        order: ThreadOrder = "created",
        only: ThreadTest | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Listing[ThreadInfo]:
        """List threads, newest first or by last activity. Children are listed only under their `parent`.

        `search` finds those in which one message or answer has all its words, and gives each an `excerpt`.
        `since` and `until` bound the last activity. A thread that fails the async test `only` is passed over.
        """
        check_value("order", order, ThreadOrder)
        where = ThreadFilter(
            status=status,
            agent=agent,
            owner=owner,
            parent=parent,
            is_root=parent is None,
            terms=searching.terms_of(search),
            updated_since=as_seconds("since", since),
            updated_before=as_seconds("until", until),
            by_activity=order == "activity",
        )
        return await (await self._lister()).threads(where, after, limit, only)

    async def runs(
        self, *, after: str | None = None, limit: int | None = None, **where: Unpack[RunQuery]
    ) -> Listing[RunInfo]:
        """List the runs that match every filter, newest first."""
        if unknown := sorted(where.keys() - RunQuery.__annotations__.keys()):
            raise UsageError(
                f"Runs have no filter {unknown[0]!r}. Use: {', '.join(RunQuery.__annotations__)}."
            )
        return await (await self._lister()).runs(RunFilter(**where), after, limit)

    async def snapshot(self, thread: str) -> ThreadContextSnapshot:
        """Read a thread's conversation and state as they are now."""
        return await snapshots.snapshot(self._host.store, thread)

    async def files(self, thread: str, at: str | None = None) -> "Files":
        """The files of the thread's workspace, now or as of an event's cursor."""
        return await workspaces.files(self._host.store, thread, at)

    # Maintenance.

    def memory(self, scope: str) -> ScopeMemory:
        """The long-term memory of one scope, to read and write."""
        return ScopeMemory(lambda: self._host.store, scope)

    async def add_messages(self, thread: str, messages: Iterable[object], *, owner: str | None = None) -> int:
        """Add history to a new or existing thread, run nothing, and return how many messages were new.

        It takes texts, `Message`s, or messages in OpenAI's, Anthropic's or Pydantic AI's form. Parse saved
        JSON first, since a string is one user message. Turns that retell the thread from its start are
        skipped. If the thread has an unfinished run, the messages join the conversation when that ends.

        Calls get new ids, and a call with no result gets an error that says it may or may not have run. A
        result with no call becomes a notice. A provider's id for an uploaded file raises `UsageError`, as
        does a call of a provider's own tool other than Anthropic's, and then nothing is added.
        """
        return await history.add_messages(self._host, thread, messages, owner)

    async def fork(self, thread: str, *, at: str | None = None, new_thread: str | None = None) -> str:
        """Copy the conversation and working set, as of a cursor, to a new thread. Returns its id.

        A fork keeps the mark of untrusted content and knows of calls whose outcome is unknown. It has none of
        the runs, queued requests, approvals, idempotency keys or the tree's grants.
        """
        return await history.fork(self._host.store, thread, at, new_thread)

    def export(self, *threads: str, move: bool = False) -> AsyncIterator[str]:
        """Yield these threads, or the whole store, as JSON Lines. After a `move`, the store is read-only."""
        return exporting.export(self._host.store, threads, move)

    async def import_(self, lines: importing.Lines, *, moved: bool | None = None) -> list[str]:
        """Bring in an export: its text, its lines or an open file. Returns the ids of its threads.

        Runs from a backup ask before any call with effects. `moved` says whether the original has done
        nothing since the export. By default that is so only of an export that was made with `move=True`.
        If that was over an hour ago, `moved` must be given.

        Each tree is held in memory, verified, and stored whole or not at all. A thread that is there already
        is passed over if it is the same, or, from a whole store, if it has only gone on since. Otherwise that
        is an error. A memory or a budget replaces only an older one, and existing caps and schedules stay.
        After a backup, a schedule is paused until it is resumed or declared again. After a move, ticks that
        fell meanwhile count as missed.
        """
        return (await importing.import_(self._host.store, lines, moved)).threads

    async def verify(self, *threads: str) -> list[str]:
        """Replay these threads, or all of them, and return the problems found. An empty list is good."""
        return await exporting.check(self._host.store, threads)

    async def delete(self, thread: str) -> None:
        """Delete a thread and its children."""
        await removal.delete(self._host, thread)

    async def prune(self, older_than: timedelta | float, *, waiting: bool = False) -> list[str]:
        """Delete the threads that have nothing left to do and have not changed for this long.

        With `waiting`, also those that have waited this long for a person or a signal.

        A thread stays if it waits for a set time, or has unread mail, an undelivered handler or a schedule.
        """
        seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        await self._require_store()
        return await removal.prune(self._host, seconds, waiting)

    async def erase(self, *, owner: str) -> erasing.Erased:
        """Stop an owner's work, and delete all that is theirs. Returns the ids of the roots, with counts."""
        host = self._host
        # This must outlive its caller, which may be a tool in one of the runs that it stops.
        return await host.see_through(lambda: erasing.erase(host, owner))
