"""Through each runtime's own client for Chat Completions: a step late in a thread, and starting up."""

import re
import subprocess
import sys
import time

from benchmarks.harness.comparison import lead, ranking
from benchmarks.harness.environments import variables
from benchmarks.harness.meters import Stopwatch
from benchmarks.harness.model_server import model_server
from benchmarks.harness.plan import Plan, Target
from benchmarks.harness.processes import call
from benchmarks.harness.results import Rows, Sample
from benchmarks.subjects.script import finish_run, open_subject, script

_COMMANDS = ("threads", "pending", "runs", "verify")


async def sample(subject: str, store: str, url: str, lead_in: int, steps: int, profile: str | None) -> Sample:
    """The first steps make the history, two messages each, and are not timed."""
    opened = await open_subject(subject, store, url=url, model=f"steps-{lead_in + steps}", aiohttp=True)
    watches, sent, found = [], [], {}

    def on_lookup(key: str) -> None:
        sent.append(int(key.split()[1]))
        if script.lookups == lead_in:
            watches.append(Stopwatch(profile))
        elif script.lookups == lead_in + steps:
            found.update(watches[0].stop(steps), messages=min(sent[lead_in:]))

    script.on_lookup = on_lookup
    await finish_run(opened, "t")
    return found


class Http:
    async def measure(self, plan: Plan) -> Rows:
        sizes = {"lead_in": plan.size(100, 5), "steps": plan.size(20, 3), "profile": plan.profile}
        async with model_server() as url:

            async def take(subject: str, folder: str) -> Sample:
                return await call(
                    "workloads.http:sample", subject, subject=subject, store=folder, url=url, **sizes
                )

            return await plan.in_turn(plan.runtimes, take, 3, 1)

    def table(self, rows: Rows) -> str:
        columns = {"wall_ms": "ms a step", "cpu_ms": "CPU ms a step", "messages": "Fewest messages sent"}
        return ranking(rows, "cpu_ms", columns)

    def targets(self, rows: Rows) -> list[Target]:
        return lead(rows, "cpu_ms", "ms of CPU", "A step through HTTP", "a third of the best peer's CPU", 3)


def _sdks_imported(store: str) -> str:
    """By the commands that call no model."""
    found: set[str] = set()
    for name in _COMMANDS:
        command = [sys.executable, "-X", "importtime", "-m", "stepwell", name, "--store", store]
        log = subprocess.run(command, capture_output=True, text=True, check=True, env=variables()).stderr
        found.update(re.findall(r"\| +(openai|anthropic)$", log, re.MULTILINE))
    return ", ".join(sorted(found)) or "none"


class Startup:
    async def measure(self, plan: Plan) -> Rows:
        checks: list[str] = []
        async with model_server() as url:

            async def take(subject: str, folder: str) -> Sample:
                started = time.monotonic()
                asked = await call(
                    "workloads.first_request:ask", subject, subject=subject, store=folder, url=url
                )
                if subject == "stepwell" and not checks:
                    checks.append(_sdks_imported(f"{folder}/store.db"))
                return {"seconds": float(asked) - started}

            rows = await plan.in_turn(plan.runtimes, take, 5, 2)
        if checks:
            rows["stepwell"][0]["sdks"] = checks[0]
        return rows

    def table(self, rows: Rows) -> str:
        return ranking(rows, "seconds", {"seconds": "To the first request, s"})

    def targets(self, rows: Rows) -> list[Target]:
        found = lead(rows, "seconds", "s", "From start to the first request", "half the best peer's", 2)
        if found:
            sdks, commands = rows["stepwell"][0]["sdks"], ", ".join(f"`{name}`" for name in _COMMANDS)
            found.append(Target(f"Model SDKs imported by {commands}", "none", sdks, sdks == "none"))
        return found
