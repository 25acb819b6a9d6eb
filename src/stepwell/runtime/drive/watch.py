"""How a session tells callers in this process that something happened. It never waits for them."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Tagged
from stepwell.stores.protocol import Entry

T = TypeVar("T")
POLL_SECONDS = 0.1
MAX_BUFFERED_PROGRESS = 256
_MAX_BUFFERED_ATTEMPTS = 16
_MAX_BUFFERED_ENTRIES = 64
_MAX_BUFFERED_ENTRY_BYTES = 32_000


class ToolProgress(Tagged, frozen=True, tag="tool_progress"):
    """From `ctx.progress`. It is not stored, so on SQLite only subscribers in the same process get it."""

    call_id: str
    tool: str
    message: str


@dataclass(slots=True)
class LiveText:
    """The text of a model call so far. Subscribers share it, each at its own offset."""

    agent: str
    attempt: int
    seq: int
    read_partial: Callable[[str], Any] | None = None
    """Parses an unfinished answer. Only an agent with typed output has it."""
    pieces: list[str] = field(default_factory=list)
    answer: list[str] = field(default_factory=list)
    """The arguments of its call of the final tool."""
    reasoning: list[str] = field(default_factory=list)
    """Only readers that ask for it get it."""
    is_held: bool = False
    """Nobody is shown it, since a check may yet reject it."""
    fed_pieces: int = 0
    """How many of `pieces` the kernel has been given."""


class Signal:
    """Like `asyncio.Event`, but for one waiter, whose timeout needs no task and raises nothing."""

    __slots__ = ("_waiter", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self.is_set = True
        if self._waiter:
            self._release()

    def _release(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout_seconds: float | None) -> bool:
        """Returns whether it was set, and clears it."""
        if not self.is_set:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if timeout_seconds is None else loop.call_later(timeout_seconds, self._release)
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer:
                    timer.cancel()
        was_set, self.is_set = self.is_set, False
        return was_set


@dataclass(eq=False, slots=True)
class Watch:
    """A caller that waits for a result. It is woken when a run ends or waits, or the session does."""

    run_id: str
    signal: Signal = field(default_factory=Signal)
    result: RunResult | None = None
    agent: str | None = None
    error: BaseException | None = None


@dataclass(eq=False, slots=True)
class Subscription:
    """A reader of events. One that is slow only falls behind, and then reads its records from the store."""

    nonce: str
    """That of its thread. It is given nothing of a new thread that takes the id."""
    signal: Signal = field(default_factory=Signal)
    must_read: bool = True
    """The store may have records for it that are not in `entries`."""
    entries: list[Entry] = field(default_factory=list)
    texts: deque[LiveText] = field(default_factory=lambda: deque(maxlen=_MAX_BUFFERED_ATTEMPTS))
    progress: deque[tuple[int, ToolProgress]] = field(
        default_factory=lambda: deque(maxlen=MAX_BUFFERED_PROGRESS)
    )


class Watchers:
    """Everyone in this runtime who is watching, by thread."""

    def __init__(self) -> None:
        self._watches: dict[str, list[Watch]] = {}
        self._subscriptions: dict[str, list[Subscription]] = {}

    @property
    def poll_seconds(self) -> float:
        """How often to look at a thread that another process may be running."""
        return POLL_SECONDS

    async def close(self) -> None: ...

    @contextmanager
    def watch(self, thread: str, run_id: str) -> Iterator[Watch]:
        yield from _listed(self._watches, thread, Watch(run_id))

    @contextmanager
    def subscribe(self, thread: str, nonce: str) -> Iterator[Subscription]:
        yield from _listed(self._subscriptions, thread, Subscription(nonce))

    def is_watched(self, thread: str) -> bool:
        return thread in self._watches

    def changed(self, thread: str, error: BaseException | None = None) -> None:
        for watch in self._watches.get(thread, ()):
            watch.error = error or watch.error
            watch.signal.set()

    def ended(self, result: RunResult, agent: str | None) -> None:
        for watch in self._watches.get(result.thread, ()):
            if watch.run_id == result.run_id:
                watch.result, watch.agent = result, agent
                watch.signal.set()

    def committed(self, thread: str, nonce: str = "", entries: Sequence[Entry] = ()) -> None:
        """`entries` are what was committed. Without the thread's `nonce` they are not known."""
        for subscription in self._subscriptions.get(thread, ()):
            if nonce == subscription.nonce and _has_room(subscription, entries):
                subscription.entries += entries
            else:
                subscription.must_read = True
            subscription.signal.set()

    def streamed(self, thread: str, nonce: str, text: LiveText) -> None:
        for subscription in self._subscribers(thread, nonce):
            if not subscription.texts or subscription.texts[-1] is not text:
                subscription.texts.append(text)
            subscription.signal.set()

    def progressed(self, thread: str, nonce: str, seq: int, progress: ToolProgress) -> None:
        """`seq` is where in the journal its call started."""
        for subscription in self._subscribers(thread, nonce):
            subscription.progress.append((seq, progress))
            subscription.signal.set()

    def _subscribers(self, thread: str, nonce: str) -> list[Subscription]:
        return [each for each in self._subscriptions.get(thread, ()) if each.nonce == nonce]


def _has_room(subscription: Subscription, entries: Sequence[Entry]) -> bool:
    return len(subscription.entries) + len(entries) <= _MAX_BUFFERED_ENTRIES and all(
        len(entry.body) <= _MAX_BUFFERED_ENTRY_BYTES for entry in entries
    )


def _listed(lists: dict[str, list[T]], thread: str, member: T) -> Iterator[T]:
    lists.setdefault(thread, []).append(member)
    try:
        yield member
    finally:
        lists[thread].remove(member)
        if not lists[thread]:
            del lists[thread]
