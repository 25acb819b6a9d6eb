"""Children, workflows and milestones, with exports, budgets and steering."""

import asyncio

import pytest

from stepwell import Agent, Approve, Context, Limits, Milestone, RunRequest, Runtime, Verifier, Workflow, tool
from stepwell.events import MilestoneJudged
from stepwell.testing import FunctionModel, call
from tests.support.agents import Script, promptly
from tests.support.runs import Gate, approve, collect, records, until
from tests.support.windows import said

pytestmark = pytest.mark.each_store(one_in=4)


def refunds(ledger):
    @tool(requires_approval=True)
    def refund(ctx: Context, order: str) -> str:
        ledger.append((order, ctx.idempotency_key))
        return f"Refunded {order}."

    return refund


@pytest.mark.parametrize("decided", ["before the export", "after the import"])
async def test_an_approval_in_a_grandchild_crosses_an_export(decided, tmp_path):
    ledger = []
    clerk = Agent(Script(call("refund", order="A77"), "Paid."), name="clerk", tools=[refunds(ledger)])
    lead = Agent(Script(call("clerk", task="Refund A77."), "It is paid."), name="lead", subagents=[clerk])
    desk = Agent(top := Script(call("lead", task="See to A77."), "All done."), name="desk", subagents=[lead])
    [item] = (waiting := await desk.run("Refund A77.", thread="t")).pending
    decisions = [Approve(item.id, {"order": "A78"})]
    async with Runtime() as source, Runtime(desk, store=tmp_path / "other.db") as target:
        if decided == "before the export":
            await source.submit(thread="t", decisions=decisions)
        assert len(await target.import_(source.export("t"), moved=True)) == 3
        if decided == "after the import":
            assert await target.pending("t") == [item]
            await target.submit(thread="t", decisions=decisions)
        await promptly(target.work(until_idle=True))
        assert (await target.result(waiting.run_id)).output == "All done."
        assert await target.pending() == []
    assert ledger == [("A78", item.call_id)]
    assert top.told == ["It is paid."]


async def test_a_half_approved_map_goes_on_in_another_store_and_repeats_nothing(tmp_path):
    ledger, flow = [], Workflow("refunds")
    flow.map(flow.input, refunds(ledger), lambda order: {"order": order})
    waiting = await flow.run(["a", "b", "c"], thread="t")
    waiting = await flow.run(thread="t", decisions=approve(waiting)[:1])
    assert (len(ledger), len(waiting.pending)) == (1, 2)
    async with Runtime() as source, Runtime(flow, store=tmp_path / "other.db") as target:
        await target.import_(source.export(move=True))
        result = await promptly(target.run(thread="t", decisions=approve(waiting)))
    assert result.output == ["Refunded a.", "Refunded b.", "Refunded c."]
    assert sorted(order for order, _ in ledger) == ["a", "b", "c"]


async def test_a_budget_that_runs_out_between_phases_keeps_what_has_passed():
    released = []

    def release() -> str:
        released.append(True)
        return "Released."

    fixer = Agent(Script("Mended."), name="fixer")
    agent = Agent(
        Script(call("fixer", task="Mend it."), "It is fixed.", call("release"), "It is out."),
        tools=[release],
        subagents=[fixer],
        milestones=[
            Milestone("fix", "It works.", lambda ctx, answer: True, unlocks=["release"]),
            Milestone("ship", "It is out.", lambda ctx, answer: bool(released)),
        ],
    )
    async with Runtime(agent) as runtime:
        failed = await runtime.run("Fix and ship.", thread="t", limits=Limits(steps=3))
        assert (failed.reason, released) == ("step_limit", [])
        result = await runtime.run(continue_run_id=failed.run_id, limits=Limits(steps=10))
        judged = await records(runtime, "t", MilestoneJudged)
    assert (result.output, released) == ("It is out.", [True])
    assert [(verdict.phase, verdict.passed) for verdict in judged] == [("fix", True), ("ship", True)]


async def test_a_child_that_fails_its_milestone_again_and_again_cannot_outspend_the_tree():
    claims = Script(*["It is fixed."] * 20)
    never = Milestone(
        "fix", "It works.", Verifier.model(FunctionModel(lambda request: "FAIL No.")), attempts=20
    )
    fixer = Agent(claims, name="fixer", milestones=[never])
    boss = Agent(Script(call("fixer", task="Mend it."), "Done."), name="boss", subagents=[fixer])
    async with Runtime(boss) as runtime:
        result = await promptly(runtime.run("Go.", thread="t", limits=Limits(steps=5)))
        assert [run.status for run in await runtime.runs(agent="fixer")] == ["cancelled"]
    assert (result.reason, len(claims.requests)) == ("step_limit", 4)


def holds(gate, ledger):
    async def pack(item: str) -> str:
        await gate.pass_through()
        ledger.append(item)
        return f"Packed {item}."

    return pack


async def test_a_steer_during_a_planned_workflow_is_read_with_its_result():
    gate, packed = Gate(), []
    nodes = [{"id": "box", "kind": "tool", "target": "pack", "input": {"item": "tea"}}]
    model = Script(call("run_workflow", nodes=nodes), "Packed, for Oslo.")
    async with Runtime(Agent(model, tools=[holds(gate, packed)], plans_workflows=True)) as runtime:
        running = asyncio.create_task(runtime.run("Pack the tea.", thread="t"))
        await gate.reached()
        steer = await runtime.submit("Send it to Oslo.", thread="t", on_busy="steer")
        await until(lambda: runtime.runs(id=steer, status="joined"))
        gate.open()
        assert (await promptly(running)).output == (await runtime.result(steer)).output == "Packed, for Oslo."
    assert packed == ["tea"]
    assert "Packed tea." in model.told[0]
    assert said(model.requests[-1]).count("Send it to Oslo.") == 1


async def test_a_steer_of_a_workflow_with_no_model_to_read_it_is_not_lost():
    gate, packed, flow = Gate(), [], Workflow("packing")
    flow.tool(holds(gate, packed), {"item": flow.input})
    async with Runtime(flow) as runtime:
        running = asyncio.create_task(runtime.run("tea", thread="t"))
        await gate.reached()
        steer = await runtime.submit(RunRequest("t", input="rice", on_busy="steer"))
        await until(lambda: has_accepted(runtime, steer))
        gate.open()
        assert (await promptly(running)).output == "Packed tea."
        assert (await promptly(runtime.result(steer))).output == "Packed rice."
    assert packed == ["tea", "rice"]


async def has_accepted(runtime, run_id):
    events = await collect(runtime.events("t", follow=False))
    return any(getattr(event, "run_id", None) == run_id for event in events)
