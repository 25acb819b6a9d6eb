"""Submits jobs until it is killed. `upgrade.py` runs it on the code of release 0.1.0."""

import asyncio
import os
from itertools import count

from stepwell import Runtime
from tests.pool.app import ledger

PLANS = ["pay, ship", "look pay, nap", "clerk", "put, refund, pay"]
BUSY_THREADS = 12


async def main():
    async with Runtime(store=os.environ["STEPWELL_STORE"]) as runtime:

        async def submit(job, plan):
            await runtime.submit(f"{job}: {plan}", thread=job, agent="desk", run_id_hint=job)
            ledger.write("submitted", job=job, plan=plan)

        for job in ("finished", "orphaned"):
            await submit(job, "pay!, pay")
        for number in count():
            if len(await runtime.threads(status="running")) < BUSY_THREADS:
                await submit(f"old{number}", PLANS[number % len(PLANS)])
            await asyncio.sleep(0.2)


if __name__ == "__main__":
    asyncio.run(main())
