import asyncio
from contextlib import aclosing

import pytest

from stepwell import Agent, Limits, Message, Runtime, Workflow, tool
from stepwell.kernel.format.model import Usage
from stepwell.kernel.records import BudgetGranted, ChildrenPreempted, ChildrenSpawned, RunInterrupted
from stepwell.models import ModelReply
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.agents import Gate, until
from tests.support.runs import approve, records
from tests.support.teams import Ledger, Spender, look, relay


def fan(model, width=4, deep=False, **limits):
    worker = Agent(model, name="worker", tools=[look], limits=Limits(steps=10_000))
    if deep:
        inner = Workflow("inner")
        inner.map(["a", "b"], worker)
    flow = Workflow("flow", limits=Limits(**limits))
    flow.map(["x"] * width, inner if deep else worker)
    return flow


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(
    ("limit", "reason", "overshoots"),
    [
        ({"steps": 30}, "step_limit", False),
        ({"tokens": 3000}, "token_limit", True),
        ({"cost": 0.3}, "cost_limit", True),
    ],
)
async def test_one_limit_covers_the_tree_and_usage_adds_up(path, deep, limit, reason, overshoots):
    async with Runtime(fan(model := Spender(), deep=deep, **limit), store=path) as runtime:
        result = await runtime.run("go")
        leaves = 8 if deep else 4
        assert (result.reason, "continue_run_id" in result.error) == (reason, True)
        assert 30 <= model.calls <= 30 + leaves * overshoots
        assert result.usage.total_tokens == 100 * model.calls
        assert await records(runtime, result.thread, ChildrenPreempted)
        assert await runtime.runs(status="waiting") == await runtime.runs(status="running") == []


async def test_time_in_children_counts(path):
    @tool(effect="read", name="look")
    async def slow(n: int):
        await asyncio.sleep(0.05)
        return n

    worker = Agent(Spender(), name="worker", tools=[slow])
    boss = relay("boss", call("worker", task="x"), subagents=[worker], limits=Limits(seconds=0.2))
    assert (await boss.run("hi", store=path)).reason == "time_limit"


async def test_a_child_asks_for_more_and_can_use_the_whole_budget(path):
    async with Runtime(fan(model := Spender(10), width=3, steps=30), store=path) as runtime:
        result = await runtime.run("go")
        assert (result.output, model.calls) == (["done"] * 3, 30)
        (spawn,) = await records(runtime, result.thread, ChildrenSpawned)
        assert spawn.budget.steps == 7
        assert await records(runtime, result.thread, BudgetGranted)


async def test_what_a_child_did_not_use_comes_back(path):
    result = await fan(model := Spender(1), width=20, steps=20, concurrency=1).run("go", store=path)
    assert (result.status, model.calls) == ("completed", 20)


async def test_an_agent_that_has_overdrawn_does_not_spend_what_its_child_gives_back(path):
    overdrawn, asked = asyncio.Event(), []

    async def linger():
        await overdrawn.wait()
        await asyncio.sleep(0.1)

    def reply(request):
        asked.append(request)
        if len(asked) == 2:
            overdrawn.set()
        wanted = call("scout", task="Go.") if len(asked) == 1 else call("look", n=len(asked))
        return ModelReply(Message("assistant", (wanted,)), Usage(input_tokens=400))

    scout, flow = Workflow("scout"), Workflow("flow", limits=Limits(tokens=600))
    scout.tool(linger)
    flow.map(["x"], Agent(FunctionModel(reply), name="lead", tools=[look], background_agents=[scout]))
    assert ((await flow.run(store=path)).reason, len(asked)) == ("token_limit", 2)


async def test_a_child_that_waits_for_a_person_does_not_starve_its_sibling(path):
    waiter = relay("waiter", call("pay", order="A7"), tools=[Ledger().gated])
    worker = Agent(model := Spender(45), name="worker", tools=[look])
    middle = relay("middle", [call("waiter", task="x"), call("worker", task="y")], subagents=[waiter, worker])
    boss = relay("boss", call("middle", task="z"), subagents=[middle], limits=Limits(steps=70))
    result = await boss.run("hi", store=path)
    assert (result.status, model.calls) == ("waiting", 45)
    assert (await boss.run(decisions=approve(result), store=path)).output == "paid A7 | done"


async def test_a_higher_limit_goes_on_where_the_children_stopped(path):
    flow = fan(model := Spender(10), steps=20)
    failed = await flow.run("go", thread="t", store=path)
    done = await flow.run(thread="t", limits=Limits(steps=40), store=path)
    assert (failed.reason, done.output, model.calls) == ("step_limit", ["done"] * 4, 40)
    assert done.usage.total_tokens == 4000


async def test_the_defaults_end_a_tree_that_would_never_end(path):
    agent = relay("again", call("again", task="x"), subagents=lambda: [agent])
    async with Runtime(agent, store=path) as runtime:
        assert "as deep as" in (await runtime.run("hi")).output
        assert len(await runtime.runs()) == 5


@pytest.mark.parametrize("deep", [False, True])
async def test_nodes_are_counted_over_the_whole_tree(path, deep):
    async with Runtime(fan(Spender(1), width=9, deep=deep, nodes=7), store=path) as runtime:
        assert (await runtime.run("go")).reason == "node_limit"
        assert len(await runtime.runs()) == 1 + 7


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("width", [2, 9])
async def test_concurrency_is_counted_over_the_whole_tree(path, deep, width):
    class Counting(Spender):
        active = most = 0

        async def respond(self, request, on_delta):
            self.active += 1
            self.most = max(self.most, self.active)
            await asyncio.sleep(0.2)
            self.active -= 1
            return await super().respond(request, on_delta)

    result = await fan(model := Counting(1), width, deep, concurrency=4).run("go", store=":memory:")
    assert (result.status, model.most) == ("completed", min(width * (1 + deep), 4))


async def test_a_childs_own_limit_fails_only_that_child(path):
    inner = fan(model := Spender(), steps=6)
    result = await relay("boss", call("flow", task="x"), subagents=[inner]).run("hi", store=path)
    assert (result.output.startswith("flow failed. The run reached its limit of 6 steps"), model.calls) == (
        True,
        6,
    )


async def test_under_a_cost_limit_a_child_with_no_price_is_not_free(path):
    flow = Workflow("flow", limits=Limits(cost=1))
    flow.agent(relay("helper"), "x")
    assert "the price of function is not known" in (await flow.run("go", store=path)).error


async def test_a_child_that_lacks_nodes_still_uses_its_steps_and_the_tree_ends(path):
    middle = relay("middle", call("leaf", task="x"), background_agents=[relay("leaf")])
    boss = relay("boss", call("middle", task="x"), subagents=[middle], limits=Limits(nodes=1))
    assert (await boss.run("hi", store=path)).reason == "node_limit"


class Priced(ScriptedModel):
    def price(self, usage):
        return 0.0


def slow_payers(gate, paid):
    """One child pays slowly, while another uses up the budget."""

    async def pay():
        await gate.hold()
        paid.append("once")
        return "Paid."

    class Dear(Spender):
        async def respond(self, request, on_delta):
            await until(gate.reached.is_set)
            return await super().respond(request, on_delta)

    flow = Workflow("flow", limits=Limits(cost=0.005))
    payer = Agent(Priced([call("pay"), "Done."]), name="payer", tools=[pay])
    spender = Agent(Dear(1), name="spender")
    flow.returns([flow.agent(payer, "Pay."), flow.loop(spender, start="Go.", times=2)])
    return flow


@pytest.mark.each_store
@pytest.mark.parametrize("then", ["it ends", "a cancel", "an interrupt"])
async def test_running_out_lets_a_write_under_way_finish_unless_a_cancel_follows(path, then, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.drive.in_flight.CANCEL_GRACE_SECONDS", 0)
    gate, paid = Gate(), []
    async with Runtime(slow_payers(gate, paid), store=path) as runtime:
        running = asyncio.create_task(runtime.run("go", thread="t"))
        await until(gate.reached.is_set)
        (payer,) = await runtime.threads(parent="t", agent="payer")
        async with aclosing(runtime.events(payer.id)) as events:
            while not isinstance(await anext(events), RunInterrupted):
                pass
        await asyncio.sleep(0.05)
        if then == "a cancel":
            await runtime.cancel("t")
        elif then == "an interrupt":
            await runtime.submit("again", thread="t", on_busy="interrupt", limits=Limits(nodes=1))
            await asyncio.wait([running])
            await runtime.cancel("t")
        gate.open()
        result = await running
    assert result.reason == "cost_limit"
    unknown = [(x.thread, x.tool) for x in result.unknown_calls]
    assert (paid, unknown) == ((["once"], []) if then == "it ends" else ([], [(payer.id, "pay")]))


async def test_a_tree_that_completes_names_its_calls_of_unknown_outcome(path):
    def post(item: str):
        if item == "b":
            raise ConnectionError("The reply was lost.")

    def think(request):
        return "Done." if request.turn else call("post", item=request.messages[0].text)

    flow = Workflow("flow")
    flow.map(flow.input, Agent(FunctionModel(think), name="poster", tools=[post]))
    result = await flow.run(["a", "b", "b"], thread="t", store=path)
    unknown = sorted((x.thread[-2:], x.tool) for x in result.unknown_calls)
    assert (result.status, unknown) == ("completed", [("-1", "post"), ("-2", "post")])
    assert await flow.run(thread="t", store=path) == result
