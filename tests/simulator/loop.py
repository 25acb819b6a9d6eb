"""Virtual time. Each simulated process has an event loop, and one scheduler runs them all."""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

from stepwell.runtime.drive.watch import POLL_SECONDS

MAX_STEPS = 100_000
"""A seed takes a few thousand. One that takes this many is in a busy loop."""
_CLEANUP_ROUNDS = 50


class Handle:
    __slots__ = ("arguments", "callback", "context", "is_poll", "loop", "spent")

    def __init__(self, loop, callback, arguments, context):
        self.loop, self.callback, self.arguments = loop, callback, arguments
        self.context = contextvars.copy_context() if context is None else context
        self.spent = self.is_poll = False

    def cancel(self):
        self.spent = True


class Loop(asyncio.AbstractEventLoop):
    """Once `dead`, it runs nothing more: not even a `finally`, just as after SIGKILL."""

    def __init__(self, scheduler, owner=None):
        self.owner, self.dead, self.tasks = owner, False, []
        self._scheduler = scheduler
        scheduler.loops.append(self)

    def time(self):
        return self._scheduler.now

    def call_soon(self, callback, *arguments, context=None):
        self._scheduler.ready.append(handle := Handle(self, callback, arguments, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        self._scheduler.set_timer(when, handle := Handle(self, callback, arguments, context))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        if delay != POLL_SECONDS:
            return self.call_at(self.time() + delay, callback, *arguments, context=context)
        self._scheduler.set_poll(handle := Handle(self, callback, arguments, context))
        return handle

    def run_in_executor(self, executor, function, *arguments):
        """There are no threads, so that a seed always goes the same way."""

        async def run():
            return function(*arguments)

        return self.create_task(run())

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        # Tasks are kept, or the garbage collector would run a dead process's `finally` blocks.
        self.tasks.append(task := asyncio.Task(coroutine, loop=self, **options))
        return task

    def is_closed(self):
        return False

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Nothing to do: `unheard_errors` finds these without waiting for the garbage collector."""

    def unheard_errors(self):
        return [task.exception() for task in self.tasks if task.done() and task._log_traceback]


class Scheduler:
    def __init__(self):
        self.now, self.steps = 0.0, 0
        self.ready, self.loops, self._frozen = deque(), [], []
        self._timers, self._order = [], itertools.count()
        self._stirred_at, self._dozing = 0.0, []

    def set_timer(self, when, handle):
        heapq.heappush(self._timers, (when, next(self._order), handle))

    def set_poll(self, handle):
        """While the store does not change, polls thin out. So an idle hour costs 15 polls, not 36,000."""
        handle.is_poll = True
        quiet_seconds = self.now - self._stirred_at
        if quiet_seconds > POLL_SECONDS:
            self._dozing.append(handle)
        self.set_timer(self.now + max(POLL_SECONDS, quiet_seconds), handle)

    def stir(self):
        """Something changed, so every poll is due within its true interval again."""
        self._stirred_at = self.now
        for handle in self._dozing:
            if not handle.spent:
                self.set_timer(self.now + POLL_SECONDS, handle)
        self._dozing.clear()

    def timers_of(self, loop):
        return [h for _, _, h in self._timers if h.loop is loop and not h.spent and not h.is_poll]

    def run(self, task):
        """Until the task is done, or the steps are used up."""
        try:
            while not task.done() and self.steps < MAX_STEPS:
                if not self.ready:
                    when, _, handle = heapq.heappop(self._timers)
                    if handle.spent or handle.loop.dead:
                        continue
                    self.now = max(self.now, when)
                    self.ready.append(handle)
                    while self._timers and self._timers[0][0] <= self.now:
                        self.ready.append(heapq.heappop(self._timers)[2])
                self._step(self.ready.popleft())
        finally:
            asyncio._set_running_loop(None)

    def _step(self, handle):
        if handle.loop.dead:
            self._frozen.append(handle)
        elif not handle.spent:
            handle.spent = True
            self.steps += 1
            asyncio._set_running_loop(handle.loop)
            handle.context.run(handle.callback, *handle.arguments)

    def close(self):
        """After the verdict, unwind every task, so that nothing of this seed runs during the next."""
        for loop in self.loops:
            loop.dead = False
        self.ready.extend(self._frozen)
        try:
            for _ in range(_CLEANUP_ROUNDS):
                cancelled = [task.cancel() for loop in self.loops for task in loop.tasks]
                if not any(cancelled) and not self.ready:
                    break
                for _ in range(len(self.ready)):
                    self._step(self.ready.popleft())
        finally:
            asyncio._set_running_loop(None)
