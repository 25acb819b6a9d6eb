"""Draws a thread with all that is below it."""

from stepwell.cli.display import escaping, wording
from stepwell.cli.display.escaping import exact
from stepwell.cli.display.terminal import STATUS_STYLES, Span, Stream
from stepwell.runtime.queries.tree import REPEATING, Node, Tree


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
            name, facts = f"node {exact(part.id)}", [exact(part.job)]
            facts += [f"after {exact(', '.join(part.needs))}"] if part.needs else []
            if sum(part.counts.values()) > (0 if part.kind in REPEATING else 1):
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
