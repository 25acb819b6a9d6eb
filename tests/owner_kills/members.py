"""The processes of a storm: workers, and one that plays the owners and is never killed."""

import asyncio
import itertools
import json
import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from stepwell import Agent, Limits, ModelSettings, Runtime, tool
from stepwell.stores import store_at
from tests.owner_kills import bill
from tests.owner_kills.audit import Audit

RUNS_AT_ONCE = 6
TICK_SECONDS = 0.25
CHANCE_TO_DIE_AT_A_TICK = 0.05
_CLOCK = "clock"
"""The owner of the schedule."""


@tool(effect="read")
async def look() -> str:
    """Look again."""
    return "Nothing new."


@dataclass(frozen=True)
class Setting:
    folder: Path
    store: str
    seed: int
    owners: int

    @property
    def bill(self) -> Path:
        return self.folder / "bill"

    @property
    def report(self) -> Path:
        return self.folder / "report.json"

    def agent(self) -> Agent:
        settings = ModelSettings(max_tokens=bill.USAGE.output_tokens)
        return Agent(bill.BillingModel(self.bill), name="clerk", tools=[look], settings=settings)


async def warm_up(setting: Setting) -> None:
    """One run before the forks, so that no worker pays for imports."""
    async with Runtime(setting.agent(), store=":memory:") as runtime:
        await runtime.run("warm-up")
    setting.bill.unlink()


async def work(setting: Setting, calm) -> None:
    """A random moment would seldom hit the commit of a tick, so a worker also kills itself there."""
    store, dice = store_at(setting.store), random.SystemRandom()
    commit = store.commit

    def maybe_die(batch):
        if batch.rescheduled and not calm.value and dice.random() < CHANCE_TO_DIE_AT_A_TICK:
            os.kill(os.getpid(), signal.SIGKILL)

    async def commit_or_die(batch):
        maybe_die(batch)
        released = await commit(batch)
        maybe_die(batch)
        return released

    store.commit = commit_or_die
    async with Runtime(setting.agent(), store=store) as runtime:
        await runtime.work(concurrency=8)


async def feed(setting: Setting, ready, calm) -> None:
    audit, numbers = Audit(), itertools.count()
    async with Runtime(store=setting.store) as runtime:
        first = await runtime.schedule(
            "pulse",
            every=TICK_SECONDS,
            agent="clerk",
            input=_CLOCK,
            owner=_CLOCK,
            missed="all",
            overlap="allow",
        )
        ready.value = 1

        async def one_owner_after_another():
            while not calm.value:
                await _play_an_owner(runtime, setting, next(numbers), audit)

        await asyncio.gather(*(one_owner_after_another() for _ in range(setting.owners)))
        now = time.time()
        while (await runtime.schedules())[0].next_at <= now:
            await asyncio.sleep(0.05)
        await runtime.pause_schedule("pulse", owner=_CLOCK)
        runs = await runtime.runs(owner=_CLOCK)
        [paused] = await runtime.schedules()
        audit.ticks(first.next_at, TICK_SECONDS, paused.next_at, [run.created_at for run in runs])
        await _see_through(runtime, [run.id for run in runs], audit)

        served = bill.calls(setting.bill)
        audit.figures["calls served"] = served.total()
        audit.figures["of those, cut off by a kill"] = (served - bill.calls(setting.bill, "ended")).total()
        await audit.usage(runtime, served)
        audit.problems += await runtime.verify()
    setting.report.write_text(json.dumps([audit.figures, audit.problems]))


async def _play_an_owner(runtime: Runtime, setting: Setting, number: int, audit: Audit) -> None:
    """Their runs meet a budget, and then a higher one. At last it is lifted, and they must all complete."""
    owner, dice = f"owner{number}", random.Random(f"{setting.seed} {number}")
    allowed = dice.randint(2, 8) + 0.5

    async def allow(calls):
        tokens, cost = int(calls * bill.USAGE.total_tokens), calls * bill.DOLLARS
        await runtime.set_budget(owner, Limits(tokens=tokens) if number % 2 else Limits(cost=cost))

    await allow(allowed)
    if number % 2:
        # A lost call is charged as the owner's largest, so a budget of tokens needs one that was settled.
        async with Runtime(setting.agent(), store=setting.store) as spared:
            await spared.run(owner, owner=owner, limits=Limits(steps=1))
    runs = [await runtime.submit(owner, owner=owner, agent="clerk") for _ in range(RUNS_AT_ONCE)]
    audit.figures.update({"owners": 1, "their runs": RUNS_AT_ONCE})
    for following in (allowed + dice.randint(2, 8), 1000):
        stopped = await _stopped(runtime, runs, audit)
        audit.budget(owner, allowed, bill.calls(setting.bill)[owner])
        await allow(allowed := following)
        audit.figures["runs continued after a budget stopped them"] += len(stopped)
        runs = [await runtime.submit(continue_run_id=run) for run in stopped]
    await _see_through(runtime, runs, audit)


async def _see_through(runtime: Runtime, runs: list[str], audit: Audit) -> None:
    audit.problems += [f"{run} met a budget that had room." for run in await _stopped(runtime, runs, audit)]


async def _stopped(runtime: Runtime, runs: list[str], audit: Audit) -> list[str]:
    """Wait for them all to end, and return those that a budget stopped."""
    stopped = []
    for run in runs:
        while not (await runtime.runs(id=run))[0].ended_seq:
            await asyncio.sleep(0.1)
        result = await runtime.result(run)
        if result.reason == "crash_loop":  # Five kills in a row fail a run, by design.
            audit.figures["runs continued after a crash loop"] += 1
            stopped += await _stopped(runtime, [await runtime.submit(continue_run_id=run)], audit)
        elif result.reason == "budget_limit":
            stopped.append(run)
        elif result.reason != "answer":
            audit.problems.append(f"{run} ended in {result.reason}: {result.error}")
    return stopped
