"""Keeps the members alive, and kills them. This process forks them, so it never opens the store."""

import asyncio
import logging
import mmap
import os
import random
import re
import signal
import time
import traceback
from pathlib import Path

from tests.kills import audit, members, shop
from tests.kills.ledger import Ledger

CREW = [(members.worker, 3), (members.submitter, 2), (members.decider, 2)]
STUCK_SECONDS = 60


class _Complaints(logging.Handler):
    """Each warning is a finding, except one about how a run ended, which the audit judges."""

    def __init__(self, ledger: Ledger):
        super().__init__(logging.WARNING)
        self._ledger = ledger

    def emit(self, record):
        if not re.match(r"Thread \S+: run \S+ (failed|completed)", record.getMessage()):
            self._ledger.write("problem", text=f"The runtime logged: {record.getMessage()!a:.130}")


class Storm:
    def __init__(self, folder: Path, seed: int):
        self._folder, self._draw = folder, random.Random(seed)
        self._ledger, self._calm = Ledger(folder), mmap.mmap(-1, 1)
        self._alive = {}
        self._hits = audit.Hits()
        self._lines, self._moved_at = 0, time.monotonic()
        folder.joinpath("seed").write_text(str(seed))
        shop.build(self._ledger, print)  # What this imports on first use, no child has to.

    def run(self, kills: int) -> None:
        try:
            for role, count in CREW:
                for number in range(count):
                    self._start(role, number)
            while len(self._hits.working) < kills:
                self._kill_one()
            self._calm[0] = 1
            self._wait(lambda: not self._pids(members.submitter))
            self._start(members.closer, 0)
            self._wait(lambda: not self._pids(members.closer))
        except RuntimeError as error:
            self._ledger.write("problem", text=str(error))
        finally:
            for pid in self._alive:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def _kill_one(self) -> None:
        # Paced by progress, so that a slow machine is not only ever starting up.
        due = self._lines + self._draw.randint(1, 40)
        role = self._draw.choices([role for role, _ in CREW], weights=[6, 1, 1])[0]
        self._wait(lambda: self._lines >= due)
        time.sleep(self._draw.uniform(0, 0.004))
        os.kill(self._draw.choice(self._pids(role)), signal.SIGKILL)

    def _pids(self, role) -> list[int]:
        return [pid for pid, (its_role, _) in self._alive.items() if its_role is role]

    def _wait(self, condition) -> None:
        while True:
            self._reap()
            lines = self._ledger.read()
            if len(lines) > self._lines:
                self._hits.read(lines[self._lines :])
                self._lines, self._moved_at = len(lines), time.monotonic()
            if condition():
                return
            if time.monotonic() - self._moved_at > STUCK_SECONDS:
                raise RuntimeError(f"Nothing happened for {STUCK_SECONDS} seconds.")
            time.sleep(0.002)

    def _reap(self) -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            role, number = self._alive.pop(ended[0])
            status = os.waitstatus_to_exitcode(ended[1])
            if status == -signal.SIGKILL:
                self._ledger.write("killed", victim=ended[0], role=role.__name__)
                self._start(role, number)
            elif status:
                raise RuntimeError(f"A {role.__name__} ended by itself, with status {status}.")

    def _start(self, role, number: int) -> None:
        draw = random.Random(self._draw.random())
        if pid := os.fork():
            self._alive[pid] = role, number
            return
        status = 1
        try:
            logging.getLogger("stepwell").addHandler(_Complaints(self._ledger))
            member = members.Member(self._folder, self._ledger, number, draw, self._calm)
            asyncio.run(_while_parent_lives(role(member)))
            status = 0
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)


async def _while_parent_lives(work) -> None:
    parent, task = os.getppid(), asyncio.create_task(work)
    while not task.done():
        await asyncio.wait([task], timeout=1)
        if os.getppid() != parent:
            os._exit(1)
    task.result()
