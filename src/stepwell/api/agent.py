"""An agent as it is declared. `stepwell.Agent` adds the verbs that run it."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, cast, get_args

from typing_extensions import TypeForm

from stepwell.api.attaching import attach, workspace_in
from stepwell.api.capability import Capability, Toolset
from stepwell.api.context import Context
from stepwell.api.deps import as_factory
from stepwell.api.functions.introspection import takes
from stepwell.api.memory import LongTermMemory, Reranker, check_reranker, require_embeddings
from stepwell.api.milestones import Milestone, check_milestones
from stepwell.api.output import OutputType
from stepwell.api.rules import Rule, check_rules
from stepwell.api.stream_rules import StreamRule, check_stream_rules
from stepwell.api.tool import Tool, as_tools, provider_tools_in
from stepwell.errors import UsageError
from stepwell.kernel.features.typed_input import reading
from stepwell.kernel.features.workflows import bindings
from stepwell.kernel.format.config import HANDOFF_PREFIX, VERDICTS, Handler, Limits, Verdict
from stepwell.kernel.format.graph import INPUT, Node
from stepwell.kernel.format.memory import MEMORY_TOOLS, READ_TOOL, SEARCH_TOOL
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import TOOL_NAME, ModelSettings, ProviderTool, ProviderToolName
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import OutputT
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.kernel.format.values import Json, clean
from stepwell.models import Model, prices, resolve

log = logging.getLogger("stepwell")
MIN_WINDOW_TOKENS = 1000
MAX_REMINDERS = 100
T = TypeVar("T")
Dynamic: TypeAlias = T | Callable[[Context[Any]], T | Awaitable[T]]
"""A value, or a function of the context that gives it for each run."""
Agents: TypeAlias = "Sequence[AgentSpec[Any]] | Callable[[], Sequence[AgentSpec[Any]]]"
"""A list, or a function that gives it, so that agents can name each other."""


class Graph(Protocol):
    nodes: list[Node]
    result: Json


class AgentSpec(Generic[OutputT]):
    graph: Graph | None = None
    """Only a workflow has one."""
    is_remote = False
    """Its graph only carries a task to an agent elsewhere. Rules judge starting it, and not those steps."""
    tools_for_parent: Sequence[Tool[..., Any]] = ()
    """A model that can start this agent is given these too."""

    def __init__(
        self,
        model: Dynamic[str | Model | None] = None,
        *,
        name: str | None = None,
        description: str = "",
        instructions: Dynamic[str] = "",
        tools: Dynamic[Sequence[Callable[..., Any] | Toolset | ProviderTool]] = (),
        tool_search: bool | Sequence[str] | None = None,
        capabilities: Sequence[Capability] = (),
        deps: Callable[..., Any] | None = None,
        input_type: Any = None,
        output_type: TypeForm[OutputT] = str,  # type: ignore[assignment]
        subagents: Agents = (),
        background_agents: Agents = (),
        handoffs: Agents = (),
        plans_workflows: bool = False,
        milestones: Sequence[Milestone] = (),
        rules: Sequence[Rule] = (),
        default_rule: Verdict = "allow",
        stream_rules: Sequence[StreamRule] = (),
        around_tool: Callable[..., Awaitable[Any]] | None = None,
        limits: Limits | None = None,
        settings: ModelSettings | None = None,
        context_window: int | None = None,
        memory: LongTermMemory | None = None,
        semantic_search: bool = False,
        reranker: Reranker | None = None,
        fallback_models: Sequence[str | Model] = (),
        on_pending: Callable[..., Any] | None = None,
        on_finished: Callable[..., Any] | None = None,
        reminders: Sequence[float | timedelta] = (),
    ) -> None:
        """`docs/start/concepts.md` introduces agents.

        `model`, `instructions` and `tools` may each be a function of the `Context`, sync or async.

        Args:
            model: A name such as "openai:NAME", or a `Model`. Default: STEPWELL_MODEL, else "local".
            name: Links stored runs to this code. A worker requires one.
            description: Tells another agent's model what this one is for.
            instructions: The system prompt.
            tools: Functions, toolsets such as `MCPServer`, and `ProviderTool`s.
            tool_search: Which tools the model must search for, instead of seeing them from the start.
            capabilities: Objects that add instructions, tools, rules, hooks and state, such as guards.
            deps: Builds `ctx.deps`, in whichever process runs a call.
            input_type: The type of its input, if that is not text.
            output_type: The type of its answer, if that is not text.
            subagents: Agents that the model can call as tools.
            background_agents: Agents that the model can start without waiting for them.
            handoffs: Agents that the model can hand the conversation to.
            plans_workflows: Lets the model write and submit workflows.
            milestones: Phases that are verified before the run completes.
            rules: Allow a call, deny it, or ask a person.
            default_rule: What happens to a call that no rule covers.
            stream_rules: Stop, retry, pause, mask or report what the model writes.
            around_tool: Wraps each call of a tool.
            limits: Bounds on each run. A request's own limits replace these, field by field.
            settings: The model's temperature, longest reply and other settings.
            context_window: In tokens, if not the model's own. Longer threads are compacted.
            memory: Gives it long-term memory.
            semantic_search: Also search memories and compacted turns by meaning. It needs the `embeddings`
                extra.
            reranker: Puts the memories that a search finds in a better order.
            fallback_models: Used in turn when the model has failed for good.
            on_pending: Called, at least once, when an item starts to wait for a person.
            on_finished: Called, at least once, when a run ends.
            reminders: When to call `on_pending` again for an item that is still open.
        """
        if name is not None:
            check_id("An agent's name", name)
        if not (isinstance(instructions, str) or callable(instructions)):
            raise UsageError(
                f"`instructions` must be text, or a function that returns it, not {instructions!r}."
            )
        if hasattr(tools, "spec") or isinstance(tools, Toolset | ProviderTool):
            raise UsageError("`tools` must be a list. Put brackets around the one tool.")
        check_rules(rules)
        check_stream_rules(stream_rules)
        if context_window is not None and (
            type(context_window) is not int or context_window < MIN_WINDOW_TOKENS
        ):
            raise UsageError(
                f"context_window={context_window!r} must be a count of tokens, {MIN_WINDOW_TOKENS} or more."
            )
        if not isinstance(memory, LongTermMemory | None):
            raise UsageError(
                "`memory` must be `LongTermMemory(scope=...)`, which says whose memories they are."
            )
        check_reranker(reranker)
        if semantic_search:
            require_embeddings()
        if default_rule not in VERDICTS:
            raise UsageError(f"default_rule={default_rule!r} is unknown. Use one of: {', '.join(VERDICTS)}.")
        if not isinstance(fallback_models, list | tuple):
            raise UsageError("`fallback_models` must be a list. Put brackets around the one model.")
        check_value("tool_search", tool_search, bool | list[str] | None)
        check_value("description", description, str)
        check_value("limits", limits, Limits | None)
        check_value("settings", settings, ModelSettings | None)
        for given in (*fallback_models, *([] if model is None or is_dynamic(model) else [model])):
            named = as_model(given)
            if limits and limits.cost is not None:
                prices.require_table(named)

        self.name, self.description = name or "", clean(description)
        is_untyped = input_type is None or (input_type is str and self.graph is None)
        self.input_type = None if is_untyped else OutputType(input_type, "input_type")
        self._team = {"subagents": subagents, "background_agents": background_agents, "handoffs": handoffs}
        for label, agents in self._team.items():
            if not callable(agents):
                self.team(label)
        self.plans_workflows, self.milestones = bool(plans_workflows), check_milestones(milestones)
        for milestone in self.milestones:
            if milestone.verifier.judge is not None:
                as_model(milestone.verifier.judge)
        self.model, self.instructions = model, instructions
        self.capabilities = attach(capabilities, tools, around_tool)
        self.workspace = workspace_in(self.capabilities)
        self.rules = (*rules, *(rule for each in self.capabilities for rule in each.capability.rules))
        brought = [made for each in self.capabilities for made in each.tools]
        self.tools = (
            tools if callable(tools) else as_tools([*as_tools(tools, ()).values(), *brought], self.rules)
        )
        self.provider_tools, self.tool_search = provider_tools_in(tools), tool_search
        self.lists_tools = any(each.lists_tools for each in self.capabilities)
        """Some of its capabilities' tools are known only when a run starts."""
        self.output = None if output_type is None or output_type is str else OutputType(output_type)
        self.stream_rules, self.default_rule = tuple(stream_rules), default_rule
        self.context_window, self.memory, self.semantic_search = context_window, memory, semantic_search
        self.reranker = reranker
        self.deps = as_factory(deps)
        self._unmatched: set[str] = set()
        # A rule may be meant for the tools of a child.
        if isinstance(self.tools, dict) and not (
            self.lists_tools or self.graph or plans_workflows or any(self._team.values())
        ):
            self.warn_of_idle_rules(self.tools.values())
        self.limits, self.settings = limits or Limits(), settings or ModelSettings()
        self.fallback_models = tuple(fallback_models)
        given_handlers: dict[Handler, Any] = {"on_pending": on_pending, "on_finished": on_finished}
        self.handlers = {kind: handler for kind, handler in given_handlers.items() if handler is not None}
        self.reminders = _checked_reminders(reminders, on_pending)
        for label, function in (("model", model), ("instructions", instructions), ("tools", tools)):
            if is_dynamic(function) and not takes(function, 1):
                raise UsageError(f"As a function, `{label}` must take the context: `lambda ctx: ...`.")
        for label, function in self.handlers.items():
            if not (takes(function, 1) or takes(function, 2)):
                raise UsageError(f"`{label}` must be a function of one argument, or of the context and it.")

    def team(self, label: str) -> "Sequence[AgentSpec[Any]]":
        if callable(agents := self._team[label]):
            agents = self._team[label] = agents()
        if not isinstance(agents, list | tuple) or not all(isinstance(x, AgentSpec) for x in agents):
            raise UsageError(f"`{label}` must be a list of agents, or a function that returns one.")
        for agent in agents:
            if (
                not TOOL_NAME.fullmatch((HANDOFF_PREFIX if label == "handoffs" else "") + agent.name)
                or not agent.name
            ):
                raise UsageError(
                    f"An agent in `{label}` is offered as a tool, so it needs a short `name` of letters, "
                    f"digits, `_` and `-`. It has {agent.name!r}."
                )
            if label == "handoffs" and agent.graph:
                raise UsageError(
                    f"The workflow {agent.name} cannot hold a conversation. Put it in `subagents`."
                )
        return agents

    @property
    def needs_input(self) -> bool:
        """Only a workflow that never refers to its input can start without one."""
        if self.graph is None or self.input_type:
            return True
        templates = [self.graph.result, *(node.templates for node in self.graph.nodes)]
        return INPUT in map(bindings.head, bindings.names(templates))

    def with_text_as_input(self, request: RunRequest) -> RunRequest:
        schema = self.input_type.schema if self.input_type else {}
        is_wrapped = bool(self.input_type and self.input_type.is_wrapped)
        return reading.with_text_as_input(
            request, is_workflow=self.graph is not None, schema=schema, is_wrapped=is_wrapped
        )

    def takes_as_input(self, value: object) -> bool:
        """Whether `value` is a typed input for this agent, and not a message or a list of them."""
        is_talk = isinstance(value, str | Message) or (
            isinstance(value, list | tuple) and any(isinstance(item, Message) for item in value)
        )
        return bool(self.graph or self.input_type) and not is_talk

    def warn_of_idle_rules(self, tools: Iterable[Tool[..., Any]]) -> None:
        """A mistyped `deny` would otherwise guard nothing, in silence."""
        names = [name for tool in tools for name in (tool.name, *tool.other_names)]
        locks = [Rule.deny(pattern) for milestone in self.milestones for pattern in milestone.unlocks]
        for rule in (*self.rules, *locks):
            known = [*names, *MEMORY_TOOLS, READ_TOOL, SEARCH_TOOL, *get_args(ProviderToolName)]
            if rule.pattern not in self._unmatched and not any(map(rule.covers, known)):
                self._unmatched.add(rule.pattern)
                hint = "".join(
                    f" Did you mean {name!r}?" for name in get_close_matches(rule.pattern, names, 1)
                )
                log.warning("The rule for %r matches none of the agent's own tools.%s", rule.pattern, hint)


def _checked_reminders(given: object, on_pending: object) -> tuple[float, ...]:
    if not isinstance(given, list | tuple):
        raise UsageError("`reminders` must be a list of seconds or timedeltas. Put brackets around the one.")
    times = [x.total_seconds() if isinstance(x, timedelta) else x for x in given]
    if len(times) > MAX_REMINDERS or not all(type(x) in (int, float) and 0 < x < 1e10 for x in times):
        raise UsageError(
            f"`reminders` takes up to {MAX_REMINDERS} positive numbers of seconds, or timedeltas."
        )
    if times and on_pending is None:
        raise UsageError("`reminders` go to `on_pending`, and this agent has none. Give it one.")
    return tuple(sorted(set(map(float, times))))


def is_dynamic(value: object) -> bool:
    return callable(value) and not isinstance(value, Model)


def as_model(given: object) -> Model:
    if isinstance(given, str):
        return resolve(given)
    if not (hasattr(given, "name") and hasattr(given, "respond")):  # `isinstance` of a protocol is slow.
        raise UsageError(f"{given!r} is not a model. Give a name such as 'openai:NAME', or a `Model`.")
    return cast(Model, given)
