"""Loading a run's agent, and journaling what the model will be told of it."""

from msgspec.structs import asdict, replace

from stepwell.kernel.calls import provider_tools
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import AgentFailed, AgentLoaded
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.core.transitions import route
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.config import (
    DEFAULT_LIMITS,
    Config,
    Limits,
    Overrides,
    Profile,
    ToolSpec,
    overlay,
)
from stepwell.kernel.format.model import ToolSchema, name_for_model
from stepwell.kernel.format.records import Configured, Stalled
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import content_digest
from stepwell.kernel.loop import ending

STALL_SECONDS = 300
FOUND = "found:"
"""With a tool's name after it, this is the condition for showing a tool that is searchable."""
_JOURNALED_AS_GIVEN = [
    x for x in Profile.__struct_fields__ if x in Config.__struct_fields__ and x != "provider_tools"
]


def on_loaded(scope: Scope, event: AgentLoaded) -> Moves:
    run, config = scope.state.run, event.config
    if run is None or not scope.take_lookup(event.action_id):
        return
    problem: str | None
    config = scope.features.shape_config(config, run)
    names = [spec.schema.name for spec in config.tools] + ([FINAL_TOOL] if config.output_schema else [])
    models = [*_models(run, config), *config._other_models]
    lineage, has_model = run.request.lineage, not (run.request.tool_to_run or config.team.is_workflow)
    needs_price = has_model and (_limits(run, config).cost is not None or (lineage and lineage.needs_price))
    if shadowed := [x.name for x in run.request.frontend_tools if name_for_model(x.name) in names]:
        yield from _cannot_load(scope, run, shadowing(shadowed[0]))
    elif needs_price and (unpriced := [name for name in models if name not in config.priced]):
        problem = (
            f"The run has a cost limit, but the price of {unpriced[0]} is not known. Install the "
            "`prices` extra, give the model a `price(usage)` method, or limit tokens instead."
        )
        yield from _cannot_load(scope, run, problem)
    elif has_model and (
        problem := _why_choice_fails(run, config, names) or provider_tools.why_refused(config)
    ):
        yield from _cannot_load(scope, run, problem)
    else:
        scope.config = config
        yield from configure(scope, run, config)


def _why_choice_fails(run: Run, config: Config, names: list[str]) -> str | None:
    settings = overlay(config.settings, run.request.overrides)
    known = [*names, *(name_for_model(x.name) for x in run.request.frontend_tools), "required"]
    if settings._forces_a_call and settings.tool_choice not in known:
        return f"tool_choice={settings.tool_choice!r} names no tool. Use auto, none, required or a name."
    return None


def is_outdated(scope: Scope) -> bool:
    if scope.config and scope.config.provider_tools:  # A lock on one may have been lifted.
        allowed = provider_tools.allowed(scope, scope.state.active_run, scope.config)
        if allowed != (scope.state.profile.provider_tools or ()):
            return True
    return scope.tool_conditions != tuple(scope.features.tool_conditions(scope.state))


def configure(scope: Scope, run: Run, config: Config) -> Moves:
    scope.tool_conditions = tuple(scope.features.tool_conditions(scope.state))
    offered = ("always", "with_searchable", *scope.tool_conditions)
    scope.tools = {spec.schema.name: spec for spec in config.tools if spec.offered in offered}
    # The client runs its own tools all at once.
    for schema in run.request.frontend_tools:
        scope.tools[schema.name] = ToolSpec(
            replace(schema, name=name_for_model(schema.name)), "read", role="client"
        )
    profile, old = _profile(scope, run, config), asdict(scope.state.profile)
    for name in ("hooks", "provider_tools", "searchable", "reminders"):  # None needs no record that says so.
        old[name] = old[name] or ()
    old["workspace"], old["redacts"] = bool(old["workspace"]), bool(old["redacts"])
    changes = {
        name: value
        for name, value in asdict(profile).items()
        # Equal schemas may list their properties in another order, which a model follows.
        if value != old[name] or (name in ("tools", "output_schema") and encode(value) != encode(old[name]))
    }
    if changes:
        yield Configured(content_digest(profile), Profile(**changes))


def shadowing(name: str) -> str:
    return f"The frontend tool {name!r} would shadow one of the agent's own tools. Rename it."


def _models(run: Run, config: Config) -> tuple[str, ...]:
    overrides = run.request.overrides or Overrides()
    fallbacks = config.fallback_models if overrides.fallback_models is None else overrides.fallback_models
    return overrides.model or config.model, *fallbacks


def _limits(run: Run, config: Config) -> Limits:
    inherited = run.request.lineage and Limits(pending_seconds=run.request.lineage.pending_seconds)
    return overlay(overlay(overlay(DEFAULT_LIMITS, inherited), config.limits), run.request.limits)


def _shown(tools: dict[str, ToolSpec], conditions: tuple[str, ...]) -> tuple[ToolSchema, ...]:
    """Tools that a search has found come last, in the order found, so that those before them stay in
    place."""
    found = [name for x in conditions if (name := x.removeprefix(FOUND)) != x and name in tools]
    always = [name for name in sorted(tools) if not tools[name].is_searchable]
    return tuple(tools[name].schema for name in (*always, *(x for x in found if tools[x].is_searchable)))


def _profile(scope: Scope, run: Run, config: Config) -> Profile:
    tools = scope.tools
    if run.request.tool_to_run or config.team.is_workflow:  # It has no model to tell of anything.
        members = {k: v for k, v in config.team.members.items() if run.request.tool_to_run in ("", k)}
        config, tools = replace(config, team=replace(config.team, members=members)), {}
    return replace(
        Profile(**{name: getattr(config, name) for name in _JOURNALED_AS_GIVEN}),
        agent=run.request.agent_id,
        tools=_shown(tools, scope.tool_conditions),
        searchable=tuple(tools[name].schema for name in sorted(tools) if tools[name].is_searchable),
        provider_tools=provider_tools.allowed(scope, run, config),
        models=_models(run, config),
        settings=overlay(config.settings, run.request.overrides),
        reads=tuple(name for name, x in sorted(tools.items()) if x.effect == "read" and not x.changes_files),
        limits=_limits(run, config),
    )


def on_failed(scope: Scope, event: AgentFailed) -> Moves:
    if scope.state.run and scope.take_lookup(event.action_id):
        yield from _cannot_load(scope, scope.state.run, event.error)


def _cannot_load(scope: Scope, run: Run, error: str) -> Moves:
    if not run.calls and not scope.features.is_busy(run):
        yield from ending.end(scope, run, Reason.AGENT_ERROR, error)
        return
    scope.load_after = scope.after(STALL_SECONDS)
    states = () if run.open_actions() else route(run, LoopState.WAITING_FOR_RESUME)
    yield Stalled(error, scope.load_after, states=states)
