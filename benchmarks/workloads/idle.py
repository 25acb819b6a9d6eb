"""What waiting threads cost on SQLite: an idle worker, listing and deciding."""

import asyncio
import sqlite3
import statistics
import time
from collections.abc import Awaitable, Iterable
from contextlib import ExitStack, closing

from benchmarks.harness import waiting
from benchmarks.harness.meters import Stopwatch, resident_bytes
from benchmarks.harness.plan import Plan, Target, new_folder
from benchmarks.harness.processes import call
from benchmarks.harness.results import Rows, Sample, figure, median, medians
from stepwell import Approve, Runtime

_LISTINGS, _DECISIONS = 300, 50
_IDLE = {"megabytes": "Idle worker, MB", "idle_cpu_ms": "Its CPU, ms a second"}
_VERBS = {
    "pending_ms": "100 pending items, ms",
    "threads_ms": "100 waiting threads, ms",
    "decide_ms": "Deciding, ms",
}


async def fill(path: str, threads: int) -> None:
    async with Runtime(waiting.clerk, store=path) as runtime:
        originals = await waiting.park(runtime, min(threads, 1))
    for original in originals:
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000; BEGIN")
            waiting.copy(db.execute, original.thread, threads - 1)
            db.execute("COMMIT")
            db.execute("PRAGMA journal_mode = WAL")


async def _median_ms(calls: Iterable[Awaitable[object]]) -> float:
    times = []
    for each in calls:
        started = time.perf_counter()
        await each
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


async def sample(path: str, idle_seconds: float) -> Sample:
    async with Runtime(waiting.clerk, store=path) as runtime:
        worker = asyncio.create_task(runtime.work())
        await asyncio.sleep(0.3)
        watch = Stopwatch()
        await asyncio.sleep(idle_seconds)
        found = {"idle_cpu_ms": watch.stop()["cpu_ms"] / idle_seconds, "megabytes": resident_bytes() / 2**20}
        worker.cancel()
        if not await runtime.pending(limit=1):
            return found
        found["pending_ms"] = await _median_ms(runtime.pending(limit=100) for _ in range(_LISTINGS))
        found["threads_ms"] = await _median_ms(
            runtime.threads(status="waiting", limit=100) for _ in range(_LISTINGS)
        )
        items = await waiting.park(runtime, _DECISIONS)
    async with Runtime(waiting.clerk, store=path) as runtime:  # One that has never seen these threads.
        found["decide_ms"] = await _median_ms(
            runtime.run(thread=x.thread, decisions=[Approve(x.id)]) for x in items
        )
    return found


class Waiting:
    async def measure(self, plan: Plan) -> Rows:
        with ExitStack() as stack:
            paths = {}
            for threads in (0, 1000, plan.size(1_000_000, 10_000)):
                path = paths[f"{threads:,}"] = f"{stack.enter_context(new_folder())}/store.db"
                await call("workloads.idle:fill", path=path, threads=threads)
            rows: Rows = {name: [] for name in paths}
            for _ in range(plan.count(2)):
                for name, path in paths.items():
                    rows[name].append(
                        await call("workloads.idle:sample", path=path, idle_seconds=plan.size(2, 1))
                    )
        return rows

    def table(self, rows: Rows) -> str:
        return medians(rows, "Waiting threads", _IDLE | _VERBS)

    def targets(self, rows: Rows) -> list[Target]:
        (_, none), (few_name, few), (name, many) = rows.items()
        memory, cpu = (median(many, key) / median(none, key) for key in _IDLE)
        worst = max(median(many, key) / median(few, key) for key in _VERBS)
        idle = f"memory {figure(memory)} times; CPU {figure(cpu)} times"
        return [
            Target(
                f"An idle worker, with {name} waiting",
                "as with none, to a fifth",
                idle,
                max(memory, cpu) <= 1.2,
            ),
            Target(
                "Listing and deciding there",
                f"within 2 times of {few_name}",
                f"at most {figure(worst)} times",
                worst <= 2,
            ),
        ]
