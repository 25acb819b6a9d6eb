"""What a rule may read: the state, the time, and what this kernel knows that no journal does."""

import zlib
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from stepwell.kernel.core.actions import LoadAgent
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.inputs import AgentFailed, AgentLoaded
from stepwell.kernel.core.slices import Slices
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.format.config import DEFAULT_LIMITS, Config, Limits, ToolSpec
from stepwell.kernel.format.mail import BaseInput

Answering = TypeVar("Answering", bound=BaseInput)


@dataclass(kw_only=True)
class Lookup(Generic[Answering]):
    """An action that is out, and that no record marks. A new kernel simply asks again.

    Only one is out at a time. Each kind knows what becomes of its answer.
    """

    id: str = ""
    asked_at: float = 0.0

    holds_the_turn: ClassVar[bool] = True
    """If not, a new message makes it pointless, and the model is asked without waiting for it."""
    is_timed: ClassVar[bool] = False
    """Its time counts against the run's limit of seconds."""

    def answer(self, scope: "Scope", run: Run, event: Answering) -> Moves:
        return ()


class Loading(Lookup[AgentLoaded | AgentFailed]):
    """A `LoadAgent`, whose answer goes to `loop.setup`."""


@dataclass(slots=True)
class Scope:
    state: State
    features: "Feature[Scope]"
    """The hooks of all features that the thread uses, as one."""
    now: float = 0.0
    opened: bool = False
    moving: bool = False
    """False from `Opened` to the first `Tick`."""

    config: Config | None = None
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    tool_conditions: tuple[str, ...] = ()
    """The conditions for offering a tool that were met when `tools` was made."""
    load_after: float = 0.0

    lookups: int = 0
    lookup: Lookup[Any] | None = None
    timed: tuple[str, Lookup[Any]] | None = None
    """A run's id, and its latest timed lookup, until that time is on record."""
    streamed: list[str] = field(default_factory=list)
    delivering: set[str] = field(default_factory=set)
    held_results: set[str] = field(default_factory=set)
    """The ids of attempts whose results a feature has in hand, and will put on record."""
    slices: Slices = field(default_factory=Slices)

    @property
    def limits(self) -> Limits:
        return self.state.profile.limits or DEFAULT_LIMITS

    def ask(self, lookup: Lookup[Any]) -> str:
        """Returns the id for its action."""
        self.lookups += 1
        self.lookup, lookup.id, lookup.asked_at = lookup, f"q{self.lookups}", self.now
        if lookup.is_timed:
            self.timed = self.state.active_run.id, lookup
        return lookup.id

    def take_lookup(self, action_id: str) -> Lookup[Any] | None:
        """The lookup that this answers, unless it has been given up."""
        lookup = self.lookup
        if lookup is None or lookup.id != action_id or self.state.run is None:
            return None
        self.lookup = None
        return lookup

    def load_agent(self, run: Run) -> Moves:
        if self.lookup is None:
            told = self.state.profile.instructions if run.is_instructed else None
            yield LoadAgent(self.ask(Loading()), run.id, run.request, told)

    def forget_config(self) -> None:
        self.config, self.lookup, self.load_after = None, None, 0.0

    def after(self, seconds: float) -> float:
        return round(self.now + seconds, 3)

    def backoff(self, first_seconds: float, earlier_tries: int) -> float:
        """Doubles each time, less up to a quarter. The jitter is derived, so a replay gives the same."""
        jitter = zlib.crc32(f"{self.state.nonce}{self.state.seq}".encode()) / 2**32
        return first_seconds * 2.0**earlier_tries * (1 - jitter / 4)
