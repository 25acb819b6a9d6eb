"""Start times, expiry and long waits, on a clock that the test moves."""

import pytest

from stepwell import Answer, Limits, NeedClarification, RetryableError, Runtime, ToolSchema
from stepwell.errors import AlreadyDecided
from stepwell.stores.sqlite.store import SqliteStore
from tests.support.runs import MovableClock, Shop, approve, has_status, texts, working

HOUR = 3600
EXPIRING = Limits(pending_seconds=HOUR)


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def store(clock):
    return SqliteStore.in_memory(clock)


@pytest.fixture
async def runtime(shop, store):
    async with Runtime(shop.agent, store=store) as runtime:
        yield runtime
        assert await runtime.verify() == []


async def test_a_worker_starts_a_request_at_its_time_and_not_before(runtime, shop, clock):
    run_id = await runtime.submit("pay", start_at=clock.now() + HOUR)
    await runtime.work(until_idle=True)
    assert (shop.requests, [info.status for info in await runtime.threads()]) == ([], ["waiting"])
    async with working(runtime):
        clock.ahead_seconds = HOUR + 1
        await has_status(runtime, run_id, "completed")
    assert shop.effects == ["pay"]


@pytest.mark.parametrize("delay_seconds", [-HOUR, 0.05])
async def test_a_caller_sleeps_through_a_start_time_that_is_near_or_past(runtime, clock, delay_seconds):
    assert (await runtime.run("hello", start_at=clock.now() + delay_seconds)).output == "re: hello"


async def test_requests_for_later_block_nothing_and_run_when_each_is_due(runtime, clock):
    for text, hours in (("second", 2), ("first", 1)):
        await runtime.submit(text, thread="t", start_at=clock.now() + hours * HOUR)
    assert (await runtime.run("now", thread="t", on_busy="reject")).output == "re: now"
    for hours in (1, 2):
        clock.ahead_seconds = hours * HOUR + 1
        await runtime.work(until_idle=True)
    assert (await texts(runtime, "t"))[::2] == ["now", "first", "second"]


async def test_requests_that_fell_due_while_no_worker_ran_go_in_the_order_of_their_times(runtime, clock):
    for text, hours in (("second", 2), ("first", 1)):
        await runtime.submit(text, thread="t", start_at=clock.now() + hours * HOUR)
    clock.ahead_seconds = 3 * HOUR
    await runtime.work(until_idle=True)
    assert (await texts(runtime, "t"))[::2] == ["first", "second"]


async def test_on_busy_applies_at_the_start_time(runtime, clock):
    waiting = await runtime.run("refund", thread="t")
    await runtime.submit("too late", thread="t", start_at=clock.now() + HOUR, on_busy="interrupt")
    assert (await runtime.run(thread="t")).pending == waiting.pending
    clock.ahead_seconds = HOUR + 1
    await runtime.work(until_idle=True)
    assert (await runtime.result(waiting.run_id)).reason == "interrupted"


def ask():
    return NeedClarification("Which order?")


@pytest.mark.parametrize("message", ["refund", "ask", "locate"])
async def test_an_item_expires_as_a_denial_and_the_run_goes_on(store, clock, message):
    shop = Shop(tools=[ask]) if message == "ask" else Shop()
    async with Runtime(shop.agent, store=store) as runtime:
        waiting = await runtime.run(message, limits=EXPIRING, frontend_tools=[ToolSchema("locate")])
        assert waiting.pending[0].expires_at > clock.now()
        clock.ahead_seconds = HOUR + 1
        assert await runtime.pending() == []
        await runtime.work(until_idle=True)
        assert [run.status for run in await runtime.runs()] == ["completed"]
        assert "expired" in (await runtime.result(waiting.run_id)).output
    assert shop.effects == []


async def test_an_uncertain_item_expires_as_still_unknown(shop, store, clock):
    async with Runtime(shop.agent, store=store, grace_seconds=0) as runtime, working(runtime):
        await runtime.submit("hold", thread="t", limits=EXPIRING)
        await shop.gate.reached()
    (item,) = (await shop.agent.run(thread="t", store=store)).pending
    clock.ahead_seconds = HOUR + 1
    assert "outcome is unknown" in (await shop.agent.run(thread="t", store=store)).output
    with pytest.raises(AlreadyDecided, match="expired"):
        await shop.agent.run(decisions=[Answer(item.id, "held")], store=store)


async def test_a_late_approval_is_refused_though_no_worker_has_noticed_the_expiry(runtime, shop, clock):
    waiting = await runtime.run("refund", thread="t", limits=EXPIRING)
    clock.ahead_seconds = HOUR + 1
    with pytest.raises(AlreadyDecided, match="expired"):
        await runtime.run(decisions=approve(waiting))
    assert "expired" in (await runtime.run(thread="t")).output
    assert shop.effects == []


async def test_an_approval_in_time_stands_though_the_worker_comes_late(runtime, shop, clock):
    await runtime.submit(decisions=approve(await runtime.run("refund", limits=EXPIRING)))
    clock.ahead_seconds = 2 * HOUR
    await runtime.work(until_idle=True)
    assert shop.effects == ["refund"]


async def test_without_a_limit_an_item_waits_for_years(runtime, clock):
    waiting = await runtime.run("refund")
    clock.ahead_seconds = 100_000 * HOUR
    await runtime.work(until_idle=True)
    assert (await runtime.run(decisions=approve(waiting))).output == "re: refunded"


async def test_a_long_retry_parks_the_run_until_a_later_worker_fires_it(store, clock):
    answers = [RetryableError("Closed.", retry_after=HOUR), "fetched"]

    def fetch():
        return answers.pop(0)

    agent = Shop(tools=[fetch]).agent
    parked = await agent.run("fetch", store=store)
    assert (parked.status, parked.pending) == ("waiting", ())
    clock.ahead_seconds = parked.resume_at - clock.now() + 1
    async with Runtime(agent, store=store) as runtime:
        await runtime.work(until_idle=True)
        assert answers == []
        assert (await runtime.result(parked.run_id)).output == "re: fetched"


async def test_resume_at_names_the_time_at_which_an_item_expires(runtime):
    result = await runtime.run("refund", limits=EXPIRING)
    assert result.resume_at == result.pending[0].expires_at
