"""The records that this feature writes."""

from stepwell.kernel.format.graph import Ending, Node
from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.values import Json


class WorkflowBegun(BaseRecord, frozen=True, tag="workflow_begun"):
    """A workflow began. `result` says how its output is made from its nodes."""

    result: Json


class ErrandBegun(BaseRecord, frozen=True, tag="errand_begun"):
    """A tool run opens its one call. The class keeps the public name that it was released with."""

    call_id: str
    tool: str


class NodesAdded(BaseRecord, frozen=True, tag="nodes_added"):
    """Nodes joined the run's graph, or were reopened to run again."""

    nodes: tuple[Node, ...] = ()
    reopened: dict[str, tuple[int, ...] | None] = {}
    """Nodes that run again, each with the items that do. With None it starts over, on fresh values."""
    call_id: str = ""
    """The call that stays open until they have all ended."""
    background: bool = False
    key: str = ""
    """If this is a call of a sub-agent: the id of its thread."""
    cautions: dict[str, str] = {}
    """For some of the nodes that run again: why their calls with effects must ask a person first."""
    rebound: tuple[str, ...] = ()
    """Those of them that keep some items, but take new values from a node that was undone."""


class NodeStarted(BaseRecord, frozen=True, tag="node_started"):
    """A workflow's node began."""

    node: str
    deadline: float | None = None
    extends: bool = False
    """It is a map that has run before, and takes on the items that its list has gained."""


class ItemFailed(BaseRecord, frozen=True, tag="item_failed"):
    """An item of a node failed, because no child could be started for it."""

    node: str
    index: int
    error: str


class NodeEnded(BaseRecord, frozen=True, tag="node_ended"):
    """A workflow's node ended, with this `status`."""

    node: str
    status: Ending
    error: str | None = None
    pick: int | None = None
    """The item whose output and exports are the node's."""
    exported: bool = False


class EventReceived(BaseRecord, frozen=True, tag="event_received"):
    """A signal came for the workflow."""

    name: str
    value: Json = None


class ChoiceUnclear(BaseRecord, frozen=True, tag="choice_unclear"):
    """The judge of a `best_of` named no candidate clearly, so it is asked again."""

    node: str


WorkflowRecord = (
    WorkflowBegun
    | ErrandBegun
    | NodesAdded
    | NodeStarted
    | ItemFailed
    | NodeEnded
    | EventReceived
    | ChoiceUnclear
)
