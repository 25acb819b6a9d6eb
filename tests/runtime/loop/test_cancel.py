"""Cancel, always from a second runtime that has no agent."""

import asyncio
import threading
import time

import pytest

from stepwell import (
    Agent,
    Context,
    NeedClarification,
    RetryableError,
    Rule,
    Runtime,
    ToolSchema,
    tool,
)
from stepwell.errors import AlreadyDecided, NotFound, UsageError
from stepwell.events import CallEnded
from stepwell.kernel.format.model import ModelFault
from stepwell.models import ModelError
from stepwell.testing import FunctionModel
from tests.support.runs import PATIENCE_SECONDS, Gate, Shop, approve, records, texts, until, working

pytestmark = pytest.mark.each_store


@pytest.fixture
async def other(path):
    async with Runtime(store=path) as runtime:
        yield runtime
        assert await runtime.verify() == []


async def settled(runtime):
    return {record.tool: record.status for record in await records(runtime, "t", CallEnded)}


def ask():
    return NeedClarification("Which order?")


def later():
    return RetryableError("Closed.", retry_after=3600)


def rate_limited(request):
    raise ModelError(ModelFault("transient", "Slow down.", retry_after=3600))


@tool(timeout=0.01)
async def hang():
    await asyncio.Event().wait()


RESTING = {
    "approval": (Shop().agent, {"messages": "pay refund"}, {"pay": "done", "refund": "not_started"}),
    "question": (Shop(tools=[ask]).agent, {"messages": "ask"}, {"ask": "not_started"}),
    "frontend tool": (
        Shop().agent,
        {"messages": "x", "frontend_tools": [ToolSchema("x")]},
        {"x": "not_started"},
    ),
    "uncertain": (Shop(tools=[hang]).agent, {"messages": "hang"}, {"hang": "unknown"}),
    "tool retry": (Shop(tools=[later]).agent, {"messages": "later"}, {"later": "not_started"}),
    "model retry": (Agent(FunctionModel(rate_limited)), {"messages": "hello"}, {}),
    "start time": (Shop().agent, {"messages": "pay", "start_at": time.time() + 86_400}, {}),
}


@pytest.mark.parametrize("state", RESTING)
async def test_a_resting_run_is_cancelled_and_its_thread_stays_usable(other, path, state):
    agent, request, calls = RESTING[state]
    waiting = await agent.run(thread="t", store=path, **request)
    assert waiting.status == "waiting"
    result = await other.cancel("t", reason="Not needed.", by="ann")
    assert (result.run_id, result.status, result.error) == (waiting.run_id, "cancelled", "Not needed.")
    assert (await settled(other), await other.pending()) == (calls, [])
    assert (await Shop().agent.run("hello", thread="t", store=path)).status == "completed"


@pytest.mark.parametrize("place", ["instructions", "rule", "model", "reconcile"])
async def test_a_run_is_cancelled_while_it_waits_on_the_users_code(other, path, place):
    gate = Gate()

    async def stuck(*_):
        await gate.pass_through()

    async def reconcile():
        await gate.pass_through()

    @tool(reconcile=reconcile)
    async def pay():
        raise TimeoutError

    agent = {
        "instructions": Shop(instructions=stuck).agent,
        "rule": Shop(rules=[Rule.deny(when=stuck)]).agent,
        "model": Agent(FunctionModel(stuck)),
        "reconcile": Shop(tools=[pay]).agent,
    }[place]
    running = asyncio.create_task(agent.run("pay", thread="t", store=path))
    await gate.reached()
    result = await other.cancel("t")
    assert (result.status, await running) == ("cancelled", result)
    expected = {"rule": {"pay": "not_started"}, "reconcile": {"pay": "unknown"}}.get(place, {})
    assert await settled(other) == expected


async def test_a_run_whose_agent_cannot_be_loaded_is_cancelled(other, path):
    waiting = await Shop().agent.run("refund", thread="t", store=path)
    stalled = await Shop(tools=lambda ctx: 1 / 0).agent.run(decisions=approve(waiting), store=path)
    assert stalled.status == "waiting"
    assert (await other.cancel("t")).status == "cancelled"
    assert await settled(other) == {"refund": "not_started"}


async def test_a_run_cut_off_by_a_stop_is_cancelled_as_unknown(other, path):
    shop = Shop()
    async with Runtime(shop.agent, store=path, grace_seconds=0) as runtime, working(runtime):
        await runtime.submit("hold", thread="t")
        await shop.gate.reached()
    assert (await other.cancel("t")).status == "cancelled"
    assert await settled(other) == {"hold": "unknown"}


async def test_text_already_streamed_is_kept(other, path):
    gate = Gate()

    class Halting:
        name = "scripted"

        async def respond(self, request, on_text):
            on_text("Once upon ")
            on_text("a time")
            await gate.pass_through()

    running = asyncio.create_task(Agent(Halting()).run("A story.", thread="t", store=path))
    await gate.reached()
    assert (await other.cancel("t")).text == (await running).text == "Once upon a time"
    assert await texts(other, "t") == ["A story.", "Once upon a time"]


async def test_each_call_is_settled_as_done_unknown_or_not_started(other, path):
    shop = Shop()
    running = asyncio.create_task(shop.agent.run("look hold pay", thread="t", store=path))
    await shop.gate.reached()
    assert await other.cancel("t") == await running
    assert await settled(other) == {"look": "done", "hold": "unknown", "pay": "not_started"}
    assert shop.effects == []


async def test_a_tool_that_heeds_the_cancel_has_its_result_kept(other, path):
    entered = asyncio.Event()

    async def copy(ctx: Context):
        entered.set()
        await until(lambda: ctx.cancelled)
        return "copied 3 of 10"

    running = asyncio.create_task(Shop(tools=[copy]).agent.run("copy", thread="t", store=path))
    await entered.wait()
    assert await other.cancel("t") == await running
    assert [(r.status, r.text) for r in await records(other, "t", CallEnded)] == [("done", "copied 3 of 10")]


async def test_a_sync_tool_that_cannot_be_stopped_is_not_reported_as_stopped(other, path):
    entered, released = threading.Event(), threading.Event()

    def charge():
        entered.set()
        released.wait(PATIENCE_SECONDS)
        return "charged 5"

    async def heard_of_it():
        return any("charged 5" in getattr(record, "text", "") for record in await records(other, "t"))

    async with Runtime(Shop(tools=[charge]).agent, store=path) as runtime, working(runtime):
        await runtime.submit("charge", thread="t")
        await until(entered.is_set)
        await other.cancel("t")
        (ended,) = await records(other, "t", CallEnded)
        assert (ended.status, "could not be stopped" in ended.text) == ("unknown", True)
        released.set()
        await until(heard_of_it)
        assert "charged 5" in (await runtime.run("Well?", thread="t")).output


async def test_a_cancel_beats_a_later_approval_and_one_that_nobody_has_acted_on(other, path):
    shop = Shop()
    first, second = [await shop.agent.run("refund", thread=thread, store=path) for thread in "tu"]
    await other.submit(decisions=approve(second))
    for thread in "tu":
        await other.cancel(thread)
        assert (await shop.agent.run(thread=thread, store=path)).status == "cancelled"
    with pytest.raises(AlreadyDecided, match="withdrawn"):
        await other.submit(decisions=approve(first))
    assert shop.effects == []


async def test_the_queue_goes_on_after_a_cancel_except_what_was_cancelled_by_id(other, path):
    shop = Shop()
    waiting = await shop.agent.run("refund", thread="t", store=path)
    dropped, _ = [await other.submit(text, thread="t") for text in ("pay", "next")]
    assert (await other.cancel(run_id=dropped)).status == "cancelled"
    assert await other.pending() == list(waiting.pending)
    assert (await other.cancel("t")).run_id == waiting.run_id
    assert (await shop.agent.run(thread="t", store=path)).output == "re: next"
    assert await texts(other, "t") == ["refund", "next", "re: next"]


async def test_a_run_cancelled_before_it_started_is_still_the_threads_last(other, path):
    await other.submit("pay", thread="t", agent="shop")
    result = await other.cancel("t")
    assert result.status == "cancelled"
    assert await other.cancel("t") == await Shop().agent.run(thread="t", store=path) == result


async def test_racing_cancels_agree_and_an_ended_run_keeps_its_result(other, path):
    completed = await Shop().agent.run("hello", thread="t", store=path)
    assert await other.cancel("t") == completed
    await Shop().agent.run("refund", thread="t", store=path)
    results = await asyncio.gather(*(other.cancel("t", reason=str(number)) for number in range(4)))
    assert all(result == results[0] for result in results)


async def test_cancel_says_when_there_is_nothing_to_cancel(other):
    await other.add_messages("t", ["hello"])
    assert await other.cancel("t") is None
    with pytest.raises(NotFound, match="'typo'"):
        await other.cancel("typo")
    with pytest.raises(UsageError, match="Say what to cancel"):
        await other.cancel()
    with pytest.raises(UsageError, match="not a run of thread 't'"):
        await other.cancel("t", run_id=await other.submit("hello", agent="shop"))
