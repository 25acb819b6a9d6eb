"""Runs of scripted steps: one with a store, one without, and many at once."""

import asyncio
import os
import re
import signal
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.harness.comparison import lead, ranking
from benchmarks.harness.meters import Stopwatch, stored_bytes
from benchmarks.harness.plan import Plan, Target, is_peer, new_folder
from benchmarks.harness.processes import call, say
from benchmarks.harness.results import Rows, Sample, figure, median
from benchmarks.subjects import script as scripts
from benchmarks.subjects.script import finish_run, open_subject, script, warm_up

CAP_SECONDS = 30
_SAMPLE = "workloads.loops:sample"
_STRACE = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=fsync,fdatasync,getsid"]
_TIMES = {"wall_ms": "ms a step", "cpu_ms": "CPU ms a step"}
_STORED = {"syncs": "Syncs a step", "bytes": "Bytes a step"}


async def sample(
    subject: str, store: str | None, steps: int, runs: int = 1, latency: float = 0, profile: str | None = None
) -> Sample:
    opened = await open_subject(subject, store)
    await warm_up(opened)
    scripts.plan(steps, latency)
    before = stored_bytes(store)

    def report(unfinished: str | None) -> Sample:
        done = max(script.lookups, 1)
        found = watch.stop(done) | {"steps": done}
        found |= {"bytes": (stored_bytes(store) - before) / done} if store else {}
        return found | ({"unfinished": unfinished} if unfinished else {})

    def give_up(*signalled: object) -> None:
        say(report(f"was stopped after {CAP_SECONDS} s, at {script.lookups:,} steps of {runs * steps:,}"))
        os._exit(0)

    signal.signal(signal.SIGALRM, give_up)  # A timer on the loop would wait for a peer that blocks it.
    signal.alarm(CAP_SECONDS)
    watch = Stopwatch(profile)
    ends = await asyncio.gather(*(finish_run(opened, f"t{n}") for n in range(runs)), return_exceptions=True)
    signal.alarm(0)
    if errors := [end for end in ends if end]:
        if len(errors) == runs:
            raise errors[0]
        return report(f"failed {len(errors)} runs of {runs}, with `{type(errors[0]).__name__}`")
    if script.lookups != runs * steps:
        raise RuntimeError(f"{subject} called the tool {script.lookups} times, and not {runs * steps}.")
    return report(None)


@cache
def _can_trace() -> bool:
    try:
        return subprocess.run([*_STRACE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


async def _count_syncs(subject: str, **sizes: float) -> float | None:
    """In a sample that is not timed, between the two marks that its stopwatch leaves."""
    if not _can_trace():
        return None
    with new_folder() as folder, new_folder() as logs:
        log = Path(logs) / "trace"
        found = await call(
            _SAMPLE, subject, [*_STRACE, "-o", str(log)], subject=subject, store=folder, **sizes
        )
        _, timed, _ = log.read_text().split("getsid(")
    return len(re.findall(r"\bf(?:data)?sync\(", timed)) / found["steps"]


async def _durable(plan: Plan, ours: int, peers: int, traces_peers: bool, **sizes: float) -> Rows:
    async def take(subject: str, folder: str) -> Sample:
        return await call(_SAMPLE, subject, subject=subject, store=folder, profile=plan.profile, **sizes)

    rows = await plan.in_turn(plan.subjects, take, ours, peers)
    for subject, samples in rows.items():
        if traces_peers or not is_peer(subject):
            samples[0]["syncs"] = await _count_syncs(subject, **sizes)
    return rows


def _with_syncs(rows: Rows, key: str, columns: dict[str, str]) -> str:
    is_missing = any(samples[0].get("syncs", 0) is None for samples in rows.values())
    note = "\n\nSyncs were not counted, since `strace` could not be run." if is_missing else ""
    return ranking(rows, key, columns | _STORED) + note


class Step:
    async def measure(self, plan: Plan) -> Rows:
        return await _durable(plan, 5, 2, True, steps=plan.size(100, 10))

    def table(self, rows: Rows) -> str:
        return _with_syncs(rows, "wall_ms", _TIMES)

    def targets(self, rows: Rows) -> list[Target]:
        found = lead(rows, "wall_ms", "ms", "A durable step", "10 times faster than the best peer", 10)
        if size := median(rows.get("stepwell", []), "bytes"):
            found.append(Target("Bytes a step, over 100 steps", "under 1,024", figure(size), size < 1024))
        return found


class Memory:
    async def measure(self, plan: Plan) -> Rows:
        async def take(subject: str, folder: str) -> Sample:
            steps = plan.size(100, 10)
            return await call(
                _SAMPLE, subject, subject=subject, store=None, steps=steps, profile=plan.profile
            )

        return await plan.in_turn(plan.runtimes, take, 5, 2)

    def table(self, rows: Rows) -> str:
        return ranking(rows, "cpu_ms", _TIMES)

    def targets(self, rows: Rows) -> list[Target]:
        return lead(rows, "cpu_ms", "ms of CPU", 'A step with `":memory:"`', "less CPU than any peer", 1)


class Concurrent:
    async def measure(self, plan: Plan) -> Rows:
        # Pydantic AI does not get halfway before it is stopped, so it is measured only if it alone is named.
        plan = replace(plan, subjects=[x for x in plan.subjects if x != "pydantic_ai"] or plan.subjects)
        return await _durable(plan, 3, 1, False, runs=plan.size(200, 8), steps=plan.size(10, 3), latency=0.05)

    def table(self, rows: Rows) -> str:
        return _with_syncs(rows, "wall_ms", {"seconds": "Total, s"} | _TIMES)

    def targets(self, rows: Rows) -> list[Target]:
        return lead(rows, "seconds", "s", "200 runs at once", "15 times faster than the best peer", 15)
