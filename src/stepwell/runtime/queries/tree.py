"""A thread with all that is below it, read from their journals."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.features.children.state import Family, spent
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format import graph
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.pending import Pending
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import votes
from stepwell.stores.protocol import Store, ThreadView

SHOWN_ITEMS = 5
"""This many children of one node are shown. The others are only counted."""

REPEATING = ("map", "loop", "best_of")
_AWAITED = {
    "approval": "approval of",
    "question": "an answer to",
    "frontend_tool": "the result of",
    "uncertain": "word on the outcome of",
}


class Tree(Struct):
    name: str
    """The name of the agent, or of the tool if this is a tool run."""
    thread: str | None
    """None for an item that no child could be started for."""
    status: str
    index: int | None = None
    error: str | None = None
    steps: int = 0
    usage: Usage = Usage()
    """`steps` and `usage` count all its runs, and its children."""
    waits_for: list[str] = []
    nodes: list["Node"] = []


class Node(Struct):
    id: str
    kind: str
    """`call` for a model's call of a sub-agent. `undo` and `settle` hold all such steps for one node."""
    job: str
    status: str
    needs: tuple[str, ...]
    error: str | None
    counts: dict[str, int] = {}
    """How many of its children have each status."""
    children: list[Tree] = []
    """If there are many, only the first few that did not complete."""


def job(node: graph.Node) -> str:
    """What the node does, as in "map of reader"."""
    if node.kind == "ask":
        return "a question"
    targets = " or ".join(dict.fromkeys(step.target for step in node.steps())) or node.target
    kinds = {"map": "map of", "loop": "loop of", "branch": "branch to", "best_of": f"best of {node.times} by"}
    return f"{kinds.get(node.kind, node.kind)} {targets}"


def _awaited(item: Pending) -> str:
    needed = f", which needs {'; and '.join(votes.still_needed(item))}" if item.quorums else ""
    return f"{_AWAITED[item.kind]} {item.subject} ({item.id}){needed}"


@dataclass
class TreeReader:
    store: Store
    full: bool
    """Whether to read every child of a node that has many."""
    format_time: Callable[[float], str]

    async def read(self, view: ThreadView) -> Tree:
        thread, state = view.info.id, State()
        nodes: dict[str, NodeState] = {}
        spawned: dict[str, dict[int, r.Child]] = defaultdict(dict)
        steps: dict[tuple[str, bool], dict[int, NodeState]] = defaultdict(dict)
        used: list[tuple[int, Usage]] = []
        async for page in journal.pages(self.store, thread, view.nonce, 0, view.head):
            for entry in page:
                record, run = journal.fold(state, thread, entry), state.run
                if isinstance(record, r.NodesAdded) and run:
                    nodes |= {nodes_of(run)[node.id].key: nodes_of(run)[node.id] for node in record.nodes}
                elif isinstance(record, r.UndoStepAdded) and run:
                    of_node = steps[nodes_of(run)[record.node].key, record.settles]
                    of_node[record.index] = nodes_of(run)[record.step.id]
                elif isinstance(record, r.ChildrenSpawned) and run:
                    for child in record.children:
                        if not (at := nodes_of(run)[child.node]).is_undo:
                            spawned[at.key][child.index] = child
                elif isinstance(record, r.RunStarted) and run and run.continues_last:
                    if not run.request.lineage:
                        used.pop()  # A run that continues the last one starts with what that had used.
                elif isinstance(record, r.RunEnded) and state.last and state.last.id == record.run_id:
                    used.append((spent(state.last).steps, state.last.total_usage))
        if state.run:
            used += [(spent(state.run).steps, state.run.total_usage), *await self._unreported(state)]
        latest = state.run or state.last
        return Tree(
            (latest and latest.request.tool_to_run) or view.info.agent or "",
            thread,
            view.info.status,
            error=latest.ended.error if latest and latest.ended else None,
            steps=sum(steps for steps, _ in used),
            usage=sum((usage for _, usage in used), Usage()),
            waits_for=self._waits(view, state),
            nodes=[
                *[await self._node(at, spawned[key]) for key, at in nodes.items()],
                *[await self._steps(nodes[key], settles, x) for (key, settles), x in steps.items()],
            ],
        )

    async def _unreported(self, state: State) -> list[tuple[int, Usage]]:
        """What has been used below this thread's run, and is not in its own figures yet."""
        used = []
        for thread, held in Family.of(state.run).children.items() if state.run else ():
            if view := await self.store.view(thread):
                child = await journal.state_at(self.store, view)
                if (run := child.run or child.last) and run.id == held.child.run_id:
                    used += [(spent(run).steps, run.usage), *await self._unreported(child)]
        return used

    async def _node(self, at: NodeState, spawned: dict[int, r.Child]) -> Node:
        statuses = [item.status if item else "not started" for item in at.items]
        for index in set(spawned).difference(at.again):
            is_at_work = index < len(at.items) and at.items[index] is None
            if is_at_work and (view := await self.store.view(spawned[index].thread)):
                statuses[index] = view.info.status
        for index in map(int, at.times_undone if at.is_undone else ()):
            statuses[index] = "undone" if statuses[index] == "cancelled" else statuses[index]
        shown = self._shown(dict(enumerate(statuses)))
        children = []
        for index in shown:
            child, item = spawned.get(index), at.items[index] or graph.NodeOutcome("cancelled")
            view = await self.store.view(child.thread) if child else None
            tree = await self.read(view) if view else Tree("", None, item.status, error=item.error)
            tree.name = child.target if child else at.node.target
            tree.status = "undone" if statuses[index] == "undone" else tree.status
            tree.index = index if at.node.kind in REPEATING else None
            children.append(tree)
        if at.node.kind == "map" and isinstance(at.over, list):
            statuses += ["not started"] * (len(at.over) - len(statuses))
        kind, error = "call" if at.is_call else at.node.kind, at.outcome.error if at.outcome else None
        status: str = "not started" if at.status == "waiting" else at.status
        if status == "running" and "running" not in statuses and ("waiting" in statuses or kind == "event"):
            status = "waiting"
        if at.is_undone:
            status, error = "partly undone" if "completed" in statuses else "undone", None
        counts = dict(Counter(statuses))
        return Node(at.node.id, kind, job(at.node), status, at.needs, error, counts, children)

    async def _steps(self, of: NodeState, settles: bool, by_index: dict[int, NodeState]) -> Node:
        """The steps that undo or settle one node's items, as a node of their own."""
        statuses: dict[int, str] = {}
        for index, step in by_index.items():
            view = None if step.outcome else await self.store.view(step.key)
            statuses[index] = view.info.status if view else step.status
        children = []
        for index in self._shown(statuses):
            step = by_index[index]
            view, error = await self.store.view(step.key), step.outcome.error if step.outcome else None
            tree = await self.read(view) if view else Tree("", None, statuses[index], error=error)
            tree.name = step.node.target or tree.name
            tree.index = index if of.node.kind in REPEATING else None
            children.append(tree)
        counts, kind = dict(Counter(statuses.values())), "settle" if settles else "undo"
        status = next((x for x in ("running", "waiting", "failed", "cancelled") if x in counts), "completed")
        first = next(iter(by_index.values())).node
        return Node(f"{kind}-{of.node.id}", kind, job(first), status, (), None, counts, children)

    def _shown(self, statuses: dict[int, str]) -> list[int]:
        shown = [index for index, status in statuses.items() if status != "not started"]
        if len(statuses) <= SHOWN_ITEMS or self.full:
            return shown
        order = {"failed": 0, "waiting": 1}
        shown = [index for index in shown if statuses[index] not in ("completed", "undone")]
        return sorted(sorted(shown, key=lambda index: order.get(statuses[index], 2))[:SHOWN_ITEMS])

    def _waits(self, view: ThreadView, state: State) -> list[str]:
        run, details = state.run, view.details
        own_items = [item for item in view.pending if item.thread == view.info.id]
        waits = [_awaited(item) for item in own_items]
        waits += [f"the signal {name}" for name in details.events]
        waits += ["more budget"] if run and Family.of(run).asked else []
        waits += [f"its agent to load: {details.error}"] if details.error else []
        waits += [f"a timer, until {self.format_time(details.resume_at)}"] if details.resume_at else []
        if run and run.parked and (children := len(Family.of(run).children)):
            waits.append("its child" if children == 1 else f"{children:,} children")
        return waits
