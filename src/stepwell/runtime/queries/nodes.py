"""The graph of a thread's current run, else its last, with the status of each node's children."""

from collections import Counter
from dataclasses import dataclass

from stepwell.kernel.core.state import Run
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.graph import GATE_SUFFIX, NodeKind
from stepwell.stores.protocol import Store

_LISTED_CHILDREN = 20
_PAGE_CHILDREN = 100


@dataclass(frozen=True)
class NodeChild:
    index: int
    thread: str
    status: str
    error: str | None


@dataclass(frozen=True)
class NodeStatus:
    id: str
    kind: NodeKind
    target: str
    needs: tuple[str, ...]
    status: str
    error: str | None
    counts: dict[str, int]
    """How many of its children have each status."""
    children: list[NodeChild]
    """If there are many, those that are at work or did not complete are the ones listed."""


async def read(store: Store, run: Run, paged: str | None, start: int) -> list[NodeStatus]:
    """The node `paged` lists a page of its children, from the index `start`."""
    nodes = nodes_of(run).values()
    return [await _status(store, run, at, start if at.node.id == paged else None) for at in nodes]


async def _status(store: Store, run: Run, at: NodeState, start: int | None) -> NodeStatus:
    node = at.node
    at_work = {x.child.index for x in Family.of(run).children.values() if x.child.node == node.id}
    statuses: list[str] = [
        item.status if item else "running" if index in at_work else "queued"
        for index, item in enumerate(at.items)
    ]
    by_interest = sorted(range(len(statuses)), key=lambda n: (n not in at_work, statuses[n] == "completed"))
    children = []
    listed = (
        by_interest[:_LISTED_CHILDREN] if start is None else range(len(statuses))[start:][:_PAGE_CHILDREN]
    )
    for index in sorted(listed):
        thread, item = at.thread(index), at.items[index]
        if view := await store.view(thread) or await store.view(thread + GATE_SUFFIX):
            statuses[index] = view.info.status if index in at_work else statuses[index]
            children.append(NodeChild(index, view.info.id, statuses[index], item.error if item else None))
    unstarted = len(at.over) - len(at.items) if node.kind == "map" and isinstance(at.over, list) else 0
    counts = dict(Counter(statuses) + Counter(queued=unstarted))
    error = at.outcome.error if at.outcome else None
    return NodeStatus(node.id, node.kind, node.target, at.needs, at.status, error, counts, children)
