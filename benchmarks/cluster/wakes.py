"""The time from sending a decision in this process to its tool starting in a worker's."""

import asyncio
import random
import statistics
import time

import psycopg

from benchmarks.harness import waiting
from benchmarks.harness.processes import start
from benchmarks.harness.results import Sample
from stepwell import Approve, Runtime
from stepwell.stores.postgres.address import parse

_WARM_UPS = 5


def fill(store: str, thread: str, copies: int) -> int:
    """Returns the size of the store."""
    address = parse(store)
    options = f"-c search_path={address.schema}"
    with psycopg.connect(address.conninfo, autocommit=True, options=options) as db:
        waiting.copy(db.execute, thread, copies)
        for table in ("threads", "runs", "pending"):
            db.execute(f"SELECT setval('{table}_key_seq', max(key)) FROM {table}")
        db.execute("VACUUM ANALYZE threads, journal, runs, pending")  # Autovacuum would have, long before.
        db.execute("CHECKPOINT")
        query = (
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = "
        )
        return int(db.execute(query + "current_schema()::regnamespace").fetchone()[0])


async def measure(store: str, threads: int, decisions: int) -> Sample:
    async with Runtime(waiting.clerk, store=store) as runtime:
        (original,) = await waiting.park(runtime, 1)
    size = fill(store, original.thread, threads - 1)
    async with Runtime(waiting.clerk, store=store) as runtime:
        items = await waiting.park(runtime, _WARM_UPS + decisions)
        async with start("cluster.workers:serve_approvals", store=store) as worker:
            await worker.read()
            times = []
            for item in items:
                await asyncio.sleep(random.uniform(0.03, 0.13))  # Out of step with the worker's polling.
                sent = time.monotonic()
                await runtime.submit(thread=item.thread, decisions=[Approve(item.id)])
                times.append((await worker.read() - sent) * 1e3)
    cuts = statistics.quantiles(times[_WARM_UPS:], n=20, method="inclusive")
    return {"p50_ms": cuts[9], "p95_ms": cuts[18], "bytes": size / threads, "decisions": decisions}
