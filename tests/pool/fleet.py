"""A cluster whose processes reach their store with no proxy. The store may be a file, or several servers."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from stepwell.errors import NotFound
from tests.kills.ledger import Ledger
from tests.pool.audit import Evidence
from tests.pool.cluster import APP, ROOT, Cluster, Member, until

MAX_SHOWN_PROBLEMS = 30


class Fleet(Cluster):
    def __init__(self, url: str, folder: Path):
        self.url, self.folder, self.ledger = url, folder, Ledger(folder)
        self.members, self.release = [], 1

    def start(self, *arguments, root: Path = ROOT) -> Member:
        """`root` is the checkout whose code it runs."""
        environment = {
            "STEPWELL_STORE": self.url,
            "POOL_FOLDER": str(self.folder),
            "POOL_RELEASE": str(self.release),
            "PYTHONPATH": os.pathsep.join([str(root / "src"), str(root)]),
        }
        path = self.folder / f"{len([*self.folder.glob('*.log')])}.log"
        with path.open("a") as log:
            member = Member(
                [sys.executable, *arguments],
                cwd=root,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        member.log_path = path
        self.members.append(member)
        return member

    def start_worker(self, root: Path = ROOT) -> Member:
        return self.start("-m", "stepwell", "worker", APP, root=root)

    async def fill(self):
        """Make the store. Whoever uses a fleet starts its workers."""
        await self.client.memory("nobody").remember("nothing", "Nothing.")

    def log(self, member) -> str:
        return member.log_path.read_text()

    def kill(self, member):
        member.kill()
        member.wait()
        member.stdin.close()
        self.members.remove(member)

    async def decide(self, item):
        with suppress(NotFound):  # A failover may lose a commit that was read, but never acknowledged.
            await super().decide(item)

    async def settle(self) -> Evidence:
        async def is_at_rest():
            await self.decide_all()
            return not [x for x in await self.client.threads() if x.status in ("running", "waiting")]

        async def gather_once_told():
            """A run's handler is called after its end."""
            evidence = await Evidence.gather(self.folder, self.url)
            return not any(evidence._untold()) and evidence

        await until(is_at_rest)
        self.require_alive()
        return await until(gather_once_told)


def report(figures: dict[str, object], problems: list[str]) -> None:
    for name, figure in {**figures, "problems": len(problems)}.items():
        print(f"{name}: {figure}")
    print(*problems[:MAX_SHOWN_PROBLEMS], sep="\n")
