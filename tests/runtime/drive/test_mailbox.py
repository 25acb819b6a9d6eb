"""`submit` makes a request durable; `result`, `run` or a worker then runs it."""

import asyncio

import pytest

from stepwell import Runtime
from stepwell.errors import NotFound, ThreadBusy, UsageError
from stepwell.kernel.loop.admission import MAX_QUEUED_REQUESTS
from tests.support.runs import Shop, has_status, records, texts

pytestmark = pytest.mark.each_store


async def test_submit_runs_nothing_and_outlives_its_runtime(shop, path):
    async with Runtime(shop.agent, store=path) as runtime:
        run_id = await runtime.submit("pay", thread="t")
        assert [(run.id, run.status) for run in await runtime.runs()] == [(run_id, "queued")]
    assert shop.requests == []
    async with Runtime(shop.agent, store=path) as runtime:
        assert (await runtime.result(run_id)).output == "re: paid"
    async with Runtime(store=path) as reader:
        assert (await reader.result(run_id)).output == "re: paid"


async def test_requests_run_in_the_order_sent_each_with_its_own_result(shop, path):
    async with Runtime(shop.agent, store=path) as runtime:
        ids = [await runtime.submit(text, thread="t") for text in "abc"]
        results = await asyncio.gather(*map(runtime.result, reversed(ids)))
        assert [result.output for result in results] == ["re: c", "re: b", "re: a"]
        assert await texts(runtime, "t") == ["a", "re: a", "b", "re: b", "c", "re: c"]


async def test_many_senders_to_one_thread_are_each_answered_once(shop, path):
    async with Runtime(shop.agent, store=path) as one, Runtime(shop.agent, store=path) as two:
        sends = [(one, two)[number % 2].run(str(number), thread="t") for number in range(30)]
        assert [result.output for result in await asyncio.gather(*sends)] == [f"re: {n}" for n in range(30)]
        assert len(shop.requests) == 30
        assert [record for record in await records(one, "t") if type(record).__name__ == "Refused"] == []
        assert await one.verify() == []


async def test_result_waits_for_a_run_that_another_runtime_holds(shop, path):
    idle = Shop()
    async with Runtime(shop.agent, store=path) as holder, Runtime(idle.agent, store=path) as other:
        running = asyncio.create_task(holder.run("hold", run_id_hint="r"))
        await shop.gate.reached()
        watching = asyncio.create_task(other.result("r"))
        shop.gate.open()
        assert await watching == await running
    assert idle.requests == []


async def test_a_caller_that_stops_awaiting_detaches_and_the_run_goes_on(shop, path):
    async with Runtime(shop.agent, store=path) as runtime:
        caller = asyncio.create_task(runtime.run("hold", run_id_hint="r"))
        await shop.gate.reached()
        caller.cancel()
        await asyncio.wait([caller])
        shop.gate.open()
        await has_status(runtime, "r", "completed")
    assert shop.effects == ["hold"]


async def test_agent_run_finishes_what_is_queued_behind_it(shop, path):
    async with Runtime(store=path) as sender:
        running = asyncio.create_task(shop.agent.run("hold", thread="t", store=path))
        await shop.gate.reached()
        await sender.submit("next", thread="t")
        shop.gate.open()
        assert (await running).output == "re: held"
        assert (await texts(sender, "t"))[-1] == "re: next"


async def test_a_full_queue_refuses_more_and_still_takes_a_cancel(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        ids = [await runtime.submit("refund", thread="t") for _ in range(MAX_QUEUED_REQUESTS)]
        with pytest.raises(ThreadBusy, match="1000 requests queued"):
            await runtime.submit("one more", thread="t")
        assert (await runtime.cancel(run_id=ids[-1])).status == "cancelled"
        assert await runtime.submit("one more", thread="t") not in ids


async def test_listings_page_with_the_last_id(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        for thread in "abc":
            await runtime.run("refund", thread=thread)
        for listing in (runtime.threads, runtime.runs, runtime.pending):
            first = await listing(limit=2)
            assert first + await listing(after=first[-1].id) == await listing()
            assert len(await listing()) == 3
            with pytest.raises(UsageError, match="1 to 10000"):
                await listing(limit=0)


async def test_what_is_missing_is_named(path):
    with pytest.raises(UsageError, match="async with"):
        await Runtime(store=path).submit("hello")
    async with Runtime(store=path) as runtime:
        with pytest.raises(UsageError, match="agent_id"):
            await runtime.submit("hello")
        with pytest.raises(NotFound, match="'typo'"):
            await runtime.result("typo")
