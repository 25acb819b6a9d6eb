"""One thread that takes all the writes that are waiting, so that they can share a commit."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
MAX_GROUP = 500


@dataclass(slots=True)
class Job(Generic[T]):
    task: T
    done: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class GroupWriter(Generic[T]):
    """Hands all waiting jobs to `commit` together, on a thread of its own.

    `commit` sets the result or the error of each job. If it raises, every job gets that error.
    """

    def __init__(self, commit: Callable[[list[Job[T]]], None]) -> None:
        self._commit = commit
        self._jobs: queue.SimpleQueue[Job[T] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="stepwell-write", daemon=True)
        self._thread.start()

    def is_idle(self) -> bool:
        return self._jobs.empty()

    def submit(self, task: T) -> asyncio.Future[Any]:
        job = Job(task, asyncio.get_running_loop().create_future())
        self._jobs.put(job)
        return job.done

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            group = [self._jobs.get()]
            while len(group) < MAX_GROUP and not self._jobs.empty():
                group.append(self._jobs.get())
            if jobs := [job for job in group if job]:
                self._settle(jobs)
            if len(jobs) < len(group):
                return

    def _settle(self, jobs: list[Job[T]]) -> None:
        try:
            self._commit(jobs)
        except Exception as error:
            for job in jobs:
                job.error = error
        for loop in {job.done.get_loop() for job in jobs}:
            with suppress(RuntimeError):  # The loop may have closed.
                loop.call_soon_threadsafe(_report, [job for job in jobs if job.done.get_loop() is loop])


def _report(jobs: list[Job[Any]]) -> None:
    for job in jobs:
        if job.done.cancelled():
            continue
        if job.error:
            job.done.set_exception(job.error)
        else:
            job.done.set_result(job.result)
