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
from stepwell.runtime import endings
from stepwell.runtime.drive import counting, journal, mailbox, opening
from stepwell.runtime.drive.callers import Callers
from stepwell.runtime.drive.commit import Uncommitted, log_records
from stepwell.runtime.drive.in_flight import InFlight
from stepwell.runtime.drive.opening import Warm
from stepwell.runtime.drive.watch import Signal, Watchers
from stepwell.runtime.performers import redacting
from stepwell.runtime.performers.metering import Meter
from stepwell.runtime.performers.tools.execution import unstarted
from stepwell.runtime.performers.tools.hold import Hold
from stepwell.runtime.telemetry import metrics
from stepwell.stores.protocol import Append, Batch, Claim, Conflict, Entry, Fenced, Held, Mail, Store

log = logging.getLogger("stepwell")
_QUIET_STORE_FAILURES = 3
_SUSPECT_CRASHES = 2
_FOR_WATCHERS = frozenset({a.FinishRun, a.AbortRun, a.RequestApproval, a.AwaitingResume})
_LOOKUPS = frozenset({a.LoadAgent, a.CheckCalls})
_UNOPENED = Kernel()
"""It stands in until a session has restored its thread, and is never fed."""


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
    """It is given each thread of the tree that has been mailed, and whether the sender runs no agent."""


class Session:
    def __init__(
        self, shared: Shared, thread: str, agents: Mapping[str, AgentSpec], warm: Warm | None
    ) -> None:
        self.thread, self.warm = thread, warm
        self.hold = Hold(shared.store, shared.holder, thread)
        self.in_flight = InFlight(
            thread, shared.store, self.hold, shared.watchers, agents, self._deliver, shared.wake
        )
        self.details: StatusDetails | None = None
        self.has_mail = self.reopen_after = False
        self._shared, self._store = shared, shared.store
        self._recorder = metrics.start(shared.store, shared.holder)
        self._kernel = _UNOPENED
        self._signal = Signal()
        self._incarnation = self._lost_epoch = self._head = self._snapshot_seq = 0
        self._crashed = self._stopping = self._quarantined = self._must_sync = self._is_open = False
        self._inputs: deque[i.Input] = deque()
        self._never_started: list[i.Input] = []
        self._due = Uncommitted()
        self._counter: counting.Counter
        self.owner: str | None = None

    @property
    def root(self) -> str | None:
        """The top thread of its tree, if it is a child."""
        run = self._kernel.state.run or self._kernel.state.last
        return run.request.lineage.root if run and run.request.lineage else None

    def will_report(self, run_id: str) -> bool:
        """Whether it has yet to tell watchers that this run has ended or waits, or that it has let go."""
        if details := self.details:
            return details.status == "running" and details.run_id == run_id
        return not self.hold.epoch

    def notice_mail(self) -> None:
        self.has_mail = True
        self._signal.set()

    def compare(self, held: Held | None, asked_at: float) -> None:
        """Take in what the store says of the thread. If it was taken over, its tools are told to stop."""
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
        self.in_flight.stop_starting(grace_seconds)
        self._signal.set()

    def _deliver(self, event: i.Input) -> None:
        if type(event) is i.ModelStreamed and self._is_open and not self._inputs:
            self._show(event)
        else:
            self._inputs.append(event)
            self._signal.set()

    def _show(self, event: i.ModelStreamed) -> None:
        """Text decides nothing. So it goes straight to subscribers, and to the kernel with the next input."""
        if (live := self.in_flight.live) and event.action_id == self._request_id():
            live.pieces.append(clean(event.text))
            self._shared.watchers.streamed(self.thread, self.hold.nonce, live)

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
                    self._is_open = False
                    failures = failures + 1 if self._must_sync else 1
                    await self._wait_out(error, failures)
        except Exception as error:
            await self._let_go(error)
            raise
        finally:
            self._leave_quarantine()
            self.in_flight.close()
            for result in (*self._due.results, *self._inputs):
                if isinstance(result, i.ToolReturned):
                    self.in_flight.post_soon(result)

    async def _loop(self) -> None:
        while True:
            self._signal.is_set = False  # Everything that could have set it is looked at below.
            if self.in_flight.failure:
                raise self.in_flight.failure
            if self._lost_epoch == self.hold.epoch:
                raise Fenced
            if self.has_mail and not self._stopping:
                self.has_mail = False
                self._take(await self._store.mail(self.thread))
            while self._inputs:
                event = self._inputs.popleft()
                if isinstance(event, opening.KEPT_UNTIL_COMMITTED):
                    self._due.results.append(event)
                if type(event) is i.ModelStreamed:
                    self._show(event)
                else:
                    self._feed(event)
            idle = not (self.in_flight.busy or any(map(self.in_flight.can_perform, self._due.actions)))
            released = (idle or self._due.records or self._due.mail_ids) and await self._commit(release=idle)
            actions, self._due.actions = self._due.actions, []
            for action in actions:
                self._perform(action)
            for action in actions:  # This comes last, since a run's handlers are started after its end.
                if type(action) is a.FinishRun or type(action) is a.AbortRun:
                    self._shared.callers.ended(action.result.run_id)
                    endings.warn_of(action.result, is_child=self.root is not None)
            if released:
                return
            if idle:
                self.has_mail = True  # Only new mail keeps an idle thread from being released.
            elif self.in_flight.busy and not self._inputs:
                if actions:  # Let the new tasks run first, since they may have their results at once.
                    await asyncio.sleep(0)
                if not self._inputs:
                    await self._sleep()

    def _feed(self, event: i.Input, *, at_once: bool = True) -> None:
        if (live := self.in_flight.live) and len(live.pieces) > live.fed_pieces and self._is_open:
            text, live.fed_pieces = "".join(live.pieces[live.fed_pieces :]), len(live.pieces)
            self._kernel.feed(i.ModelStreamed(model_call_id(live.attempt), text, at=self._kernel.now))
        records, actions = self._kernel.feed(replace(event, at=self._store.clock.now()))
        self._due.records += records
        for action in actions:
            if (
                at_once
                and type(action) in _LOOKUPS
                and (answer := self._context().run(self.in_flight.answer_at_once, action))
            ):
                self._inputs.append(answer)
            elif type(action) is not a.Noop:
                self._due.actions.append(action)

    def _context(self) -> Context:
        if run := self._kernel.state.run or self._kernel.state.last:
            return self._shared.callers.context(run.id, run.request)
        return self._shared.callers.context("", None)

    def _request_id(self) -> str | None:
        run = self._kernel.state.run
        return run.model_call_id if run else None

    def _take(self, mail: list[Mail]) -> None:
        taken = set(self._due.mail_ids)
        mail = [item for item in mail if item.id not in taken]
        for sent in mailbox.read(self.thread, mail):
            item = redacting.on_arrival(sent, self.in_flight.agents, self._kernel.state)
            try:
                self._feed(item)
            except IllegalInput as error:
                self._feed(i.Refuse(item, str(error)))
        self._due.mail_ids += [item.id for item in mail]

    async def _commit(self, *, release: bool) -> bool:
        """Returns whether the thread was released."""
        state, due, status = self._kernel.state, self._due, self._kernel._status()
        append = Append(self.thread, self._shared.holder, self.hold.epoch)
        batch, relatives = await due.as_batch(
            self._store, append, state, self._kernel.now, is_first_of_epoch=self._must_sync
        )
        if status != self.details or due.mail_ids:
            append.details = status
        if release:
            append.release = "always" if self._stopping else "unless_mail"
        # A snapshot costs as much as the state is large, so a large state gets fewer.
        if (unsaved := state.seq - self._snapshot_seq) >= journal.SNAPSHOT_RECORDS and unsaved >= state.bulk:
            append.snapshot, self._snapshot_seq = journal.to_snapshot(state), state.seq

        self._counter.add_to(append, due.records)
        began_at = self._store.clock.now()
        released = await self._store.commit(batch)

        records, self.hold.confirmed_at = due.records, began_at
        due.mark_committed(state)
        self._must_sync &= not batch.sync
        self._crashed, self.details = False, status
        if released:
            binding = self.in_flight.binding if state.run else None
            self.warm = Warm(state, self._incarnation, self.hold.epoch, self._snapshot_seq, binding)
        if self._quarantined and not (state.run and state.run.crashes):
            self._leave_quarantine()
        self._announce(
            records, append.entries, relatives, has_paused=bool(append.details) and status.status != "running"
        )
        return released

    def _announce(
        self, records: list[r.Record], entries: list[Entry], relatives: list[str], *, has_paused: bool
    ) -> None:
        """Tell everyone who follows the thread of a commit."""
        for thread in dict.fromkeys(relatives) if relatives else ():
            self._shared.pass_on(thread, not self.in_flight.agents)
        if log.isEnabledFor(logging.INFO):
            log_records(self.thread, records)
        if self._recorder:
            self._recorder.observe(records, self._kernel.state)
        if self.in_flight.trace:
            self._context().run(self.in_flight.trace.observe, records, self._kernel.state)
        if self.in_flight.live and self._request_id() != model_call_id(self.in_flight.live.attempt):
            self.in_flight.live = None
        self._shared.watchers.committed(self.thread, self.hold.nonce, entries)
        if has_paused or r.RequestJoined in map(type, records):
            self._shared.watchers.changed(self.thread)

    def _perform(self, action: a.Action) -> None:
        if self._recorder and self.in_flight.can_perform(action):
            self._recorder.performing(action, self.in_flight.binding)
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
        is_due = due is not None and due <= self._kernel.now
        if is_due or not await self._signal.wait(due and max(due - self._store.clock.now(), 0.001)):
            self._inputs.append(i.Tick())

    async def _open(self) -> bool:
        """Claim and restore the thread. After a failed commit this starts over from what the store holds."""
        self._drop_uncommitted()
        self.has_mail, self._must_sync = False, True
        claim = await self._store.claim(self.thread, self._shared.holder)
        await self._report_never_started()
        if claim is None:
            return False
        self._incarnation, self.details = claim.incarnation, None
        self.hold.nonce, self.hold.epoch = claim.nonce, claim.epoch
        # A crash that a failed commit did record after all must not be counted again.
        self._crashed = claim.crashed or (self._crashed and claim.head == self._head)
        self._head = claim.head
        warm, self.warm = self.warm, None
        state, self._snapshot_seq, binding = await opening.restore(self._store, self.thread, claim, warm)
        self._kernel, self.in_flight.binding = Kernel(state), binding or self.in_flight.binding
        await self._take_account(claim, state)
        if self._recorder:
            self._recorder.resume(state)
        if self._crashed and state.run and state.run.crashes >= _SUSPECT_CRASHES and not self._quarantined:
            # One at a time, so that a thread that kills its worker is not blamed on those beside it.
            await self._shared.quarantine.acquire()
            self._quarantined = True

        awaited, running = opening.awaited_actions(state), self.in_flight.action_ids()
        in_hand, late = opening.sort_inputs(self._inputs, awaited, running, self._store, claim.nonce)
        self.in_flight.stop_calls_but(awaited)
        alive = [
            *self.in_flight.action_ids(),
            *(x.action_id for x in in_hand if isinstance(x, opening.RESULTS)),
        ]
        self._inputs = deque(in_hand + late)
        self._feed(i.Opened(self.thread, claim.nonce, self._crashed, tuple(alive), claim.salt))
        self._is_open = True
        if self.in_flight.live:
            self.in_flight.live.fed_pieces = 0
        self._take(claim.mail)
        # A crash is put on record before any of the user's code runs, in case that code is its cause.
        self._feed(i.Tick(), at_once=not self._crashed)
        return True

    async def _take_account(self, claim: Claim, state: State) -> None:
        store, thread, is_behind = self._store, self.thread, claim.counted < claim.head
        behind = await counting.spent_between(store, thread, claim.counted, claim.head) if is_behind else []
        self._counter = counting.Counter(claim, state, behind)
        self.owner, self.in_flight.is_capped = claim.owner, claim.is_capped
        if claim.owner and not self.in_flight.meter:
            self.in_flight.meter = Meter(store, self._shared.holder, thread, claim.owner)

    def _drop_uncommitted(self) -> None:
        """Drop what was not committed. Its results are fed again, and its calls were never started."""
        calls = [call for x in self._due.actions if type(x) is a.ExecuteTools for call in x.calls]
        self._never_started += map(unstarted, calls)
        self._inputs.extendleft(reversed(self._due.results))
        self._due, self._is_open = Uncommitted(), False
        self.in_flight.start_over()

    async def _report_never_started(self) -> None:
        """This is done only if their intents were stored. If not, another holder may have used those ids."""
        seq = self._kernel.state.seq
        if self._never_started and await self._store.seek(self.thread, self.hold.epoch, seq) == seq:
            self._inputs += self._never_started
        self._never_started = []

    async def _wait_out(self, error: StoreError, failures: int) -> None:
        """Nothing new starts while the store is down, and results in hand are kept until it is back."""
        metrics.count_fault(self._store, "run")
        if self._stopping:
            raise error
        log.warning("Thread %r waits for its store: %s", self.thread, error)
        if failures >= _QUIET_STORE_FAILURES:
            for thread in filter(None, (self.thread, self.root)):
                self._shared.watchers.changed(thread, error)
        await self._signal.wait(min(0.05 * 2 ** min(failures, 10), 5.0))

    async def _let_go(self, cause: Exception) -> None:
        """After an error, release the thread as it was last committed. Otherwise nobody could take it."""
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
