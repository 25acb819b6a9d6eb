"""New code resumes old runs."""

import asyncio

import pytest

from stepwell import Agent, Answer, Runtime, tool
from stepwell.errors import UsageError
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.testing import ScriptedModel, call
from tests.support.runs import MovableClock, Shop, approve, working


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def store(clock):
    return SqliteStore.in_memory(clock)


@pytest.fixture
async def waiting(store):
    @tool(requires_approval=True)
    def refund(order: str):
        raise AssertionError("The old code must not run.")

    old = Agent(ScriptedModel([call("refund", order="A7")]), name="shop", instructions="Old.", tools=[refund])
    return await old.run("Refund A7.", thread="t", store=store)


async def test_a_waiting_run_goes_on_with_the_new_prompt_model_and_tools(store, waiting):
    @tool(requires_approval=True)
    def refund(order: str):
        return f"refunded {order}"

    def added(): ...

    new = Shop(instructions="New.", tools=[added, refund])
    result = await new.agent.run(decisions=approve(waiting), store=store)
    assert (result.run_id, result.output) == (waiting.run_id, "re: refunded A7")
    (request,) = new.requests
    assert (request.system, [schema.name for schema in request.tools]) == ("New.", ["added", "refund"])


async def test_an_unstarted_call_whose_tool_is_gone_is_an_error_for_the_model(store, waiting):
    result = await Shop(tools=[]).agent.run(decisions=approve(waiting), store=store)
    assert "not run: there is no tool named 'refund'" in result.output


async def test_an_unstarted_call_whose_arguments_no_longer_validate_is_an_error(store, waiting):
    def refund(order: int):
        raise AssertionError("It must not be called.")

    result = await Shop(tools=[refund]).agent.run(decisions=approve(waiting), store=store)
    assert "not run: invalid arguments" in result.output


async def test_a_new_default_changes_the_approved_arguments_and_so_asks_again(store, waiting):
    def refund(order: str, fee: int = 5):
        return f"kept {fee}"

    agent = Shop(tools=[refund]).agent
    again = await agent.run(decisions=approve(waiting), store=store)
    assert [item.arguments for item in again.pending] == [{"order": "A7", "fee": 5}]
    assert (await agent.run(decisions=approve(again), store=store)).output == "re: kept 5"


@pytest.mark.parametrize("old_effect", ["write", "idempotent"])
@pytest.mark.parametrize("change", ["gone", "invalid", "now a write"])
async def test_a_started_call_that_the_new_code_cannot_repeat_is_uncertain(store, old_effect, change):
    entered = asyncio.Event()

    @tool(effect=old_effect)
    async def send():
        entered.set()
        await asyncio.Event().wait()

    async with Runtime(Shop(tools=[send]).agent, store=store, grace_seconds=0) as runtime, working(runtime):
        await runtime.submit("send", thread="t")
        await entered.wait()

    def needs_more(to: str): ...

    def same(): ...

    needs_more.__name__ = same.__name__ = "send"
    tools = {"gone": [], "invalid": [tool(effect="idempotent")(needs_more)], "now a write": [same]}[change]
    agent = Shop(tools=tools).agent
    (item,) = (await agent.run(thread="t", store=store)).pending
    assert item.kind == "uncertain"
    assert (await agent.run(decisions=[Answer(item.id, "sent")], store=store)).output == "re: sent"


async def test_a_broken_deploy_keeps_an_approved_call_for_the_next(store, clock):
    waiting = await Shop().agent.run("refund", thread="t", store=store)
    stalled = await Shop(tools=lambda ctx: 1 / 0).agent.run(decisions=approve(waiting), store=store)
    assert (stalled.status, "ZeroDivisionError" in stalled.error) == ("waiting", True)
    clock.ahead_seconds = 301
    mended = Shop()
    async with Runtime(mended.agent, store=store) as runtime:
        await runtime.work(until_idle=True)
    assert mended.effects == ["refund"]


async def test_runs_whose_agent_no_worker_has_are_listed_and_run_when_it_comes(store):
    waiting = await Shop("absent").agent.run("refund", thread="old", store=store)
    async with Runtime(Shop().agent, store=store) as runtime:
        await runtime.submit(decisions=approve(waiting))
        await runtime.submit("pay", thread="new", agent="absent")
        await runtime.submit("pay", thread="served")
        await runtime.work(concurrency=1, until_idle=True)
        assert [info.id for info in await runtime.threads(status="running")] == ["new", "old"]
        assert [run.thread for run in await runtime.runs(agent="absent", status="running")] == ["new", "old"]
    back = Shop("absent")
    async with Runtime(back.agent, store=store) as runtime:
        await runtime.work(until_idle=True)
    assert sorted(back.effects) == ["pay", "refund"]


async def test_a_renamed_agent_is_told_whose_run_it_is_and_its_decision_is_not_taken(store, waiting):
    with pytest.raises(UsageError, match="belongs to the agent 'shop'"):
        await Shop("renamed").agent.run(decisions=approve(waiting), store=store)
    async with Runtime(store=store) as runtime:
        assert await runtime.pending() == list(waiting.pending)
