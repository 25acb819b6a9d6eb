"""`on_pending` and `on_finished`: at least once, with a stable id, and never at the run's cost."""

import pytest

from stepwell import Approve, Limits, Runtime
from stepwell.kernel.loop.handlers import MAX_DELIVERY_ATTEMPTS
from stepwell.stores.sqlite.store import SqliteStore
from tests.support.runs import Gate, MovableClock, Shop, approve, has_status, until, working


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def store(clock):
    return SqliteStore.in_memory(clock)


async def work_hourly(runtime, clock, hours):
    for _ in range(hours):
        clock.ahead_seconds += 3601
        await runtime.work(until_idle=True)


async def test_each_item_and_result_is_delivered_once_before_agent_run_returns(store, clock):
    seen = []
    agent = Shop(on_pending=seen.append, on_finished=seen.append).agent
    waiting = await agent.run("refund refund", thread="t", store=store)
    assert seen == list(waiting.pending)
    result = await agent.run(decisions=approve(waiting), store=store)
    async with Runtime(agent, store=store) as runtime:
        await runtime.run(thread="t")
        await work_hourly(runtime, clock, 1)
    assert seen == [*waiting.pending, result]


async def test_runs_that_fail_are_rejected_or_are_cancelled_elsewhere_are_delivered_too(store):
    seen = []
    async with Runtime(Shop(on_finished=seen.append).agent, store=store) as runtime:
        await runtime.run("pay", thread="t", limits=Limits(steps=1))
        await runtime.run("refund", thread="t")
        await runtime.run("hello", thread="t", on_busy="reject")
        async with Runtime(store=store) as other:
            await other.cancel("t")
        await runtime.work(until_idle=True)
    assert [result.reason for result in seen] == ["step_limit", "rejected", "cancelled"]


@pytest.mark.parametrize("handler", ["on_pending", "on_finished"])
async def test_a_failing_handler_is_retried_with_the_same_id_by_a_later_process(store, clock, handler):
    seen = []

    async def flaky(ctx, subject):
        seen.append((ctx.idempotency_key, ctx.metadata, ctx.deps))
        if len(seen) < 3:
            raise ConnectionError("The chat is down.")

    agent = Shop(**{handler: flaky}, deps=lambda: "chat").agent
    text = "refund" if handler == "on_pending" else "hello"
    result = await agent.run(text, metadata={"channel": 7}, store=store)
    async with Runtime(agent, store=store) as runtime:
        await work_hourly(runtime, clock, 4)
        assert await runtime.result(result.run_id) == result
    key = result.pending[0].id if result.pending else result.run_id
    assert seen == [(key, {"channel": 7}, "chat")] * 3


async def test_an_open_runtime_retries_without_a_worker(store):
    seen = []

    def flaky(result):
        seen.append(result)
        assert len(seen) > 1

    async with Runtime(Shop(on_finished=flaky).agent, store=store) as runtime:
        result = await runtime.run("hello")
        await until(lambda: len(seen) == 2)
    assert seen == [result, result]


async def test_a_handler_that_always_fails_is_given_up_and_holds_up_nothing(store, clock, caplog):
    seen = []

    async def broken(result):
        seen.append(result.text)
        if result.text == "re: one":
            raise SystemExit

    async with Runtime(Shop(on_finished=broken).agent, store=store) as runtime:
        for text in ("one", "two"):
            assert (await runtime.run(text, thread="t")).status == "completed"
        await work_hourly(runtime, clock, MAX_DELIVERY_ATTEMPTS + 2)
    assert (seen.count("re: one"), seen.count("re: two")) == (MAX_DELIVERY_ATTEMPTS, 1)
    assert "`on_finished` of agent 'shop' failed" in caplog.text


async def test_a_slow_handler_stalls_no_run_and_one_cut_off_by_a_stop_is_called_again(store):
    gate, seen = Gate(), []

    async def slow(item):
        await gate.pass_through()

    async with Runtime(Shop(on_pending=slow).agent, store=store, grace_seconds=0) as runtime:
        waiting = await runtime.run("refund")
        await gate.reached()
        assert (await runtime.run(decisions=approve(waiting))).status == "completed"
    async with Runtime(Shop(on_pending=seen.append).agent, store=store) as runtime:
        await runtime.work(until_idle=True)
    assert seen == list(waiting.pending)


@pytest.mark.parametrize("how", ["submit", "run", "run_sync"])
async def test_a_handler_may_decide_its_own_item(tmp_path, how):
    path, returned = tmp_path / "store.db", []

    async def decide(item):
        returned.append(await getattr(runtime, how)(decisions=[Approve(item.id)]))

    def decide_sync(item):
        returned.append(shop.agent.run_sync(decisions=[Approve(item.id)], store=path))

    shop = Shop(on_pending=decide_sync if how == "run_sync" else decide)
    async with Runtime(shop.agent, store=path) as runtime, working(runtime):
        await has_status(runtime, await runtime.submit("refund refund"), "completed")
        await until(lambda: len(returned) == 2)
    assert shop.effects == ["refund", "refund"]


async def test_a_handler_may_send_the_next_request(store):
    follow_ups = []

    async def follow_up(result):
        if result.text == "re: one":
            follow_ups.append(await runtime.run("two", thread=result.thread))

    async with Runtime(Shop(on_finished=follow_up).agent, store=store) as runtime:
        await runtime.run("one")
        assert (await until(lambda: follow_ups))[0].output == "re: two"


async def test_a_result_goes_to_the_handler_of_the_agent_that_ran(store):
    first, second = [], []
    agents = [Shop("first", on_finished=first.append).agent, Shop("second", on_finished=second.append).agent]
    async with Runtime(store=store) as front:
        for name in ("first", "second"):
            await front.submit(name, thread="t", agent=name)
    for agent in agents * 2:
        async with Runtime(agent, store=store) as runtime:
            await runtime.work(until_idle=True)
    assert [[result.text for result in seen] for seen in (first, second)] == [["re: first"], ["re: second"]]


async def test_a_result_that_one_agent_could_not_deliver_is_not_stuck_behind_another_agents(store, clock):
    seen = []

    def down(result):
        raise ConnectionError

    for name in ("gone", "kept"):
        await Shop(name, on_finished=down).agent.run(name, thread="t", store=store)
    async with Runtime(Shop("kept", on_finished=seen.append).agent, store=store) as runtime:
        await work_hourly(runtime, clock, 2)
    assert [result.text for result in seen] == ["re: kept"]
