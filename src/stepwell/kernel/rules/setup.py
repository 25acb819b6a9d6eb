"""Loading a run's agent, and journaling what the model will be told of it."""

from msgspec.structs import asdict, replace

from stepwell.kernel import records as r
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.codec import encode
from stepwell.kernel.config import DEFAULT_LIMITS, Config, Limits, Overrides, Profile, ToolSpec, overlay
from stepwell.kernel.inputs import AgentFailed, AgentLoaded
from stepwell.kernel.model import name_for_model
from stepwell.kernel.rules import ending
from stepwell.kernel.run_result import FINAL_TOOL, Reason
from stepwell.kernel.scope import Moves, Scope, route
from stepwell.kernel.state import Run
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import content_digest

STALL_SECONDS = 300


def load(scope: Scope, run: Run) -> Moves:
    if scope.lookup_id is None:
        told = scope.state.profile.instructions if run.instructed else None
        yield LoadAgent(scope.new_lookup(), run.id, run.terms, told)


def on_loaded(scope: Scope, event: AgentLoaded) -> Moves:
    run, config = scope.state.run, event.config
    if run is None or event.action_id != scope.lookup_id:
        return
    scope.lookup_id = None
    names = [spec.schema.name for spec in config.tools] + ([FINAL_TOOL] if config.output_schema else [])
    models = [*_models(run, config), *(phase.judge for phase in config.phases if phase.judge)]
    lineage, has_model = run.terms.lineage, not (run.terms.errand or config.team.is_workflow)
    needs_price = has_model and (_limits(run, config).cost is not None or (lineage and lineage.needs_price))
    if shadowed := [x.name for x in run.terms.frontend_tools if name_for_model(x.name) in names]:
        yield from _cannot_load(scope, run, shadowing(shadowed[0]))
    elif needs_price and (unpriced := [name for name in models if name not in config.priced]):
        problem = (
            f"The run has a cost limit, but the price of {unpriced[0]} is not known. Install the "
            "`prices` extra, give the model a `price(usage)` method, or limit tokens instead."
        )
        yield from _cannot_load(scope, run, problem)
    else:
        scope.config = config
        yield from configure(scope, run, config)


def is_outdated(scope: Scope) -> bool:
    return scope.offered != (bool(scope.state.spools), scope.state.has_archive)


def configure(scope: Scope, run: Run, config: Config) -> Moves:
    scope.offered = has_spools, has_archive = bool(scope.state.spools), scope.state.has_archive
    offered = {"always": True, "after_spool": has_spools, "after_archive": has_archive}
    scope.tools = {spec.schema.name: spec for spec in config.tools if offered[spec.offered]}
    # The client runs its own tools all at once.
    for schema in run.terms.frontend_tools:
        scope.tools[schema.name] = ToolSpec(replace(schema, name=name_for_model(schema.name)), "read")
    profile, old = _profile(run, config, scope.tools), asdict(scope.state.profile)
    changes = {
        name: value
        for name, value in asdict(profile).items()
        # Equal schemas may list their properties in another order, which a model follows.
        if value != old[name] or (name in ("tools", "output_schema") and encode(value) != encode(old[name]))
    }
    if changes:
        yield r.Configured(content_digest(profile), Profile(**changes))


def shadowing(name: str) -> str:
    return f"The frontend tool {name!r} would shadow one of the agent's own tools. Rename it."


def _models(run: Run, config: Config) -> tuple[str, ...]:
    overrides = run.terms.overrides or Overrides()
    fallbacks = config.fallback_models if overrides.fallback_models is None else overrides.fallback_models
    return overrides.model or config.model, *fallbacks


def _limits(run: Run, config: Config) -> Limits:
    inherited = run.terms.lineage and Limits(pending_seconds=run.terms.lineage.pending_seconds)
    return overlay(overlay(overlay(DEFAULT_LIMITS, inherited), config.limits), run.terms.limits)


def _profile(run: Run, config: Config, tools: dict[str, ToolSpec]) -> Profile:
    if run.terms.errand or config.team.is_workflow:  # It has no model to tell of anything.
        members = {k: v for k, v in config.team.members.items() if run.terms.errand in ("", k)}
        config, tools = replace(config, team=replace(config.team, members=members)), {}
    return Profile(
        agent=run.terms.agent_id,
        instructions=config.instructions,
        tools=tuple(tools[name].schema for name in sorted(tools)),
        models=_models(run, config),
        settings=overlay(config.settings, run.terms.overrides),
        reads=tuple(name for name in sorted(tools) if tools[name].effect == "read"),
        limits=_limits(run, config),
        handlers=config.handlers,
        output_schema=config.output_schema,
        native_output=config.native_output,
        windows=config.windows,
        memory_scope=config.memory_scope,
        team=config.team,
        phases=config.phases,
    )


def on_failed(scope: Scope, event: AgentFailed) -> Moves:
    if scope.state.run and event.action_id == scope.lookup_id:
        scope.lookup_id = None
        yield from _cannot_load(scope, scope.state.run, event.error)


def _cannot_load(scope: Scope, run: Run, error: str) -> Moves:
    if not run.calls and not run.children:
        yield from ending.end(scope, run, Reason.AGENT_ERROR, error)
        return
    scope.load_after = scope.after(STALL_SECONDS)
    states = () if run.open_actions() else route(run, LoopState.WAITING_FOR_RESUME)
    yield r.Stalled(error, scope.load_after, states=states)
