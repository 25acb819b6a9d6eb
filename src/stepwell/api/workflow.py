"""A workflow as a developer writes it. Each method adds a node, and returns a `Ref` to its result."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from typing_extensions import TypeForm

from stepwell.api import team, uses
from stepwell.api.agent import AgentSpec
from stepwell.api.capability import Capability, Toolset
from stepwell.api.refs import Ref, node_of, template
from stepwell.api.rules import Rule
from stepwell.api.tool import Tool, as_reducer, as_tools, is_tool, provider_tools_in
from stepwell.api.values.json_values import to_json
from stepwell.errors import UsageError
from stepwell.kernel.features.workflows import bindings, checking
from stepwell.kernel.format.config import Limits, ToolSpec, Verdict
from stepwell.kernel.format.graph import INPUT, Node, NodeKind, Step, Undo
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.run_result import OutputT
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.kernel.format.values import Json, as_text

T = TypeVar("T")
Target: TypeAlias = AgentSpec[Any] | Callable[..., Any] | str
"""An agent, a workflow, a tool, or the name of a tool in one of the workflow's toolsets."""
Inputs = Mapping[str, object]
Items = Ref[Any] | Sequence[object]
Maker = Callable[[Ref[Any]], object] | None


class NodeOptions(TypedDict, total=False):
    name: str
    """The node's name in results and errors. By default it comes from the target."""
    after: Ref[Any] | Sequence[Ref[Any]]
    """Nodes to wait for, besides those whose results it takes."""
    partial: bool
    """Run even if a node that it depends on did not complete. The missing result is then None."""
    undo: Callable[..., Any] | str
    """A tool that takes back what the node did, if the run later fails or is cancelled."""


@dataclass
class _Graph:
    nodes: list[Node] = field(default_factory=list)
    result: Json = None
    is_chosen: bool = False


class WorkflowSpec(AgentSpec[OutputT]):
    graph: _Graph

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        input_type: Any = None,
        output_type: TypeForm[OutputT] | None = None,
        tools: Sequence[Callable[..., Any] | Toolset] = (),
        capabilities: Sequence[Capability] = (),
        deps: Callable[..., Any] | None = None,
        rules: Sequence[Rule] = (),
        default_rule: Verdict = "allow",
        around_tool: Callable[..., Awaitable[Any]] | None = None,
        limits: Limits | None = None,
        on_pending: Callable[..., Any] | None = None,
        on_finished: Callable[..., Any] | None = None,
        reminders: Sequence[float | timedelta] = (),
    ) -> None:
        check_id("A workflow's name", name)
        if not isinstance(tools, list | tuple):
            raise UsageError("A workflow's `tools` must be a list.")
        if provider_tools_in(tools):
            raise UsageError(
                "A workflow has no model, so it cannot use a `ProviderTool`. Give it to an agent."
            )
        self.graph, self._members = _Graph(), cast("list[AgentSpec[Any]]", [])
        super().__init__(
            name=name,
            description=description,
            input_type=input_type,
            output_type=cast("Any", output_type),
            tools=tools,
            capabilities=capabilities,
            deps=deps,
            subagents=self._members,
            rules=rules,
            default_rule=default_rule,
            around_tool=around_tool,
            limits=limits,
            on_pending=on_pending,
            on_finished=on_finished,
            reminders=reminders,
        )
        self.input: Ref[Any] = Ref(self.graph, INPUT)
        self._tools = cast("dict[str, Tool[..., Any]]", self.tools)

    def agent(self, agent: AgentSpec[T], goal: object, **options: Unpack[NodeOptions]) -> Ref[T]:
        """Add a node that runs an agent. `goal` is text, or a value of the agent's `input_type`."""
        step = self._step(agent, goal)
        return self._add("agent", step.target, options, target=step.target, input=step.input)

    @overload
    def tool(
        self,
        tool: Callable[..., Awaitable[T]],
        inputs: Inputs | Ref[Any] = ...,
        **options: Unpack[NodeOptions],
    ) -> Ref[T]: ...
    @overload
    def tool(
        self, tool: Callable[..., T], inputs: Inputs | Ref[Any] = ..., **options: Unpack[NodeOptions]
    ) -> Ref[T]: ...
    @overload
    def tool(
        self, tool: str, inputs: Inputs | Ref[Any] = ..., **options: Unpack[NodeOptions]
    ) -> Ref[Any]: ...
    def tool(self, tool: Any, inputs: object = None, **options: Unpack[NodeOptions]) -> Ref[Any]:
        """Add a node that calls a tool. `inputs` gives its arguments, and may hold `Ref`s."""
        step = self._step(tool, inputs)
        return self._add("tool", step.target, options, target=step.target, input=step.input)

    @overload
    def reduce(
        self, function: Callable[..., Awaitable[T]], inputs: Inputs, **options: Unpack[NodeOptions]
    ) -> Ref[T]: ...
    @overload
    def reduce(
        self, function: Callable[..., T], inputs: Inputs, **options: Unpack[NodeOptions]
    ) -> Ref[T]: ...
    def reduce(
        self, function: Callable[..., Any], inputs: Inputs, **options: Unpack[NodeOptions]
    ) -> Ref[Any]:
        """Add a node that combines results with a plain function.

        The function must have no effects, since it may be called again after a crash or a retry.
        """
        made: object
        if is_tool(function) or not callable(function):
            made = function
        elif getattr(function, "__name__", "<").startswith("<"):
            options["name"] = options.get("name") or self._free_name("reduce")
            made = as_reducer(function, name=options["name"])
        else:
            made = self._known(function) or as_reducer(function)
        step = self._step(made, inputs)
        return self._add("reduce", step.target, options, target=step.target, input=step.input)

    @overload
    def map(
        self, items: Items, target: AgentSpec[T], input: Maker = None, **options: Unpack[NodeOptions]
    ) -> Ref[list[T]]: ...
    @overload
    def map(
        self,
        items: Items,
        target: Callable[..., Awaitable[T]],
        input: Maker = None,
        **options: Unpack[NodeOptions],
    ) -> Ref[list[T]]: ...
    @overload
    def map(
        self, items: Items, target: Callable[..., T], input: Maker = None, **options: Unpack[NodeOptions]
    ) -> Ref[list[T]]: ...
    @overload
    def map(
        self, items: Items, target: str, input: Maker = None, **options: Unpack[NodeOptions]
    ) -> Ref[list[Any]]: ...
    def map(
        self, items: Items, target: Target, input: Maker = None, **options: Unpack[NodeOptions]
    ) -> Ref[list[Any]]:
        """Add a node that runs the target once for each item.

        Its result lists the results of the items that completed, and `["outcomes"]` tells how each item
        ended.

        `input` makes the target's input from an item. By default that is the item itself.
        """
        step = self._each(target, input, "item")
        over = template(items, self.graph, uses.of_local(self, step, "item"))
        return self._add("map", step.target, options, target=step.target, input=step.input, over=over)

    def branch(
        self,
        value: Ref[Any],
        cases: Mapping[Any, tuple[Target, object]],
        default: tuple[Target, object] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Ref[Any]:
        """Add a node that runs the case which `value` names. A case is a target and its input.

        If no case matches and there is no `default`, the node is skipped.
        """
        pairs = [*cases.values(), *([default] if default else [])] if isinstance(cases, Mapping) else [None]
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            raise UsageError("Give a branch's cases as `{value: (agent_or_tool, its_input)}`.")
        steps = {as_text(to_json(key)): self._step(*pair) for key, pair in cases.items()}
        other = self._step(*default) if default else Step("")
        over = template(value, self.graph)
        return self._add(
            "branch", "branch", options, target=other.target, input=other.input, over=over, cases=steps
        )

    def loop(
        self,
        target: Target,
        input: Maker = None,
        *,
        times: int,
        start: object = None,
        until: Callable[[Ref[Any]], Ref[Any]] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Ref[Any]:
        """Add a node that runs the target on its own last result, until a part of that result is true.

        The first round gets `start`.

        `until` picks that part, as in `lambda last: last["is_done"]`. It must not be text. If it is still not
        true after `times` rounds, the node fails. The node's result is that of the last round.
        """
        step = self._each(target, input, "last")
        over = template(start, self.graph, uses.of_local(self, step, "last"))
        test = None if until is None else template(self._made_by(until, "last"), self.graph)
        return self._add(
            "loop",
            step.target,
            options,
            target=step.target,
            input=step.input,
            over=over,
            until=test,
            times=times,
        )

    def best_of(
        self,
        target: Target,
        input: object,
        *,
        times: int,
        judge: Target,
        **options: Unpack[NodeOptions],
    ) -> Ref[Any]:
        """Add a node that runs the target several times, and has a judge pick the best result.

        The judge is an agent, or a tool that takes `candidates` and returns the index of the best.

        The node's result is the chosen candidate's, and only that candidate's workspace changes are kept. An
        agent whose choice is unclear is asked twice more, and then the node fails.
        """
        step, chooser = self._step(target, input), self._step(judge, None).target
        return self._add(
            "best_of", step.target, options, target=step.target, input=step.input, times=times, judge=chooser
        )

    def ask(self, question: object, **options: Unpack[NodeOptions]) -> Ref[Any]:
        """Add a node that asks a person a question. Its result is the value of the `Answer`."""
        return self._add("ask", "ask", options, input=template(question, self.graph))

    def event(self, event: str, *, timeout: float | None = None, **options: Unpack[NodeOptions]) -> Ref[Any]:
        """Add a node that waits for `runtime.signal(thread, event, value)`. Its result is the value.

        The signal goes to the thread that runs the workflow, which a tool node knows as
        `ctx.parent_thread_id`. It may come before the node waits, and is used once. After `timeout` seconds
        the node fails.
        """
        check_id("An event's name", event)
        return self._add("event", event, options, target=event, timeout_seconds=timeout)

    def returns(self, result: object) -> None:
        """Set the workflow's result to a `Ref`, or to JSON that holds some.

        The default is the last node's result.
        """
        made = template(result, self.graph, uses.of_output([self]))
        known = {INPUT, *(node.id for node in self.graph.nodes)}
        if foreign := [name for name in bindings.names(made) if bindings.head(name) not in known]:
            raise UsageError(f"The result refers to {foreign[0]}, which is not a node of this workflow.")
        self.graph.result, self.graph.is_chosen = made, True

    def _known(self, function: object) -> Tool[..., Any] | None:
        return next((made for made in self._tools.values() if made.function == function), None)

    def _step(self, target: object, input: object) -> Step:
        if isinstance(target, AgentSpec):
            if target not in self._members:
                self._members.append(target)
                try:
                    self.team("subagents")
                    as_tools([*self._tools.values(), *(team.tool_for(x, "child") for x in self._members)], ())
                except UsageError:
                    self._members.pop()
                    raise
            name = target.name
        elif isinstance(target, str):
            name = target
        else:
            made = target if is_tool(target) else self._known(target) or Tool(cast("Any", target))
            self._tools.update(as_tools([*self._tools.values(), made], self.rules))
            name = made.name
        return Step(name, template(input, self.graph, uses.of_target(self, name)))

    def _made_by(self, function: Callable[[Ref[Any]], object], local: str) -> object:
        if not callable(function) or isinstance(function, Ref):
            raise UsageError(
                f"Give a function of the {local}, as in `lambda {local}: ...`, not {function!r:.80}."
            )
        return function(Ref(self.graph, local))

    def _each(self, target: object, input: Maker, local: str) -> Step:
        name = self._step(target, None).target
        if input is not None:
            return self._step(name, self._made_by(input, local))
        schema = self._tools[name].spec.schema.parameters if name in self._tools else {}
        required = schema.get("required") or schema.get("properties", ())
        whole = f"${{{local}}}"
        return Step(name, dict.fromkeys(required, whole) if len(required) == 1 else whole)

    def _free_name(self, wanted: str) -> str:
        base = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in wanted)[:58]
        base = base if checking.NODE_ID.fullmatch(base) else f"_{base}"
        taken = {*checking.RESERVED, *(node.id for node in self.graph.nodes)}
        return next(name for n in count(1) if (name := f"{base}_{n}" if n > 1 else base) not in taken)

    def _add(self, kind: NodeKind, wanted: str, options: NodeOptions, **fields: Any) -> Ref[Any]:
        if unknown := sorted(options.keys() - NodeOptions.__annotations__.keys()):
            raise UsageError(
                f"A node has no option {unknown[0]!r}. It has: name, after, partial, undo. Give inputs "
                "as one dict."
            )
        given = options.get("after", ())
        after = tuple(node_of(ref, self.graph) for ref in ([given] if isinstance(given, Ref) else given))
        name = options.get("name") or self._free_name(wanted)
        undo = Undo(self._step(options["undo"], None).target) if options.get("undo") else None
        node = Node(name, kind, after=after, partial=options.get("partial", False), undo=undo, **fields)
        check_value(f"node {name}", node, Node)
        checking.in_order([node], self._setting(node))
        self._check_inner_undos([*self.graph.nodes, node])
        self.graph.nodes.append(node)
        if not self.graph.is_chosen:
            self.graph.result = f"${{{name}}}"
        return Ref(self.graph, name)

    def _check_inner_undos(self, nodes: list[Node]) -> None:
        """A workflow that has completed never undoes its nodes, so the node that ran it needs an undo."""
        sagas = {member.name for member in self._members if _has_undos(member, set())}
        if not (sagas and any(node.undo for node in nodes)):
            return
        for node in (node for node in nodes if not node.undo):
            for name in sorted(sagas & {node.judge, *(step.target for step in node.steps())}):
                raise UsageError(
                    f"Node {node.id!r} runs the workflow {name!r}, which is not undone once it has "
                    f"completed, even if {self.name!r} then fails. Give the node an `undo` of its own."
                )

    def _setting(self, node: Node) -> checking.Setting:
        children = [team.tool_for(member, "child") for member in self._members]
        specs = {made.name: made.spec for made in (*self._tools.values(), *children)}
        if self.lists_tools:  # Those tools are known only when a run starts, and are checked then.
            names = [node.judge, node.undo.tool if node.undo else "", *(step.target for step in node.steps())]
            specs = {name: ToolSpec(ToolSchema(name), "read") for name in names if name} | specs
        has_fields = self.input_type and not self.input_type.is_wrapped
        keys = list(self.input_type.schema["properties"]) if self.input_type and has_fields else None
        nodes = [other.id for other in self.graph.nodes]
        return checking.Setting(specs, team.of([self]).members, nodes, {INPUT: keys})


def _has_undos(agent: AgentSpec[Any], seen: set[str]) -> bool:
    """Whether it is a workflow with an undo, or runs one through workflows alone."""
    if not isinstance(agent, WorkflowSpec) or agent.name in seen:
        return False
    seen.add(agent.name)
    return any(node.undo for node in agent.graph.nodes) or any(_has_undos(x, seen) for x in agent._members)
