"""`work` serves the store, within its bounds, and a runtime stops without losing anything."""

import asyncio

import pytest

from stepwell import Agent, Runtime
from stepwell.errors import UsageError
from stepwell.kernel.loop.advance import MAX_CRASHES
from stepwell.stores import store_at
from stepwell.testing import FunctionModel
from tests.support.runs import Gate, Shop, approve, has_status, until, working

pytestmark = pytest.mark.each_store


async def die_holding(store, thread):
    """Leaves the thread as a killed process does: held by a holder that is gone."""
    holder = await store.join()
    assert await store.claim(thread, holder)
    await store.leave(holder)


async def test_a_worker_serves_requests_and_decisions_from_a_runtime_with_no_agent(shop, path):
    async with Runtime(shop.agent, store=path) as worker, Runtime(store=path) as front, working(worker):
        run_id = await front.submit("refund", agent="shop")
        await has_status(front, run_id, "waiting")
        assert await front.submit(decisions=approve(await front.result(run_id))) == run_id
        assert (await front.result(run_id)).output == "re: refunded"


async def test_no_more_threads_run_at_once_than_the_concurrency(path):
    gate, inside, counts = Gate(), set(), []

    async def reply(request):
        inside.add(request.messages[-1].text)
        counts.append(len(inside))
        await gate.pass_through()
        inside.remove(request.messages[-1].text)
        return "done"

    async with Runtime(Agent(FunctionModel(reply), name="slow"), store=path) as runtime:
        for number in range(12):
            await runtime.submit(str(number))
        async with working(runtime, concurrency=3, until_idle=True) as worker:
            await until(lambda: len(inside) >= 3)
            assert len(await runtime.runs(status="queued")) == 9
            gate.open()
            await worker
    assert (max(counts), len(counts)) == (3, 12)


async def test_waiting_runs_take_no_place(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        for text in ("refund", "refund", "pay"):
            await runtime.submit(text)
        await runtime.work(concurrency=1, until_idle=True)
        assert [run.status for run in await runtime.runs()] == ["completed", "waiting", "waiting"]


async def test_two_workers_run_each_request_once(shop, path):
    async with Runtime(shop.agent, store=path) as one, Runtime(shop.agent, store=path) as two:
        for _ in range(30):
            await one.submit("pay")
        await asyncio.gather(*(runtime.work(concurrency=4, until_idle=True) for runtime in (one, two)))
        assert len(await one.runs(status="completed")) == len(shop.effects) == 30


async def test_a_worker_recovers_a_thread_whose_holder_died(shop):
    store = store_at(":memory:")
    async with Runtime(shop.agent, store=store) as runtime:
        run_id = await runtime.submit("pay", thread="t")
        await die_holding(store, "t")
        await runtime.work(until_idle=True)
        assert [run.id for run in await runtime.runs(status="completed")] == [run_id]


async def test_a_thread_whose_holders_keep_dying_is_failed_and_can_be_continued(shop):
    store = store_at(":memory:")
    async with Runtime(store=store) as without_agent:
        run_id = await without_agent.submit("pay", thread="t", agent="shop")
        await without_agent.work(until_idle=True)
        for _ in range(MAX_CRASHES):
            assert await without_agent.runs(status="failed") == []
            await die_holding(store, "t")
            await without_agent.work(until_idle=True)
        assert (await without_agent.result(run_id)).reason == "crash_loop"
    assert (await shop.agent.run(continue_run_id=run_id, store=store)).output == "re: paid"


async def test_stopping_lets_a_running_tool_finish_and_starts_no_other(shop, path):
    async with Runtime(shop.agent, store=path, grace_seconds=60) as runtime:
        await runtime.submit("hold pay", thread="t")
        worker = asyncio.create_task(runtime.work())
        await shop.gate.reached()
        asyncio.get_running_loop().call_soon(shop.gate.open)
    await worker
    assert shop.effects == ["hold"]
    assert (await shop.agent.run(thread="t", store=path)).output == "re: held, paid"
    assert shop.effects == ["hold", "pay"]


async def test_a_write_that_outlasts_the_grace_is_uncertain_and_its_caller_is_told(shop, path):
    async with Runtime(shop.agent, store=path, grace_seconds=0) as runtime:
        caller = asyncio.create_task(runtime.run("hold", thread="t"))
        await shop.gate.reached()
    with pytest.raises(UsageError, match="has closed"):
        await caller
    assert [item.kind for item in (await shop.agent.run(thread="t", store=path)).pending] == ["uncertain"]


async def test_clean_stops_in_a_model_call_never_count_as_crashes(shop, path):
    async with Runtime(store=path) as front:
        run_id = await front.submit("hello", agent="shop")
        for _ in range(MAX_CRASHES + 1):
            gate = Gate()
            agent = Agent(FunctionModel(lambda request, gate=gate: gate.pass_through()), name="shop")
            async with Runtime(agent, store=path) as runtime, working(runtime):
                await gate.reached()
    async with Runtime(shop.agent, store=path) as runtime:
        assert (await runtime.result(run_id)).output == "re: hello"


async def test_cancelling_work_leaves_its_runs_going(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        run_id = await runtime.submit("hold")
        async with working(runtime):
            await shop.gate.reached()
        shop.gate.open()
        await has_status(runtime, run_id, "completed")
    assert shop.effects == ["hold"]


@pytest.mark.parametrize(("name", "concurrency", "complaint"), [(None, 1, "name"), ("a", 0, "concurrency=0")])
async def test_a_worker_that_could_not_work_says_why(name, concurrency, complaint):
    async with Runtime(Shop(name).agent, store=":memory:") as runtime:
        with pytest.raises(UsageError, match=complaint):
            await runtime.work(concurrency=concurrency)
