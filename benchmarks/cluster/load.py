"""Runs a batch on a new store, and says how long it took and what it cost."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

from benchmarks.harness.processes import start
from benchmarks.harness.results import Sample
from benchmarks.subjects.script import PROMPT, open_subject
from tests.support.postgres import sql

CONCURRENCY = 32
"""Runs at once in each process, which is the default of `runtime.work`."""


class Load(NamedTuple):
    workers: int
    """0 is one run at a time, in the process that asks for it."""
    runs: int
    steps: int

    @property
    def name(self) -> str:
        who = {0: "One run alone", 1: "1 worker"}.get(self.workers, f"{self.workers} workers")
        return f"{who}, {self.steps} steps"


async def measure(subject: str, store: str, load: Load, counters: Callable[[], dict[str, float]]) -> Sample:
    """Each counter is given per step. Submitting is counted in them, but is not timed.

    LangGraph has no queue, so each of its processes is handed an equal share of the runs.
    """
    threads = [f"t{number}" for number in range(load.runs)]
    is_queued, processes = subject == "stepwell" and load.workers > 0, max(load.workers, 1)
    async with AsyncExitStack() as stack:
        workers = []
        for number in range(processes):
            share = None if is_queued else threads[number::processes]
            options = {
                "steps": load.steps,
                "threads": share,
                "concurrency": CONCURRENCY if load.workers else 1,
            }
            worker = start("cluster.workers:work", subject, subject=subject, store=store, **options)
            workers.append(await stack.enter_async_context(worker))
            if number == 0:  # It makes the tables.
                await workers[0].read()
        await asyncio.gather(*(worker.read() for worker in workers[1:]))
        if is_queued:
            runtime = (await open_subject("stepwell", store)).runtime
            stack.push_async_exit(runtime)
        before = counters()
        if is_queued:
            await asyncio.gather(*(runtime.submit(PROMPT, thread=thread) for thread in threads))
        started = time.monotonic()
        for worker in workers:
            worker.release()
        reports = await asyncio.gather(*(worker.read() for worker in workers))
        after = counters()
        if is_queued and len(await runtime.runs(status="completed", limit=10_000)) != load.runs + processes:
            raise RuntimeError("The workers left runs unfinished.")
    steps = sum(report["steps"] for report in reports)
    if steps != load.runs * load.steps:
        raise RuntimeError(f"{subject} took {steps} steps of {load.runs * load.steps}.")
    return {
        "steps_a_second": steps / (max(report["ended"] for report in reports) - started),
        "cpu_ms": sum(report["cpu"] for report in reports) / steps * 1e3,
        "runs": load.runs,
        **{name: (after[name] - before[name]) / steps for name in after},
    }


def drop(store: str) -> None:
    """So that the server spends nothing on it during a later sample."""
    sql(store, f"DROP SCHEMA {store.split('?schema=')[1]} CASCADE")
    sql(store, "CHECKPOINT")
