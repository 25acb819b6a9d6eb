"""What usage and budgets add to a step, and how long one owner's run waits behind another's backlog.

The model is scripted. The cases take turns, so that a busy machine slows them all.
"""

import argparse
import asyncio
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from statistics import median
from unittest.mock import patch

from stepwell import Agent, Limits, Runtime, tool
from stepwell.kernel.format.model import ModelRequest
from stepwell.runtime.drive.counting import Counter
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.postgres import Postgres

STEPS = 100
UNCOUNTED = "No owner, with counting taken out"
OWNERS = {UNCOUNTED: None, "No owner": None, "An owner": "ann", "An owner with a budget": "bob"}


@tool
async def write(number: int) -> str:
    return "x" * 200


async def step_times(store: str, rounds: int) -> dict[str, float]:
    """The median time of a step in microseconds. A run's start and end are spread over its steps."""
    model = ScriptedModel([*(call("write", number=number) for number in range(STEPS)), "Done."])
    agent = Agent(model, tools=[write], limits=Limits(steps=STEPS + 1), context_window=10**6)
    times: dict[str, list[float]] = defaultdict(list)
    async with Runtime(agent, store=store) as runtime:
        await runtime.set_budget("bob", Limits(tokens=10**12), per="month")
        for _ in range(rounds):
            for label, owner in OWNERS.items():
                with (
                    patch.object(Counter, "add_to", lambda *_: None) if label == UNCOUNTED else nullcontext()
                ):
                    started = time.perf_counter()
                    result = await runtime.run("Go.", owner=owner)
                    times[label].append((time.perf_counter() - started) / STEPS * 1e6)
                if result.status != "completed":
                    raise RuntimeError(result.error)
    return {label: median(samples) for label, samples in times.items()}


async def wait_behind(store: str, backlog: int) -> float:
    """Seconds from submitting a run until its model is asked, while half-second runs fill 32 slots."""
    asked = {"heavy": asyncio.Event(), "light": asyncio.Event()}

    async def respond(request: ModelRequest) -> str:
        asked[request.messages[0].text].set()
        await asyncio.sleep(0.5)
        return "Done."

    async with Runtime(Agent(FunctionModel(respond), name="slow"), store=store, grace_seconds=0) as runtime:
        for _ in range(backlog):
            await runtime.submit("heavy", owner="cy")
        worker = asyncio.create_task(runtime.work(concurrency=32))
        await asked["heavy"].wait()
        await asyncio.sleep(0.25)
        started = time.perf_counter()
        await runtime.submit("light", owner="di")
        await asked["light"].wait()
        worker.cancel()
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.owners", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--backlog", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        stores = (f"{folder}/owners.db", server.address)
        steps = [asyncio.run(step_times(store, options.rounds)) for store in stores]
        waits = [asyncio.run(wait_behind(store, options.backlog)) for store in stores]
    print("| A durable step, µs | SQLite | Postgres |\n|---|---|---|")
    for label in OWNERS:
        print(
            f"| {label} | {' | '.join(f'{x[label]:,.0f} ({x[label] / x[UNCOUNTED]:.2f})' for x in steps)} |"
        )
    print(
        f"\nBehind {options.backlog:,} runs, the wait was {waits[0]:.2f} s on SQLite and {waits[1]:.2f} "
        "s on Postgres."
    )


if __name__ == "__main__":
    main()
