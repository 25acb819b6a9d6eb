"""A run's graph, and the signals that wait for its nodes."""

from typing import Literal

from msgspec import Struct

from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run
from stepwell.kernel.features.workflows.bindings import Unbound
from stepwell.kernel.features.workflows.records import EventReceived, WorkflowBegun
from stepwell.kernel.format.config import Member
from stepwell.kernel.format.graph import Ending, Node, NodeOutcome
from stepwell.kernel.format.values import Json


class NodeState(Struct):
    node: Node
    key: str
    """Its children's threads are named after this."""
    needs: tuple[str, ...] = ()
    background: bool = False
    is_call: bool = False
    """It is a call of a sub-agent, and is forgotten once the model has been told of its end."""
    status: Literal["waiting", "running"] | Ending = "waiting"
    bound: dict[str, Json] = {}
    unbound: dict[str, str] = {}
    """Why each of its other bindings has no value."""
    over: Json = None
    over_problem: str | None = None
    deadline: float | None = None
    items: list[NodeOutcome | None] = []
    """The outcome of each child so far. It is None while that child runs, or is to run again."""
    again: list[int] = []
    running: int = 0
    has_spawned: bool = False
    agents: set[str] = set()
    """The targets of its children that were started as agents."""
    stopped: str | None = None
    outcome: NodeOutcome | None = None
    unclear: int = 0
    """How many times in a row its judge has given no verdict."""
    has_acted: bool = False
    """A call of one of its children took effect, or may have."""
    unknown_in: str | None = None
    """The node whose outcome is unknown, if that is this one or one that it depends on."""
    caution: str = ""
    """Why its calls with effects must ask a person first."""
    changed_inputs: dict[str, Json] = {}
    """By index: what an item's tool was called with, where a person or a hook changed its input."""
    is_undo: bool = False
    """It undoes or settles an item of another node, and no limit holds it up."""
    times_undone: dict[str, int] = {}
    """How often each of its items has been undone, by index."""
    is_undone: bool = False
    """Some of its work has been undone, and has yet to be done again."""
    may_be_undone: bool = False
    """An undo of it was given up with an unknown outcome."""
    must_rebind: bool = False
    """A node that it needs is being done again, so its bound values are out of date."""

    def thread(self, index: int) -> str:
        """The same for every attempt, so a child that is retried knows what it has done.

        What was undone starts afresh, on another thread.
        """
        name = f"{self.key}-{index}" if self.node.kind in ("map", "loop", "best_of") else self.key
        return f"{name}-again{times}" if (times := self.times_undone.get(str(index))) else name

    def value_of(self, name: str) -> Json:
        if name not in self.bound:
            raise Unbound(self.unbound.get(name, f"${{{name}}} has no value"))
        return self.bound[name]

    def outcomes(self) -> list[NodeOutcome]:
        """How each item of a map ended."""
        count = len(self.over) if isinstance(self.over, list) else 0
        items = [*self.items, *[None] * (count - len(self.items))]
        return [item or NodeOutcome("cancelled", error="It did not start.") for item in items]

    def source(self, binding: str) -> NodeOutcome:
        outcome = self.outcome or NodeOutcome("skipped")
        if self.node.kind == "map" and binding.split(".")[1:2] == ["outcomes"]:
            return NodeOutcome(
                outcome.status, exports={"outcomes": [item.summary() for item in self.outcomes()]}
            )
        return outcome


class Graph(Slice):
    nodes: dict[str, NodeState] = {}
    """In dependency order: a node comes after the nodes that it needs."""
    awaited_by: dict[str, tuple[str, ...]] = {}
    """For each delegated call, by its id, the nodes that it waits for."""
    workflow: WorkflowBegun | None = None
    """Set if the graph is the whole run."""
    must_reopen: bool = False
    """The run continues one whose failures it has yet to run again."""
    earlier_members: dict[str, Member] = {}
    """The team that the workflow has had in this run, since its graph outlasts a deploy."""

    @property
    def has_open_nodes(self) -> bool:
        return any(at.outcome is None for at in self.nodes.values())

    @property
    def awaited_events(self) -> tuple[str, ...]:
        return tuple(
            x.node.target for x in self.nodes.values() if (x.node.kind, x.status) == ("event", "running")
        )

    @property
    def bulk(self) -> int:
        return sum([len(at.items) for at in self.nodes.values()])


class Signals(Slice):
    unused: list[EventReceived] = []


def nodes_of(run: Run) -> dict[str, NodeState]:
    return Graph.of(run).nodes
