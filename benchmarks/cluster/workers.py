"""What runs in the worker processes. LangGraph's environment imports this too."""

import asyncio
import time

from benchmarks.harness.processes import pause, say
from benchmarks.subjects.script import finish_run, open_subject, plan, script, warm_up


async def work(
    subject: str, store: str, steps: int, threads: list[str] | None, concurrency: int
) -> dict[str, float]:
    """Runs `threads`, or if there are none, whatever was submitted to Stepwell's store."""
    opened = await open_subject(subject, store)
    await warm_up(opened)
    plan(steps)
    await pause()
    cpu = time.process_time()
    if threads is None:
        await opened.runtime.work(concurrency=concurrency, until_idle=True)
    else:
        left = iter(threads)

        async def take() -> None:
            for thread in left:
                await finish_run(opened, thread)

        await asyncio.gather(*(take() for _ in range(concurrency)))
    say({"ended": time.monotonic(), "cpu": time.process_time() - cpu, "steps": script.lookups})
    await pause()  # Its connections stay open while the server's counters are read.
    return {}


async def serve_approvals(store: str) -> None:
    from benchmarks.harness.waiting import clerk
    from stepwell import Runtime

    script.on_lookup = lambda _: say(time.monotonic())
    async with Runtime(clerk, store=store) as runtime:
        say("ready")
        await runtime.work()
