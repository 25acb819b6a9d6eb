"""Stepwell alone, at sizes that test its promises: a long thread, its cold resume, and a crowd of runs."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

from benchmarks.harness.meters import Stopwatch, resident_bytes, stored_bytes
from benchmarks.harness.plan import Plan, Target, new_folder
from benchmarks.harness.processes import call, say
from benchmarks.harness.results import Rows, Sample, figure, median, medians
from benchmarks.subjects import script as scripts
from benchmarks.subjects.script import ANSWER, finish_run, open_subject, script, warm_up

WITH, WITHOUT = "With its snapshot", "With the snapshot deleted"
_CROWD_STEPS = 3


async def long_run(store: str, steps: int, profile: str | None) -> list[Sample]:
    """Its first and last tenths."""
    opened, tenth = await open_subject("stepwell", store), steps // 10
    await warm_up(opened)
    scripts.plan(steps)
    starts, found = [], []

    async def on_turn(turn: int) -> None:
        if turn in (tenth, steps):
            size, watch = starts[-1]
            found.append(watch.stop(tenth) | {"bytes": (stored_bytes(store) - size) / tenth})
        elif turn in (0, steps - tenth):
            starts.append((stored_bytes(store), Stopwatch(profile)))

    script.on_turn = on_turn
    await finish_run(opened, "t")
    return found


class Long:
    async def measure(self, plan: Plan) -> Rows:
        steps, pairs = plan.size(10_000, 500), []
        for _ in range(plan.count(2)):
            with new_folder() as folder:
                pairs.append(
                    await call("workloads.scale:long_run", store=folder, steps=steps, profile=plan.profile)
                )
        early, late = zip(*pairs, strict=True)
        return {f"0 to {steps // 10:,}": [*early], f"{steps - steps // 10:,} to {steps:,}": [*late]}

    def table(self, rows: Rows) -> str:
        return medians(
            rows, "Steps", {"wall_ms": "ms a step", "cpu_ms": "CPU ms a step", "bytes": "Bytes a step"}
        )

    def targets(self, rows: Rows) -> list[Target]:
        early, late = rows.values()
        wall, cpu = (median(late, key) / median(early, key) for key in ("wall_ms", "cpu_ms"))
        sizes = [median(samples, "bytes") for samples in (early, late)]
        times = f"{figure(wall)} times; CPU {figure(cpu)} times"
        return [
            Target("Late steps against early", "within 1.2 times", times, wall <= 1.2),
            Target(
                "Bytes a step, early and late",
                "under 1,024",
                " and ".join(map(figure, sizes)),
                max(sizes) < 1024,
            ),
        ]


async def abandon(store: str, steps: int) -> None:
    """Ends the process inside the model call that follows the last step."""

    async def on_turn(turn: int) -> None:
        if turn == steps:
            say(None)
            os._exit(0)

    scripts.plan(steps)
    script.on_turn = on_turn
    await finish_run(await open_subject("stepwell", store), "t")


async def resume(store: str, steps: int, profile: str | None) -> Sample:
    """From opening the store to the next model request, in a process that has run nothing."""
    import benchmarks.subjects.stepwell  # noqa: F401 - importing is not timed.

    found = {}

    async def on_turn(turn: int) -> None:
        found.update(watch.stop(), turn=turn)

    scripts.plan(steps)
    script.on_turn, watch = on_turn, Stopwatch(profile)
    answer = await (await open_subject("stepwell", store)).resume("t")
    if (answer, found["turn"], script.lookups) != (ANSWER, steps, 0):
        raise RuntimeError("The thread did not go on from where it was.")
    return found


class Resume:
    async def measure(self, plan: Plan) -> Rows:
        steps, rows = plan.size(10_000, 500), {WITH: [], WITHOUT: []}
        with new_folder() as original:
            await call("workloads.scale:abandon", store=original, steps=steps)
            for _ in range(plan.count(3)):
                for case in (WITHOUT, WITH):  # The profile that is kept is the last.
                    with new_folder() as folder:
                        shutil.copytree(original, folder, dirs_exist_ok=True)
                        with closing(sqlite3.connect(f"{folder}/store.db", isolation_level=None)) as db:
                            db.execute("DELETE FROM snapshots WHERE ?", (case == WITHOUT,))
                        os.sync()  # Or the first commit would pay for the copy.
                        options = {"store": folder, "steps": steps, "profile": plan.profile}
                        rows[case].append(await call("workloads.scale:resume", **options))
        return rows

    def table(self, rows: Rows) -> str:
        return medians(rows, "Cold resume", {"turn": "Steps", "wall_ms": "ms", "cpu_ms": "CPU ms"})

    def targets(self, rows: Rows) -> list[Target]:
        took, without = median(rows[WITH], "wall_ms"), median(rows[WITHOUT], "wall_ms")
        text = f"{figure(took)} ms; {figure(without)} ms with no snapshot"
        return [Target("Cold resume of a long thread", "under 50 ms", text, took < 50)]


async def crowd(store: str, runs: int, profile: str | None) -> Sample:
    opened = await open_subject("stepwell", store)
    await warm_up(opened)
    scripts.plan(_CROWD_STEPS, 0.05)
    arrived, everyone = 0, asyncio.Event()

    async def on_turn(turn: int) -> None:
        """No run ends before all are in their last model call."""
        nonlocal arrived
        if turn == _CROWD_STEPS:
            arrived += 1
            if arrived == runs:
                everyone.set()
            await everyone.wait()

    script.on_turn, before, watch = on_turn, resident_bytes(), Stopwatch(profile)
    await asyncio.gather(*(finish_run(opened, f"t{number}") for number in range(runs)))
    return watch.stop(script.lookups) | {"kilobytes": (resident_bytes(peak=True) - before) / runs / 1024}


class ChildLines:
    async def measure(self, plan: Plan) -> Rows:
        runs, samples = plan.size(10_000, 200), []
        for _ in range(plan.count(1)):
            with new_folder() as folder:
                samples.append(
                    await call("workloads.scale:crowd", store=folder, runs=runs, profile=plan.profile)
                )
        return {f"{runs:,}": samples}

    def table(self, rows: Rows) -> str:
        columns = {
            "seconds": "Total, s",
            "cpu_ms": "CPU ms a step",
            "kilobytes": "Peak memory added, KB a run",
        }
        return medians(rows, "Runs at once", columns)

    def targets(self, rows: Rows) -> list[Target]:
        ((runs, samples),) = rows.items()
        each = median(samples, "kilobytes")
        text = f"all finish; {figure(each)} KB each"
        return [Target(f"{runs} runs at once", "all finish; under 50 KB each", text, each < 50)]
