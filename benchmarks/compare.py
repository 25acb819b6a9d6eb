"""Stepwell beside its peers and the floor, each sample in a new process. It needs Linux.

Run it as `make bench` or `python -m benchmarks.compare`. What it measures replaces the same rows of
benchmarks/results.json, from which it writes the tables and the chart of docs/operating/performance.md.
"""

import argparse
import asyncio
import sys
import time
from pathlib import Path
from typing import Protocol

from benchmarks.harness import chart, environments
from benchmarks.harness.comparison import table_of
from benchmarks.harness.plan import FLOORS, PEERS, Plan, Target
from benchmarks.harness.results import Results, Rows, add_options
from benchmarks.workloads import crashes, http, idle, loops, scale, turns


class Workload(Protocol):
    async def measure(self, plan: Plan) -> Rows: ...
    def table(self, rows: Rows) -> str: ...
    def targets(self, rows: Rows) -> list[Target]: ...


SHARED: dict[str, Workload] = {
    "turn": turns.Turn(),
    "step": loops.Step(),
    "memory": loops.Memory(),
    "concurrent": loops.Concurrent(),
    "http": http.Http(),
    "startup": http.Startup(),
    "crash": crashes.Crash(),
}
ALONE: dict[str, Workload] = {
    "long": scale.Long(),
    "resume": scale.Resume(),
    "crowd": scale.ChildLines(),
    "waiting": idle.Waiting(),
}
WORKLOADS = SHARED | ALONE
SUBJECTS = ["stepwell", *FLOORS, *PEERS]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument(
        "--subjects", nargs="+", default=SUBJECTS, metavar="NAME[:VARIANT]", help=" ".join(SUBJECTS)
    )
    parser.add_argument(
        "--profile", type=Path, help="write a cProfile of the last sample here, and save no result"
    )
    add_options(parser)
    options = parser.parse_args()
    names = {subject.partition(":")[0] for subject in options.subjects}
    if unknown := (set(options.workloads) - WORKLOADS.keys()) | (names - set(SUBJECTS)):
        parser.error(f"There is no workload or subject {unknown.pop()!r}. See --help.")
    return options


def publish(results: Results) -> str:
    """Returns the table of our own targets, which is not for the page."""
    everything = results.load()
    known = {name: workload for name, workload in WORKLOADS.items() if everything.get(name)}
    targets = [target for name, workload in known.items() for target in workload.targets(everything[name])]
    tables = {name: workload.table(everything[name]) for name, workload in known.items()}
    if drawing := chart.draw(everything):
        results.page.with_suffix(".svg").write_text(drawing)
        tables["chart"] = "![Stepwell and its peers, drawn from the tables below](performance.svg)"
    results.publish(tables)
    return table_of(targets)


def main() -> None:
    options = parse()
    results = Results(options)
    plan = Plan(
        options.subjects, options.samples, options.quick, options.profile and options.profile.resolve()
    )
    chosen = [] if options.report else options.workloads or [*WORKLOADS]
    for subject in plan.subjects if SHARED.keys() & chosen else ():
        environments.python(subject.partition(":")[0])  # Installing must not be timed.
    for name in chosen:
        if name in ALONE and "stepwell" not in plan.subjects:
            continue
        print(f"Measuring {name}", file=sys.stderr)
        started, rows = time.monotonic(), asyncio.run(WORKLOADS[name].measure(plan))
        print(
            f"\n{name}, in {time.monotonic() - started:.0f} s\n\n{WORKLOADS[name].table(rows)}\n", flush=True
        )
        if not plan.profile:
            results.merge(name, rows)
    if not plan.profile:
        print(publish(results))


if __name__ == "__main__":
    main()
