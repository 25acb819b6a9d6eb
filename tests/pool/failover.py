"""Kill a primary under load and promote its synchronous standby, again and again. Then audit the payments."""

import argparse
import asyncio
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from stepwell import Runtime
from tests.pool.cluster import WORKERS, until
from tests.pool.fleet import Fleet, report
from tests.pool.storm import Storm
from tests.support.postgres import QUICK_POOLER, Postgres, free_port, sql

FAULTS = ["sudden", "long_outage", "cancelled_waits"]
TAKEOVER_SECONDS = 9
SETTINGS = {"dynamic_shared_memory_type": "mmap"}  # A server that is killed then leaves nothing in /dev/shm.


class Pair:
    """A primary and its standby. They take turns at two ports, and a pooler may follow the primary."""

    def __init__(self, stack: ExitStack, has_pooler: bool):
        self._stack, self._spare_port = stack, free_port()
        self.primary, self.standby = stack.enter_context(Postgres(**SETTINGS)), None
        self._pooler = None
        if has_pooler:
            self._pooler = stack.enter_context(self.primary.pooler(pool_mode="transaction", **QUICK_POOLER))
            self.url = self._pooler.new_store(takeover_seconds=TAKEOVER_SECONDS)
        else:
            url = self.primary.new_store(takeover_seconds=TAKEOVER_SECONDS)
            self.url = url.replace("/postgres?", f",127.0.0.1:{self._spare_port}/postgres?")

    def add_standby(self):
        standby = Postgres(standby_of=self.primary, port=self._spare_port, **SETTINGS)
        self.standby = self._stack.enter_context(standby)
        self.primary.wait_for_standbys("*")
        query = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        while not sql(self.primary.address, query):
            time.sleep(0.05)

    def promote(self):
        self.standby.promote()
        self.primary, self._spare_port = self.standby, self.primary.port
        if self._pooler:
            self._pooler.point_at(self.primary)


class Failovers(Storm):
    def __init__(self, fleet: Fleet, pair: Pair, seed: int):
        super().__init__(fleet, seed)
        self._pair = pair
        self.pauses, self.cancelled = [], 0

    async def _prepare(self):
        await asyncio.to_thread(self._pair.add_standby)
        await self._payments(20)

    async def _payments(self, number: int):
        before = len(self._pool.ledger.find("effect", tool="pay"))
        await until(lambda: len(self._pool.ledger.find("effect", tool="pay")) >= before + number)

    async def _fail_over(self):
        await asyncio.to_thread(self._pair.primary.kill)
        await asyncio.to_thread(self._pair.promote)
        promoted_at = time.monotonic()
        await self._payments(1)
        self.pauses.append(time.monotonic() - promoted_at)

    async def sudden(self):
        await self._prepare()
        await self._fail_over()

    async def cancelled_waits(self):
        """The standby gets nothing, and every wait for it is cancelled. The failover loses those commits."""
        await self._prepare()
        address = self._pair.primary.address
        ((sender,),) = await asyncio.to_thread(sql, address, "SELECT pid FROM pg_stat_replication")
        os.kill(sender, signal.SIGSTOP)
        cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            self.cancelled += len(await asyncio.to_thread(sql, address, cancel))
        await self._fail_over()

    async def long_outage(self):
        """Every heartbeat is too old, and a new process reaches the new primary before the workers do."""
        await self._prepare()
        await asyncio.to_thread(self._pair.primary.kill)
        await asyncio.sleep(TAKEOVER_SECONDS)
        for worker in self._pool.members:
            worker.freeze()
        await asyncio.to_thread(self._pair.promote)

        async def look_for_work():
            async with Runtime(store=f"{self._pool.url}&connections=4") as newcomer:
                await newcomer.work(until_idle=True)
            return True

        looking = asyncio.create_task(until(look_for_work))
        await asyncio.wait([looking], timeout=TAKEOVER_SECONDS / 3)  # After twice this, they would be dead.
        for worker in self._pool.members:
            worker.thaw()
        looking.cancel()
        await self._payments(1)


async def fail_over(fleet: Fleet, pair: Pair, options) -> list[str]:
    async with fleet.connected():
        for _ in range(WORKERS):
            fleet.start_worker()
        await (storm := Failovers(fleet, pair, options.seed)).run(options.seconds, options.faults)
        evidence = await fleet.settle()
    figures, problems = storm.figures(evidence), evidence.problems()
    if figures["recoveries after a crash"]:
        problems.append("A living worker was taken for dead.")
    if storm.pauses:
        figures["from promotion to the next payment"] = (
            f"{min(storm.pauses):.1f} to {max(storm.pauses):.1f} s"
        )
    report({**figures, "cancelled waits": storm.cancelled}, problems)
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.pool.failover", description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="no round of failovers starts after this")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="timing is not seeded")
    parser.add_argument("--pooler", action="store_true", help="re-point a PgBouncer, and not name both hosts")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    folder = Path(tempfile.mkdtemp(prefix="stepwell-failover-"))
    print(f"seed: {options.seed}\nledger and logs, kept if it fails: {folder}", flush=True)
    with ExitStack() as stack:
        pair = Pair(stack, options.pooler)
        problems = asyncio.run(
            fail_over(stack.enter_context(closing(Fleet(pair.url, folder))), pair, options)
        )
    if not problems:
        shutil.rmtree(folder)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
