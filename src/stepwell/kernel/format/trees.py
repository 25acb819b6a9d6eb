"""What passes between a parent and its child: budget, in whole units, and the limits on the child's work."""

from collections.abc import Callable, Iterable
from operator import add, sub
from typing import Literal

from msgspec.structs import astuple

from stepwell.kernel.format.untrusted import Untrusted
from stepwell.kernel.format.values import Json, Value
from stepwell.kernel.format.versions import Versions


class Budget(Value, frozen=True):
    steps: int = 0
    tokens: int = 0
    microdollars: int = 0
    milliseconds: int = 0
    nodes: int = 0

    def __add__(self, other: "Budget") -> "Budget":
        return self.combined(add, other)

    def __sub__(self, other: "Budget") -> "Budget":
        return self.combined(sub, other)

    def combined(self, how: Callable[[int, int], int], other: "Budget") -> "Budget":
        return Budget(*map(how, astuple(self), astuple(other)))

    def share(self, parts: int) -> "Budget":
        """One of `parts` equal shares.

        Any amount above zero gives at least 1, so that whoever gets it can move.
        """
        return Budget(*[max(amount // parts, 1) if amount > 0 else 0 for amount in astuple(self)])

    def lacking(self, want: "Want") -> str | None:
        return next((name for name in _NEEDS[want] if getattr(self, name) <= 0), None)

    def covers_any(self, wants: Iterable["Want"]) -> bool:
        return any(self.lacking(want) is None for want in wants)


Want = Literal["model", "verdict", "agent", "tool", "call"]
"""What a run needs budget for: a model turn, a judge's verdict, a child agent, a tool node, or a call."""
_NEEDS: dict[Want, tuple[str, ...]] = {
    "model": ("steps", "tokens", "microdollars", "milliseconds"),
    "verdict": ("tokens", "microdollars"),
    "agent": ("steps", "tokens", "microdollars", "milliseconds", "nodes"),
    "tool": ("milliseconds", "nodes"),
    "call": (),  # A call needs no budget, only a slot.
}


class Allowance(Value, frozen=True):
    """How long a child may work before the time of its whole tree is up, whatever its siblings do."""

    seconds: float
    grace_seconds: float
    """How much longer its calls with effects may take."""


class BudgetRequest(Value, frozen=True):
    """A child's request for more. It gives back all that it has not used, so two cannot block each other."""

    wants: tuple[Want, ...]
    """If it is empty, the child waits for a person or an event, and gives back its slot too."""
    returned: Budget = Budget()
    """An amount is negative if a model call took the child over its grant."""
    blocked: bool = False
    """Nothing in its part of the tree can move until it is answered."""
    grants_seen: int = 0
    """How many grants the child has had, so that a request which crosses one in the mail is not answered
    twice."""


class View(Value, frozen=True):
    """The working set as one agent of a tree had it, which no other agent's export can change."""

    depth: int
    """The depth of that agent, from 0 at the top."""
    values: dict[str, Json]
    withheld: tuple[str, ...] = ()


class Lineage(Value, frozen=True, kw_only=True):
    """What a child is held to. Only a parent's kernel sets it."""

    root: str
    root_run_id: str = ""
    agents: tuple[str, ...] = ()
    """The agents above the child, from the top. Their deny and ask rules hold for it."""
    tool: str = ""
    """If set, the run has no model: it is a tool run, which makes this one call."""
    depth: int = 0
    """How many levels it may have below it."""
    slots: int = 1
    """How many children it may have at work at once."""
    locked: tuple[str, ...] = ()
    """Patterns of tools that a milestone above had not unlocked when it started."""
    background: bool = False
    needs_price: bool = False
    pending_seconds: float | None = None
    working_set: dict[str, Json] = {}
    """The parent's working set when the child started, without the keys that are `withheld` for their
    size."""
    withheld: tuple[str, ...] = ()
    views: tuple[View, ...] = ()
    """What the rules above it read. Empty if that is `working_set` for all of them."""
    caution: str = ""
    """Why its calls with effects must ask a person first."""
    salt: str = ""
    """Its parent's, if that came from a backup. A tool run has none, so that its call keeps its key."""
    allowance: Allowance | None = None
    capability_state: dict[str, dict[str, Json]] = {}
    """The state of the capabilities above it, as that was when it started."""
    files: Versions | None = None
    """Its parent's workspace, as that was when it started."""
    untrusted: Untrusted | None = None
    is_undo: bool = False
    """It undoes a node, or settles one. It takes no slot, and fails only if a person gives it up."""
