"""A thread with all that is below it: read from the journals, and drawn."""

from collections import Counter, defaultdict

from msgspec import Struct

from stepwell.cli.display import children as team
from stepwell.cli.display import escaping, wording
from stepwell.cli.display.escaping import exact
from stepwell.cli.display.terminal import STATUS_STYLES, Span, Stream
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.features.children.state import Family, spent
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.model import Usage
from stepwell.runtime.drive import journal
from stepwell.stores.protocol import Store, ThreadView

_REPEATING = ("map", "loop", "best_of")
_AWAITED = {
    "approval": "approval of",
    "question": "an answer to",
    "frontend_tool": "the result of",
    "uncertain": "word on the outcome of",
}


class Tree(Struct):
    name: str
    """Of the agent, or of the tool that an errand calls."""
    thread: str | None
    """None for an item that no child could be started for."""
    status: str
    index: int | None = None
    error: str | None = None
    steps: int = 0
    usage: Usage = Usage()
    """These two count all its runs, and its children."""
    waits_for: list[str] = []
    nodes: list["Node"] = []


class Node(Struct):
    id: str
    kind: str
    """`call` for a model's call of a sub-agent."""
    job: str
    status: str
    needs: tuple[str, ...]
    error: str | None
    counts: dict[str, int] = {}
    """Of its children, by status."""
    children: list[Tree] = []
    """If there are many, only the first few that did not complete."""


async def read(store: Store, view: ThreadView, *, full: bool = False) -> Tree:
    thread, state = view.info.id, State()
    nodes: dict[str, NodeState] = {}
    spawned: dict[str, dict[int, r.Child]] = defaultdict(dict)
    used: list[tuple[int, Usage]] = []
    async for page in journal.pages(store, thread, 0, view.head):
        for entry in page:
            record, run = journal.fold(state, thread, entry), state.run
            if isinstance(record, r.NodesAdded) and run:
                nodes |= {nodes_of(run)[node.id].key: nodes_of(run)[node.id] for node in record.nodes}
            elif isinstance(record, r.ChildrenSpawned) and run:
                for child in record.children:
                    spawned[nodes_of(run)[child.node].key][child.index] = child
            elif isinstance(record, r.RunStarted) and run and run.continues_last and not run.request.lineage:
                used.pop()  # It continues the last run, and starts with what that had used.
            elif isinstance(record, r.RunEnded) and state.last and state.last.id == record.run_id:
                used.append((spent(state.last).steps, state.last.total_usage))
    if state.run:
        used += [(spent(state.run).steps, state.run.total_usage), *await _unreported(store, state)]
    latest = state.run or state.last
    return Tree(
        (latest and latest.request.tool_to_run) or view.info.agent or "",
        thread,
        view.info.status,
        error=latest.ended.error if latest and latest.ended else None,
        steps=sum(steps for steps, _ in used),
        usage=sum((usage for _, usage in used), Usage()),
        waits_for=_waits(view, state),
        nodes=[await _node(store, at, spawned[key], full) for key, at in nodes.items()],
    )


async def _unreported(store: Store, state: State) -> list[tuple[int, Usage]]:
    """What has been used below this thread's run, and is not in its own figures yet."""
    used = []
    for thread, held in Family.of(state.run).children.items() if state.run else ():
        if view := await store.view(thread):
            child, _ = await journal.restore(store, thread, view.head)
            if (run := child.run or child.last) and run.id == held.child.run_id:
                used += [(spent(run).steps, run.usage), *await _unreported(store, child)]
    return used


async def _node(store: Store, at: NodeState, spawned: dict[int, r.Child], full: bool) -> Node:
    statuses = [item.status if item else "not started" for item in at.items]
    for index in set(spawned).difference(at.again):
        if (
            index < len(at.items)
            and at.items[index] is None
            and (view := await store.view(spawned[index].thread))
        ):
            statuses[index] = view.info.status
    shown = [index for index, status in enumerate(statuses) if status != "not started"]
    if len(statuses) > team.SHOWN_ITEMS and not full:
        order = {"failed": 0, "waiting": 1}
        shown = [index for index in shown if statuses[index] != "completed"]
        shown = sorted(sorted(shown, key=lambda index: order.get(statuses[index], 2))[: team.SHOWN_ITEMS])
    children = []
    for index in shown:
        child, item = spawned.get(index), at.items[index] or NodeOutcome("cancelled")
        view = await store.view(child.thread) if child else None
        tree = await read(store, view, full=full) if view else Tree("", None, item.status, error=item.error)
        tree.name = child.target if child else at.node.target
        tree.index = index if at.node.kind in _REPEATING else None
        children.append(tree)
    if at.node.kind == "map" and isinstance(at.over, list):
        statuses += ["not started"] * (len(at.over) - len(statuses))
    kind, error = "call" if at.is_call else at.node.kind, at.outcome.error if at.outcome else None
    status: str = "not started" if at.status == "waiting" else at.status
    if status == "running" and "running" not in statuses and ("waiting" in statuses or kind == "event"):
        status = "waiting"
    return Node(
        at.node.id, kind, team.job(at.node), status, at.needs, error, dict(Counter(statuses)), children
    )


def _waits(view: ThreadView, state: State) -> list[str]:
    run, stands = state.run, view.standing
    waits = [f"{_AWAITED[x.kind]} {x.subject} ({x.id})" for x in view.pending if x.thread == view.info.id]
    waits += [f"the signal {name}" for name in stands.events]
    waits += ["more budget"] if run and Family.of(run).asked else []
    waits += [f"its agent to load: {stands.error}"] if stands.error else []
    waits += [f"a timer, until {escaping.local_time(stands.resume_at)}"] if stands.resume_at else []
    if run and run.parked and Family.of(run).children:
        waits.append(
            "its child" if len(Family.of(run).children) == 1 else f"{len(Family.of(run).children):,} children"
        )
    return waits


def draw(stream: Stream, tree: Tree, *, full: bool) -> None:
    """Lines are not wrapped, so that ids can be copied."""

    def put(part: Tree | Node, first: str, rest: str) -> None:
        notes: list[Span] = []
        below: list[Tree | Node]
        if isinstance(part, Tree):
            name = exact(part.name) + ("" if part.index is None else f"[{part.index}]") or "the agent"
            facts = [f"thread {exact(part.thread)}"] if part.thread else []
            facts += [wording.tokens(part.usage)] if part.usage.total_tokens else []
            notes += [(f"waits for {exact(what)}", "yellow") for what in part.waits_for]
            below = [x for node in part.nodes for x in (_only_child(node) or [node])]
        else:
            name, facts = f"node {exact(part.id)}", [part.job]
            facts += [f"after {exact(', '.join(part.needs))}"] if part.needs else []
            if part.kind in _REPEATING and part.counts:
                counts = ", ".join(f"{number:,} {status}" for status, number in part.counts.items())
                notes.append(f"{escaping.count(sum(part.counts.values()), 'item')}: {counts}")
            below = list(part.children)
        if part.error and not any(x.error for x in below):  # The cause is told once, where it arose.
            notes.append((exact(part.error) if full else wording.brief(part.error), "red"))
        status = (part.status, STATUS_STYLES.get(part.status, ""))
        stream.line(
            (first, "dim"), (f"{name}: ", "bold"), status, (f", {', '.join(facts)}" * bool(facts), "dim")
        )
        for note in notes:
            stream.line((rest + ("| " if below else "  "), "dim"), note)
        for number, item in enumerate(below, 1):
            is_last = number == len(below)
            put(item, rest + ("`- " if is_last else "|- "), rest + ("   " if is_last else "|  "))

    put(tree, "", "")


def _only_child(node: Node) -> list[Tree | Node]:
    return list(node.children) if node.kind == "call" else []
