"""The command's one event loop, and what Ctrl-C and SIGTERM do to it."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Interrupted(BaseException):
    """Like `KeyboardInterrupt`, it passes through an app's `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


class Loop:
    """The first signal cancels the work, so that the runtime closes in order. The second exits at once.

    It is one loop for all turns of a chat, since an app's clients are often tied to their first.
    """

    def __init__(self) -> None:
        self.farewell = ""
        """Printed as soon as a signal comes, since a tool may be blocking the loop."""
        self._runner = asyncio.Runner()
        self._task: asyncio.Task[Any] | None = None
        self._signal = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._cleanup.callback(signal.signal, number, signal.signal(number, self._on_signal))
        self._cleanup.callback(self._runner.close)
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        loop = self._runner.get_loop()
        if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
            # A loop wakes for signals only if it handles one, so it gets one that means nothing. Otherwise,
            # a signal that came just before it slept, or on another thread, would wait for its next event.
            loop.add_signal_handler(signal.SIGURG, lambda: None)
        task: asyncio.Task[T] = loop.create_task(work)
        self._task = task
        try:
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
        finally:
            self._task = None
        if self._signal:
            raise Interrupted(self._signal)
        return task.result()

    @property
    def is_hurried(self) -> bool:
        """Whether it was Ctrl-C that came, so that a person is waiting for the exit."""
        return self._signal == signal.SIGINT

    def carry_on(self) -> None:
        """The command has dealt with an `Interrupted` and goes on, so the next signal counts as the first."""
        self._signal = 0

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signal:
            os._exit(128 + number)
        self._signal, task = number, self._task
        patience = "Stopping. Running tools get a moment to finish; Ctrl-C again exits at once.\n"
        with suppress(OSError):  # This is unbuffered, since the signal may have come during a write.
            os.write(2, f"\n{patience if task and self.farewell else ''}{self.farewell}".encode())
        if task is None:
            raise Interrupted(number)
        task.get_loop().call_soon_threadsafe(task.cancel)
