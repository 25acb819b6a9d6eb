"""`LoadAgent`: turn a declaration into what one run uses."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from msgspec.structs import replace

from stepwell.api import team
from stepwell.api.agent import AgentSpec, is_dynamic
from stepwell.api.attaching import TOOL_HOOKS, InEffect, only_tools, workspace_in
from stepwell.api.context import Context
from stepwell.api.deps import DepsFactory
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.api.memory import memory_tools
from stepwell.api.redaction import redactor_of
from stepwell.api.tool import Tool, as_tools, provider_tools_in, toolsets_in
from stepwell.errors import StepwellError, UsageError
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.core.state import State
from stepwell.kernel.features.tool_search import feature as tool_search
from stepwell.kernel.format.config import Config, Handler, Hook, Match, ProviderToolSpec, overlay
from stepwell.kernel.format.model import ProviderTool
from stepwell.kernel.format.run_result import FINAL_TOOL
from stepwell.kernel.format.validation import check_json
from stepwell.kernel.inputs import AgentFailed, AgentLoaded
from stepwell.memory.tools import window_tools
from stepwell.models import Model
from stepwell.runtime.performers import handlers, model_setup, user_code
from stepwell.runtime.performers.binding import Binding, MakeContext, contexts
from stepwell.toolsets.tool_search import search_tool

log = logging.getLogger("stepwell")
Agents = Mapping[str, AgentSpec]


@dataclass
class _Found:
    """What the user's functions returned for this run."""

    settings: dict[str, Any] = field(default_factory=dict)
    instructions: dict[InEffect, object] = field(default_factory=dict)
    tools: dict[InEffect, list[Tool[..., Any]]] = field(default_factory=dict)
    provider_tools: list[ProviderTool] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)
    """The names of the tools that toolsets gave."""


def no_model_for_an_aside(workflow: str) -> str:
    return f"{workflow!r} is a workflow, which has no model to answer an aside. Send it to an agent."


class Loader:
    def __init__(self, agents: Agents, action: LoadAgent) -> None:
        self._agents, self._action, request = agents, action, action.terms
        names = [request.agent_id or "", *request._agents_above]
        self._missing = next((name for name in names if name not in agents), None)
        self._chain = [agents[name] for name in names] if self._missing is None else []
        self._capabilities = team.capabilities_of(self._chain)
        self._whole = [each for each in self._capabilities if each.is_whole]
        self._has_model = bool(self._chain) and not (request.tool_to_run or self._chain[0].graph)

    def _dynamic_settings(self) -> dict[str, Any]:
        """The agent's settings that are functions, and that this run needs."""
        agent = self._chain[0]
        given: dict[str, Any] = {"tools": agent.tools}
        if self._has_model:
            given = {"model": agent.model, **given, "scope": agent.memory and agent.memory.scope}
            given |= {"instructions": agent.instructions} if self._action.instructions is None else {}
        return {name: value for name, value in given.items() if is_dynamic(value)}

    def _instructing(self) -> list[InEffect]:
        """The capabilities that have yet to be asked for their instructions."""
        is_due = self._has_model and self._action.instructions is None
        return [each for each in self._whole if is_due and callable(each.attached.capability.instructions)]

    @property
    def needs_user_code(self) -> bool:
        lists_tools = any(each.attached.lists_tools for each in self._whole)
        return bool(self._chain) and bool(lists_tools or self._dynamic_settings() or self._instructing())

    def contexts(self, state: State) -> MakeContext:
        return contexts(self._action, self._capabilities, state)

    async def evaluate(self, make_context: MakeContext) -> Binding | AgentFailed:
        """Call the user's functions, and bind what they return."""
        if not self._chain:
            return self.bind()
        agent, found, what = self._chain[0], _Found(), ""
        try:
            for name, function in self._dynamic_settings().items():
                what = f"The agent's `{name}` function"
                found.settings[name] = await _call(function, agent.deps, make_context())
            for each in self._instructing():
                what, given = f"{each.attached.name}.instructions", each.attached.capability
                deps = self._chain[each.level].deps
                found.instructions[each] = await _call(
                    given.instructions, deps, make_context(), given.timeout
                )
        except Exception as error:
            log.exception("%s failed for agent %r", what, agent.name)
            return AgentFailed(self._action.id, f"{what} raised {user_code.describe(error)}")
        try:
            listing = [each for each in self._whole if each.attached.lists_tools]
            lists = await asyncio.gather(*(self._tools_of(each, make_context(), found) for each in listing))
            found.tools = dict(zip(listing, lists, strict=True))
            found.listed |= {tool.name for tools in lists for tool in tools}
            if isinstance(found.settings.get("tools"), list | tuple):
                found.settings["tools"] = await _with_toolsets_listed(
                    found.settings["tools"], make_context(), found
                )
        except Exception as error:
            trace = None if isinstance(error, StepwellError) else error
            log.error("A toolset of agent %r failed", agent.name, exc_info=trace)
            problem = f"The agent's tools could not be listed: {user_code.describe(error)}"
            return AgentFailed(self._action.id, problem)
        return self.bind(found)

    async def _tools_of(self, each: InEffect, ctx: Context[Any], found: _Found) -> list[Tool[..., Any]]:
        capability = each.attached.capability
        if not callable(capability.tools):
            return await _with_toolsets_listed(each.attached.toolsets, ctx, found)
        given = await _call(capability.tools, self._chain[each.level].deps, ctx, capability.timeout)
        return await _with_toolsets_listed(given, ctx, found)

    def bind(self, found: _Found | None = None) -> Binding | AgentFailed:
        action, request, found = self._action, self._action.terms, found or _Found()
        if self._missing is not None:
            problem = (
                f"The agent {self._missing!r} is no longer in the team of {request.top_agent!r}. Put it back."
            )
            return AgentFailed(action.id, problem)
        agent, models = self._chain[0], dict[str, Model]()
        if request._aside_of and agent.graph:  # Its sender lacked the agent, and so could not tell.
            return AgentFailed(action.id, no_model_for_an_aside(agent.name))
        try:
            tools, levels = self._tools(found)
            searchable = self._searchable(tools, found) if self._has_model else set()
            if searchable:
                search = search_tool([tools[name].spec.schema for name in searchable])
                tools = as_tools([*tools.values(), search], ())
            config = Config(
                model="",
                tools=tuple(
                    replace(x.spec, is_searchable=True) if x.name in searchable else x.spec
                    for x in tools.values()
                ),
                may_change=bool(found.tools) or is_dynamic(agent.tools),
                limits=agent.limits,
                default_rule=agent.default_rule,
                handlers=tuple(x for x in get_args(Handler) if handlers.hosts(self._agents, request, x)),
                inherited_rules=tuple(above.default_rule for above in self._chain[1:] if not agent.is_remote),
                team=team.of(self._chain),
                hooks=self._hooks() if self._capabilities else (),
                workspace=self._has_workspace(tools),
                reminders=next(filter(None, (x.reminders for x in (agent, *self._chain[:0:-1]))), ()),
                redacts=bool(self._capabilities) and redactor_of(self._chain) is not None,
            )
            if not request.tool_to_run:
                config = _with_task(agent, config, tools)
            if self._has_model:
                config = replace(
                    config,
                    instructions=self._instructions(found),
                    provider_tools=self._provider_tools(found, tools),
                )
                config, models = model_setup.with_models(agent, action, found.settings, config)
        except UsageError as error:
            return AgentFailed(action.id, str(error))
        return Binding(self._chain, self._capabilities, action, config, tools, levels, models)

    def _tools(self, found: _Found) -> tuple[dict[str, Tool[..., Any]], dict[str, int]]:
        agent = self._chain[0]
        own = agent.tools if isinstance(agent.tools, dict) else as_tools(found.settings["tools"], agent.rules)
        brought = [
            (x, each.level)
            for each in self._whole
            for x in (*each.attached.tools, *found.tools.get(each, ()))
        ]
        built_in = [*window_tools(), *(memory_tools() if agent.memory else ())] if self._has_model else []
        given = [*own.values(), *(x for x, _ in brought), *built_in, *team.tools(agent, self._action.terms)]
        tools = as_tools(given, agent.rules)
        if found.tools:
            agent.warn_of_idle_rules(tools.values())
        return tools, {tool.name: level for tool, level in brought}

    def _has_workspace(self, tools: dict[str, Tool[..., Any]]) -> bool:
        if settings := workspace_in(each.attached for each in self._whole):
            kinds = {milestone.verifier.kind for milestone in self._chain[0].milestones}
            if settings.shell.is_fallback and self._has_model and "command" in kinds:
                raise UsageError(
                    "`Verifier.command` runs what the agent wrote with no approval, and this machine has no "
                    "sandbox. Install bubblewrap, or give the workspace a `Container`. To accept the risk, "
                    "give it `sandbox=Unconfined()`."
                )
            return True
        if needy := next((name for name, tool in tools.items() if tool.uses_workspace), None):
            raise UsageError(f"The tool {needy} needs a workspace. Add `Workspace()` to the `capabilities`.")
        return False

    def _searchable(self, tools: dict[str, Tool[..., Any]], found: _Found) -> set[str]:
        agent, request = self._chain[0], self._action.terms
        if (
            agent.tool_search is None
            and len(tools) + len(request.frontend_tools) <= tool_search.MAX_SHOWN_TOOLS
        ):
            return set()
        specs = [tool.spec for tool in tools.values()]
        names = tool_search.searchable(specs, agent.tool_search, found.listed, len(request.frontend_tools))
        return names - {overlay(agent.settings, request.overrides).tool_choice or ""}

    def _provider_tools(self, found: _Found, tools: Mapping[str, object]) -> tuple[ProviderToolSpec, ...]:
        brought = [tool for each in self._whole for tool in each.attached.provider_tools]
        specs: dict[str, ProviderToolSpec] = {}
        for tool in (*self._chain[0].provider_tools, *brought, *found.provider_tools):
            check_json(f"{tool.name}.options", tool.options)
            if tool.name in tools or (tool.name in specs and specs[tool.name].tool != tool):
                raise UsageError(
                    f"Two tools are named {tool.name!r}, and one is the provider's. Keep only one."
                )
            rules = [
                (x, n) for n, agent in enumerate(self._chain) for x in agent.rules if x.covers(tool.name)
            ]
            matches = tuple(Match(x.verdict, x.reason, level=level) for x, level in rules if not x.when)
            if "type" in tool.options and all(match.verdict != "deny" for match in matches):
                self._refuse_hidden_code(tool)
            specs[tool.name] = ProviderToolSpec(
                tool, matches, any(x.when and x.verdict != "allow" for x, _ in rules)
            )
        return tuple(specs.values())

    def _refuse_hidden_code(self, tool: ProviderTool) -> None:
        from stepwell.models.anthropic.server_tools import filters_with_code

        gates = (rule for agent in self._chain for rule in agent.rules if rule.verdict != "allow")
        if filters_with_code(tool) and any(rule.covers("code_execution") for rule in gates):
            raise UsageError(
                f"{tool.options['type']} runs code at the provider, but a rule restricts code_execution. "
                f'Give {tool.name} the option "allowed_callers": ["direct"], or leave out its "type".'
            )

    def _hooks(self) -> tuple[Hook, ...]:
        """A tool run has only its one call, and a workflow has only its input and its result."""
        possible: tuple[str, ...] = get_args(Hook)
        if not self._has_model:
            possible = TOOL_HOOKS if self._action.terms.tool_to_run else ("on_input", "on_answer")
        return tuple(
            x for x in get_args(Hook) if x in possible and any(y.hook(x) for y in self._capabilities)
        )

    def _instructions(self, found: _Found) -> str:
        """If a function has a part in them, they are made once, and hold for the rest of the run."""
        own = found.settings.get("instructions", self._chain[0].instructions)
        parts = [own, *(found.instructions.get(x, x.attached.capability.instructions) for x in self._whole)]
        if self._action.instructions is not None and any(map(callable, parts)):
            return self._action.instructions
        for part in parts:
            if not isinstance(part, str):
                raise UsageError(f"The `instructions` function must return text, not {part!r:.80}.")
        text, redact = "\n\n".join(str(part) for part in parts if part), redactor_of(self._chain)
        return redact(text) if redact else text


async def _call(
    function: Any, deps: DepsFactory | None, ctx: Context[Any], seconds: float | None = None
) -> Any:
    """A toolset's `tools` takes no context, and so needs no `deps`."""
    if not takes(function, 1):
        return await user_code.call_hook(function, is_async_callable(function), None, ctx, seconds)
    return await user_code.call_hook(lambda: function(ctx), is_async_callable(function), deps, ctx, seconds)


async def _with_toolsets_listed(given: object, ctx: Context[Any], found: _Found) -> list[Tool[..., Any]]:
    sets = only_tools(toolsets_in(given))
    lists = await asyncio.gather(*(_call(each.tools, None, ctx, each.timeout) for each in sets))
    found.provider_tools += [tool for tools in (given, *lists) for tool in provider_tools_in(tools)]
    listed = [tool for tools in lists for tool in as_tools(tools, ()).values()]
    found.listed |= {tool.name for tool in listed}
    return [*as_tools(given, ()).values(), *listed]


def _with_task(agent: AgentSpec, config: Config, tools: dict[str, Tool[..., Any]]) -> Config:
    if agent.output and FINAL_TOOL in tools:
        raise UsageError(f"With `output_type`, no tool may be named {FINAL_TOOL}. Rename it.")
    return replace(
        config,
        output_schema=agent.output.schema if agent.output else {},
        input_schema=agent.input_type.schema if agent.input_type else {},
        wraps_input=bool(agent.input_type and agent.input_type.is_wrapped),
        wraps_output=bool(agent.output and agent.output.is_wrapped),
        nodes=tuple(agent.graph.nodes) if agent.graph else (),
        result=agent.graph.result if agent.graph else None,
    )


def answer(action: LoadAgent, loaded: Binding | AgentFailed) -> AgentLoaded | AgentFailed:
    return AgentLoaded(action.id, loaded.config) if isinstance(loaded, Binding) else loaded
