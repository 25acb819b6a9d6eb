"""Passes news of commits and live text between the watchers of processes that share a store.

Everything that is stored is also found by polling, so a hint that is lost only delays. Live text is sent only
for threads that someone has asked about.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Literal, get_args

import msgspec

from stepwell.api.agent import AgentSpec
from stepwell.errors import StoreError
from stepwell.kernel.format.codec import decoder, encode
from stepwell.kernel.format.values import Tagged
from stepwell.runtime.drive.session import Session
from stepwell.runtime.drive.watch import (
    MAX_BUFFERED_PROGRESS,
    LiveText,
    Subscription,
    ToolProgress,
    Watchers,
)
from stepwell.stores.protocol import Entry, Hints

BATCH_SECONDS = 0.05
HINTED_POLL_SECONDS = 1.0
_ASK_SECONDS = 2.0
_MAX_UNHEARD = 1000
_PIECE_CHARACTERS = 600
"""Escaped, and with the longest ids, that many still fit in one hint."""
Channel = Literal["reasoning", "pieces", "answer"]
"""The lists of a `LiveText`."""


class Moved(Tagged, frozen=True, tag="moved"):
    thread: str
    has_changed: bool = False
    """A run has ended or waits."""


class Wanted(Tagged, frozen=True, tag="wanted"):
    thread: str
    from_start: bool = False


class Text(Tagged, frozen=True, tag="text"):
    thread: str
    nonce: str
    agent: str
    attempt: int
    seq: int
    channel: Channel
    offset: int
    text: str


class Progressed(Tagged, frozen=True, tag="progressed"):
    thread: str
    nonce: str
    seq: int
    progress: ToolProgress


Hint = Moved | Wanted | Text | Progressed


class Relay(Watchers):
    def __init__(
        self,
        hints: Hints,
        sessions: Mapping[str, Session],
        agents: Mapping[str, AgentSpec],
        on_wake: Callable[[], None],
    ) -> None:
        super().__init__()
        self._hints, self._sessions, self._agents, self._on_wake = hints, sessions, agents, on_wake
        self._loop = asyncio.get_running_loop()
        self._sender: asyncio.Task[None] | None = None
        # These four wait to be sent.
        self._moved: dict[str, bool] = {}
        self._asks: dict[str, bool] = {}
        self._texts: set[str] = set()
        self._progress: deque[Progressed] = deque(maxlen=MAX_BUFFERED_PROGRESS)
        # These say what others follow, until when, and how much of each live text they have been sent.
        self._wanted: dict[str, float] = {}
        self._sent: dict[str, dict[tuple[int, Channel], int]] = {}
        self._mirrors: dict[Subscription, LiveText] = {}
        self._heard: deque[list[bytes]] = deque(maxlen=_MAX_UNHEARD)
        self._will_hear = False
        self._name = hints.listen(self._hear_soon)
        self._renewal = self._loop.call_later(_ASK_SECONDS, self._renew)

    @property
    def poll_seconds(self) -> float:
        return HINTED_POLL_SECONDS if self._hints.is_live else super().poll_seconds

    async def close(self) -> None:
        self._renewal.cancel()
        self._hints.stop_listening(self._name)
        if self._sender:
            self._sender.cancel()
        await self._flush()

    # From here to the others.

    @contextmanager
    def subscribe(self, thread: str, nonce: str) -> Iterator[Subscription]:
        with super().subscribe(thread, nonce) as subscription:
            self._ask(thread, from_start=True)
            try:
                yield subscription
            finally:
                self._mirrors.pop(subscription, None)

    def committed(self, thread: str, nonce: str = "", entries: Sequence[Entry] = ()) -> None:
        super().committed(thread, nonce, entries)
        self._moved.setdefault(thread, False)
        self._send_soon()

    def changed(self, thread: str, error: BaseException | None = None) -> None:
        super().changed(thread, error)
        self._moved[thread] = True
        if thread in self._subscriptions:  # A session here may have lost it to another process.
            self._ask(thread, from_start=True)
        self._send_soon()

    def streamed(self, thread: str, nonce: str, text: LiveText) -> None:
        super().streamed(thread, nonce, text)
        if thread in self._wanted:
            self._texts.add(thread)
            self._send_soon()

    def progressed(self, thread: str, nonce: str, seq: int, progress: ToolProgress) -> None:
        super().progressed(thread, nonce, seq, progress)
        if thread in self._wanted:
            short = msgspec.structs.replace(progress, message=progress.message[:_PIECE_CHARACTERS])
            self._progress.append(Progressed(thread, nonce, seq, short))
            self._send_soon()

    def _ask(self, thread: str, *, from_start: bool) -> None:
        self._asks[thread] = from_start or self._asks.get(thread, False)
        self._send_soon()

    def _renew(self) -> None:
        now = time.monotonic()
        self._wanted = {thread: until for thread, until in self._wanted.items() if until > now}
        self._sent = {thread: sent for thread, sent in self._sent.items() if thread in self._wanted}
        for thread, subscriptions in self._subscriptions.items():
            self._ask(thread, from_start=any(each not in self._mirrors for each in subscriptions))
        self._renewal = self._loop.call_later(_ASK_SECONDS, self._renew)

    def _send_soon(self) -> None:
        if self._sender is None:
            self._sender = self._loop.create_task(self._send(), context=contextvars.Context())

    async def _send(self) -> None:
        try:
            while self._moved or self._asks or self._texts or self._progress:
                await self._flush()
                await asyncio.sleep(BATCH_SECONDS)
        finally:
            self._sender = None

    async def _flush(self) -> None:
        # An ask for a thread that runs here would only make this process send its text.
        hints: list[Hint] = [Wanted(*ask) for ask in self._asks.items() if ask[0] not in self._sessions]
        hints += [piece for thread in self._texts for piece in self._unsent(thread)]
        hints += [*self._progress, *(Moved(*moved) for moved in self._moved.items())]
        for queue in (self._asks, self._texts, self._progress, self._moved):
            queue.clear()
        if hints:
            with suppress(StoreError):
                await self._hints.send(self._name, map(encode, hints))

    def _unsent(self, thread: str) -> Iterator[Text]:
        """An attempt that has ended needs no hints, since the rest of its text comes with its record."""
        if (
            not (session := self._sessions.get(thread))
            or not (live := session.in_flight.live)
            or live.is_held
        ):
            return
        before, after = self._sent.get(thread, {}), {}
        for channel in get_args(Channel):
            text = "".join(getattr(live, channel))
            for at in range(before.get((live.attempt, channel), 0), len(text), _PIECE_CHARACTERS):
                yield Text(
                    thread,
                    session.hold.nonce,
                    live.agent,
                    live.attempt,
                    live.seq,
                    channel,
                    at,
                    text[at : at + _PIECE_CHARACTERS],
                )
            after[live.attempt, channel] = len(text)
        self._sent[thread] = after

    # From the others to here.

    def _hear_soon(self, hints: list[bytes]) -> None:
        self._heard.append(hints)
        if not self._will_hear:
            self._will_hear = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._hear)

    def _hear(self) -> None:
        self._will_hear = False
        batches = [self._heard.popleft() for _ in range(len(self._heard))]
        if not all(batches):
            self._on_wake()
        for line in chain.from_iterable(batches):
            with suppress(msgspec.DecodeError):  # It is from another release.
                self._take(decoder(Hint).decode(line))

    def _take(self, hint: Hint) -> None:
        thread = hint.thread
        match hint:
            case Moved():
                super().committed(thread)
                if hint.has_changed:
                    super().changed(thread)
            case Wanted():
                self._wanted[thread] = time.monotonic() + 2 * _ASK_SECONDS
                if hint.from_start:
                    self._sent.pop(thread, None)
                if thread in self._sessions:
                    self._texts.add(thread)
                    self._send_soon()
            case Text():
                for subscription in self._subscribers(thread, hint.nonce):
                    self._mirror(hint, subscription)
            case Progressed():
                super().progressed(thread, hint.nonce, hint.seq, hint.progress)

    def _mirror(self, hint: Text, subscription: Subscription) -> None:
        live = self._mirrors.get(subscription)
        if live is None or (live.attempt, live.seq) != (hint.attempt, hint.seq):
            output = agent.output if (agent := self._agents.get(hint.agent)) else None
            live = LiveText(hint.agent, hint.attempt, hint.seq, output.partial if output else None)
            self._mirrors[subscription] = live
            subscription.texts.append(live)
        pieces: list[str] = getattr(live, hint.channel)
        if (overlap := sum(map(len, pieces)) - hint.offset) < 0:
            self._ask(hint.thread, from_start=True)
        elif new := hint.text[overlap:]:
            pieces.append(new)
            subscription.signal.set()
