"""Who works for whom, the milestones that they must pass, and the calls by which a model leads."""

import asyncio
import re

from stepwell import Limits, Milestone, Verifier
from tests.simulator import graphs
from tests.simulator.evidence import Judgement, Phase, Team
from tests.simulator.world import Injected, here

BELOW = {
    "helper": (),
    "scout": ("helper",),
    "inner": ("helper",),
    "lead": ("helper", "inner", "scout"),
    "flow": ("helper", "helper", "inner", "lead"),
    "other": ("helper",),
    "main": ("helper", "lead", "flow", "scout"),
}
"""Each comes after those that it can start. `scout` works in the background."""
WORKFLOWS = ("inner", "flow")
_HANDOFFS = {"main": ["other"], "other": ["main"], "lead": ["helper"]}
_WEIGHTS = {"run_workflow": 5, "lead": 3, "scout": 2, "message_child": 2, "cancel_child": 2}
_LEADERS = ("main", "lead")
_NEED_A_CHILD = ("message_child", "cancel_child")


def setup(dice):
    if not dice.roll("team"):
        return None
    return Team(
        handoffs=dice.roll("handoffs"),
        plans=dice.roll("model may plan workflows"),
        limits={dice.choice(("lead", "flow", "helper")): budget(dice)}
        if dice.roll("child has limits")
        else {},
        weighs_risk=dice.roll("rule that reads exports"),
    )


def budget(dice):
    choices = {"steps": (2, 3, 5, 8), "tokens": (600, 1500, 4000), "nodes": (1, 2, 3, 4, 7), "depth": (1, 2)}
    choices |= {"concurrency": (1, 2, 3), "seconds": (0.3, 3.0)}
    names = dice.choices([*choices, "steps", "nodes", "nodes"], k=dice.randint(1, 2))
    return {name: dice.choice(choices[name]) for name in names}


def phases(dice, tools):
    """By agent. Every release has the same."""

    def phase(number):
        evidence = (dice.choice(tools),) if dice.roll("phase needs evidence") else ()
        unlocks = (dice.choice([*tools, *tools, "lead"]),) if dice.roll("phase unlocks a tool") else ()
        return Phase(
            f"p{number}", dice.choice(("function", "function", "model", "person")), evidence, unlocks
        )

    agents = (
        dice.choice((["main"], ["main"], ["main", "helper"], ["lead"])) if dice.roll("milestones") else ()
    )
    return {agent: [phase(number) for number in range(dice.randint(1, 2))] for agent in agents}


def options(name, team, built):
    """What makes an agent a member. `built` is the roster, which is still being filled."""
    below = [built[other] for other in dict.fromkeys(BELOW[name])]
    return {
        "subagents": [agent for agent in below if agent.name != "scout"],
        "background_agents": [agent for agent in below if agent.name == "scout"],
        "handoffs": lambda: [built[other] for other in _HANDOFFS.get(name, ()) if team.handoffs],
        "plans_workflows": team.plans and name in _LEADERS,
        "milestones": [_milestone(phase) for phase in team.phases.get(name, ())],
    }


def limits(name, team, pending_seconds):
    """Children inherit the lifetime of items."""
    own = team.limits.get(name, {}) if team else {}
    return Limits(pending_seconds=pending_seconds if name in ("main", "other", "flow") else None, **own)


def _milestone(phase):
    async def check(ctx, answer):
        process = here()
        if process.world.dice.roll("verifier is slow"):
            await asyncio.sleep(process.world.dice.seconds(3))
        await process.boundary("crash in a verifier")
        if process.world.dice.roll("verifier raises"):
            raise Injected("in a verifier")
        return judge(process.world, ctx.run_id, phase.id) or "Not yet."

    verifier = Verifier.function(check, timeout=1) if phase.verifier == "function" else None
    verifier = Verifier.person() if phase.verifier == "person" else verifier
    options = {"evidence": list(phase.evidence), "unlocks": list(phase.unlocks), "attempts": 2}
    return Milestone(phase.id, f"All of {phase.id} is done.", verifier, **options)


def judge(world, run_id, phase):
    passed = not world.dice.roll("verifier says no")
    world.evidence.judgements.append(Judgement(run_id, phase, passed))
    return passed


def call(world, thread, names, seen):
    """The name and arguments of a call of one of these tools. `seen` is the text of the conversation."""
    dice, evidence = world.dice, world.evidence
    children = re.findall(r"scout-\d+", seen)
    nodes = list(dict.fromkeys(re.findall(r'"(n\d+)": ?\{"status"', seen)))
    failed = re.findall(r'"(n\d+)": ?\{"status": ?"(?:failed|cancelled)', seen)
    if failed and "run_workflow" in names and dice.roll("model retries a node"):
        return "run_workflow", {"retry": [dice.choice(failed[-2:])], "background": dice.random() < 0.3}
    at_work = [*children, *re.findall(r'"id": "(n\d+)"', seen)][-3:]
    names = [name for name in names if at_work or name not in _NEED_A_CHILD]
    name = dice.choices(names, [_WEIGHTS.get(name, 1) for name in names])[0]
    if name.startswith("transfer_to"):
        return name, {}
    if name == "run_workflow":
        return name, _plan(world, [x for x in names if x in BELOW], nodes[-3:])
    if name == "cancel_child":
        return name, {"id": dice.choice(at_work)}
    if name in BELOW:
        return name, {"task": evidence.mark(thread, "task")}
    to = {"id": dice.choice(at_work)} if name == "message_child" else {}
    return name, {**to, "message": evidence.mark(thread, "task")}


def _plan(world, agents, earlier):
    dice, plans = world.dice, list(here().release.tools.values())
    nodes = graphs.nodes(world, f"op{world.evidence.tick()}", plans, agents, earlier)
    if dice.roll("model writes an invalid graph"):
        graphs.spoil(dice, nodes)
    dice.shuffle(nodes)
    return {"nodes": nodes, "background": dice.roll("graph runs in the background")}
