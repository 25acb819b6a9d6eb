"""What a run knows of its parent and its children."""

import math

from msgspec import Struct

from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run
from stepwell.kernel.features.children.records import Child
from stepwell.kernel.format.records import CallEnded, RequestAccepted
from stepwell.kernel.format.trees import Allowance, Budget, BudgetRequest, Want
from stepwell.kernel.format.values import Json


class ChildState(Struct):
    child: Child
    budget: Budget
    slots: int
    """The slots that the child holds now. It has none while it rests."""
    is_agent: bool
    grants: int = 0


class Export(Struct):
    by: str
    """The agent below that exported it, or nothing for one of the thread's own tools."""
    value: Json


class Family(Slice):
    # As a parent.
    children: dict[str, ChildState] = {}
    """The children that have not reported yet, by thread."""
    requests: dict[str, BudgetRequest] = {}
    """What each child that waits for a grant has asked for, by thread."""
    lent: Budget = Budget()
    slots_lent: int = 0

    # As a child.
    parent_nonce: str = ""
    granted: Budget | None = None
    grants: int = 0
    asked: BudgetRequest | None = None
    overdrawn: Budget = Budget()
    """The debt, as amounts below zero, that it has passed to its parent since the last grant."""
    slots: int | None = None
    """How many children it may have at work. It gives them all back when it rests."""
    allowance: Allowance | None = None
    acted: dict[str, int] = {}
    """How often each tool with effects has succeeded, in it and below it."""
    has_acted_before: bool = False
    """So did one in an earlier attempt, or its outcome is unknown."""
    may_repeat: bool = False
    """It is a workflow that began again on another input, and an attempt before that had acted."""
    own_call: CallEnded | None = None
    """How the one call of a tool run ended."""
    unknown_parts: set[str] = set()
    """The names of the parts of its work that ended with an unknown outcome."""

    inherited_unknown: set[str] = set()
    """The calls of unknown outcome that its parent told it of."""
    shared_unknown: set[str] = set()
    """The calls of unknown outcome that its parent and its children know of."""

    @property
    def is_resting(self) -> bool:
        """A child that waits for a person holds no slot, and must ask for one before it goes on."""
        return self.slots == 0


class Expected(Slice):
    requests: dict[str, RequestAccepted] = {}
    """The queued requests that have a parent, by run id, each with the latest news of unknown outcomes."""


class ChangedArguments(Slice):
    """This belongs to a tool run's thread, since a later run may settle the call."""

    latest: dict[str, Json] | None = None
    """Those of the latest call that was made, if a person or a hook had changed them."""


class ChildExports(Slice):
    exporters: dict[str, str] = {}
    """For each key of the working set that came from a child, its agent."""
    shadowed: dict[str, Export] = {}
    """What a child's export replaced. The thread's rules are held to both values."""


class Shortage(Slice):
    wants: set[Want] = set()
    """What the budget has held up in this pass of the loop."""


def spent(run: Run) -> Budget:
    """What the run has spent, with what its children that have ended did."""
    usage = run.total_usage
    cost, time = math.ceil(min(usage.cost or 0, 1e12) * 1e6), round(run.seconds * 1000)
    return Budget(run.steps, usage.total_tokens, cost, time) + run.below
