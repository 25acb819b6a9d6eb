"""A thread's records as events, with the model's text in between as it arrives."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json, Tagged
from stepwell.runtime.drive import journal
from stepwell.runtime.drive.host import Host
from stepwell.runtime.drive.watch import LiveText, Subscription, ToolProgress
from stepwell.runtime.intake import Ticket
from stepwell.runtime.queries import lookup, results
from stepwell.stores.protocol import Entry, Store, ThreadView, require_undeleted


class TextDelta(Tagged, frozen=True, tag="text_delta"):
    """A piece of the model's text. The pieces of an attempt that gave a reply add up to its text.

    It has no cursor: after a reconnect an attempt starts again, and `offset` tells what is new.
    An answer that must first be checked comes whole, once it has passed, and else not at all.
    """

    text: str
    attempt: int
    offset: int


class PartialOutput(Tagged, frozen=True, tag="partial_output"):
    """A typed answer so far, as plain JSON that nothing has validated. Each replaces the one before."""

    value: Json
    attempt: int


class ReasoningDelta(Tagged, frozen=True, tag="reasoning_delta"):
    """A piece of the model's reasoning. Only an edge that asks for these gets them."""

    text: str
    attempt: int
    offset: int


Live = TextDelta | ReasoningDelta | PartialOutput | ToolProgress
OwnEvent = r.Record | Live | RunResult


def stored(store: Store, view: ThreadView, after: int) -> AsyncGenerator[r.Record, None]:
    """The records that the thread had when it was viewed."""
    return _read(store, view.info.id, view.nonce, after, view.head)


async def _read(
    store: Store, thread: str, nonce: str, after: int, until: int | None
) -> AsyncGenerator[r.Record, None]:
    async for page in journal.pages(store, thread, nonce, after, until):
        for entry in page:
            after += 1
            yield _as_event(thread, entry, after)


def _as_event(thread: str, entry: Entry, seq: int) -> r.Record:
    return replace(journal.to_record(thread, entry, seq), cursor=journal.cursor(entry))


async def _news(
    store: Store, thread: str, after: int, reader: Subscription
) -> AsyncGenerator[r.Record, None]:
    """The records that a session here has handed over, and then those in the store if any may be missing."""
    entries, must_read = [entry for entry in reader.entries if entry.seq > after], reader.must_read
    reader.entries, reader.must_read = [], False
    for entry in entries:
        if entry.seq != after + 1:
            must_read = True
            break
        after += 1
        yield _as_event(thread, entry, after)
    if must_read:
        async for record in _read(store, thread, reader.nonce, after, None):
            yield record


async def of_thread(
    host: Host, view: ThreadView, after: int, *, reasoning: bool = False
) -> AsyncGenerator[OwnEvent, None]:
    """The thread's events, until it has nothing more to do."""
    thread = view.info.id

    async def last_result() -> RunResult | None:
        result = None
        while run := await results.latest_run(host, await lookup.again(host.store, view)):
            if result and (result.status == "waiting" or result.run_id == run.id):
                break
            result = await results.wait(host, thread, run.id)
        return result

    waiter = asyncio.create_task(last_result())
    async with aclosing(follow(host, thread, view.nonce, after, waiter, reasoning=reasoning)) as events:
        async for event in events:
            yield event
    if waiter.result() is None:
        await require_undeleted(host.store, thread, view.nonce)


async def ticket_for(store: Store, run_id: str, after: str | None) -> Ticket:
    thread = (await lookup.run(store, run_id)).thread
    view, seq = await lookup.thread(store, thread, run_id), await journal.seek(store, thread, after)
    if (run := view.run) is None:
        raise lookup.deleted_run(run_id)
    if not run.accepted_seq:  # It will be recorded after all that is there now.
        return Ticket(thread, view.nonce, run_id, view.head, is_new=True)
    if seq < run.accepted_seq or run.status == "queued":
        return Ticket(thread, view.nonce, run_id, max(seq, run.accepted_seq - 1), is_new=True)
    return Ticket(thread, view.nonce, run.joined or run_id, seq)


async def of_run(host: Host, ticket: Ticket) -> AsyncGenerator[OwnEvent, None]:
    """One run's events, until it ends or waits. What other runs of the thread do meanwhile is left out."""
    waiter = asyncio.create_task(results.wait(host, ticket.thread, ticket.run_id, is_fresh=ticket.is_fresh))
    run_id, ours = ticket.run_id, not ticket.is_new
    passed_over: deque[TextDelta] = deque()
    async with aclosing(
        follow(host, ticket.thread, ticket.nonce, ticket.after, waiter, is_fresh=ticket.is_fresh)
    ) as events:
        async for event in events:
            named = getattr(event, "run_id", None) == run_id
            if isinstance(event, r.RunStarted) or (named and isinstance(event, r.RequestJoined | r.RunEnded)):
                ours = named and not isinstance(event, r.RunEnded)
            if named and isinstance(event, r.RequestJoined):
                run_id = event.into
            if named or (ours and not isinstance(event, r.RunEnded)) or isinstance(event, RunResult):
                yield event
                while ours and passed_over:  # It has joined a run in the middle of a reply.
                    yield passed_over.popleft()
                if named and isinstance(event, r.RunEnded):
                    yield await waiter
                    return
            elif isinstance(event, TextDelta):
                passed_over.append(event)
            if isinstance(event, r.ModelRequested | r.ModelReplied | r.ModelFailed | r.RunInterrupted):
                passed_over.clear()


async def follow(
    host: Host,
    thread: str,
    nonce: str,
    seq: int,
    waiter: "asyncio.Future[Any]",
    *,
    reasoning: bool = False,
    is_fresh: bool = False,
) -> AsyncGenerator[OwnEvent, None]:
    """The events after record `seq` until `waiter` is done, and then its result."""
    try:
        with host.watchers.subscribe(thread, nonce) as subscription:
            waiter.add_done_callback(lambda _: subscription.signal.set())
            session = host.sessions.get(thread)
            if session and session.hold.nonce == nonce and session.in_flight.live:
                subscription.texts.append(session.in_flight.live)
            subscription.must_read = not (is_fresh and session and not session.hold.epoch)
            text = _TextReader(subscription, reasoning)
            while True:
                finished = waiter.done()
                subscription.must_read |= finished
                if subscription.must_read or subscription.entries:
                    async for record in _news(host.store, thread, seq, subscription):
                        for event in text.before(seq, record):
                            yield event
                        if isinstance(record, r.AnswerVerdict):
                            for reply in await results.passed_replies(host.store, thread, nonce, record):
                                if reply.is_claim:  # Otherwise its attempt's text has been sent already.
                                    yield TextDelta(reply.message.text, reply.attempt, 0)
                        seq += 1
                        yield record
                if finished:
                    break
                for event in text.before(seq, None):
                    yield event
                if not await subscription.signal.wait(
                    None if thread in host.sessions else host.watchers.poll_seconds
                ):
                    subscription.must_read = True
        if result := waiter.result():
            await require_undeleted(host.store, thread, nonce)
            yield result
    finally:
        waiter.cancel()
        if waiter.done() and not waiter.cancelled():
            waiter.exception()  # asyncio logs an exception that nobody has retrieved.


class _TextReader:
    """Puts live text and progress, which are not journaled, in order among the records."""

    def __init__(self, subscription: Subscription, wants_reasoning: bool) -> None:
        self._subscription, self._wants_reasoning = subscription, wants_reasoning
        self._reasoning_pieces = self._reasoning_offset = 0
        self._attempt = self._pieces = self._answer_pieces = self._offset = self._void_before = 0
        self._value: Json = None

    def before(self, seq: int, record: r.Record | None) -> Iterator[Live]:
        """What belongs after record number `seq`, and before `record`."""
        texts = self._subscription.texts
        while texts and texts[0].seq <= seq:
            if (live := texts[0]).seq < self._void_before or live.is_held:
                texts.popleft()
                continue
            self._turn_to(live.attempt)
            if self._wants_reasoning:
                yield from self._reasoning(live)
            waiting = len(live.pieces)
            while live.attempt == self._attempt and self._pieces < len(live.pieces):
                # A reader that is slower than the model catches up in one event.
                is_behind = len(live.pieces) > waiting and not live.read_partial
                yield self._delta(live.pieces[self._pieces : None if is_behind else self._pieces + 1])
                yield from self._partial(live, live.pieces, self._pieces)
            while live.attempt == self._attempt and self._answer_pieces < len(live.answer):
                self._answer_pieces += 1
                yield from self._partial(live, live.answer, self._answer_pieces)
            if len(texts) == 1 or texts[1].seq > seq:
                break
            texts.popleft()
        if isinstance(record, r.ModelRequested | r.ModelFailed | r.RunInterrupted | r.RunEnded):
            self._void_before = seq + 1  # Text from another process may come after the end of its attempt.
        if isinstance(record, r.ModelReplied):
            # Some text is not seen live, if the model does not stream or runs in another process.
            self._turn_to(record.attempt)
            if not record.is_claim and (rest := record.message.text[self._offset :]):
                yield self._delta([rest])
            self._turn_to(record.attempt + 1)
        progress = self._subscription.progress
        while progress and progress[0][0] <= seq:
            yield progress.popleft()[1]

    def _turn_to(self, attempt: int) -> None:
        if attempt > self._attempt:
            self._attempt, self._pieces, self._offset = attempt, 0, 0
            self._answer_pieces, self._value = 0, None
            self._reasoning_pieces = self._reasoning_offset = 0

    def _reasoning(self, live: LiveText) -> Iterator[ReasoningDelta]:
        while live.attempt == self._attempt and self._reasoning_pieces < len(live.reasoning):
            piece = live.reasoning[self._reasoning_pieces]
            yield ReasoningDelta(piece, live.attempt, self._reasoning_offset)
            self._reasoning_pieces += 1
            self._reasoning_offset += len(piece)

    def _partial(self, live: LiveText, pieces: list[str], count: int) -> Iterator[PartialOutput]:
        # Each reading parses the whole text. Reading less often as it grows keeps the cost linear.
        if live.read_partial and count % (1 << max(count.bit_length() - 6, 0)) == 0:
            value = live.read_partial("".join(pieces[:count]))
            if value and value != self._value:
                self._value = value
                yield PartialOutput(deepcopy(value), live.attempt)

    def _delta(self, pieces: list[str]) -> TextDelta:
        delta = TextDelta("".join(pieces), self._attempt, self._offset)
        self._pieces += len(pieces)
        self._offset += len(delta.text)
        return delta
