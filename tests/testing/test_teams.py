"""`crash_test` and `replay` on trees, handoffs and milestones. Every model is scripted."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import Field

from stepwell import (
    Agent,
    Answer,
    Approve,
    Limits,
    Milestone,
    Rule,
    Runtime,
    Verifier,
    Workflow,
    tool,
)
from stepwell.testing import ScriptedModel, call, crash_test, replay
from tests.support.teams import Spender, look, relay, scripted

paid = {}


@tool(effect="idempotent", requires_approval=True)
async def pay(ctx, order: str):
    paid[ctx.idempotency_key] = order
    return f"paid {order}"


@dataclass
class Orders:
    ids: list[str]


def desk(clerk=None, way="subagents", **options):
    clerk = clerk or relay("clerk", call("pay", order="A"), tools=[pay])
    return relay("desk", call("clerk", task="Pay."), **{way: [clerk]}, **options)


def billing(goal="Report", instructions="", input_type=Orders, **options):
    flow = Workflow("billing", input_type=input_type, **options)
    receipts = flow.map(flow.input.ids, pay, name="each")
    flow.agent(scripted("writer", "All paid.", instructions=instructions), f"{goal} {receipts}.")
    return flow


def triage(instructions="", **options):
    other = scripted("other", "-", call("pay", order="A"), "Paid.", tools=[pay], instructions=instructions)
    return scripted("triage", call("transfer_to_other"), handoffs=[other], **options)


def phased(criteria="It is fixed.", unlocks=()):
    milestones = [
        Milestone("fix", criteria, lambda ctx, answer: answer == "Fixed.", unlocks=unlocks),
        Milestone("review", "It is good.", Verifier.model(ScriptedModel(["PASS"]))),
        Milestone("ship", "It is out.", Verifier.person()),
    ]
    replies = call("pay", order="A"), "No.", "Fixed.", "Good.", "Out."
    return scripted("fixer", *replies, tools=[pay], milestones=milestones)


def planner(background=False, **options):
    nodes = [{"id": "n", "kind": "tool", "target": "pay", "input": {"order": "A"}}]
    plan = call("run_workflow", nodes=nodes, background=background)
    return relay("planner", plan, tools=[pay], plans_workflows=True, **options)


def decide(item):
    return Answer(item.id, "Yes.") if item.kind == "question" else Approve(item.id)


def crashes(agent, input, orders, **options):
    def check(result):
        assert (result.status, sorted(paid.values())) == ("completed", orders)

    return crash_test(agent, input, setup=paid.clear, check=check, decide=decide, **options).results.keys()


def test_a_team_crashes_in_the_child_and_between_it_and_its_parent():
    assert {
        "after spawn clerk-1 #1",
        "after approval pay #1 in clerk-1",
        "before result pay #1 in clerk-1",
        "after end #1 in clerk-1",
        "before report clerk-1 #1",
    } <= crashes(desk, "Go.", ["A"])


def test_a_workflow_with_typed_input_crashes_in_each_item_of_a_map():
    wanted = {
        "before result pay #1 in each[0]",
        "before result pay #1 in each[1]",
        "before reply #1 in writer",
    }
    assert wanted <= crashes(billing, Orders(["A", "B"]), ["A", "B"])


def test_a_handoff_and_each_kind_of_verdict_are_boundaries():
    assert "before result pay #1" in crashes(triage, "Go.", ["A"])
    assert crashes(triage, "Go.", ["A"], only="after handoff other #1")
    wanted = {"before verdict fix #2", "before verdict review #1", "after approval milestone ship #1"}
    assert wanted <= crashes(phased, "Go.", ["A"])


def test_a_careless_tool_deep_in_a_tree_is_caught_and_its_trial_can_be_run_alone():
    @tool(effect="idempotent", name="pay")
    async def careless(order: str):
        paid[len(paid)] = order

    flow = Workflow("flow")
    flow.map(["Go."], desk(relay("clerk", call("pay", order="A"), tools=[careless])))
    boundary = "before result pay #1 in desk[0]/clerk-1"
    for options in ({}, {"only": boundary}):
        with pytest.raises(AssertionError) as failure:
            crashes(flow, "Go.", ["A"], **options)
        assert f"failed at the boundary {boundary!r}: pay ran to its end" in str(failure.value)
        assert "lost:   in desk[0]/clerk-1, the result of pay" in str(failure.value)


async def record(agent, input="Go."):
    async with Runtime(agent, store=":memory:") as runtime:
        result = await runtime.run(input, thread="t")
        while result.pending:
            result = await runtime.run(decisions=[decide(item) for item in result.pending])
        return [line async for line in runtime.export("t")]


def found(agent, lines):
    return [(x.agent, x.kind, x.subject) for x in replay(agent, lines).differences]


def asking():
    flow = Workflow("flow", output_type=str, rules=[Rule.ask("helper")])
    flow.agent(relay("helper"), flow.ask("Well?"))
    return flow


def starved():
    return desk(Agent(Spender(steps=3), name="clerk", tools=[look]), limits=Limits(steps=4))


@pytest.mark.parametrize(
    "build",
    [
        desk,
        lambda: desk(way="background_agents"),
        triage,
        phased,
        planner,
        lambda: planner(True),
        asking,
        starved,
    ],
)
async def test_an_unchanged_team_shows_no_difference(build):
    assert found(build(), await record(build())) == []


async def test_a_changed_team_shows_in_the_agent_that_it_touches():
    lines, payment = await record(desk()), 'the call pay({"order": "A"})'
    assert found(desk(rules=[Rule.deny("pay")]), lines) == [("clerk", "call", payment)]
    prompted = desk(relay("clerk", tools=[pay], instructions="Be kind."))
    assert found(prompted, lines) == [("clerk", "instructions", "the instructions")]
    assert ("desk", "team", "the child clerk") in found(desk(way="background_agents"), lines)
    assert ("clerk", "ending", "the run") in found(relay("desk"), lines)
    assert ("desk", "ending", "the run") in found(desk(limits=Limits(steps=3)), lines)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (desk, "clerk"),
        (lambda **options: desk(way="background_agents", **options), "clerk"),
        (planner, "run_workflow"),
        (lambda **options: planner(True, **options), "run_workflow"),
        (triage, "transfer_to_other"),
    ],
)
async def test_a_new_rule_on_a_call_that_the_kernel_answers_shows_once(build, name):
    (difference,) = replay(build(rules=[Rule.deny(name)]), await record(build())).differences
    assert (difference.before, difference.after[:12]) == ("it runs", "it is denied")


async def test_a_changed_workflow_shows():
    @dataclass
    class One:
        ids: Annotated[list[str], Field(max_length=1)]

    lines = await record(billing(), Orders(["A", "B"]))
    assert found(billing(), lines) == []
    assert found(billing(goal="Sum up"), lines) == [("billing", "workflow", "the node writer")]
    assert found(billing(instructions="Be kind."), lines) == [("writer", "instructions", "the instructions")]
    assert found(billing(input_type=One), lines) == [("billing", "ending", "the input")]
    assert found(billing(rules=[Rule.ask("writer")]), lines) == [("billing", "team", "the child writer")]
    assert [kind for _, kind, _ in found(billing(rules=[Rule.deny("pay")]), lines)] == ["call", "call"]


async def test_a_changed_prompt_shows_once_for_a_whole_map():
    def flow(instructions):
        made = Workflow("flow")
        made.map(["a", "b", "c"], relay("reader", instructions=instructions))
        return made

    assert found(flow("New."), await record(flow("Old."))) == [("reader", "instructions", "the instructions")]


async def test_after_a_handoff_the_other_agent_is_compared():
    assert found(triage("Be kind."), await record(triage())) == [
        ("other", "instructions", "the instructions")
    ]


async def test_a_changed_milestone_shows_with_the_calls_that_it_now_locks():
    lines = await record(phased())
    assert found(phased("It works."), lines) == [("fixer", "milestones", "the milestone fix")]
    assert [kind for _, kind, _ in found(phased(unlocks=["pay"]), lines)] == ["milestones", "call"]
