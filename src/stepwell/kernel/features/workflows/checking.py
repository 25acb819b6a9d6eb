"""What is wrong with new nodes, found before any of them starts."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec.structs import asdict, replace

from stepwell.kernel.errors import UsageError
from stepwell.kernel.features.workflows import bindings
from stepwell.kernel.format.config import Member, ToolSpec
from stepwell.kernel.format.graph import INPUT, MAX_NODES, MAX_REPEATS, RESULT, Node, NodeKind, Step, Undo
from stepwell.kernel.format.validation import MAX_ID_CHARACTERS
from stepwell.kernel.format.values import Json

NODE_ID = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_LOCALS: dict[NodeKind, tuple[str, ...]] = {
    "map": ("item", "index"),
    "loop": ("last", "index"),
    "best_of": ("index",),
}
RESERVED = (INPUT, "item", "index", "last")
# For each kind, the fields that it must have, and the others that it may.
_FIELDS: dict[NodeKind, tuple[str, str]] = {
    "agent": ("target input", ""),
    "tool": ("target", "input"),
    "reduce": ("target", "input"),
    "map": ("target over", "input"),
    "branch": ("over cases", "target input"),
    "loop": ("target times", "input over until"),
    "best_of": ("target times judge", "input"),
    "ask": ("input", ""),
    "event": ("target", "timeout_seconds"),
}
_BLANK = asdict(Node("", "agent"))
_OF_ALL = ("id", "kind", "after", "partial", "undo")


class Setting(NamedTuple):
    """What nodes may refer to."""

    tools: Mapping[str, ToolSpec]
    members: Mapping[str, Member]
    nodes: Collection[str]
    values: Mapping[str, Collection[str] | None]
    """Other things to bind to, each with its keys if they are known."""


def dependencies(node: Node, nodes: Collection[str]) -> tuple[str, ...]:
    heads = [bindings.head(name) for name in bindings.names(node.templates)]
    return tuple(dict.fromkeys([*node.after, *(head for head in heads if head in nodes)]))


def in_order(nodes: Sequence[Node], setting: Setting) -> tuple[Node, ...]:
    """The nodes in dependency order: each comes after the nodes that it needs.

    Raises UsageError, which names the node.
    """
    if len(setting.nodes) + len(nodes) > MAX_NODES:
        raise UsageError(f"A workflow may have {MAX_NODES:,} nodes. Use a map for many of one kind.")
    new: dict[str, Node] = {}
    for node in nodes:
        if not NODE_ID.fullmatch(node.id) or node.id in RESERVED:
            raise UsageError(
                f"{node.id!r:.80} cannot name a node. Use up to 64 letters, digits and `_`, with no digit "
                f"first, and none of: {', '.join(RESERVED)}."
            )
        if node.id in setting.nodes or new.setdefault(node.id, node) is not node:
            raise UsageError(f"Node {node.id!r} exists already. Give each node a name of its own.")
    setting = setting._replace(nodes={*setting.nodes, *new})
    for node in nodes:
        for problem in _problems(node, setting):
            raise UsageError(f"Node {node.id!r} {problem}.")
    try:
        order = list(TopologicalSorter({x.id: dependencies(x, new) for x in nodes}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise UsageError(
            f"Node {cycle[0]!r} is in a cycle: {' -> '.join(cycle)}. Use a loop node to repeat work."
        ) from None
    return tuple(_with_undo_described(new[name], setting) for name in order if name in new)


def _with_undo_described(node: Node, setting: Setting) -> Node:
    """What the undo takes is journaled, so that a process without the tool can start it."""
    if node.undo is None or not (schema := setting.tools[node.undo.tool].schema.parameters):
        return node
    return replace(node, undo=Undo(node.undo.tool, tuple(schema.get("properties", ()))))


def _problems(node: Node, setting: Setting) -> Iterator[str]:
    required, optional = (names.split() for names in _FIELDS[node.kind])
    given = [name for name, value in asdict(node).items() if name not in _OF_ALL and value != _BLANK[name]]
    yield from (f"is of kind {node.kind}, which needs `{name}`" for name in required if name not in given)
    yield from (f"is of kind {node.kind}, which has no `{x}`" for x in given if x not in required + optional)
    if node.times and not 0 < node.times <= MAX_REPEATS:
        yield f"has times={node.times}. Give 1 to {MAX_REPEATS:,}"
    if node.timeout_seconds is not None and not 0 < node.timeout_seconds < 1e10:
        yield "has a timeout that is not a positive number of seconds. Give one, or omit it"
    if node.until is not None and not bindings.is_whole(node.until):
        yield "needs one binding as `until`, such as ${last.done}. Nothing in it is evaluated"
    if node.kind == "event" and not (node.target.isprintable() and len(node.target) <= MAX_ID_CHARACTERS):
        yield f"waits for an event whose name is not printable, or has over {MAX_ID_CHARACTERS} characters"
    yield from (f"comes after {x!r}, which is not a node" for x in node.after if x not in setting.nodes)
    for template in node.templates:
        local = () if template is node.over else _LOCALS.get(node.kind, ())
        for name in bindings.names(template):
            yield from _unbound(name, local, setting)
    if node.kind != "ask":
        for step in node.steps():
            yield from _bad_step(node.kind, step, setting)
    if node.judge:
        question = "" if node.judge in setting.members else {"candidates": []}
        yield from _bad_step(node.kind, Step(node.judge, question), setting)
    if node.undo:
        yield from _bad_undo(node, node.undo.tool, setting)


def _bad_undo(node: Node, tool: str, setting: Setting) -> Iterator[str]:
    if node.kind in ("reduce", "ask", "event"):
        yield f"is of kind {node.kind}, which does nothing that an `undo` could take back"
    if tool not in setting.tools or tool in setting.members:
        yield f"has the undo {tool!r:.80}, which is not a tool"
    for step in node.steps():
        if not bindings.is_whole(step.input):  # Else its inputs are known only when it runs.
            given = [RESULT, *(step.input if isinstance(step.input, dict) else ())]
            for name in setting.tools[tool].schema.parameters.get("required", ()):
                if name not in given:
                    yield f"cannot give its undo, {tool}, the input {name!r}. It has: {', '.join(given)}"


def _unbound(name: str, local: tuple[str, ...], setting: Setting) -> Iterator[str]:
    head, *path = name.split(".")
    if head in local or head in setting.nodes:
        return
    if head not in setting.values:
        known = ", ".join([*local, *sorted(setting.nodes), *setting.values][:30])
        remedy = f"There are: {known}. For a plain dollar sign, write ${{$}}"
        yield f"binds ${{{name:.100}}}, but nothing is named {head!r:.80}. {remedy}"
    elif path and (keys := setting.values[head]) is not None and path[0] not in keys:
        yield f"binds ${{{name:.100}}}, but `{head}` has only: {', '.join(keys) or 'no keys'}"


def _bad_step(kind: NodeKind, step: Step, setting: Setting) -> Iterator[str]:
    spec, member = setting.tools.get(step.target), setting.members.get(step.target)
    is_agent = {"agent": True, "tool": False, "reduce": False}.get(kind, member is not None)
    if spec is None or is_agent != (member is not None):
        what = kind if kind in ("agent", "tool") else "tool" if kind == "reduce" else "agent or tool"
        fitting = [x for x in setting.tools if ("agent" if x in setting.members else "tool") in what]
        listed = ", ".join(fitting) or "none"
        yield f"names {step.target!r:.80}, but there is no such {what}. There are: {listed}"
    elif kind == "reduce" and spec.effect != "read":
        yield f"reduces with {step.target}, which has effects. Make it a tool node"
    elif member and member.argument:
        if step.input is None:
            yield f"gives {step.target} no input"
    else:
        yield from _bad_arguments(step, spec.schema.parameters)


def _bad_arguments(step: Step, schema: dict[str, Json]) -> Iterator[str]:
    given = {} if step.input is None else step.input
    if not isinstance(given, dict):
        if not bindings.is_whole(given):
            yield f"must give {step.target} an object of its inputs by name"
        return
    known = schema.get("properties", {})
    for name in schema.get("required", ()):
        if name not in given:
            yield f"leaves the input {name!r} of {step.target} unbound"
    for name in given if schema.get("additionalProperties") is False else ():
        if name not in known:
            listed = ", ".join(known) or "nothing"
            yield f"gives {step.target} {name!r:.80}, which it does not take. It takes: {listed}"
