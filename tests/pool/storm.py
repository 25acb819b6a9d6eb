"""Every fault in turn, in a seeded order, while a client submits jobs and decides what they ask."""

import asyncio
import random
import statistics
import time
from collections import Counter, defaultdict
from itertools import count

from tests.pool.cluster import Cluster, until
from tests.pool.proxy import CLAIM, COMMIT, STEP

TOOLS = ("look", "put", "pay", "pay", "ship", "refund", "nap", "clerk")
BUSY_THREADS = 8
MOMENTS = [
    (STEP, "call_started"),
    (STEP, "call_ended"),
    (COMMIT, "pending_opened"),
    (STEP, "run_ended"),
    (COMMIT, "INSERT INTO mail"),
    (CLAIM, "claimed"),
    (COMMIT, "doing"),
]


class Storm:
    def __init__(self, pool: Cluster, seed: int):
        self._pool, self._draw, self._plans = pool, random.Random(seed), random.Random(seed)
        self.faults = Counter()
        self.takeovers = defaultdict(list)
        """Seconds from a fault until its victim held no thread."""

    async def run(self, seconds: float, faults) -> None:
        """In rounds of each fault once. The first round is always finished."""
        deadline = time.monotonic() + seconds
        async with asyncio.TaskGroup() as group:
            client = [group.create_task(self._submit()), group.create_task(self._decide())]
            while not self.faults or time.monotonic() < deadline:
                for fault in self._draw.sample(faults, len(faults)):
                    await asyncio.sleep(self._draw.uniform(0, 0.5))
                    await getattr(self, fault)()
                    self.faults[fault] += 1
            for task in client:
                task.cancel()

    def figures(self, evidence) -> dict[str, object]:
        items = Counter(record["item"]["kind"] for record in evidence.records("pending_opened"))
        effects = Counter(line["tool"] for line in evidence.events("effect"))
        return {
            **{f"fault {name}": number for name, number in sorted(self.faults.items())},
            **{
                f"takeover after {name}": f"{min(x):.1f} to {max(x):.1f} s, "
                f"median {statistics.median(x):.1f} s, of {len(x)}"
                for name, x in sorted(self.takeovers.items())
            },
            "acknowledged requests": len(evidence.events("submitted")),
            "acknowledged decisions": len(evidence.events("decided")),
            "writes that took effect": effects["pay"] + effects["ship"] + effects["refund"],
            "approvals": items["approval"],
            "timers": effects["nap"],
            "sub-agents": sum(bool(run.get("parent_run_id")) for run in evidence.runs.values()),
            "recoveries after a crash": sum(x.get("crashed", False) for x in evidence.records("recovered")),
            "uncertain items": items["uncertain"],
            "reconciles": len(evidence.records("reconcile_started")),
        }

    # The client.

    async def _submit(self):
        async def has_room():
            return len(await self._pool.client.threads(status="running")) < BUSY_THREADS

        for number in count():
            draw = self._plans
            steps = [" ".join(draw.choices(TOOLS, k=draw.randint(1, 3))) for _ in range(draw.randint(1, 3))]
            await until(has_room)
            await self._pool.submit(f"j{number}", ", ".join(steps))
            await asyncio.sleep(0.05)

    async def _decide(self):
        while True:
            for item in await until(self._pool.client.pending, patience_seconds=float("inf")):
                await self._pool.decide(item)
            await asyncio.sleep(0.1)

    # The faults.

    async def _busy_worker(self):
        workers = self._draw.sample(self._pool.members, len(self._pool.members))

        async def first():
            return next(iter([worker for worker in workers if await self._pool.held_by(worker)]), None)

        return await until(first)

    async def _time_takeover(self, fault, victim):
        started = time.monotonic()
        if await self._pool.held_by(victim):
            await self._pool.takeover_from(victim)
            self.takeovers[fault].append(time.monotonic() - started)

    def _trap(self, how, **options):
        statement, word = self._draw.choice(MOMENTS)
        return self._pool.trap(how, statement, (word,), **options)

    async def kill(self):
        self._pool.kill(victim := await self._busy_worker())
        await asyncio.gather(self._time_takeover("kill", victim), self._pool.fill())

    async def freeze(self):
        (victim := await self._busy_worker()).freeze()
        await self._time_takeover("freeze", victim)
        await asyncio.sleep(self._draw.uniform(0, 1))
        victim.thaw()

    async def freeze_in_commit(self):
        (victim := await self._pool.caught_in(trap := self._trap("hold"))).freeze()
        await self._time_takeover("freeze_in_commit", victim)
        trap.released.set()
        victim.thaw()

    async def cut(self):
        for trap in [self._trap(how) for how in ("before", "after") * 3]:
            await self._pool.caught_in(trap)

    async def partition(self):
        trap = self._trap(self._draw.choice(["before", "after"]), partitions=True)
        victim = await self._pool.caught_in(trap)
        await self._time_takeover("partition", victim)
        await asyncio.sleep(self._draw.uniform(0, 4))
        victim.proxy.is_down = False

    async def deafen(self):
        proxy = self._draw.choice(self._pool.members).proxy
        proxy.drops_notifications = not proxy.drops_notifications

    async def restart(self):
        await self._pool.restart_postgres("fast", self._draw.uniform(0, 1))

    async def crash(self):
        await self._pool.restart_postgres("immediate", self._draw.uniform(0, 2 * self._pool.takeover_seconds))

    async def deploy(self):
        self._pool.release += 1
        await self._pool.redeploy(await self._busy_worker())


FAULTS = ["kill", "freeze", "freeze_in_commit", "cut", "partition", "deafen", "restart", "crash", "deploy"]
