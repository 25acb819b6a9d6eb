"""`LoadAgent`: turn a declaration into what one run uses."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from msgspec.structs import replace

from stepwell.api import team
from stepwell.api.agent import AgentSpec, as_model, is_dynamic
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable
from stepwell.api.functions.signature import Bound
from stepwell.api.memory import memory_tools
from stepwell.api.rules import Rule
from stepwell.api.tool import Tool, as_tools, toolsets_in
from stepwell.errors import StepwellError, UsageError
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.format.config import Config, Handler, Overrides
from stepwell.kernel.format.run_result import FINAL_TOOL, INPUT_CHECK
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.inputs import AgentFailed, AgentLoaded
from stepwell.memory.tools import window_tools
from stepwell.models import Model, resolve
from stepwell.models.prices import price_of
from stepwell.runtime.performers import handlers, user_code

log = logging.getLogger("stepwell")


@dataclass
class Binding:
    """The live objects behind a `Config`."""

    chain: list[AgentSpec]
    """The agent, then those above it in its tree."""
    action: LoadAgent
    config: Config
    tools: dict[str, Tool[..., Any]]
    models: dict[str, Model]
    checked: dict[str, Bound] = field(default_factory=dict)
    """The arguments that the latest check made, by call, for the one attempt that follows it."""
    _rules: dict[str, list[tuple[Rule, int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.agent = self.chain[0]

    def model(self, name: str) -> Model:
        return self.models.get(name) or resolve(name)

    def rules(self, name: str) -> list[tuple[Rule, int]]:
        """Each with the place of its agent in the chain."""
        if name == INPUT_CHECK or (name == FINAL_TOOL and self.agent.output):
            return []
        if name not in self._rules:
            own = self.tools[name].rules if name in self.tools else ()
            # A tool that goes by an alias must not slip past a rule that guards its real name.
            others = self.tools[name].other_names if name in self.tools else ()
            self._rules[name] = [(rule, 0) for rule in own] + [
                (rule, level)
                for level, agent in enumerate(self.chain)
                for rule in agent.rules
                if rule.covers(name) or (rule.verdict != "allow" and any(map(rule.covers, others)))
            ]
        return self._rules[name]

    def serves(self, action: LoadAgent) -> bool:
        # Another holder may have given the run its instructions meanwhile.
        agrees = action.instructions in (None, self.config.instructions)
        return agrees and (self.action.run_id, self.action.terms) == (action.run_id, action.terms)


Agents = Mapping[str, AgentSpec]


def _settings(agent: AgentSpec, action: LoadAgent) -> dict[str, Any]:
    """Those that may be functions, and that this run needs."""
    given: dict[str, Any] = {"tools": agent.tools}
    if not action.terms.tool_to_run:
        given = {"model": agent.model, **given, "scope": agent.memory and agent.memory.scope}
        given |= {"instructions": agent.instructions} if action.instructions is None else {}
    return given


def needs_user_code(agents: Agents, action: LoadAgent) -> bool:
    agent = agents.get(action.terms.agent_id or "")
    return agent is not None and (
        bool(agent.toolsets) or any(map(is_dynamic, _settings(agent, action).values()))
    )


async def evaluate(agents: Agents, action: LoadAgent, ctx: Context[Any]) -> Binding | AgentFailed:
    if (agent := agents.get(action.terms.agent_id or "")) is None:
        return bind(agents, action, {})
    values = {}
    for name, function in _settings(agent, action).items():
        if is_dynamic(function):
            try:
                is_async = is_async_callable(function)
                values[name] = await user_code.call_hook(lambda: function(ctx), is_async, agent.deps, ctx)  # noqa: B023
            except Exception as error:
                log.exception("The `%s` function of agent %r failed", name, agent.name)
                return AgentFailed(
                    action.id, f"The agent's `{name}` function raised {user_code.describe(error)}"
                )
    try:
        sets = agent.toolsets or toolsets_in(values.get("tools"))
        lists = await asyncio.gather(*(user_code.call_hook(each.tools, True, None, ctx) for each in sets))
    except Exception as error:
        log.error(
            "A toolset of agent %r failed",
            agent.name,
            exc_info=None if isinstance(error, StepwellError) else error,
        )
        return AgentFailed(action.id, f"The agent's tools could not be listed: {user_code.describe(error)}")
    return bind(agents, action, values, [tool for found in lists for tool in found])


def bind(
    agents: Agents, action: LoadAgent, values: dict[str, Any], listed: Sequence[Tool[..., Any]] = ()
) -> Binding | AgentFailed:
    """`values` holds what the agent's functions returned, and `listed` what its toolsets did."""
    terms = action.terms
    names = [terms.agent_id or "", *(terms.lineage.agents if terms.lineage else ())]
    if missing := [name for name in names if name not in agents]:
        problem = f"The agent {missing[0]!r} is no longer in the team of {terms.top_agent!r}. Put it back."
        return AgentFailed(action.id, problem)
    chain = [agents[name] for name in names]
    agent, kinds = chain[0], get_args(Handler)
    try:
        tools = agent.tools if isinstance(agent.tools, dict) else as_tools(values["tools"], agent.rules)
        has_model = not (terms.tool_to_run or agent.graph)
        built_in = [*window_tools(), *(memory_tools() if agent.memory else ())] if has_model else []
        tools = as_tools([*tools.values(), *listed, *built_in, *team.tools(agent, terms)], agent.rules)
        if listed:
            agent.warn_of_idle_rules(tools.values())
        config = Config(
            model="",
            tools=tuple(tool.spec for tool in tools.values()),
            may_change=bool(agent.toolsets) or is_dynamic(agent.tools),
            limits=agent.limits,
            default_rule=agent.default_rule,
            handlers=tuple(kind for kind in kinds if handlers.hosts(agents, terms, kind)),
            inherited_rules=tuple(above.default_rule for above in chain[1:]),
            team=team.of(chain),
        )
        if not terms.tool_to_run:
            config = _with_task(agent, config, tools)
        models: dict[str, Model] = {}
        if has_model:
            config, models = _with_model(agent, action, values, config)
    except UsageError as error:
        return AgentFailed(action.id, str(error))
    return Binding(chain, action, config, tools, models)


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


def _with_model(
    agent: AgentSpec, action: LoadAgent, values: dict[str, Any], config: Config
) -> tuple[Config, dict[str, Model]]:
    told = action.instructions if is_dynamic(agent.instructions) else agent.instructions
    instructions = values.get("instructions", told)
    if not isinstance(instructions, str):
        raise UsageError(f"The `instructions` function must return text, not {instructions!r:.80}.")
    scope = values.get("scope", agent.memory.scope) if agent.memory else ""
    if agent.memory:
        check_id("A memory's scope", scope)
    own = [chosen_model(values.get("model", agent.model)), *map(as_model, agent.fallback_models)]
    judges = {x.id: as_model(x.verifier.judge) for x in agent.milestones if x.verifier.judge is not None}
    models = _by_name([*own, *judges.values()])
    names = tuple(models)
    judge_names = dict(zip(judges, names[len(own) :], strict=True))
    used = {**models, **{name: resolve(name) for name in _overriding(action) if name not in models}}
    schema, needs_price = config.output_schema, _has_cost_limit(agent, action)
    config = replace(
        config,
        model=names[0],
        fallback_models=names[1 : len(own)],
        instructions=instructions,
        settings=agent.settings,
        native_output=tuple(name for name, x in used.items() if schema and _supports_output(x, schema)),
        priced=tuple(name for name, model in used.items() if needs_price and price_of(model)),
        windows={
            name: size for name, model in used.items() if (size := agent.context_window or window_of(model))
        },
        memory_scope=scope,
        recall=agent.memory.recall if agent.memory else 0,
        phases=tuple(milestone.phase(judge_names.get(milestone.id, "")) for milestone in agent.milestones),
    )
    return config, models


def _overriding(action: LoadAgent) -> list[str]:
    overrides = action.terms.overrides or Overrides()
    return [name for name in (overrides.model, *(overrides.fallback_models or ())) if name]


def _supports_output(model: Model, schema: dict[str, Any]) -> bool:
    supports = getattr(model, "supports_output", None)
    try:
        return bool(supports and supports(schema))
    except Exception:
        log.exception("`supports_output` of %r failed, so it is offered the final tool", model.name)
        return False


def chosen_model(given: object) -> Model:
    return as_model(given or os.environ.get("STEPWELL_MODEL") or "local")


def window_of(model: Model) -> int | None:
    size = getattr(model, "context_window", None)
    return size if type(size) is int and size > 0 else None


def _has_cost_limit(agent: AgentSpec, action: LoadAgent) -> bool:
    inherited = bool(action.terms.lineage and action.terms.lineage.needs_price)
    return inherited or any(limits and limits.cost for limits in (agent.limits, action.terms.limits))


def _by_name(models: list[Model]) -> dict[str, Model]:
    """Two models may share a name, such as one model at two endpoints."""
    named: dict[str, Model] = {}
    for number, model in enumerate(models, 1):
        named[f"{model.name}#{number}" if model.name in named else model.name] = model
    return named


def answer(action: LoadAgent, loaded: Binding | AgentFailed) -> AgentLoaded | AgentFailed:
    return AgentLoaded(action.id, loaded.config) if isinstance(loaded, Binding) else loaded
