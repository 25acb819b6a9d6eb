"""Who is measured, how often, and in what order."""

import sys
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.harness.environments import ROOT
from benchmarks.harness.results import Rows, Sample, figure, median

T = TypeVar("T")
PEERS = ("langgraph", "openai_agents", "agno", "pydantic_ai")
FLOORS = ("floor", "floor:thread")


def is_peer(subject: str) -> bool:
    return subject.partition(":")[0] in PEERS


def new_folder() -> tempfile.TemporaryDirectory[str]:
    """On the project's disk: the system's temporary folder may be in memory, where a sync is free."""
    (ROOT / ".venv").mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="bench-store-", dir=ROOT / ".venv")


@dataclass(frozen=True)
class Plan:
    subjects: Sequence[str]
    samples: int | None
    quick: bool
    profile: Path | None

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def count(self, usual: int) -> int:
        return self.samples or self.size(usual, 1)

    @property
    def runtimes(self) -> list[str]:
        return [subject for subject in self.subjects if subject not in FLOORS]

    async def in_turn(
        self,
        subjects: Sequence[str],
        take: Callable[[str, str], Awaitable[Sample]],
        ours: int,
        peers: int = 0,
    ) -> Rows:
        """Calls `take` with a subject and a new folder. A peer's fewer samples are spread among ours."""
        rows: Rows = {subject: [] for subject in subjects}
        rounds = self.count(ours)
        for number in range(rounds):
            for subject, samples in rows.items():
                if len(samples) * rounds <= number * self.count(peers if is_peer(subject) else ours):
                    with new_folder() as folder:
                        samples.append(await take(subject, folder))
                    shown = ", ".join(f"{key} {figure(value)}" for key, value in samples[-1].items())
                    print(f"  {subject}: {shown}", file=sys.stderr)
        return rows


class Target(NamedTuple):
    name: str
    aim: str
    measured: str
    is_met: bool | None
    """None if what it is compared with has not been measured."""


def best(rows: Rows, key: str, among: Callable[[str], bool] = is_peer) -> tuple[float, str] | None:
    """The lowest median and whose it is, of those that finished every run."""
    whole = {name: x for name, x in rows.items() if among(name) and not any(y.get("unfinished") for y in x)}
    return min(((median(samples, key), name) for name, samples in whole.items()), default=None)
