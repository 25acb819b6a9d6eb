"""The part of a run's configuration that comes from its models."""

import logging
import os
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec, as_model, is_dynamic
from stepwell.errors import UsageError, install_hint, require_extra
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.core.window import DEFAULT_WINDOW_TOKENS
from stepwell.kernel.format.config import Config, Overrides
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.validation import check_id
from stepwell.models import Model, resolve
from stepwell.models.prices import price_of
from stepwell.models.specs import default_model

log = logging.getLogger("stepwell")


def with_models(
    agent: AgentSpec, action: LoadAgent, values: dict[str, Any], config: Config
) -> tuple[Config, dict[str, Model]]:
    scope = values.get("scope", agent.memory.scope) if agent.memory else ""
    if agent.memory:
        check_id("A memory's scope", scope)
    own = [chosen_model(values.get("model", agent.model)), *map(as_model, agent.fallback_models)]
    judges = {x.id: as_model(x.verifier.judge) for x in agent.milestones if x.verifier.judge is not None}
    models = _by_name([*own, *judges.values()])
    names = tuple(models)
    judge_names = dict(zip(judges, names[len(own) :], strict=True))
    used = {**models, **{name: resolve(name) for name in _overriding(action) if name not in models}}
    overrides = action.terms.overrides
    _check_provider_tools(config, first := used[(overrides and overrides.model) or names[0]])
    schema, needs_price = config.output_schema, _has_cost_limit(agent, action)
    # The kernel refuses this too, but cannot know the command that installs the extra.
    if needs_price and not price_of(first) and (remedy := how_to_get_prices()):
        raise UsageError(f"The run has a cost limit, but the price of {first.name} is not known.{remedy}")
    config = replace(
        config,
        model=names[0],
        fallback_models=names[1 : len(own)],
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


def _check_provider_tools(config: Config, model: Model) -> None:
    """A fallback may go without one, but the model that the run starts with must have them all."""
    supports = getattr(model, "supports_provider_tool", None)
    for spec in config.provider_tools:
        is_denied = any(match.verdict == "deny" for match in spec.matches)
        if not (is_denied or (supports and supports(spec.tool))):
            raise UsageError(
                f"{model.name} does not have the provider's tool {spec.tool.name}. Use a model that has "
                "it, or give the agent a function in its place."
            )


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
    named = given or os.environ.get("STEPWELL_MODEL")
    return as_model(named) if named else default_model()


def window_of(model: Model) -> int | None:
    size = getattr(model, "context_window", None)
    return size if type(size) is int and size > 0 else None


def _has_cost_limit(agent: AgentSpec, action: LoadAgent) -> bool:
    inherited = bool(action.terms.lineage and action.terms.lineage.needs_price)
    return inherited or any(limits and limits.cost for limits in (agent.limits, action.terms.limits))


def require_price(agent: AgentSpec, action: LoadAgent, model: Model) -> None:
    if _has_cost_limit(agent, action) and not price_of(model):
        raise UsageError(
            f"the run has a cost limit, but the price of {model.name} is not known. Give the model a "
            f"`price(usage)` method, or limit tokens instead.{how_to_get_prices()}"
        )


def how_to_get_prices() -> str:
    """The end of a message about an unknown price. It is empty if the table of prices is installed."""
    try:
        require_extra("prices", "genai_prices")
    except UsageError:
        return f" The `prices` extra knows the prices of most models. {install_hint('prices')}"
    return ""


def _by_name(models: list[Model]) -> dict[str, Model]:
    """Two models may share a name, such as one model at two endpoints."""
    named: dict[str, Model] = {}
    for number, model in enumerate(models, 1):
        named[f"{model.name}#{number}" if model.name in named else model.name] = model
    return named


def window_before_loading(agent: AgentSpec, request: RunRequest) -> int | None:
    """The window that a request will meet, if that can be told without running the user's functions."""
    if agent.graph or agent.context_window:
        return agent.context_window
    model = (request.overrides and request.overrides.model) or agent.model
    with suppress(UsageError):
        return None if is_dynamic(model) else window_of(chosen_model(model)) or DEFAULT_WINDOW_TOKENS
    return None
