"""The records that this feature writes."""

from stepwell.kernel.format.mail import Report, UnknownOutcome
from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.trees import Allowance, Budget, BudgetRequest
from stepwell.kernel.format.values import Value, digest


class ParentTold(BaseRecord, frozen=True, tag="parent_told"):
    """A tool sent a message to the parent thread."""

    text: str


class Child(Value, frozen=True):
    thread: str
    run_id: str
    target: str
    node: str
    index: int = 0
    slots: int = 1

    @property
    def nonce(self) -> str:
        return digest(self.thread)[:20]


class ChildrenSpawned(BaseRecord, frozen=True, tag="children_spawned"):
    """Children were started, each in a thread of its own."""

    children: tuple[Child, ...]
    budget: Budget = Budget()
    """The budget that each child was granted."""


def are_agents(record: ChildrenSpawned) -> bool:
    """Only an agent is lent a budget. The team cannot tell later, since a deploy may change it."""
    return record.budget != Budget()


class ChildEnded(BaseRecord, frozen=True, tag="child_ended"):
    """A child's run ended, with this report."""

    report: Report


class ChildrenPreempted(BaseRecord, frozen=True, tag="children_preempted"):
    """The children of these nodes were told to stop."""

    nodes: tuple[str, ...]
    reason: str


class ChildAsked(BaseRecord, frozen=True, tag="child_asked"):
    """A child asked this run for more budget."""

    thread: str
    plea: BudgetRequest


class BudgetGranted(BaseRecord, frozen=True, tag="budget_granted"):
    """This run gave a child more budget."""

    thread: str
    budget: Budget
    slots: int = 0
    """How many children it may have at work. It is given only to a child that was resting."""


class UnknownOutcomesTold(BaseRecord, frozen=True, tag="doubts_shared"):
    """The run told its parent and its children which calls now have an unknown outcome, and which no longer
    do."""

    added: tuple[str, ...] = ()
    settled: tuple[str, ...] = ()


class UnknownOutcomesHeard(BaseRecord, frozen=True, tag="doubts_heard"):
    """A parent or a child said which calls have an unknown outcome, and which no longer do."""

    run_id: str
    source: str
    doubts: tuple[UnknownOutcome, ...] = ()
    settled: tuple[str, ...] = ()


class BudgetAsked(BaseRecord, frozen=True, tag="budget_asked"):
    """This run asked its parent for more budget."""

    plea: BudgetRequest


class BudgetReceived(BaseRecord, frozen=True, tag="budget_received"):
    """This run got more budget from its parent."""

    budget: Budget
    slots: int = 0
    allowance: Allowance | None = None


ChildrenRecord = (
    ParentTold
    | ChildrenSpawned
    | ChildEnded
    | ChildrenPreempted
    | ChildAsked
    | BudgetGranted
    | UnknownOutcomesTold
    | UnknownOutcomesHeard
    | BudgetAsked
    | BudgetReceived
)
