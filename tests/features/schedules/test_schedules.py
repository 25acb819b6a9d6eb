import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from stepwell import Agent, Runtime, schedule_follow_up, tool
from stepwell.errors import NotFound, UsageError
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.schedules import follow_ups
from stepwell.testing import FunctionModel, call
from tests.support.agents import Script, promptly, store_with_set_clock, until
from tests.support.spending import Priced

OSLO = ZoneInfo("Europe/Oslo")


@pytest.fixture
async def runtime():
    async with Runtime(Agent(Priced(), name="mail"), store=store_with_set_clock()) as opened:
        yield opened


async def runs_after(runtime, seconds):
    runtime._store.clock.seconds += seconds
    await promptly(runtime.work(until_idle=True))
    return len(await runtime.runs())


async def ticks(runtime, cron, start, count):
    clock, found = runtime._store.clock, []
    clock.seconds = datetime.fromisoformat(start).replace(tzinfo=OSLO).timestamp()
    await runtime.schedule("s", cron=cron, timezone="Europe/Oslo", input="Go.")
    for number in range(1, count + 1):
        [schedule] = await runtime.schedules()
        assert await runs_after(runtime, schedule.next_at - clock.seconds) == number
        found.append(f"{datetime.fromtimestamp(clock.seconds, OSLO):%d %H:%M %Z}")
    return found


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 7 * * 1-5", "2027-01-01T08:00", ["04 07:00 CET", "05 07:00 CET"]),
        ("@daily", "2027-01-01T08:00", ["02 00:00 CET"]),
        ("30 2 * * *", "2027-03-27T12:00", ["28 03:00 CEST", "29 02:30 CEST"]),
        ("30 2 * * *", "2027-10-30T12:00", ["31 02:30 CEST", "01 02:30 CET"]),
        ("30 * * * *", "2027-10-31T01:45", ["31 02:30 CEST", "31 02:30 CET", "31 03:30 CET"]),
        ("30 * * * *", "2027-03-28T01:00", ["28 01:30 CET", "28 03:30 CEST"]),
    ],
)
async def test_ticks_follow_the_time_zone_through_daylight_saving(runtime, cron, start, expected):
    assert await ticks(runtime, cron, start, len(expected)) == expected


@pytest.mark.parametrize(("missed", "runs"), [("once", 1), ("skip", 0), ("all", 3)])
async def test_missed_ticks(runtime, missed, runs):
    made = await runtime.schedule("s", every=1000, input="Go.", missed=missed)
    assert await runs_after(runtime, 3500) == runs
    assert (await runtime.schedules())[0].next_at == made.next_at + 3000
    assert await runs_after(runtime, 500) == runs + 1


async def test_declaring_again_keeps_the_tick_and_the_pause_and_new_times_move_it(runtime):
    made = await runtime.schedule("s", every=100, input="Old.")
    runtime._store.clock.seconds += 150
    assert (await runtime.schedule("s", every=100, input="New.")).next_at == made.next_at
    assert await runs_after(runtime, 0) == 1
    assert (await runtime.snapshot((await runtime.threads())[0].id)).messages[0].text == "New."
    await runtime.pause_schedule("s")
    changed = await runtime.schedule("s", every=10, input="New.")
    assert (changed.is_paused, changed.next_at) == (True, made.next_at + 60)
    assert await runs_after(runtime, 1000) == 1
    await runtime.resume_schedule("s")
    assert [await runs_after(runtime, 0), await runs_after(runtime, 10)] == [1, 2]


@pytest.mark.each_store
async def test_run_now_delete_and_names_of_each_owner():
    async with Runtime(Agent(Priced(), name="mail")) as runtime:
        for owner in ("ann", "bob"):
            await runtime.schedule("digest", cron="0 7 * * *", input="Go.", owner=owner)
        [before] = await runtime.schedules(owner="ann")
        result = await runtime.result(await runtime.run_schedule("digest", owner="ann"))
        [after] = await runtime.schedules(owner="ann")
        assert (after.next_at, after.last_run_id) == (before.next_at, result.run_id)
        assert (await runtime.thread(result.thread)).owner == "ann"
        await runtime.delete_schedule("digest", owner="ann")
        assert [each.owner for each in await runtime.schedules()] == ["bob"]
        with pytest.raises(NotFound, match="no schedule 'digest' without an owner"):
            await runtime.pause_schedule("digest")


@pytest.mark.each_store
async def test_each_tick_starts_one_run_however_many_workers_there_are():
    agent = Agent(model := Priced(), name="mail")
    async with Runtime(agent) as one, Runtime(agent) as two, Runtime(agent) as three:
        made = await one.schedule("s", every=0.1, input="Go.", missed="all", overlap="allow")
        workers = [asyncio.create_task(runtime.work()) for runtime in (one, two, three)]
        await until(lambda: model.calls >= 5)
        await one.pause_schedule("s")
        [paused] = await one.schedules()
        assert len(await one.runs()) == round((paused.next_at - made.next_at) / 0.1)
        for worker in workers:
            worker.cancel()


async def test_a_tick_waits_for_the_run_before_it_unless_that_waits_for_a_person():
    @tool(requires_approval=True)
    def pay() -> None:
        """Pay."""

    store, slow = store_with_set_clock(), Priced(seconds=60)
    agents = [
        Agent(slow, name="slow"),
        Agent(Priced(tool=("pay", "{}"), times=1), name="asking", tools=[pay]),
    ]
    async with Runtime(agents, store=store) as runtime:
        for name in ("slow", "asking"):
            await runtime.schedule(name, every=10, agent=name, input="Go.")
        worker = asyncio.create_task(runtime.work())
        for count in (1, 2, 3):
            store.clock.seconds += 10
            while len(await runtime.pending()) < count:
                await asyncio.sleep(0.01)
        [run] = await runtime.runs(agent="slow")
        await runtime.cancel(run_id=run.id)
        await until(lambda: slow.calls == 2)
        assert len(await runtime.runs(agent="slow")) == 2
        worker.cancel()


async def test_ticks_do_not_pile_up_on_a_named_thread_that_waits_for_a_person():
    @tool(requires_approval=True)
    def pay() -> None:
        """Pay."""

    agent = Agent(Priced(tool=("pay", "{}"), times=1), name="asking", tools=[pay])
    async with Runtime(agent, store=store_with_set_clock()) as runtime:
        await runtime.schedule("s", every=10, thread="t", input="Go.")
        assert [await runs_after(runtime, 10) for _ in range(4)] == [1, 2, 2, 2]


async def test_a_tick_that_cannot_start_says_why_and_is_tried_again(runtime):
    await runtime.set_caps("ann", backlog=1)
    later = await runtime.submit("Later.", owner="ann", start_at=runtime._store.clock.seconds + 10**6)
    await runtime.schedule("s", every=1000, input="Go.", owner="ann")
    assert await runs_after(runtime, 1000) == 1
    assert "which is their cap" in (await runtime.schedules())[0].error
    await runtime.cancel(run_id=later)
    assert await runs_after(runtime, 30) == 2
    assert (await runtime.schedules())[0].error is None


async def test_a_time_zone_that_a_worker_lacks_stops_only_that_schedule(runtime, monkeypatch):
    await runtime.schedule("far", cron="* * * * *", timezone="Europe/Oslo", input="Go.")
    await runtime.schedule("near", every=60, input="Go.")
    monkeypatch.setattr("stepwell.runtime.schedules.times.ZoneInfo", lambda name: ZoneInfo("No/Where"))
    assert await runs_after(runtime, 60) == 1
    assert "not a time zone" in (await runtime.schedules())[0].error


async def test_a_damaged_schedule_stops_no_other_and_can_be_declared_again(runtime):
    for name in "ab":
        await runtime.schedule(name, every=10, input="Go.")
    damage = "UPDATE schedules SET body = x'00' WHERE name = 'a'"
    await runtime._store._database.write(lambda db: db.execute(damage), sync=False)
    assert await runs_after(runtime, 10) == 1
    assert "damaged" in (await runtime.schedules())[0].error
    await runtime.schedule("a", every=10, input="Go.")
    assert await runs_after(runtime, 10) == 3


async def test_a_worker_without_the_agent_leaves_the_tick_to_one_that_has_it(runtime):
    await runtime.schedule("s", every=10, input="Go.")
    async with Runtime(Agent(Priced(), name="other"), store=runtime._store) as other:
        assert await runs_after(other, 10) == 0
    assert await runs_after(runtime, 0) == 1


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either `cron` or `every`"),
        ({"cron": "* * * * *", "every": 5}, "either `cron` or `every`"),
        ({"cron": "0 0 7 * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "cannot be read"),
        ({"cron": "0 0 30 2 *"}, "cannot be read|never matches"),
        ({"cron": "0 7 * * *", "timezone": "Oslo"}, "not a time zone"),
        ({"cron": "0 7 * * *", "timezone": "../etc"}, "not a time zone"),
        ({"every": 0}, "not an interval"),
        ({"every": 5, "agent": "nobody"}, "no agent 'nobody'"),
        ({"every": 5, "input": None}, "needs something to do"),
        ({"every": 5, "run_id_hint": "x"}, "about one run"),
        ({"every": 5, "missed": "never"}, "Use one of"),
        ({"every": 5, "input": "x" * 1_100_000}, "1,000,000 bytes"),
    ],
)
async def test_what_could_not_run_is_refused_at_once(runtime, options, problem):
    with pytest.raises(UsageError, match=problem):
        await runtime.schedule("s", **{"input": "Go.", **options})
    assert await runtime.schedules() == []


async def test_an_agent_schedules_its_own_follow_up():
    store = store_with_set_clock()
    model = Priced(tool=("schedule_follow_up", '{"note": "Check the parcel.", "in_minutes": 90}'), times=1)
    async with Runtime(Agent(model, name="a", tools=[schedule_follow_up]), store=store) as runtime:
        assert (await runtime.run("Tell me later.", thread="t", owner="ann")).output == "Done."
        assert await runtime.prune(0, waiting=True) == []
        await runs_after(runtime, 89 * 60)
        assert model.calls == 2
        await runs_after(runtime, 60)
        [said] = (await runtime.snapshot("t")).messages[-2].parts
        assert (said.notice, said.text.endswith("Check the parcel.")) == (True, True)
        assert (await runtime.usage(owner="ann")).cost == 3
        assert await runtime.verify() == []


async def test_until_a_follow_up_is_due_its_thread_is_used_as_any_other():
    store = store_with_set_clock()
    model = Priced(tool=("schedule_follow_up", '{"note": "Look again.", "in_minutes": 90}'), times=1)
    async with EdgeRuntime(Agent(model, name="a", tools=[schedule_follow_up]), store=store) as runtime:
        first = await runtime.run("Tell me later.", thread="t")
        assert await runtime.run(thread="t") == await runtime.cancel("t") == first
        unwanted = await runtime.submit("And another thing.", thread="t")
        assert (await runtime.cancel("t")).run_id == unwanted
        await runtime.rewind("t", (await runtime.run("A slip.", thread="t")).run_id)
        [follow_up] = await runtime.runs(thread="t", status="queued")
        store.clock.seconds += 90 * 60
        result = await runtime.run(thread="t")
        assert (result.run_id, result.status) == (follow_up.id, "completed")
        assert await runtime.verify() == []


async def test_follow_ups_are_bounded():
    calls = [call("schedule_follow_up", note=f"Number {n}.", in_minutes=5) for n in range(11)]
    model = Script(call("schedule_follow_up", note="Now.", in_minutes=0), *calls, "Done.")
    async with Runtime(Agent(model, tools=[schedule_follow_up]), store=store_with_set_clock()) as runtime:
        await runtime.run("Go.")
    assert [result.is_error for result in model.results] == [True] + [False] * 10 + [True]


def restless():
    def respond(request):
        results = request.messages[-1].results
        return results[0].text if results else call("schedule_follow_up", note="Again.", in_minutes=1)

    return Agent(FunctionModel(respond), name="a", tools=[schedule_follow_up])


async def test_a_chain_of_follow_ups_ends_unless_a_message_comes(monkeypatch):
    monkeypatch.setattr(follow_ups, "MAX_IN_A_ROW", 3)
    async with Runtime(restless(), store=store_with_set_clock()) as runtime:
        for before in (0, 4):
            await runtime.run("Go.", thread="t")
            assert [await runs_after(runtime, 60) - before for _ in range(4)] == [3, 4, 4, 4]


@pytest.mark.each_store
async def test_a_full_backlog_refuses_a_follow_up():
    async with Runtime(restless()) as runtime:
        await runtime.set_caps("ann", backlog=2)
        said = [(await runtime.run("Go.", owner="ann")).output for _ in range(2)]
    assert "It is scheduled" in said[0] and "nothing was scheduled" in said[1]
