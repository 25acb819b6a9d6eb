import asyncio
from datetime import UTC, datetime

import pytest

from stepwell import Agent, Capability, Milestone, Runtime, Verifier, tool
from stepwell.errors import UsageError
from stepwell.models import Usage
from tests.support.agents import Gate, lose_process, store_with_set_clock, until
from tests.support.spending import Priced

pytestmark = pytest.mark.each_store
LOOK = ("look", '{"n": TURN}')


@tool(effect="read")
async def look(n: int) -> str:
    """Look."""
    return f"seen {n}"


def costs(rows, *names):
    return {tuple(getattr(row, name) for name in names): row.usage.cost for row in rows}


async def test_usage_is_told_by_owner_agent_and_model():
    first = Agent(Priced("small", tool=LOOK, times=2), name="first", tools=[look])
    async with Runtime([first, Agent(Priced("large"), name="second")]) as runtime:
        ran = await runtime.run("Go.", owner="ann")
        await runtime.run("Go.", owner="bob", agent="second")
        await runtime.run("Go.", agent="second")
        assert await runtime.usage(owner="ann") == ran.usage == Usage(2700, 300, cost=3.0)
        assert (await runtime.usage(agent="second")).cost == 2
        assert (await runtime.usage(model="small")).cost == 3
        assert await runtime.usage(owner="nobody") == Usage()
        rows = await runtime.usage_by("owner", "agent", "model")
    assert costs(rows, "owner", "agent", "model") == {
        (None, "second", "large"): 1,
        ("ann", "first", "small"): 3,
        ("bob", "second", "large"): 1,
    }


async def test_children_judges_and_hooks_are_counted_once_under_their_own_models():
    class Checked(Capability):
        async def on_input(self, ctx, text):
            await ctx.ask_model("Is this fine?", model=Priced("guard"))

    helper = Agent(Priced("helping"), name="helper", description="Helps.")
    done = Milestone("done", "It is done.", verifier=Verifier.model(Priced("judge", says="PASS")))
    model = Priced("leading", tool=("helper", '{"task": "Help."}'), times=1)
    lead = Agent(model, name="lead", subagents=[helper], milestones=[done], capabilities=[Checked()])
    async with Runtime(lead) as runtime:
        ran = await runtime.run("Go.", owner="ann")
        found = costs(await runtime.usage_by("agent", "model", owner="ann"), "agent", "model")
        assert await runtime.usage(owner="ann") == ran.usage
    assert {key: found[key] for key in found if key[1] != "guard"} == {
        ("helper", "helping"): 1,
        ("lead", "judge"): 1,
        ("lead", "leading"): 2,
    }
    assert found["lead", "guard"] == 1


async def test_summaries_are_counted():
    agent = Agent(model := Priced(window=1200), name="chat")
    async with Runtime(agent) as runtime:
        for number in range(12):
            await runtime.run(f"{number} " + "many words here " * 40, thread="t", owner="ann")
        assert (await runtime.usage(owner="ann")).cost == model.calls > 12


async def test_an_owners_call_is_counted_before_its_run_ends():
    gate = Gate()

    @tool
    async def wait() -> None:
        """Wait."""
        await gate.hold()

    async with Runtime(Agent(Priced(tool=("wait", "{}"), times=1), tools=[wait])) as runtime:
        running = asyncio.create_task(runtime.run("Go.", owner="ann"))
        await until(gate.reached.is_set)
        assert (await runtime.usage(owner="ann")).cost == 1
        gate.open()
        await running


@pytest.mark.parametrize("owner", ["ann", None])
async def test_a_lost_process_leaves_nothing_uncounted_or_counted_twice(owner):
    gate = Gate()

    @tool(effect="read")
    async def wait() -> None:
        """Wait."""
        await gate.hold()

    agent = Agent(model := Priced(tool=("wait", "{}"), times=1), tools=[wait])
    await lose_process(agent, gate, "Go.", owner=owner)
    gate.open()
    async with Runtime(agent) as runtime:
        await runtime.run(thread="t")
        assert (await runtime.usage()).cost == model.calls == 2


async def test_usage_outlives_its_thread_and_is_not_added_by_a_fork_or_an_import():
    async with Runtime(Agent(Priced())) as runtime:
        await runtime.run("Go.", thread="t", owner="ann")
        await runtime.fork("t")
        lines = [line async for line in runtime.export("t")]
        await runtime.prune(0)
        assert (await runtime.usage(owner="ann")).cost == 1
        await runtime.import_(lines)
        assert (await runtime.usage(owner="ann")).cost == 1
    async with Runtime(Agent(Priced()), store=":memory:") as other:
        await other.import_(lines)
        await other.delete("t")
        assert (await other.usage(owner="ann")).cost == 1


@pytest.mark.sqlite_only
async def test_periods_are_exact_and_days_are_those_of_utc():
    store = store_with_set_clock()
    async with Runtime(Agent(Priced()), store=store) as runtime:
        for moment in ("2027-01-31T23:59:59", "2027-02-01T00:00:00", "2027-02-02T12:00:00"):
            store.clock.seconds = datetime.fromisoformat(moment + "Z").timestamp()
            await runtime.run("Go.", owner="ann")
        midnight = datetime(2027, 2, 1, tzinfo=UTC)
        assert (await runtime.usage(since=midnight)).cost == 2
        assert (await runtime.usage(until=midnight.timestamp())).cost == 1
        assert costs(await runtime.usage_by("month"), "month") == {("2027-01",): 1, ("2027-02",): 2}
        assert [row.day for row in await runtime.usage_by("day")] == [
            "2027-01-31",
            "2027-02-01",
            "2027-02-02",
        ]


async def test_a_report_can_be_grouped_by_day_and_month_at_once():
    async with Runtime(Agent(Priced())) as runtime:
        await runtime.run("Go.")
        [row] = await runtime.usage_by("month", "day", since=0)
        assert row.day.startswith(row.month)
        with pytest.raises(UsageError, match="cannot be grouped by 'week'"):
            await runtime.usage_by("week")
        with pytest.raises(UsageError, match="is not a time"):
            await runtime.usage(since="yesterday")
