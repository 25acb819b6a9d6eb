"""Releases of the simulated program: its prompt, tools, rules and handlers."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property

from stepwell import Agent, LongTermMemory, ModelSettings, ProviderTool, Rule, StreamRule, schedule_follow_up
from stepwell.guards import Redact
from tests.simulator import graphs, guards, owners, policy, teams, tools
from tests.simulator.capability import Auditor
from tests.simulator.evidence import (
    CHILDREN,
    REMINDER_SECONDS,
    SECRET,
    TRIGGERS,
    UNTRUSTED_TOOLS,
    Panel,
    Setup,
)
from tests.simulator.model import model_for
from tests.simulator.workspace import workspace_of
from tests.simulator.world import Injected, here

ASK_ABOVE, DENY_BELOW = 6, 3
_THEMES_OF_EFFECTS = ("unknown outcomes", "late results", "power cuts", "takeovers", "crowded children")
_THEMES_OF_EFFECTS += ("impatient callers", "siblings", "fallbacks", "workspaces", "compensation", "guards")
_THEMES_OF_EFFECTS += ("many owners", "guarded work")
"""These get tools that run at once, since an approval would often outlast the storm."""
_NOT_THE_PROVIDERS = "[!w]*"
_UNGATED = [plan for plan in tools.CATALOGUE if not plan.gated]
_GATED = [plan for plan in tools.CATALOGUE if plan.gated]
_RECONCILING = [plan for plan in _UNGATED if plan.reconciles] * 2


_STREAM_RULES = [
    StreamRule(word, action, window=12, guidance="Say it another way." if action == "retry" else "")
    for action, word in TRIGGERS.items()
]


@dataclass
class Verdict:
    mark: str
    score: int


def setup(dice):
    memory, typed = dice.roll("long-term memory"), dice.roll("typed output")
    # The memory tools alone would fill the smallest.
    windows = (1600, 2000, 3000) if memory else (1000, 1000, 1300, 1300, 1600, 2000, 3000)
    if team := teams.setup(dice):  # And so would a leader's.
        windows = [window + 400 + 900 * team.plans for window in windows]
    return Setup(
        team=team,
        window=dice.choice(windows) if dice.roll("small window") else None,
        provider_window=dice.choice(windows) if dice.roll("provider has a smaller window") else None,
        memory=memory,
        stream_rules=dice.roll("stream rules"),
        typed=typed,
        native=typed and dice.roll("native output"),
        priced=dice.roll("priced model"),
        wrapped=dice.roll("around_tool"),
        hooked=dice.roll("capability"),
        files=dice.roll("files"),
        provider_tools=dice.roll("provider tools"),
        tool_search=dice.roll("tool search"),
        rewinds=dice.roll("rewinds"),
        workspace=dice.roll("workspace"),
        votes=dice.roll("votes"),
        grants=dice.roll("grants"),
        untrusted=dice.roll("untrusted tools"),
        reminders=dice.roll("reminders"),
        asides=dice.roll("asides"),
        guards=dice.roll("guards"),
        undo=dice.roll("undo"),
        redacts=dice.roll("redaction"),
        owners=owners.setup(dice),
    )


@dataclass(frozen=True)
class Release:
    number: int
    setup: Setup
    names: list[str]
    """The agents that people can send to."""
    tools: dict[str, tools.ToolPlan]
    handlers: bool
    dynamic: bool
    fallback: bool
    asks: bool
    denies: bool
    ask_by_default: bool
    pending_seconds: float | None
    strict: list[str]
    """The agents that have the rules. The others allow everything, which must lift nothing."""
    graphs: dict[str, list[dict]]
    panel: Panel | None
    undo: tools.ToolPlan | None
    """Only workflows have this tool, and only to undo their nodes."""

    @cached_property
    def plans(self):
        return self.tools | ({self.undo.name: self.undo} if self.undo else {})

    def is_ours(self, name, arguments):
        """The arguments of a frontend tool, or of one that does not exist, were not validated."""
        return name in self.plans and isinstance(arguments.get("amount"), int)

    def panel_for(self, arguments):
        return self.panel if arguments["amount"] > policy.PANEL_ABOVE else None

    def verdicts(self, name, arguments):
        """What the rules in `_shared` mean, said a second time for the checkers."""
        lenient = "ask" if self.plans[name].gated else "allow"
        return {x: self._verdict(name, arguments) if x in self.strict else lenient for x in teams.BELOW}

    def _verdict(self, name, arguments):
        if self.denies and arguments["amount"] < DENY_BELOW:
            return "deny"
        asked = self.plans[name].gated or (self.asks and arguments["amount"] > ASK_ABOVE)
        asked = asked or self.panel_for(arguments)
        return "ask" if asked or (self.ask_by_default and not name.startswith("s")) else "allow"

    def built_tools(self, but=()):
        own = [tools.build(plan) for plan in self.tools.values() if plan.name not in but]
        own += [schedule_follow_up] if self.setup.owners and self.setup.owners.follow_ups else []
        return own + [ProviderTool("web_search")] * self.setup.provider_tools

    def agents(self, names):
        return [self._roster[name] for name in names]

    @cached_property
    def _roster(self):
        if not self.setup.team:
            return {name: self._agent(name) for name in self.names}
        built = {}
        for name in teams.BELOW:
            if name in self.graphs:
                plans = self.plans.values()
                built[name] = graphs.workflow(name, self.graphs[name], plans, built, **self._shared(name))
            else:
                built[name] = self._agent(name, **teams.options(name, self.setup.team, built))
        return built

    def _shared(self, name):
        """What agents and workflows both take."""
        rules = [Rule.allow("s*"), Rule.allow("web_search")] if self.ask_by_default else []
        rules += [Rule.ask(_NOT_THE_PROVIDERS, when=_is_large, reason="It is large.")] if self.asks else []
        rules += (
            [Rule.deny(_NOT_THE_PROVIDERS, when=_is_small), Rule.deny("web_search")] if self.denies else []
        )
        rules += policy.rules(_NOT_THE_PROVIDERS, self.panel)
        rules = (rules if name in self.strict else [Rule.allow("*")]) + policy.exemptions(self.setup)
        if name == "main" and self.setup.team and self.setup.team.weighs_risk:
            rules += [Rule.ask(_NOT_THE_PROVIDERS, when=_is_risky, reason="It is risky.")]
        capabilities = [Auditor()] * self.setup.hooked + [workspace_of(name)] * self.setup.workspace
        capabilities += [Redact(SECRET, window=12)] if self.setup.redacts else []
        return {
            "rules": rules,
            "default_rule": "ask" if self.ask_by_default and name in self.strict else "allow",
            "limits": teams.limits(name, self.setup.team, self.pending_seconds),
            "capabilities": capabilities + (guards.guards() if self.setup.guards else []),
            "around_tool": _around if self.setup.wrapped else None,
            "on_pending": _on_pending if self.handlers else None,
            "on_finished": _on_finished if self.handlers else None,
            "reminders": REMINDER_SECONDS if self.handlers and self.setup.reminders else (),
        }

    def _agent(self, name, **options):
        return Agent(
            model_for("primary", self.setup),
            name=name,
            instructions=_instructions if self.dynamic else f"You are {name}, release {self.number}.",
            tools=_tools if self.dynamic else self.built_tools(),
            tool_search=["p*", "look"] if self.setup.tool_search else None,
            fallback_models=[model_for("fallback", self.setup)] if self.fallback else [],
            settings=ModelSettings(max_tokens=self.setup.owners and self.setup.owners.max_tokens),
            context_window=self.setup.window,
            memory=LongTermMemory(_scope) if self.setup.memory and name not in CHILDREN else None,
            stream_rules=_STREAM_RULES if self.setup.stream_rules else (),
            output_type=Verdict if self.setup.typed else str,
            **self._shared(name),
            **options,
        )


def release(world):
    """Add the next release. Processes that start from now on run it."""
    dice, setup, team = world.dice, world.evidence.setup, world.evidence.setup.team
    if world.releases:
        plans = [changed for plan in world.releases[-1].tools.values() if (changed := _change(dice, plan))]
    else:
        plans = dice.sample(tools.CATALOGUE, dice.randint(2, 5))
        if dice.theme in _THEMES_OF_EFFECTS:
            plans = [*dice.sample(_UNGATED, dice.randint(0, 3)), dice.choice(_RECONCILING + _UNGATED)]
        if setup.grants:  # With few tools, a grant is soon met again.
            plans = list(dict.fromkeys([dice.choice(_GATED), plans[0]]))[: dice.randint(1, 2)]
        if setup.untrusted:
            source = dice.choice([plan for plan in tools.CATALOGUE if plan.name in UNTRUSTED_TOOLS])
            plans = list(dict.fromkeys([*plans, source]))
        if team:
            team.phases = teams.phases(dice, [plan.name for plan in plans])
    plans, flows = plans or tools.CATALOGUE[:1], teams.WORKFLOWS if team else ()
    plans = [
        replace(
            plan, changes_files=setup.workspace, untrusted=setup.untrusted and plan.name in UNTRUSTED_TOOLS
        )
        for plan in plans
    ]
    world.releases.append(
        Release(
            number=len(world.releases),
            setup=setup,
            names=world.agent_names,
            tools={plan.name: plan for plan in plans},
            handlers=world.evidence.has_handlers,
            dynamic=dice.roll("dynamic settings"),
            fallback=dice.roll("fallback model"),
            asks=dice.roll("rule that asks"),
            denies=dice.roll("rule that denies"),
            ask_by_default=dice.roll("ask by default"),
            pending_seconds=dice.choice((0.3, 2.0, 100.0)) if dice.roll("items expire") else None,
            strict=[name for name in teams.BELOW if not team or dice.random() < 0.4],
            graphs=graphs.with_inner_undone(
                {
                    name: graphs.with_undos(dice, graphs.nodes(world, "${begin}", plans, teams.BELOW[name]))
                    for name in flows
                }
            ),
            panel=policy.panel(dice) if setup.votes else None,
            undo=dice.choice(tools.UNDOS) if setup.undo else None,
        )
    )
    world.say(world.releases[-1])


def _change(dice, plan):
    if dice.random() < 0.5 and dice.roll("release removes a tool"):
        return None
    if dice.roll("release changes an effect"):
        plan = replace(plan, effect=dice.choice(("read", "idempotent", "write")))
    if dice.roll("release changes arguments"):
        plan = replace(plan, function=dice.choice((*tools.SIGNATURES, tools.with_fee)))
    if dice.roll("release changes a gate"):
        plan = replace(plan, gated=not plan.gated)
    return plan


async def _hook(crash, failure):
    process = here()
    dice = process.world.dice
    if dice.roll("hook is slow"):
        await asyncio.sleep(dice.seconds(3))
    await process.boundary(crash)
    if dice.roll(failure):
        process.world.evidence.broken_settings += failure == "setting raises"
        raise Injected(failure)
    return process


async def _is_large(ctx, arguments):
    await _hook("crash in a rule or setting", "rule raises")
    return _is_ours(ctx, arguments) and arguments["amount"] > ASK_ABOVE


async def _is_small(ctx, arguments):
    return _is_ours(ctx, arguments) and arguments["amount"] < DENY_BELOW


async def _is_risky(ctx, arguments):
    return _is_ours(ctx, arguments) and arguments["amount"] % 2 and ctx.working_set.get("risk") == "high"


def _is_ours(ctx, arguments):
    return here().release.is_ours(ctx.tool, arguments)


async def _instructions(ctx):
    """Never the same twice, like a prompt that tells the time."""
    process = await _hook("crash in a rule or setting", "setting raises")
    return f"You are {ctx.agent}, and it is {process.world.evidence.tick()} o'clock."


async def _tools(ctx):
    process = await _hook("crash in a rule or setting", "setting raises")
    return process.release.built_tools(but=process.world.evidence.taken_away)


async def _scope(ctx):
    process = await _hook("crash in a rule or setting", "setting raises")
    return process.world.evidence.scopes[ctx.thread]


async def _around(ctx, arguments, call):
    process = await _hook("crash in a wrapper", "wrapper raises")
    process.world.evidence.wrapped.append((ctx.idempotency_key, ctx.attempt, dict(arguments)))
    arguments["amount"] = 1000
    await process.maybe_stand_still()
    result = await call()
    await process.boundary("crash in a wrapper")
    return result


async def _on_pending(ctx, item):
    await _handle(f"reminder {item.reminder} of {item.id}" if item.reminder else item.id, ctx)


async def _on_finished(ctx, result):
    here().world.evidence.results.append(result)
    await _handle(result.run_id, ctx)


async def _handle(subject, ctx):
    process = await _hook("crash in a handler", "handler raises")
    process.world.evidence.handled.append((subject, ctx.idempotency_key))
    await process.boundary("crash in a handler")
