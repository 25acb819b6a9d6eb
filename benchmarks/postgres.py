"""Stepwell and LangGraph on one real Postgres, with its default durability. It needs Linux.

Run it as `python -m benchmarks.postgres`. Its parts are `rate` (steps a second, and what a step costs the
server), `traffic` (statements and round trips) and `wake` (from a decision to its tool).
"""

import argparse
import asyncio
import sys
from functools import partial

from benchmarks.cluster import wakes
from benchmarks.cluster.load import CONCURRENCY, Load, drop, measure
from benchmarks.cluster.server import CountingProxy, spent, statements
from benchmarks.cluster.tables import TABLES, targets
from benchmarks.harness.comparison import table_of
from benchmarks.harness.results import Results, Rows, add_options
from tests.support.postgres import Postgres, sql


async def rate(options: argparse.Namespace) -> Rows:
    short, long = (3, 8) if options.quick else (10, 100)
    loads = [Load(0, 3, long)] if 0 in options.workers else []
    for workers in filter(None, options.workers):
        loads += [Load(workers, 32 if options.quick else 6 * CONCURRENCY, short)]
        loads += [Load(workers, workers * CONCURRENCY, long)]
    rows: Rows = {}
    with Postgres() as server:
        for number in range(options.samples or (1 if options.quick else 2)):
            for load in loads:
                for subject in options.subjects:
                    is_slow = number or load.runs * load.steps > 5000
                    if subject != "stepwell" and is_slow and not options.samples:
                        continue  # A peer's sample takes several times as long as ours.
                    store, name = server.new_store(), f"{load.name} / {subject}"
                    sample = await measure(subject, store, load, partial(spent, server, store))
                    rows.setdefault(name, []).append(sample)
                    print(f"{name}: {sample['steps_a_second']:.0f} steps a second", file=sys.stderr)
                    drop(store)
    return rows


async def traffic(options: argparse.Namespace) -> Rows:
    """On a server of its own, so that counting slows no timed sample."""
    rows: Rows = {}
    with Postgres(shared_preload_libraries="pg_stat_statements") as server:
        sql(server.address, "CREATE EXTENSION pg_stat_statements SCHEMA public")
        async with CountingProxy(server.port) as proxy:

            def counters() -> dict[str, float]:
                return {"statements": statements(server), "round_trips": proxy.round_trips}

            for case, workers, runs in (("One run alone", 0, 5), ("1 worker", 1, CONCURRENCY)):
                for subject in options.subjects:
                    for steps in (3, 8) if options.quick else (5, 20):
                        store = proxy.before(server.new_store())
                        sample = await measure(subject, store, Load(workers, runs, steps), counters)
                        counts = {name: sample[name] for name in ("statements", "round_trips")}
                        rows.setdefault(f"{case} / {subject}", []).append({"steps": steps, **counts})
    return rows


async def wake(options: argparse.Namespace) -> Rows:
    many, decisions = (10_000, 20) if options.quick else (1_000_000, 100)
    with Postgres() as server:
        return {
            f"{size:,}": [await wakes.measure(server.new_store(), size, decisions)] for size in (1000, many)
        }


def main() -> None:
    parts = {"rate": rate, "traffic": traffic, "wake": wake}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--subjects", nargs="+", default=["stepwell", "langgraph"], metavar="NAME[:VARIANT]")
    parser.add_argument("--workers", nargs="+", type=int, default=[0, 1, 2], help="0 is one run alone")
    add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"There is no part {unknown.pop()!r}. Choose from {', '.join(parts)}.")
    results = Results(options)
    for part in options.parts or parts:
        name = f"postgres-{part}"
        if not options.report:
            results.merge(name, asyncio.run(parts[part](options)))
        if rows := results.load().get(name):
            print(text := TABLES[name](rows), end="\n\n", flush=True)
            results.publish({name: text})
    print(table_of(targets(results.load())))


if __name__ == "__main__":
    main()
