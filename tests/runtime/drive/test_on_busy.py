"""What a request does when its thread is running or waiting."""

import asyncio

import pytest

from stepwell import Runtime
from stepwell.errors import AlreadyDecided
from stepwell.events import CallEnded
from tests.support.runs import Gate, Shop, approve, records, texts

pytestmark = pytest.mark.each_store


@pytest.fixture
async def runtime(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        yield runtime
        assert await runtime.verify() == []


@pytest.fixture
async def running(runtime, shop):
    task = asyncio.create_task(runtime.run("hold pay", thread="t"))
    await shop.gate.reached()
    return task


@pytest.fixture
async def waiting(runtime):
    return await runtime.run("refund", thread="t")


@pytest.mark.parametrize("on_busy", ["queue", "steer", "interrupt", "reject"])
async def test_on_a_free_thread_each_just_runs(runtime, on_busy):
    await runtime.run("one", thread="t")
    assert (await runtime.run("two", thread="t", on_busy=on_busy)).output == "re: two"


async def test_queue_follows_a_running_run_and_is_the_default(runtime, shop, running):
    queued = await runtime.submit("news?", thread="t")
    shop.gate.open()
    assert (await running).output == "re: held, paid"
    assert (await runtime.result(queued)).output == "re: news?"


async def test_queue_on_a_waiting_thread_returns_its_items_and_leaves_them_open(runtime, shop, waiting):
    queued = await runtime.run("news?", thread="t")
    assert (queued.status, queued.pending) == ("waiting", waiting.pending)
    assert queued.run_id != waiting.run_id
    assert (await runtime.run(decisions=approve(queued))).output == "re: refunded"
    assert (await runtime.result(queued.run_id)).output == "re: news?"


async def test_a_decision_and_a_message_in_one_request_give_the_answer_to_the_message(runtime, waiting):
    assert (await runtime.run("thanks", decisions=approve(waiting))).output == "re: thanks"
    assert await texts(runtime, "t") == ["refund", "re: refunded", "thanks", "re: thanks"]


async def test_steer_is_read_at_the_next_step_and_shares_the_result(runtime, shop, running):
    steering = await runtime.submit("hurry", thread="t", on_busy="steer")
    shop.gate.open()
    result = await running
    assert (result.output, shop.effects) == ("re: hurry", ["hold", "pay"])
    assert await runtime.result(steering) == result
    assert [(run.status, run.joined) for run in await runtime.runs(id=steering)] == [
        ("joined", result.run_id)
    ]


async def test_steer_during_the_last_model_call_is_still_answered():
    gate, shop = Gate(), Shop()
    respond = shop.agent.model.respond

    async def slowly(request, on_text):
        await gate.pass_through()
        return await respond(request, on_text)

    shop.agent.model.respond = slowly
    async with Runtime(shop.agent, store=":memory:") as runtime:
        first = asyncio.create_task(runtime.run("one", thread="t"))
        await gate.reached()
        await runtime.submit("two", thread="t", on_busy="steer")
        gate.open()
        assert (await first).output == "re: two"
        assert await texts(runtime, "t") == ["one", "re: one", "two", "re: two"]


async def test_steer_on_a_waiting_thread_is_read_after_the_decision(runtime, waiting):
    assert await runtime.run("hurry", thread="t", on_busy="steer") == waiting
    assert (await runtime.run(decisions=approve(waiting))).output == "re: hurry"


async def test_interrupt_stops_a_running_run_and_tells_the_model_what_is_unknown(runtime, shop, running):
    result = await runtime.run("stop", thread="t", on_busy="interrupt")
    stopped = await running
    assert (result.output, stopped.status, stopped.reason) == ("re: stop", "cancelled", "interrupted")
    assert [record.status for record in await records(runtime, "t", CallEnded)] == ["not_started", "unknown"]
    held, paid = shop.requests[-1].messages[-1].results
    assert ("unknown" in held.text, "did not run" in paid.text, shop.effects) == (True, True, [])


async def test_interrupt_withdraws_the_items_of_a_waiting_run(runtime, shop, waiting):
    assert (await runtime.run("stop", thread="t", on_busy="interrupt")).output == "re: stop"
    assert "did not run" in shop.requests[-1].messages[-1].results[0].text
    assert await runtime.pending() == []
    with pytest.raises(AlreadyDecided, match="withdrawn"):
        await runtime.run(decisions=approve(waiting))
    assert shop.effects == []


async def test_interrupt_goes_ahead_of_the_queue_which_then_goes_on(runtime, waiting):
    queued = await runtime.run("later", thread="t")
    await runtime.run("urgent", thread="t", on_busy="interrupt")
    await runtime.result(queued.run_id)
    assert await texts(runtime, "t") == ["refund", "urgent", "re: urgent", "later", "re: later"]


async def test_reject_leaves_a_running_run_alone(runtime, shop, running):
    result = await runtime.run("news?", thread="t", on_busy="reject")
    assert (result.status, result.reason) == ("failed", "rejected")
    shop.gate.open()
    assert (await running).run_id in result.error
    assert await texts(runtime, "t") == ["hold pay", "re: held, paid"]


async def test_reject_leaves_a_waiting_run_alone(runtime, waiting):
    assert (await runtime.run("news?", thread="t", on_busy="reject")).reason == "rejected"
    assert await runtime.run(thread="t") == waiting
    assert [info.status for info in await runtime.threads()] == ["waiting"]


@pytest.mark.parametrize("terms", [{"run_mode": "scheduled"}, {"origin": "a2a"}])
async def test_a_steer_that_other_rules_may_apply_to_gets_a_run_of_its_own(runtime, shop, waiting, terms):
    steering = await runtime.run("look", thread="t", on_busy="steer", **terms)
    assert (await runtime.run(decisions=approve(waiting))).output == "re: refunded"
    await runtime.result(steering.run_id)
    assert {name: getattr(shop.contexts[0], name) for name in terms} == terms
