"""Kills and freezes the workers. This process forks them, so it never opens their store."""

import asyncio
import json
import logging
import mmap
import os
import random
import select
import signal
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.file_kills import audit, members

WORKERS = 2
MOST_STEPS = 20
STUCK_SECONDS = 60
MOST_CRASHES = 3
"""Of one thread, with no progress between them. Five would fail its run, by design."""


@dataclass
class Member:
    pid: int
    pipe: int
    unread: bytes = b""
    places: dict[str, str] = field(default_factory=dict)
    """Where each thread that it holds is."""
    steps_left: int = 0
    """It is due to be killed once it has reported this many more steps."""


class Storm:
    def __init__(self, setting: members.Setting, shares_cache: bool):
        self._setting, self._shares_cache = setting, shares_cache
        self._dice, self._calm = random.Random(setting.seed), mmap.mmap(-1, 1)
        self._members: list[Member] = []
        self._started, self._moved_at, self._is_ready, self._is_audited = 0, time.monotonic(), False, False
        self._crashes, self._progress, self._holders = Counter(), Counter(), {}
        self.figures, self.landings, self.problems = Counter(), Counter(), []

    @property
    def _workers(self) -> list[Member]:
        return self._members[1:]

    def run(self, kills: int, freezes: int) -> None:
        faults = [self._kill] * kills + [self._freeze_in_a_command, self._freeze_anywhere] * freezes
        self._dice.shuffle(faults)
        try:
            self._fork(lambda pipe: members.feed(self._setting, pipe, self._calm))
            self._wait(lambda: self._is_ready)
            for _ in range(WORKERS):
                self._start_worker()
            for fault in faults:
                while not fault():
                    pass
            self._calm[0] = 1
            self._wait(lambda: self._is_audited)
        except RuntimeError as error:
            self.problems.append(str(error))
        else:
            deadline = time.monotonic() + 10  # The last sandbox may still be on its way out.
            while (left := self._leftovers()) and time.monotonic() < deadline:
                time.sleep(0.1)
            self.figures["processes left"] = len(left)
            self.problems += [f"A process of {name} outlived its command." for name in left.values()]
        finally:
            _signal([member.pid for member in self._members], signal.SIGKILL)
            for member in self._members:
                os.waitpid(member.pid, 0)
            _signal(list(self._leftovers()), signal.SIGKILL)

    def _leftovers(self) -> dict[int, str]:
        return audit.processes_of(self._setting.marker, self._setting.folder)

    def _await_a_victim(self) -> Member:
        """Wait for a worker's last step, and then a little, so that short and long steps are both hit."""
        self._wait(lambda: any(worker.steps_left <= 0 for worker in self._workers))
        self._wait(lambda: False, seconds=self._dice.choice([0, 0.002, 0.03]) * self._dice.random())
        victim = min(self._workers, key=lambda worker: worker.steps_left)
        victim.steps_left = self._dice.randint(1, MOST_STEPS)  # In case it is spared.
        return victim

    def _may_lose(self, victim: Member) -> bool:
        return bool(victim.places) and all(self._crashes[x] < MOST_CRASHES for x in victim.places)

    def _kill(self) -> bool:
        if not self._may_lose(victim := self._await_a_victim()):
            return False
        os.kill(victim.pid, signal.SIGKILL)
        os.waitpid(victim.pid, 0)
        self._members.remove(victim)
        self._drain(victim)
        os.close(victim.pipe)
        self._start_worker()
        held = [place for thread, place in victim.places.items() if self._holders[thread] is victim]
        self.landings.update(held)
        self.figures["kills of a worker that held a thread"] += bool(held)
        return bool(held)

    def _freeze_in_a_command(self) -> bool:
        def partway() -> list[Member]:
            return [x for x in self._workers if members.PARTWAY in x.places.values() and self._may_lose(x)]

        self._wait(partway)
        return self._freeze(partway()[0], "freezes between two writes of a command", members.PARTWAY)

    def _freeze_anywhere(self) -> bool:
        victim = self._await_a_victim()
        return self._may_lose(victim) and self._freeze(victim, "freezes at any moment", None)

    def _freeze(self, victim: Member, name: str, place: str | None) -> bool:
        """It is thawed while its successor is in a command of that thread, or has gone on from there."""
        frozen = _stop_tree(victim.pid)
        try:
            self._drain(victim)
            ours = [thread for thread, at in victim.places.items() if place in (None, at)]
            if not ours:
                return False
            thread, goal = ours[0], self._progress[ours[0]] + self._dice.choice([1, 3])
            # The release of a thread may have been stored without the victim having said so.
            self._wait(lambda: self._holders[thread] is not victim, seconds=20)
            if (heir := self._holders[thread]) is victim:
                return False
            self._wait(
                lambda: self._progress[thread] >= goal or heir.places.get(thread) in (None, members.PARTWAY)
            )
            if self._dice.random() < 0.5:
                self._wait(lambda: self._progress[thread] >= goal or thread not in heir.places)
        finally:
            _signal(frozen[::-1], signal.SIGCONT)
        self._wait(lambda: False, seconds=0.5)  # It gets the time to do harm with what it had in hand.
        self.figures[name] += 1
        for worker in self._workers:  # Or each kill that follows a freeze would come at once.
            worker.steps_left = self._dice.randint(1, MOST_STEPS)
        return True

    def _wait(self, condition, seconds: float | None = None) -> None:
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while not condition():
            if time.monotonic() - self._moved_at > STUCK_SECONDS:
                raise RuntimeError(f"No run made progress for {STUCK_SECONDS} seconds.")
            left = max(deadline - time.monotonic(), 0)
            ready, _, _ = select.select([member.pipe for member in self._members], [], [], min(left, 1))
            for member in [member for member in self._members if member.pipe in ready]:
                if not self._drain(member) and not self._is_audited:
                    raise RuntimeError(f"The process {member.pid} ended by itself.")
            if not left:
                return

    def _drain(self, member: Member) -> bool:
        """Returns False once the member is gone."""
        with suppress(BlockingIOError):
            while data := os.read(member.pipe, 1 << 16):
                *lines, member.unread = (member.unread + data).split(b"\n")
                for line in lines:
                    self._note(member, *json.loads(line))
            return False
        return True

    def _note(self, member: Member, event: str, thread: str, detail) -> None:
        member.steps_left -= 1
        if event == "claimed":
            member.places[thread], self._holders[thread] = "restoring a thread", member
            self._crashes[thread] += detail
            self.figures["takeovers"] += detail
            for other in self._workers:
                if other is not member:
                    other.places.pop(thread, None)
        elif event == "at" and thread in member.places:
            member.places[thread] = detail
        elif event == "released":
            member.places.pop(thread, None)
        elif event == "progress":
            self._crashes[thread], self._moved_at = 0, time.monotonic()
            self._progress[thread] += 1
        elif event == "ready":
            self._is_ready = True
        elif event == "audited":
            self.figures.update(detail[0])
            self.problems += detail[1]
            self._is_audited = True

    def _start_worker(self) -> None:
        """One in three finds changes by scanning, as it would without inotify."""
        self._started += 1
        cache = self._setting.folder / "caches" / ("shared" if self._shares_cache else str(self._started))
        self._fork(lambda pipe: members.work(self._setting, pipe, cache, scans=self._started % 3 == 0))

    def _fork(self, role) -> None:
        reader, writer = os.pipe()
        if pid := os.fork():
            os.close(writer)
            os.set_blocking(reader, False)
            self._members.append(Member(pid, reader, steps_left=self._dice.randint(1, MOST_STEPS)))
            return
        try:
            logging.basicConfig(filename=self._setting.folder / "log", format="%(process)d %(message)s")
            asyncio.run(_while_parent_lives(role(writer)))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)


async def _while_parent_lives(work) -> None:
    parent, task = os.getppid(), asyncio.create_task(work)
    while not task.done():
        await asyncio.wait([task], timeout=1)
        if os.getppid() != parent:
            os._exit(1)
    task.result()


def _signal(processes: list[int], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, number)


def _stop_tree(top: int) -> list[int]:
    """Stop a process and all below it, parents first, as when their machine stands still."""
    stopped, below = [], [top]
    while below:
        _signal(below, signal.SIGSTOP)
        stopped += below
        below = [pid for pid, parent in _parents() if parent in stopped and pid not in stopped]
    return stopped


def _parents():
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            yield int(entry.name), int((entry / "stat").read_text().rpartition(")")[2].split()[1])
