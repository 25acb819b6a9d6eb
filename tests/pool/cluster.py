"""Three `stepwell worker` processes on one Postgres, each behind a proxy, and a client that uses them."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from stepwell import Answer, Approve, Deny, Runtime
from stepwell.errors import AlreadyDecided, StoreError
from tests.kills.ledger import Ledger
from tests.pool.audit import Evidence
from tests.pool.proxy import Proxy, Trap
from tests.support.postgres import sql

ROOT = Path(__file__).parents[2]
WORKERS = 3
PATIENCE_SECONDS = 60
APP = "tests.pool.app:desk"
TOKEN = "for-the-tests"


async def until(condition, patience_seconds=PATIENCE_SECONDS):
    """Its first value that is true."""
    deadline = time.monotonic() + patience_seconds
    while True:
        with suppress(StoreError):
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
        assert time.monotonic() < deadline, f"Waited in vain for: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.05)


class Member(subprocess.Popen):
    proxy: Proxy

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)


class Cluster:
    def __init__(self, server, folder: Path, takeover_seconds: float):
        self.server, self.folder, self.takeover_seconds = server, folder, takeover_seconds
        self.url = server.new_store(takeover_seconds=takeover_seconds)
        self.ledger = Ledger(folder)
        self.members, self.traps = [], []
        self.release = 1
        self.has_passed = False

    def close(self):
        while self.members:
            self.kill(self.members[0])
        self.ledger.close()

    @asynccontextmanager
    async def connected(self):
        """With all of its workers. The client has no agent, so it runs nothing."""
        self.has_passed = False
        async with Runtime(store=self.url) as self.client:
            await self.fill()
            yield self

    # Processes.

    def start(self, *arguments, **environment) -> Member:
        proxy = Proxy(self.server.store_port, self.traps)
        url = self.url.replace(f":{self.server.store_port}/", f":{proxy.port}/")
        environment |= {
            "STEPWELL_STORE": f"{url}&sslmode=disable&gssencmode=disable",
            "STEPWELL_TOKEN": TOKEN,
            "POOL_FOLDER": str(self.folder),
            "POOL_RELEASE": str(self.release),
        }
        with (self.folder / f"{proxy.port}.log").open("a") as log:
            member = Member(
                [sys.executable, "-m", *arguments],
                cwd=ROOT,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        member.proxy = proxy
        self.members.append(member)
        return member

    def log(self, member) -> str:
        return (self.folder / f"{member.proxy.port}.log").read_text()

    async def fill(self):
        for _ in range(WORKERS - len(self.members)):
            self.start("stepwell", "worker", APP)
        await until(lambda: all(x.proxy.holder or x.poll() is not None for x in self.members))
        self.require_alive()

    def require_alive(self):
        for member in self.members:
            assert member.poll() is None, f"A worker ended by itself:\n{self.log(member)[-3000:]}"

    def kill(self, member):
        member.kill()
        member.wait()
        member.stdin.close()
        member.proxy.close()
        self.members.remove(member)

    async def redeploy(self, member):
        member.terminate()
        await until(lambda: member.poll() is not None)
        assert member.returncode in (0, 128 + signal.SIGTERM), self.log(member)[-3000:]
        self.kill(member)
        await self.fill()

    async def restart_postgres(self, mode, outage_seconds):
        await asyncio.to_thread(self.server.stop, mode)
        await asyncio.sleep(outage_seconds)
        await asyncio.to_thread(self.server.start)

    def trap(self, *arguments, **options) -> Trap:
        self.traps.append(trap := Trap(*arguments, **options))
        return trap

    async def caught_in(self, trap) -> Member:
        await until(lambda: trap.caught)
        return next(member for member in self.members if member.proxy is trap.caught)

    async def author_of(self, event, **facts) -> Member:
        line, *_ = await until(lambda: self.ledger.find(event, **facts))
        return next(member for member in self.members if member.pid == line["pid"])

    # The store.

    async def sql(self, statement, *values):
        return await asyncio.to_thread(sql, self.url, statement, *values)

    async def held_by(self, member) -> list[str]:
        return [x for (x,) in await self.sql("SELECT id FROM threads WHERE holder = %s", member.proxy.holder)]

    async def takeover_from(self, member):
        query = "SELECT 1 WHERE NOT EXISTS (SELECT FROM threads WHERE holder = %s)"
        await until(lambda: self.sql(query, member.proxy.holder), PATIENCE_SECONDS + self.takeover_seconds)

    # The client. A job's name is that of its thread and its run too.

    async def submit(self, job, plan, **options):
        text = f"{job}: {plan}"
        await until(lambda: self.client.submit(text, thread=job, agent="desk", run_id_hint=job, **options))
        self.ledger.write("submitted", job=job, plan=plan)

    async def item(self, job):
        return (await until(lambda: self.client.pending(job)))[0]

    def starts(self, job) -> list[dict]:
        return [line for line in self.ledger.find("start") if line["ref"].startswith(f"{job}/")]

    async def decide(self, item):
        """As a person who reads the ledger. Never `Retry`, so that no write at all may start twice."""
        ref = item.arguments["ref"]
        if item.kind == "approval":
            decision = Approve(item.id)
        else:
            decision = Answer(item.id, f"did {ref}") if self.ledger.find("effect", ref=ref) else Deny(item.id)
        amount = 10 if item.kind == "approval" else None
        facts = {"id": item.id, "ref": ref, "decision": type(decision).__name__, "amount": amount}
        self.ledger.write("deciding", **facts)
        with suppress(AlreadyDecided):  # A late result came first.
            await until(lambda: self.client.submit(thread=item.root, decisions=[decision]))
            self.ledger.write("decided", **facts)

    async def decide_all(self):
        for item in await self.client.pending():
            await self.decide(item)

    async def settle(self, *, deciding=True) -> Evidence:
        """Wait until no thread has anything left to do, and no wake is left over."""

        async def is_at_rest():
            if deciding:
                await self.decide_all()
            return await self.sql(
                "SELECT 1 WHERE NOT EXISTS (SELECT FROM procrastinate_jobs) "
                "AND NOT EXISTS (SELECT FROM threads "
                "WHERE status IN ('running', 'waiting') OR holder IS NOT NULL OR wake_at IS NOT NULL)"
            )

        await until(is_at_rest)
        self.require_alive()
        return await Evidence.gather(self.folder, self.url)

    async def audit(self, *, deciding=True) -> Evidence:
        evidence = await self.settle(deciding=deciding)
        problems = evidence.problems()
        assert not problems, "\n".join(problems)
        self.has_passed = True
        return evidence
