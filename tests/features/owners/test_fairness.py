import asyncio

import pytest

from stepwell import Agent, Runtime, tool
from stepwell.errors import OwnerBusy, UsageError
from tests.support.agents import promptly, store_with_set_clock, until
from tests.support.spending import Priced

pytestmark = pytest.mark.each_store


class Noting(Priced):
    """It notes what it is asked, and waits while it is shut."""

    def __init__(self, **options):
        super().__init__(**options)
        self.asked, self.is_open = [], True

    async def respond(self, request, on_text):
        self.asked.append(request.messages[0].text)
        await until(lambda: self.is_open)
        return await super().respond(request, on_text)


@pytest.mark.parametrize("light", ["bob", "aaron", None])
async def test_a_backlog_does_not_hold_up_another_owner(light, monkeypatch):
    # On Postgres a long queue is read in another way than a short one, and this one becomes short.
    monkeypatch.setattr("stepwell.stores.postgres.dispatch._FEW_JOBS", 10)
    async with Runtime(Agent(model := Noting(), name="a")) as runtime:
        for _ in range(20):
            await runtime.submit("heavy", owner="ann")
        await runtime.submit("light", owner=light)
        await runtime.work(concurrency=1, until_idle=True)
    assert (len(model.asked), model.asked.index("light") <= 1) == (21, True)


@pytest.mark.sqlite_only
async def test_nor_does_a_backlog_of_timers():
    store = store_with_set_clock()
    async with Runtime(Agent(model := Noting(), name="a"), store=store) as runtime:
        at = store.clock.seconds + 1000
        for number, owner in enumerate(["ann"] * 6 + ["bob"]):
            await runtime.submit(owner, owner=owner, start_at=at + number / 1000)
        await runtime.work(until_idle=True)
        store.clock.seconds = at + 1
        await runtime.work(concurrency=1, until_idle=True)
    assert (len(model.asked), model.asked.index("bob") <= 1) == (7, True)


async def test_many_owners_take_turns_and_each_keeps_their_own_order():
    owners = [f"owner-{number:02}" for number in range(40)]
    async with Runtime(Agent(model := Noting(), name="a")) as runtime:
        for owner in owners:
            for turn in "12":
                await runtime.submit(f"{turn} {owner}", owner=owner)
        await runtime.work(concurrency=1, until_idle=True)
    assert model.asked == [f"{turn} {owner}" for turn in "12" for owner in owners]


async def test_workers_keep_to_a_cap_on_concurrency_and_serve_others_meanwhile():
    agent = Agent(model := Noting(seconds=0.01), name="a")
    model.is_open = False
    async with Runtime(agent) as one, Runtime(agent) as other:
        await one.set_caps(None, concurrency=2)
        await one.set_caps("bob", concurrency=3)
        runs = [await one.submit(owner, owner=owner) for owner in ["ann"] * 5 + ["bob"] * 5]
        workers = asyncio.gather(one.work(until_idle=True), other.work(until_idle=True))
        await until(lambda: len(model.asked) >= 5)
        await asyncio.sleep(0.25)
        assert sorted(model.asked) == ["ann"] * 2 + ["bob"] * 3
        model.is_open = True
        await promptly(workers)
        assert {(await one.result(run)).status for run in runs} == {"completed"}


async def test_callers_keep_to_it_too_and_a_run_that_waits_can_be_cancelled():
    async with Runtime(Agent(model := Noting(seconds=0.01))) as runtime:
        await runtime.set_caps("ann", concurrency=2)
        model.is_open = False
        runs = [asyncio.create_task(runtime.run(f"t{n}", thread=f"t{n}", owner="ann")) for n in range(6)]
        await until(lambda: len(model.asked) == 2)
        await asyncio.sleep(0.25)
        waiting = next(f"t{n}" for n in range(6) if f"t{n}" not in model.asked)
        assert (await promptly(runtime.cancel(waiting))).status == "cancelled"
        model.is_open = True
        results = await promptly(asyncio.gather(*runs))
    assert sorted(result.status for result in results) == ["cancelled"] + ["completed"] * 5
    assert model.most_at_once <= 2


async def test_a_tree_gets_through_a_cap_of_one():
    helper = Agent(Priced(), name="helper", description="Helps.")
    lead = Agent(Priced(tool=("helper", '{"task": "TURN"}'), times=2), name="lead", subagents=[helper])
    async with Runtime(lead) as runtime:
        await runtime.set_caps("ann", concurrency=1)
        results = await promptly(asyncio.gather(*(runtime.run("Go.", owner="ann") for _ in range(2))))
    assert [result.usage.cost for result in results] == [5, 5]


async def test_a_backlog_is_capped_even_for_a_burst_and_a_wait_for_a_person_does_not_count():
    @tool(requires_approval=True)
    def pay() -> None:
        """Pay."""

    async with Runtime(Agent(Priced(tool=("pay", "{}"), times=1), name="a", tools=[pay])) as runtime:
        await runtime.set_caps("ann", backlog=3)
        sent = await asyncio.gather(
            *(runtime.submit("Go.", owner="ann") for _ in range(8)), return_exceptions=True
        )
        refused = [each for each in sent if isinstance(each, OwnerBusy)]
        assert (len(refused), len(await runtime.threads())) == (5, 3)
        assert str(refused[0]).startswith("'ann' has 3 requests queued or running")
        await runtime.submit("Go.", owner="bob")
        await runtime.work(until_idle=True)
        assert (await runtime.run("Go.", owner="ann")).status == "waiting"


async def test_requests_behind_a_wait_count_even_for_an_owner_with_many_threads_that_wait(monkeypatch):
    monkeypatch.setattr("stepwell.stores.sql.fairness._FEW_ROWS", 4)

    @tool(requires_approval=True)
    def pay() -> None:
        """Pay."""

    async with Runtime(Agent(Priced(tool=("pay", "{}"), times=1), name="a", tools=[pay])) as runtime:
        await runtime.set_caps("ann", backlog=2)
        for thread in "abcd":
            await runtime.run("Go.", thread=thread, owner="ann")
        for thread in "ab":
            await runtime.submit("Later.", thread=thread, on_busy="queue")
            await runtime.work(until_idle=True)
            await runtime.submit("Go.", owner="bob")
        with pytest.raises(OwnerBusy):
            await runtime.submit("Go.", owner="ann")


async def test_a_running_request_and_those_queued_behind_it_all_count_in_the_backlog():
    async with Runtime(Agent(model := Noting())) as runtime:
        await runtime.set_caps("ann", backlog=2)
        model.is_open = False
        running = asyncio.create_task(runtime.run("One.", thread="t", owner="ann"))
        await until(lambda: model.asked)
        await runtime.submit("Two.", thread="t")
        with pytest.raises(OwnerBusy):
            await runtime.submit("Three.", thread="t")
        model.is_open = True
        await running


@pytest.mark.sqlite_only
async def test_new_threads_are_capped_by_the_minute():
    store = store_with_set_clock()
    async with Runtime(Agent(Priced()), store=store) as runtime:
        await runtime.set_caps(None, threads_per_minute=2)
        for thread in "aba":
            await runtime.run("Go.", thread=thread, owner="ann")
        with pytest.raises(OwnerBusy, match="2 threads in a minute"):
            await runtime.run("Go.", owner="ann")
        store.clock.seconds += 60
        assert (await runtime.run("Go.", owner="ann")).status == "completed"
        await runtime.set_caps(None)
        assert await runtime.caps() == []
        with pytest.raises(UsageError, match="not a whole number"):
            await runtime.set_caps("ann", backlog=0)
