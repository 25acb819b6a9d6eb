"""Runs coroutines for sync callers, on one event loop that lives as long as the process.

So `run_sync` works inside a notebook's running loop, and connections last from one call to the next.
"""

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
# The key is the process id, because a forked child needs a loop of its own.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()
_unfinished: set[threading.Event] = set()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    loop = _loop()
    if asyncio._get_running_loop() is loop:  # Blocking here would stop the loop that must do the work.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
    tasks: list[asyncio.Task[T]] = []
    ended = threading.Event()

    def start() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(lambda _: _unfinished.discard(ended))
        tasks[0].add_done_callback(lambda _: ended.set())

    _unfinished.add(ended)
    loop.call_soon_threadsafe(start)
    try:
        _wait(ended)
    except KeyboardInterrupt:
        # Give the task a chance to release the thread that it holds in the store. A second Ctrl-C does not
        # wait.
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        _wait(ended)
        raise
    return tasks[0].result()


def call_soon(callback: Callable[[], object]) -> None:
    _loop().call_soon_threadsafe(callback, context=contextvars.Context())


def _wait(event: threading.Event) -> None:
    while not event.wait(0.2):  # On Windows, Ctrl-C does not interrupt a wait with no timeout.
        pass


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop,), name="stepwell-loop", daemon=True).start()
        return _loops[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio raises these from the loop as well as from their task. The task's caller gets them, so the
        # loop carries on.
        with suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


@atexit.register
def _close_clients() -> None:
    if (loop := _loops.get(os.getpid())) and not _unfinished:
        with suppress(Exception):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(timeout=2)
