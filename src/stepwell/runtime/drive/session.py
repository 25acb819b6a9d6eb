"""The loop around the kernel: feed it, commit its records, then perform its actions.

A session holds one thread, and only while that thread has work in flight.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.errors import StoreError
from stepwell.kernel import actions as a
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State, model_call_id
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.values import clean
from stepwell.kernel.machine import Kernel
from stepwell.runtime.drive import journal, late_results, mailbox
from stepwell.runtime.drive.callers import Callers
from stepwell.runtime.drive.hold import Hold
from stepwell.runtime.drive.in_flight import InFlight
from stepwell.runtime.drive.projection import enclose, project
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.tools.execution import left_running, unstarted
from stepwell.runtime.streams.watch import Signal, Watchers
from stepwell.stores.protocol import Append, Batch, Claim, Conflict, Fenced, Held, Mail, Store

log = logging.getLogger("stepwell")
SNAPSHOT_RECORDS = 1000
_QUIET_STORE_FAILURES = 3
_SUSPECT_CRASHES = 2
_RESULTS = (i.ModelReturned, i.ModelRaised, i.ToolReturned, i.Reconciled, i.HandlerReturned)
_KEPT = (*_RESULTS, i.StreamMatched, i.ToolSpoke)
_FOR_WATCHERS = frozenset({a.FinishRun, a.AbortRun, a.RequestApproval, a.AwaitingResume})
_LOOKUPS = frozenset({a.LoadAgent, a.CheckCalls})
_ANSWERS = (*_KEPT, i.ModelStreamed)


class Warm(NamedTuple):
    """A thread as this runtime last left it."""

    state: State
    incarnation: int
    epoch: int
    snapshot_seq: int
    binding: Binding | None


@dataclass
class Shared:
    """What a runtime's sessions share."""

    store: Store
    holder: str
    watchers: Watchers
    callers: Callers
    quarantine: asyncio.Lock
    wake: Callable[[str], None]
    pass_on: Callable[[str, bool], None]
    """Gets a thread of the same tree that has been mailed, and whether the sender runs no agent."""


class Session:
    def __init__(
        self, shared: Shared, thread: str, agents: Mapping[str, AgentSpec], warm: Warm | None
    ) -> None:
        self.thread, self.warm = thread, warm
        self.hold = Hold(shared.store, shared.holder, thread)
        self.in_flight = InFlight(
            thread, shared.store, self.hold, shared.watchers, agents, self._deliver, shared.wake
        )
        self.standing: StatusDetails | None = None
        self.has_mail = self.reopen_after = False
        self._shared, self._store = shared, shared.store
        self._kernel = Kernel()
        self._signal = Signal()
        self._incarnation = self._lost_epoch = self._head = self._snapshot_seq = 0
        self._crashed = self._stopping = self._quarantined = self._must_sync = False
        self._inputs: deque[i.Input] = deque()
        self._never_started: list[i.Input] = []
        # Since the last commit:
        self._records: list[r.Record] = []
        self._actions: list[a.Action] = []
        self._taken: list[int] = []
        self._results: list[i.Input] = []

    @property
    def root(self) -> str | None:
        """Of a child."""
        run = self._kernel.state.run or self._kernel.state.last
        return run.request.lineage.root if run and run.request.lineage else None

    def notice_mail(self) -> None:
        self.has_mail = True
        self._signal.set()

    def compare(self, held: Held | None, asked_at: float) -> None:
        """With what the store says of the thread. If it was taken over, its tools are told to stop."""
        if held is None:
            self._lost_epoch = self.hold.epoch
            self._signal.set()
        elif held.epoch == self.hold.epoch:
            self.hold.confirmed_at = max(self.hold.confirmed_at, asked_at)
        if held and held.has_mail:
            self.notice_mail()

    def stop(self, grace_seconds: float) -> None:
        """Let go of the thread soon, leaving it for another process to continue."""
        self._stopping = True
        self.in_flight.dismiss(grace_seconds)
        self._signal.set()

    def _deliver(self, event: i.Input) -> None:
        self._inputs.append(event)
        self._signal.set()

    async def run(self) -> None:
        failures = 0
        try:
            while True:
                try:
                    if await self._open():
                        await self._loop()
                    return
                except Fenced:
                    log.warning("Thread %r was taken over by another process", self.thread)
                    return
                except Conflict:
                    continue  # A decision came first, and is in the mailbox now.
                except StoreError as error:
                    failures = failures + 1 if self._must_sync else 1
                    await self._wait_out(error, failures)
        except Exception as error:
            await self._let_go(error)
            raise
        finally:
            self._leave_quarantine()
            self.in_flight.disband()
            for result in (*self._results, *self._inputs):
                if isinstance(result, i.ToolReturned):
                    self.in_flight.post_soon(result)

    async def _loop(self) -> None:
        while True:
            self._signal.is_set = False  # All that it could stand for is looked at now.
            if self.in_flight.failure:
                raise self.in_flight.failure
            if self._lost_epoch == self.hold.epoch:
                raise Fenced
            if self.has_mail and not self._stopping:
                self.has_mail = False
                self._take(await self._store.mail(self.thread))
            while self._inputs:
                event = self._inputs.popleft()
                if isinstance(event, _KEPT):
                    self._results.append(event)
                self._feed(event)
            idle = not self.in_flight.busy and not any(map(self.in_flight.can_perform, self._actions))
            released = (idle or self._records or self._taken) and await self._commit(release=idle)
            actions, self._actions = self._actions, []
            for action in actions:
                self._perform(action)
            for action in actions:  # Only now, since a run's handlers come after its end.
                if isinstance(action, a.FinishRun | a.AbortRun):
                    self._shared.callers.ended(action.result.run_id)
            if released:
                return
            if idle:
                self.has_mail = True  # Why else was it not released?
            elif self.in_flight.busy and not self._inputs:
                if actions:  # What has just been started runs first. If it need not wait, neither do we.
                    await asyncio.sleep(0)
                if not self._inputs:
                    await self._sleep()

    def _feed(self, event: i.Input, *, at_once: bool = True) -> None:
        records, actions = self._kernel.feed(replace(event, at=self._store.clock.now()))
        self._records += records
        for action in actions:
            if (
                at_once
                and type(action) in _LOOKUPS
                and (answer := self._context().run(self.in_flight.answer_at_once, action))
            ):
                self._inputs.append(answer)
            elif type(action) is not a.Noop:
                self._actions.append(action)
        if type(event) is i.ModelStreamed and self.in_flight.live and event.action_id == self._request_id():
            self.in_flight.live.pieces.append(clean(event.text))
            self._shared.watchers.streamed(self.thread, self.in_flight.live)

    def _context(self) -> Context:
        run = self._kernel.state.run or self._kernel.state.last
        return self._shared.callers.context(run.id if run else "", run.request if run else None)

    def _request_id(self) -> str | None:
        run = self._kernel.state.run
        return run.model_call_id if run else None

    def _take(self, mail: list[Mail]) -> None:
        taken = set(self._taken)  # These stay in the mailbox until the next commit.
        mail = [item for item in mail if item.id not in taken]
        for item in mailbox.read(self.thread, mail):
            try:
                self._feed(item)
            except IllegalInput as error:
                self._feed(i.Refuse(item, str(error)))
        self._taken += [item.id for item in mail]

    async def _commit(self, *, release: bool) -> bool:
        state, after = self._kernel.state, self._kernel.state.seq - len(self._records)
        append = Append(self.thread, self._shared.holder, self.hold.epoch, taken=self._taken)
        append.entries = journal.to_entries(self._records, after, self.hold.epoch)
        # An epoch's first records are synced, so that no epoch, and so no cursor, is ever used twice.
        batch = Batch(sync=bool(self._taken) or (self._must_sync and bool(self._records)), append=append)
        project(self._records, after, append, batch)
        relatives = enclose(await self._addressed(batch), self.thread, self._kernel.now, batch)
        stands = self._kernel._status()
        if stands != self.standing or self._taken:
            append.standing = stands
        if release:
            append.release = "always" if self._stopping else "unless_mail"
        # A snapshot costs as much as the state is large, so a large one gets fewer.
        if (unsaved := state.seq - self._snapshot_seq) >= SNAPSHOT_RECORDS and unsaved >= state.bulk:
            append.snapshot, self._snapshot_seq = journal.to_snapshot(state), state.seq

        began_at = self._store.clock.now()
        released = await self._store.commit(batch)

        self.hold.confirmed_at = began_at
        for thread in dict.fromkeys(relatives) if relatives else ():
            self._shared.pass_on(thread, not self.in_flight.agents)
        self._must_sync &= not batch.sync
        if log.isEnabledFor(logging.INFO):
            self._log()
        if self.in_flight.trace:
            self._context().run(self.in_flight.trace.observe, self._records, state)
        joined = r.RequestJoined in map(type, self._records)
        self._records, self._taken = [], []
        # A result that is still being spooled has no record yet, so it stays in hand.
        still_open = state.run.open_actions() if state.run and state.run.calls and self._results else ()
        self._results = [x for x in self._results if type(x) is i.ToolReturned and x.action_id in still_open]
        self._crashed, self.standing = False, stands
        if released:
            self.warm = Warm(
                state,
                self._incarnation,
                self.hold.epoch,
                self._snapshot_seq,
                self.in_flight.binding if state.run else None,
            )
        if self._quarantined and not (state.run and state.run.crashes):
            self._leave_quarantine()
        if self.in_flight.live and self._request_id() != model_call_id(self.in_flight.live.attempt):
            self.in_flight.live = None
        self._shared.watchers.committed(self.thread)
        if joined or (append.standing and stands.status != "running"):
            self._shared.watchers.changed(self.thread)
        return released

    async def _addressed(self, batch: Batch) -> list[a.Action]:
        """The actions, less any mail whose thread has been deleted, though another may have its id now."""
        actions = []
        for action in self._actions:
            if type(action) is a.SendMail and (meant := action.addressee):
                view = await self._store.view(action.thread)
                if view is None or view.info.owner != meant.owner or meant.nonce not in ("", view.nonce):
                    continue
                batch.nonces[action.thread] = view.nonce
            actions.append(action)
        return actions

    def _log(self) -> None:
        for record in self._records:
            match record:
                case r.RunStarted():
                    log.info("Thread %r: run %s started", self.thread, record.run_id)
                case r.Recovered():
                    log.info("Thread %r: recovering work that another process left", self.thread)
                case r.PendingOpened(item=item):
                    log.info(
                        "Thread %r: waiting on %s (%s of %s)",
                        self.thread,
                        item.id,
                        item.kind,
                        item.subject,
                    )
                case r.RunEnded(reason=reason):
                    log.info("Thread %r: run %s %s (%s)", self.thread, record.run_id, reason.status, reason)

    def _perform(self, action: a.Action) -> None:
        match action:
            case a.CallHandler():
                context = self._shared.callers.context(action.run_id, action.terms)
                context.run(self.in_flight.perform, action, self._kernel.state)
            case _ if type(action) not in _FOR_WATCHERS:
                self._context().run(self.in_flight.perform, action, self._kernel.state)
            case a.FinishRun():
                self._shared.watchers.ended(action.result, action.agent)
            case a.AbortRun():
                self._shared.watchers.ended(action.result, None)
            case _:
                self._shared.watchers.changed(self.thread)

    async def _sleep(self) -> None:
        due = self._kernel.next_tick
        is_due = due is not None and due <= self._kernel.now  # A model that streams never lets a wait end.
        if is_due or not await self._signal.wait(due and max(due - self._store.clock.now(), 0.001)):
            self._inputs.append(i.Tick())

    async def _open(self) -> bool:
        """Claim and restore the thread. After a failed commit this starts over from what the store holds."""
        self._salvage()
        self.has_mail, self._must_sync = False, True
        claim = await self._store.claim(self.thread, self._shared.holder)
        await self._report_never_started()
        if claim is None:
            return False
        self._incarnation, self.standing = claim.incarnation, None
        self.hold.nonce, self.hold.epoch = claim.nonce, claim.epoch
        # A crash that a doubtful commit did record must not be counted again.
        self._crashed = claim.crashed or (self._crashed and claim.head == self._head)
        self._head = claim.head
        self._kernel = Kernel(state := await self._restore(claim))
        if self._crashed and state.run and state.run.crashes >= _SUSPECT_CRASHES and not self._quarantined:
            # One at a time, so that a thread that kills its worker is not blamed on those beside it.
            await self._shared.quarantine.acquire()
            self._quarantined = True

        awaited = {*(state.run.open_actions() if state.run else ()), *(d.action.id for d in state.outbox)}
        # Another holder may have given a call up for lost meanwhile. Its result is then a late one.
        late = [x for x in self._inputs if type(x) is i.ToolReturned and x.action_id not in awaited]
        in_hand = [x for x in self._inputs if isinstance(x, _ANSWERS) and x.action_id in awaited]
        in_hand += left_running(awaited.difference(self.in_flight.action_ids()))
        in_hand += [x for x in late_results.carried(self._store, claim.nonce) if x.action_id in awaited]
        self.in_flight.stop_calls_but(awaited)
        alive = [*self.in_flight.action_ids(), *(x.action_id for x in in_hand if isinstance(x, _RESULTS))]
        self._inputs = deque(in_hand + late)
        self._feed(i.Opened(self.thread, claim.nonce, self._crashed, tuple(alive)))
        if self.in_flight.live and self.in_flight.live.pieces:
            self._kernel.feed(
                i.ModelStreamed(
                    model_call_id(self.in_flight.live.attempt), "".join(self.in_flight.live.pieces)
                )
            )
        self._take(claim.mail)
        # A crash is put on record before any of the user's code runs, in case that code is its cause.
        self._feed(i.Tick(), at_once=not self._crashed)
        return True

    def _salvage(self) -> None:
        """Drop what was not committed. Its results are fed again, and its calls were never started."""
        calls = [call for x in self._actions if type(x) is a.ExecuteTools for call in x.calls]
        self._never_started += map(unstarted, calls)
        self._inputs.extendleft(reversed(self._results))
        self._records, self._actions, self._taken, self._results = [], [], [], []
        self.in_flight.start_over()

    async def _report_never_started(self) -> None:
        """Only if their intents were stored. If not, another holder may have started calls with those ids."""
        seq = self._kernel.state.seq
        if self._never_started and await self._store.seek(self.thread, self.hold.epoch, seq) == seq:
            self._inputs += self._never_started
        self._never_started = []

    async def _restore(self, claim: Claim) -> State:
        warm, self.warm = self.warm, None
        unchanged = (claim.incarnation, claim.epoch - 1, claim.head)
        if warm and (warm.incarnation, warm.epoch, warm.state.seq) == unchanged:
            self._snapshot_seq, self.in_flight.binding = warm.snapshot_seq, warm.binding
            return warm.state
        # Workers take turns at the parent of a large map, which would else be restored whole each time.
        if warm and warm.incarnation == claim.incarnation and claim.head - warm.state.seq < SNAPSHOT_RECORDS:
            seq = warm.state.seq
            if await self._store.seek(self.thread, warm.epoch, seq) == seq:
                await journal.catch_up(self._store, self.thread, warm.state, claim.head)
                self._snapshot_seq = warm.snapshot_seq
                return warm.state
        state, self._snapshot_seq = await journal.restore(self._store, self.thread, claim.head)
        return state

    async def _wait_out(self, error: StoreError, failures: int) -> None:
        """Nothing new starts while the store is down, and results in hand are kept until it is back."""
        if self._stopping:
            raise error
        log.warning("Thread %r waits for its store: %s", self.thread, error)
        if failures >= _QUIET_STORE_FAILURES:
            for thread in filter(None, (self.thread, self.root)):
                self._shared.watchers.changed(thread, error)
        await self._signal.wait(min(0.05 * 2 ** min(failures, 10), 5.0))

    async def _let_go(self, cause: Exception) -> None:
        """After an error, release the thread as it was last committed. Else nobody could ever take it."""
        append = Append(self.thread, self._shared.holder, self.hold.epoch, release="always")
        with suppress(StoreError, Fenced):
            while self.hold.epoch:
                try:
                    await self._store.commit(Batch(sync=False, append=append))
                    return
                except StoreError as error:
                    self._shared.watchers.changed(self.thread, cause)
                    await self._wait_out(error, _QUIET_STORE_FAILURES - 1)

    def _leave_quarantine(self) -> None:
        if self._quarantined:
            self._quarantined = False
            self._shared.quarantine.release()
