"""One tool returns a large table: how long the run takes, and the longest that the event loop stands still.

The table is made beforehand, so only our own work is timed. The model is scripted, and the store is SQLite.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from stepwell import Agent, Runtime, tool
from stepwell.testing import ScriptedModel, call

TICK_SECONDS = 0.005


async def measure(path: Path, table: object) -> tuple[float, float]:
    model = ScriptedModel([call("list_rows"), "That is a lot."])
    agent = Agent(model, tools=[tool(lambda: table, name="list_rows", effect="read")])
    async with Runtime(agent, store=path) as runtime:
        started, longest = time.perf_counter(), 0.0
        running = asyncio.create_task(runtime.run("List them."))
        while not running.done():
            before = time.perf_counter()
            await asyncio.sleep(TICK_SECONDS)
            longest = max(longest, time.perf_counter() - before - TICK_SECONDS)
        if running.result().status != "completed":
            raise RuntimeError("The run did not finish its script.")
        return time.perf_counter() - started, longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=480_000, help="of about 110 bytes each")
    parser.add_argument("--samples", type=int, default=3)
    options = parser.parse_args()
    print("| Text | Run, s | Longest stall, ms |\n|---|---|---|")
    for label, name in (("ASCII", "Row"), ("With accents", "Rangée")):
        table = [{"id": n, "name": f"{name} {n}", "note": "x" * 70} for n in range(options.rows)]
        samples = []
        for _ in range(options.samples):
            with tempfile.TemporaryDirectory() as folder:
                samples.append(asyncio.run(measure(Path(folder) / "store.db", table)))
        run, stall = (sorted(column)[len(column) // 2] for column in zip(*samples, strict=True))
        print(f"| {label} | {run:.1f} | {stall * 1e3:,.0f} |")


if __name__ == "__main__":
    main()
