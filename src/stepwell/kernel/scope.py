"""What a rule may read: the state, the time, and what this kernel knows that no journal does."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwell.kernel.actions import Action
from stepwell.kernel.budget import Want
from stepwell.kernel.config import DEFAULT_LIMITS, Config, Limits, ToolSpec
from stepwell.kernel.records import Moved, Record
from stepwell.kernel.results import Success
from stepwell.kernel.state import Run, State
from stepwell.kernel.states import TRANSITIONS, LoopState
from stepwell.kernel.values import Json

Moves = Iterator[Record | Action]
"""A rule is a generator. Each record is applied as it is yielded, so the rule sees its effect."""


class Aside(NamedTuple):
    """A verdict or a summary that has been asked for. No record marks its start, but its time counts."""

    id: str
    run_id: str
    since: float


@dataclass(slots=True)
class Scope:
    state: State
    now: float = 0.0
    opened: bool = False
    moving: bool = False
    """False from `Opened` to the first `Tick`."""

    config: Config | None = None
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    load_after: float = 0.0

    lookups: int = 0
    lookup_id: str | None = None
    """The one `LoadAgent` or `CheckCalls` that is out. They are not journaled: a new kernel asks again."""
    delivering: set[str] = field(default_factory=set)
    offered: tuple[bool, bool] = (False, False)
    """Whether the thread had stored texts, and an archive, when `tools` was made."""
    spooling: dict[str, tuple[Success, int]] = field(default_factory=dict)
    compacting: tuple[int, int] = (0, 0)
    """How many turns the summary that is out will replace, and the estimate of its request."""
    memory_call: tuple[str, dict[str, Json]] | None = None
    streamed: list[str] = field(default_factory=list)
    judging: tuple[str, int] = ("", 0)
    """The id of the latest `EvaluateMilestone`, and the estimate of its request."""
    aside: Aside | None = None
    wants: set[Want] = field(default_factory=set)
    """What the budget has held up since the latest input."""

    @property
    def limits(self) -> Limits:
        return self.state.profile.limits or DEFAULT_LIMITS

    def new_lookup(self) -> str:
        self.lookups += 1
        self.lookup_id = f"q{self.lookups}"
        return self.lookup_id

    def forget_config(self) -> None:
        self.config, self.lookup_id, self.load_after = None, None, 0.0

    def after(self, seconds: float) -> float:
        return round(self.now + seconds, 3)

    def backoff(self, first_seconds: float, earlier_tries: int) -> float:
        """Doubles each time, less up to a quarter. The jitter is derived, so a replay gives the same."""
        jitter = zlib.crc32(f"{self.state.nonce}{self.state.seq}".encode()) / 2**32
        return first_seconds * 2.0**earlier_tries * (1 - jitter / 4)


def enter(run: Run, *states: LoopState) -> tuple[LoopState, ...]:
    """A record's `states`, without one that the run is in already. A stopping run stays where it is."""
    if run.stopping:
        return ()
    return states[1:] if states[0] is run.state else states


def move(run: Run, state: LoopState) -> Moves:
    if states := enter(run, state):
        yield Moved(states=states)


def route(run: Run, target: LoopState) -> tuple[LoopState, ...]:
    """The shortest legal way there."""
    near = TRANSITIONS[run.state]
    if run.state is target or target in near:
        return () if run.state is target else (target,)
    return (LoopState.CONTINUE if LoopState.CONTINUE in near else LoopState.RECOVERY), target


def park(run: Run) -> Moves:
    if states := route(run, LoopState.WAITING_FOR_RESUME):
        yield Moved(states=states)
