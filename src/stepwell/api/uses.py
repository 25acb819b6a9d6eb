"""Reads from a workflow's graph where its input and the result of each target are used."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from stepwell.api.agent import AgentSpec
from stepwell.api.functions.signature import Signature
from stepwell.api.output import OutputType
from stepwell.api.tool import Tool
from stepwell.api.values.use import Use, within
from stepwell.kernel.features.workflows import bindings
from stepwell.kernel.format.graph import ASK_TOOL, INPUT, Node, Step
from stepwell.kernel.format.values import Json

Uses = tuple[Use, ...]
Chain = Sequence[AgentSpec[Any]]
"""An agent or a workflow, then those above it in its tree, from the top."""

_SHOWN: Uses = (Use(),)
_INPUT = "${input}"
"""It stands for the input among the names of targets, none of which can be this."""
_known: WeakKeyDictionary[AgentSpec[Any], dict[object, dict[str, Uses]]] = WeakKeyDictionary()


def of_input(chain: Chain) -> Uses:
    return of_result(chain, _INPUT)


def of_result(chain: Chain, target: str) -> Uses:
    flow = chain[0]
    if flow.graph is None:
        return ()
    result = of_output(chain)
    known, version = _known.setdefault(flow, {}), (len(flow.graph.nodes), repr(flow.graph.result), result)
    if version not in known:
        known[version] = {}  # A workflow may run itself.
        known[version] = _by_source(flow, flow.graph.nodes, flow.graph.result, result)
    return known[version].get(target, ())


def of_answer(chain: Chain) -> Uses:
    """Return how the workflow above an agent uses that agent's output."""
    return of_result([chain[-1], *chain[1:-1]], chain[0].name) if len(chain) > 1 else ()


def of_output(chain: Chain) -> Uses:
    """Return the uses of what a workflow returns."""
    output = chain[0].output
    return (Use((), _classes(output), True),) if output else of_answer(chain) or _SHOWN


def of_target(flow: AgentSpec[Any], target: str) -> Uses:
    """Return how a target uses the input of its node."""
    if member := next((x for x in flow.team("subagents") if x.name == target), None):
        if member.graph is None or member.is_remote:
            return _SHOWN
        return (Use((), _classes(member.input_type), True),) if member.input_type else of_input([member])
    tool = flow.tools.get(target) if isinstance(flow.tools, dict) else None
    if tool:
        keys = tool.spec.schema.parameters.get("properties", ())
        return tuple(Use((key,), _classes_in(tool, key), True) for key in keys)
    return (Use(is_for_code=target != ASK_TOOL),)


def of_local(flow: AgentSpec[Any], step: Step, local: str) -> Uses:
    """Return the uses of a map's `item` or a loop's `last`."""
    return tuple(use for head, use in _in_step(flow, step) if head == local)


def of_unchecked_input(agent: AgentSpec[Any]) -> Uses:
    """Return the uses of an input that has yet to be checked against `input_type`."""
    if not (agent.graph and agent.input_type):
        return of_input([agent])
    # It is that check which refuses a secret that code would get.
    return (Use((), _classes(agent.input_type)), *(Use(x.path, x.classes) for x in of_input([agent])))


def _classes(typed: OutputType) -> tuple[type, ...]:
    return _classes_in(typed._tool, "answer")


def _classes_in(tool: Tool[..., Any], key: str) -> tuple[type, ...]:
    return tool.signature.coercer.classes(key) if isinstance(tool.signature, Signature) else ()


def _by_source(flow: AgentSpec[Any], nodes: Sequence[Node], result: Json, ending: Uses) -> dict[str, Uses]:
    """Follow the graph backwards, so that all uses of a node are known before those of what it is given."""
    by_node: dict[str, set[Use]] = defaultdict(set)
    by_source: dict[str, set[Use]] = defaultdict(set)

    def add(found: Iterator[tuple[str, Use]]) -> None:
        for head, use in found:
            by_node[head].add(use)

    add(_in_template(result, ending))
    for node in reversed(nodes):
        for step in _steps_of(node):
            add(_in_step(flow, step))
        add(_in_template(node.until, _SHOWN))
        local = {*by_node.pop("item", ()), *by_node.pop("last", ())}
        add(_in_template(node.over, _SHOWN if node.kind == "branch" else tuple(local)))
        own = {_past_outcomes(use) if node.kind == "map" else use for use in by_node[node.id]}
        for step in node.steps():
            by_source[step.target] |= own | (local if node.kind == "loop" else set())
    return {name: tuple(uses) for name, uses in {**by_source, _INPUT: by_node[INPUT]}.items()}


def _past_outcomes(use: Use) -> Use:
    return use._replace(path=use.path[2:]) if use.path[:1] == ("outcomes",) else use


def _steps_of(node: Node) -> Iterator[Step]:
    """Yield the node's own steps, and the calls of its judge and its undo."""
    yield from node.steps()
    if node.judge:
        yield Step(node.judge, {"candidates": f"${{{node.id}}}"})
    if node.undo:
        given = node.input if isinstance(node.input, dict) else {}
        yield Step(node.undo.tool, {**given, "result": f"${{{node.id}}}"})


def _in_step(flow: AgentSpec[Any], step: Step) -> Iterator[tuple[str, Use]]:
    return _in_template(step.input, of_target(flow, step.target))


def _in_template(template: Json, uses: Uses) -> Iterator[tuple[str, Use]]:
    """Given the uses of a template's value, yield the head of each binding in it with a use of that."""
    if isinstance(template, list):
        for item in template:
            yield from _in_template(item, uses)
    elif isinstance(template, dict):
        for key, item in template.items():
            yield from _in_template(item, within(uses, key))
    else:
        for name in bindings.names(template):
            head, *keys = name.split(".")
            path = tuple(key for key in keys if not key.lstrip("-").isdecimal())
            for use in uses:
                taken = use if bindings.is_whole(template) else Use(is_for_code=use.is_for_code)
                yield head, taken._replace(path=path + taken.path)
