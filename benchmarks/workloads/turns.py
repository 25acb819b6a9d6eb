"""What a chat product does: a streamed turn over HTTP, on a thread with earlier turns and many tools."""

import os
import shutil
from contextlib import ExitStack

from benchmarks.harness.comparison import lead, ranking
from benchmarks.harness.model_server import model_server
from benchmarks.harness.plan import PEERS, Plan, Target, new_folder
from benchmarks.harness.processes import call
from benchmarks.harness.results import Rows, Sample, figure, median

SERVED = "stepwell:serve"
_COLUMNS = {"cpu_ms": "CPU ms a turn", "p99_ms": "Delta held, p99 ms", "worst_ms": "Worst ms"}
_TIMES_THE_FLOOR, _LONGEST_HOLD_MS = 1.15, 50


def _of_the_crowd(rows: Rows) -> Rows:
    def part(sample: Sample) -> Sample:
        return {key.removeprefix("crowd_"): x for key, x in sample.items() if key.startswith("crowd_")}

    return {subject: [part(sample) for sample in samples] for subject, samples in rows.items()}


class Turn:
    async def measure(self, plan: Plan) -> Rows:
        alone, crowd = plan.size(6, 1), plan.size(200, 4)
        # A crowd gets a real model's pace. At a faster one, the delays would only measure a backlog.
        sizes = {"alone": alone, "crowd": crowd, "crowd_gap_ms": plan.size(20, 1)}
        subjects = [name for name in plan.subjects if name in ("stepwell", "floor", *PEERS)]
        async with model_server() as url:
            with ExitStack() as stack:
                filled = {name: stack.enter_context(new_folder()) for name in subjects}
                for name, folder in filled.items():
                    options = {"store": folder, "url": url, "threads": 1 + alone + crowd}
                    await call("workloads.chatting:fill", name, subject=name, **options)

                async def take(subject: str, folder: str) -> Sample:
                    shutil.copytree(filled[subject.partition(":")[0]], folder, dirs_exist_ok=True)
                    os.sync()  # Or the first commit would pay for the copy.
                    options = {"store": folder, "url": url, **sizes}
                    return await call(
                        "workloads.chatting:sample", subject, subject=subject, profile=plan.profile, **options
                    )

                is_served = "stepwell" in subjects and not plan.profile
                return await plan.in_turn(subjects + [SERVED] * is_served, take, 2, 1)

    def table(self, rows: Rows) -> str:
        alone = ranking(rows, "cpu_ms", _COLUMNS)
        crowd = ranking(_of_the_crowd(rows), "cpu_ms", _COLUMNS | {"seconds": "Total, s"})
        return f"One turn at a time:\n\n{alone}\n\n200 turns at once:\n\n{crowd}"

    def targets(self, rows: Rows) -> list[Target]:
        if "stepwell" not in rows:
            return []
        ours, floor = (median(rows.get(name, []), "cpu_ms") for name in ("stepwell", "floor"))
        text = f"{figure(ours)} ms of CPU" + (f"; {figure(ours / floor)} times the floor" if floor else "")
        is_met = ours / floor <= _TIMES_THE_FLOOR if floor else None
        crowd, name = _of_the_crowd(rows), "200 streamed turns at once"
        worst = max(sample["worst_ms"] for sample in crowd["stepwell"])
        return [
            Target("A streamed turn", f"{_TIMES_THE_FLOOR} times the floor's CPU", text, is_met),
            *lead(crowd, "cpu_ms", "ms of CPU", name, "a fifth of the best peer's CPU", 5),
            Target(
                name,
                f"no delta held over {_LONGEST_HOLD_MS} ms",
                f"{figure(worst)} ms",
                worst <= _LONGEST_HOLD_MS,
            ),
        ]
