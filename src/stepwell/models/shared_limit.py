"""A limit on calls in flight, shared by every run that uses one model."""

import asyncio
import math
import threading
from collections import OrderedDict
from contextlib import suppress
from itertools import chain, islice
from time import monotonic

from msgspec.structs import replace

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.model import ModelFault, ModelReply, ModelRequest
from stepwell.models.protocol import Model, ModelError, OnDelta
from stepwell.models.specs import resolve
from stepwell.models.wire.faults import MAX_RETRY_AFTER_SECONDS

MAX_WAITING_CALLS = 10_000
"""The limit applies to each of the two queues, so that background work cannot crowd out the foreground."""
LONGEST_HOLD_SECONDS = 60.0
"""A pause up to this long is waited out here, because failing the call would use up one of its run's few
retries.
"""
FIRST_BACKOFF_SECONDS = 1.0
LONGEST_BACKOFF_SECONDS = 30.0


class Limited:
    """A model with at most `concurrency` calls in flight, over all the threads and loops of a process.

    Calls wait foreground first, then in order. A rate-limit error pauses them all and halves the
    concurrency, which then grows by one for each round of calls that succeed.

    The pause lasts as long as the server's `Retry-After`, or else from 1 second, doubling to 30. While over
    60 seconds of it are left, calls fail as `throttled`, so that their runs wait on durable timers.
    """

    def __init__(self, model: Model | str, *, concurrency: int) -> None:
        if type(concurrency) is not int or concurrency < 1:
            raise UsageError(f"concurrency must be a whole number, 1 or more, not {concurrency!r}.")
        if not isinstance(model, Model | str):
            raise UsageError(f"Limited takes a model or a spec, not {type(model).__name__}.")
        self._model = resolve(model) if isinstance(model, str) else model
        self._gate = _Gate(self.name, concurrency)
        # Callers test whether these exist, so a model that lacks one must not gain it.
        for optional in ("supports_output", "supports_provider_tool", "accepts", "price", "context_window"):
            if hasattr(self._model, optional):
                setattr(self, optional, getattr(self._model, optional))

    @property
    def name(self) -> str:
        """The name of the model that it wraps."""
        return self._model.name

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        """Wait for a free place, then call the model that it wraps."""
        slowdowns = await self._gate.enter(request.background)
        try:
            reply = await self._model.respond(request, on_delta)
        except ModelError as error:
            if error.fault.kind != "throttled":
                raise
            # Report the whole pause, or the run would come back too early and waste a retry.
            pause_seconds = self._gate.slow_down(slowdowns, error.fault.retry_after)
            raise ModelError(replace(error.fault, retry_after=pause_seconds)) from None
        else:
            self._gate.speed_up(slowdowns)
            return reply
        finally:
            self._gate.leave()


class _Waiter:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.woken = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # Its loop is closed.
            self.loop.call_soon_threadsafe(self.woken.set)


class _Gate:
    """Counts the calls in flight, and queues the others.

    A waiter takes its own slot when it wakes. No slot is ever handed over, so a cancelled waiter cannot lose
    one.
    """

    def __init__(self, name: str, concurrency: int) -> None:
        self._name = name
        self._concurrency = concurrency
        self._allowed = concurrency
        self._in_flight = 0
        self._successes = 0
        self._slowdowns = 0
        self._backoff_seconds = FIRST_BACKOFF_SECONDS
        self._paused_until = -math.inf
        self._foreground: OrderedDict[_Waiter, None] = OrderedDict()
        self._background: OrderedDict[_Waiter, None] = OrderedDict()
        # The lock is reentrant because the garbage collector may end an abandoned call while this thread
        # holds it.
        self._lock = threading.RLock()

    async def enter(self, background: bool) -> int:
        """Waits for a slot, and returns the number of slowdowns so far.

        The caller passes that number to `slow_down` or `speed_up`, so that they can tell a call that started
        before the last slowdown.
        """
        waiter = _Waiter()
        queue = self._background if background else self._foreground
        with self._lock:
            if len(queue) >= MAX_WAITING_CALLS:
                cause = f"{MAX_WAITING_CALLS} calls are waiting for {self._name}. Raise its concurrency."
                raise ModelError(ModelFault("throttled", cause, LONGEST_HOLD_SECONDS))
            queue[waiter] = None
        try:
            while True:
                with self._lock:
                    pause_seconds = self._paused_until - monotonic()
                    if pause_seconds <= 0 and waiter in self._first_in_line():
                        del queue[waiter]
                        self._in_flight += 1
                        return self._slowdowns
                    waiter.woken.clear()
                if pause_seconds > LONGEST_HOLD_SECONDS:
                    cause = f"{self._name} is rate limited for {pause_seconds:.0f} s more. Try again then."
                    raise ModelError(ModelFault("throttled", cause, pause_seconds))
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_seconds if pause_seconds > 0 else None):
                        await waiter.woken.wait()
        except BaseException:
            with self._lock:
                queue.pop(waiter, None)
                self._wake_next()
            raise

    def leave(self) -> None:
        with self._lock:
            self._in_flight -= 1
            self._wake_next()

    def slow_down(self, slowdowns: int, retry_after: float | None) -> float:
        """Pauses all calls after a rate-limit error, and returns the seconds that the pause now lasts."""
        with self._lock:
            now = monotonic()
            # Calls that were in flight together are refused together, and must count as one slowdown.
            is_new_slowdown = slowdowns == self._slowdowns
            if retry_after is not None and retry_after > 0:
                wait_seconds = min(retry_after, MAX_RETRY_AFTER_SECONDS)
            else:
                wait_seconds = self._backoff_seconds if is_new_slowdown else FIRST_BACKOFF_SECONDS
            if is_new_slowdown:
                self._slowdowns += 1
                self._successes = 0
                self._allowed = max(self._allowed // 2, 1)
                self._backoff_seconds = min(self._backoff_seconds * 2, LONGEST_BACKOFF_SECONDS)
            self._paused_until = max(self._paused_until, now + wait_seconds)
            # Each waiter must set a timer for the pause, or fail if the pause is too long.
            for waiter in [*self._foreground, *self._background]:
                waiter.wake()
            return self._paused_until - now

    def speed_up(self, slowdowns: int) -> None:
        with self._lock:
            if slowdowns != self._slowdowns:
                return
            self._backoff_seconds = FIRST_BACKOFF_SECONDS
            self._successes += 1
            if self._successes >= self._allowed:
                self._successes = 0
                self._allowed = min(self._allowed + 1, self._concurrency)

    def _first_in_line(self) -> list[_Waiter]:
        """Returns the waiters that may take the free slots, and drops any whose event loop has closed."""
        free = max(self._allowed - self._in_flight, 0)
        while True:
            first = list(islice(chain(self._foreground, self._background), free))
            abandoned = [waiter for waiter in first if waiter.loop.is_closed()]
            if not abandoned:
                return first
            for waiter in abandoned:
                self._foreground.pop(waiter, None)
                self._background.pop(waiter, None)

    def _wake_next(self) -> None:
        for waiter in self._first_in_line():
            if not waiter.woken.is_set():
                waiter.wake()
