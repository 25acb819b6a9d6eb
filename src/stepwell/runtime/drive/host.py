"""One runtime's sessions: starting them, telling them of mail, and stopping them."""

import asyncio
import contextvars
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from stepwell.api.agent import AgentSpec
from stepwell.api.redaction import redactor_of
from stepwell.errors import NotFound, StepwellError, StoreError, UsageError
from stepwell.kernel.inputs import Abandoned, MailItem
from stepwell.runtime.drive import mailbox
from stepwell.runtime.drive.callers import Callers
from stepwell.runtime.drive.opening import Warm
from stepwell.runtime.drive.relay import Relay
from stepwell.runtime.drive.session import Session, Shared
from stepwell.runtime.drive.waiting_room import WaitingRoom
from stepwell.runtime.drive.watch import POLL_SECONDS, Signal, Watchers
from stepwell.runtime.telemetry import metrics
from stepwell.stores.protocol import Conflict, Store, ThreadView

log = logging.getLogger("stepwell")
T = TypeVar("T")
SHORT_TIMER_SECONDS = 60
"""A caller sleeps through a timer up to this long. A longer one needs a worker."""
MAX_WARM_THREADS = 256
SET_ASIDE_SECONDS = 60
_POLL_SECONDS_A_SESSION = 0.0001
"""A poll reads a row for each session, so beyond 1,000 of them it comes less often."""


class Host:
    def __init__(self, store: Store, holder: str, agents: Mapping[str, AgentSpec]) -> None:
        self.store, self.holder, self.agents = store, holder, agents
        self.redacts = redactor_of(agents.values()) is not None
        self.sessions: dict[str, Session] = {}
        self.watchers = (
            Relay(store.hints, self.sessions, agents, self._nudge_workers) if store.hints else Watchers()
        )
        self.workers: list[Signal] = []
        self.set_aside: dict[str, float] = {}
        """Threads that could not be run, and until when a worker leaves them alone."""
        self.closed = False
        self.loop = asyncio.get_running_loop()
        self._jobs: set[asyncio.Task[Any]] = set()
        self.callers = Callers()
        self._sending: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._shared = Shared(
            store, holder, self.watchers, self.callers, asyncio.Lock(), self.wake, self._pass_on
        )
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._warm: OrderedDict[str, Warm] = OrderedDict()
        self._poller: asyncio.Task[None] | None = None
        self.waiting_room = WaitingRoom(self.wake, self._is_at_work)
        self._usher: asyncio.Task[None] | None = None
        metrics.runtime_opened(holder, store, agents)

    def require_open(self) -> None:
        if self.closed:
            raise UsageError(
                "This runtime has closed. Use it inside its `async with`; runs resume in a new one."
            )

    def wake(self, thread: str, *, passive: bool = False) -> None:
        """Have a session look at the thread. A passive one takes the mail, but runs no agent."""
        if self.closed:
            return
        if session := self.sessions.get(thread):
            if not passive and not session.in_flight.agents:
                session.in_flight.agents = self.agents
                session.reopen_after = bool(self.agents)
            session.notice_mail()
            return
        if not passive and (timer := self._timers.pop(thread, None)):
            timer.cancel()
        session = Session(self._shared, thread, {} if passive else self.agents, self._warm.pop(thread, None))
        self.sessions[thread] = session
        self._tasks[thread] = asyncio.create_task(session.run(), context=contextvars.Context())
        self._tasks[thread].add_done_callback(partial(self._ended, session))
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll(), context=contextvars.Context())

    async def see_through(self, job: Callable[[], Awaitable[T]]) -> T:
        """A commit goes ahead even if its caller is cancelled, so what must follow it has to as well."""
        outcome: asyncio.Future[T] = self.loop.create_future()

        async def run() -> None:
            try:
                settle = partial(outcome.set_result, await job())
            except Exception as error:
                if isinstance(error, StoreError):
                    metrics.count_fault(self.store, "request")
                settle = partial(outcome.set_exception, error)
            if not outcome.done():  # Its caller may be gone.
                settle()

        self._start_job(run()).add_done_callback(lambda _: outcome.cancel())
        return await outcome

    def _start_job(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task

    def sending_to(self, thread: str) -> asyncio.Lock:
        """A sender holds this from checking the thread's room to its commit, so that a burst cannot overfill
        it."""
        return self._sending.setdefault(thread, asyncio.Lock())

    def abandon(self, thread: str, run_id: str) -> None:
        """The run's caller has stopped waiting. That is stored ahead of any message that it sends next."""
        if not self.closed and not self.loop.is_closed():
            self._start_job(self._abandon(thread, run_id))

    async def _abandon(self, thread: str, run_id: str) -> None:
        async with self.sending_to(thread):
            with suppress(StepwellError, Conflict):
                view = await self.store.view(thread, run_id)
                if view and view.run and not view.run.ended_seq and not _only_waits(view):
                    await mailbox.post(self.store, thread, Abandoned(view.run.joined or run_id), view.nonce)
                    self.wake(thread)

    async def post(self, view: ThreadView, item: MailItem) -> None:
        thread = view.info.id
        try:
            await mailbox.post(self.store, thread, item, view.nonce)
        except Conflict:
            raise NotFound(f"Thread {thread!r} was deleted.") from None
        self.wake(thread)

    def posted(self, thread: str) -> None:
        """This process has sent mail to the thread.

        Tell whoever serves it here, so that they need not wait for a poll.
        """
        if session := self.sessions.get(thread):
            session.notice_mail()
        self._nudge_workers()

    def _pass_on(self, thread: str, passive: bool) -> None:
        """A worker takes it up when it has room. With none here, a tree goes on by itself."""
        if self.workers or passive:
            self.posted(thread)
        else:
            self.wake(thread)

    def forget(self, thread: str) -> None:
        self._warm.pop(thread, None)
        self.set_aside.pop(thread, None)

    def _nudge_workers(self) -> None:
        for signal in self.workers:
            signal.set()

    def _ended(self, session: Session, task: asyncio.Task[None]) -> None:
        thread, error = session.thread, None if task.cancelled() else task.exception()
        del self.sessions[thread], self._tasks[thread]
        self.watchers.changed(thread, error)
        if session.root and (error or not session.details or session.details.status == "waiting"):
            self.watchers.changed(session.root, error)
        self.watchers.committed(thread)  # If it lost its claim, subscribers must now poll.
        self._nudge_workers()
        if session.owner or self.waiting_room.owner_by_thread:
            self._make_room(session, has_failed=bool(error) or task.cancelled())
        if error:
            self.set_aside[thread] = self.store.clock.now() + SET_ASIDE_SECONDS
            trace = None if isinstance(error, StepwellError) else error
            log.error("Thread %r cannot run: %s", thread, error, exc_info=trace)
        elif not task.cancelled():
            self._after(session)

    def _is_at_work(self, thread: str) -> bool:
        session = self.sessions.get(thread)
        return bool(session and session.details and not session.in_flight.is_capped)

    def _make_room(self, session: Session, *, has_failed: bool) -> None:
        details, in_flight = session.details, session.in_flight
        is_due = details and details.wake_at is not None and details.wake_at <= self.store.clock.now()
        can_run = details and details.needs in in_flight.agents and not (has_failed or self.closed)
        if session.owner and in_flight.is_capped and is_due and can_run:
            self.waiting_room.add(session.thread, session.owner)
            if self._usher is None or self._usher.done():
                self._usher = contextvars.Context().run(self._start_job, self.waiting_room.serve())
        else:
            self.waiting_room.remove(session.thread)
            self.waiting_room.try_next(session.owner)

    def _after(self, session: Session) -> None:
        thread, details = session.thread, session.details
        if session.warm and not (session.root and session.warm.state.run is None):  # An ended child is done.
            self._warm[thread] = session.warm
            if len(self._warm) > MAX_WARM_THREADS:
                self._warm.popitem(last=False)
        if session.has_mail or session.reopen_after:
            self.wake(thread, passive=not session.in_flight.agents)
        elif thread in self.waiting_room.owner_by_thread:
            pass
        elif details and details.wake_at and details.needs in session.in_flight.agents and not self.workers:
            # This lets a run go on after its caller has detached. A worker finds its timers itself.
            delay = details.wake_at - self.store.clock.now()
            if delay <= SHORT_TIMER_SECONDS and not self.closed:
                self._timers[thread] = asyncio.get_running_loop().call_later(delay + 0.001, self.wake, thread)

    async def _poll(self) -> None:
        """Look for mail from other processes, and for threads that they took over.

        One query serves every session.
        """
        while self.sessions:
            await asyncio.sleep(max(POLL_SECONDS, len(self.sessions) * _POLL_SECONDS_A_SESSION))
            asked_at, claims = self.store.clock.now(), [(x, x.hold.epoch) for x in self.sessions.values()]
            with suppress(StoreError):
                held = await self.store.held(self.holder)
                for session, epoch in claims:
                    if epoch and epoch == session.hold.epoch:  # Else it has claimed the thread meanwhile.
                        session.compare(held.get(session.thread), asked_at)

    async def drain(self) -> None:
        """Wait until no thread has work in flight here."""
        while self._tasks or self._jobs:
            await asyncio.wait([*self._tasks.values(), *self._jobs])

    async def close(self, grace_seconds: float) -> None:
        self.closed = True
        self.waiting_room.clear()
        for timer in self._timers.values():
            timer.cancel()
        for session in self.sessions.values():
            session.stop(grace_seconds)
        try:
            await self.drain()
        finally:
            metrics.runtime_closed(self.holder)
            for task in (*self._tasks.values(), self._poller):
                if task:
                    task.cancel()
            self._nudge_workers()
            await asyncio.gather(self.watchers.close(), self.store.leave(self.holder))


def _only_waits(view: ThreadView) -> bool:
    """Whether the tree waits only for people. Then its caller would have been told so a moment later."""
    tree = [view.details, *(branch.details for branch in view.branches)]
    return bool(view.pending) and not view.mail and all(x.status == "waiting" for x in tree)
