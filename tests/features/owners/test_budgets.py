import asyncio

import pytest

from stepwell import Agent, Capability, Limits, ModelSettings, Runtime, Workflow, tool
from stepwell.errors import UsageError
from stepwell.guards import Guard
from stepwell.models import ModelError
from tests.support.agents import Script, promptly, store_with_set_clock, until
from tests.support.spending import Priced

pytestmark = pytest.mark.each_store


@tool(effect="read")
async def look(n: int) -> str:
    """Look."""
    return f"seen {n}"


def looking(times, **options):
    return Priced(tool=("look", '{"n": TURN}'), times=times, **options)


@pytest.mark.parametrize("limits", [Limits(cost=2.5), Limits(tokens=2500)])
@pytest.mark.parametrize("window", [None, 8000])
async def test_parallel_runs_in_two_runtimes_pass_a_budget_by_at_most_one_call(limits, window):
    agent = Agent(model := Priced(seconds=0.01, window=window))
    async with Runtime(agent) as one, Runtime(agent) as other:
        await one.set_budget("ann", limits, per="day")
        runs = [runtime.run("Go.", owner="ann") for runtime in (one, other) * 5]
        results = await promptly(asyncio.gather(*runs))
        assert sorted(result.reason for result in results) == ["answer"] * 3 + ["budget_limit"] * 7
        assert (await one.usage(owner="ann")).cost == (await one.budget("ann")).spent_cost == model.calls == 3
        assert (await one.run("Go.", owner="bob")).status == (await one.run("Go.")).status == "completed"


async def test_calls_run_side_by_side_while_the_budget_has_room():
    class Together(Priced):
        async def respond(self, request, on_text):
            self.arrived = getattr(self, "arrived", 0) + 1
            await until(lambda: self.arrived == 5)
            return await super().respond(request, on_text)

    async with Runtime(Agent(Together(), settings=ModelSettings(max_tokens=100))) as runtime:
        await runtime.set_budget("ann", Limits(cost=20))
        results = await asyncio.gather(*(runtime.run("Go.", owner="ann") for _ in range(5)))
    assert {result.status for result in results} == {"completed"}


async def test_a_run_that_meets_it_says_why_and_can_be_continued():
    async with Runtime(Agent(model := looking(3), tools=[look])) as runtime:
        await runtime.set_budget("ann", Limits(cost=2), per="month")
        stopped = await runtime.run("Go.", owner="ann")
        assert (stopped.status, stopped.reason, stopped.usage.cost) == ("failed", "budget_limit", 2)
        assert stopped.error.startswith(
            "'ann' has used up their budget of 2 US dollars a month. Raise it, or wait"
        )
        again = await runtime.run(continue_run_id=stopped.run_id)
        assert again.reason == "budget_limit"
        await runtime.set_budget("ann", Limits(cost=10), per="month")
        assert (await runtime.run(continue_run_id=again.run_id)).output == "Done."
        assert model.calls == (await runtime.budget("ann")).spent_cost == 4
        assert await runtime.verify() == []


async def test_the_default_holds_for_each_owner_without_their_own_and_counts_what_they_spent_before():
    async with Runtime(Agent(Priced())) as runtime:

        async def reason(owner):
            return (await runtime.run("Go.", owner=owner)).reason

        await reason("ann")
        await runtime.set_budget(None, Limits(cost=1))
        await runtime.set_budget("cy", Limits(tokens=2000))
        assert [await reason(x) for x in ("ann", "bob", "bob", "cy", "cy", "cy", None, None)] == [
            *(
                "budget_limit",
                "answer",
                "budget_limit",
                "answer",
                "answer",
                "budget_limit",
                "answer",
                "answer",
            )
        ]
        assert [budget.owner for budget in await runtime.budgets()] == [None, "cy"]
        await runtime.set_budget(None, None)
        assert (await reason("ann"), await runtime.budget("ann")) == ("answer", None)
        await runtime.set_budget("ann", Limits(cost=2))
        assert await reason("ann") == "budget_limit"


@pytest.mark.sqlite_only
async def test_a_new_day_brings_a_new_allowance():
    store = store_with_set_clock()
    async with Runtime(Agent(Priced()), store=store) as runtime:
        await runtime.set_budget("ann", Limits(cost=1), per="day")
        await runtime.run("Go.", owner="ann")
        store.clock.seconds = (await runtime.budget("ann")).resets_at - 1
        stopped = await runtime.run("Go.", owner="ann")
        store.clock.seconds += 1
        assert stopped.reason == "budget_limit"
        assert (await runtime.run(continue_run_id=stopped.run_id)).status == "completed"
        store.clock.seconds -= 5  # Another machine's clock is a little behind.
        assert (await runtime.budget("ann")).spent_cost == 1
        assert (await runtime.run("Go.", owner="ann")).reason == "budget_limit"
        store.clock.seconds += 5
        assert (await runtime.run("Go.", owner="ann")).reason == "budget_limit"


@pytest.mark.sqlite_only
async def test_an_owner_who_goes_back_to_a_longer_default_is_charged_for_all_of_its_period():
    store = store_with_set_clock()
    async with Runtime(Agent(Priced()), store=store) as runtime:
        await runtime.set_budget(None, Limits(cost=3), per="month")
        await runtime.set_budget("ann", Limits(cost=1), per="day")
        for _ in range(3):
            store.clock.seconds += 86_400
            await runtime.run("Go.", owner="ann")
        await runtime.set_budget("ann", None)
        assert (await runtime.budget("ann")).spent_cost == 3
        assert (await runtime.run("Go.", owner="ann")).reason == "budget_limit"


async def test_a_model_with_no_price_is_not_called_under_a_budget_of_cost():
    async with Runtime(Agent(model := Script("Hello."))) as runtime:
        await runtime.set_budget("ann", Limits(cost=1))
        failed = await runtime.run("Go.", owner="ann")
        assert (failed.reason, model.requests) == ("agent_error", [])
        assert "is not known" in failed.error
        await runtime.set_budget("ann", Limits(tokens=1000))
        assert (await runtime.run(continue_run_id=failed.run_id)).output == "Hello."


async def test_a_child_that_meets_it_stops_its_workflow_which_goes_on_from_there():
    worker = Agent(model := Priced(), name="worker")
    flow = Workflow("flow")
    first = flow.agent(worker, "One.", name="first")
    flow.agent(worker, "Two.", name="second", after=[first], partial=True)
    async with Runtime(flow) as runtime:
        await runtime.set_budget("ann", Limits(cost=1))
        stopped = await runtime.run({}, owner="ann")
        assert (stopped.reason, "used up their budget" in stopped.error) == ("budget_limit", True)
        await runtime.set_budget("ann", Limits(cost=5))
        assert (await runtime.run(continue_run_id=stopped.run_id)).status == "completed"
    assert model.calls == 2


async def test_a_hook_that_asks_a_model_is_held_to_it():
    class Checked(Capability):
        async def on_input(self, ctx, text):
            for _ in range(3):
                await ctx.ask_model("Is this fine?")

    async with Runtime(Agent(model := Priced(), capabilities=[Checked()])) as runtime:
        await runtime.set_budget("ann", Limits(cost=2))
        stopped = await promptly(runtime.run("Go.", owner="ann"))
        assert (stopped.reason, stopped.usage.cost, model.calls) == ("budget_limit", 2, 2)


@pytest.mark.parametrize(("effect", "advice"), [("read", "Make the call again"), ("write", "Do not repeat")])
@pytest.mark.sqlite_only
async def test_the_model_is_told_what_to_do_about_a_result_that_there_was_no_budget_to_check(effect, advice):
    @tool(effect=effect)
    async def fetch() -> str:
        """Fetch."""
        return "unchecked"

    guard = Guard("It is harmless.", on="tool_result", model=Priced("judge", says="PASS"))
    async with Runtime(
        Agent(Priced(tool=("fetch", "{}"), times=1), tools=[fetch], capabilities=[guard])
    ) as runtime:
        await runtime.set_budget("ann", Limits(cost=1))
        assert (await runtime.run("Go.", thread="t", owner="ann")).reason == "budget_limit"
        [result] = (await runtime.snapshot("t")).messages[-1].results
    assert f"withheld. The budget ran out before it could be checked. {advice}" in result.text


async def test_a_cancelled_call_is_charged_and_holds_nobody_up():
    async with Runtime(
        [Agent(slow := Priced(seconds=60), name="slow"), Agent(Priced(), name="quick")]
    ) as runtime:
        await runtime.set_budget("ann", Limits(cost=5))
        running = asyncio.create_task(runtime.run("Go.", thread="t", owner="ann"))
        await until(lambda: slow.calls)
        waiting = asyncio.create_task(runtime.run("Go.", agent="quick", owner="ann"))
        await runtime.cancel("t")
        assert ((await running).status, (await promptly(waiting)).status) == ("cancelled", "completed")
        assert 1 < (await runtime.budget("ann")).spent_cost < 2


async def test_a_call_that_the_provider_turned_down_is_free():
    class Refusing(Priced):
        async def respond(self, request, on_text):
            raise ModelError("fatal", "No.")

    async with Runtime(Agent(Refusing())) as runtime:
        await runtime.set_budget("ann", Limits(cost=5))
        for _ in range(2):
            assert (await promptly(runtime.run("Go.", owner="ann"))).reason == "model_error"
        assert (await runtime.budget("ann")).spent_cost == 0


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"limits": Limits(steps=3)}, "A budget is"),
        ({"limits": Limits()}, "A budget is"),
        ({"limits": 3}, "A budget is"),
        ({"limits": Limits(cost=1), "per": "week"}, "is not a period"),
    ],
)
@pytest.mark.sqlite_only
async def test_a_budget_that_would_mean_nothing_is_refused(arguments, problem):
    async with Runtime() as runtime:
        with pytest.raises(UsageError, match=problem):
            await runtime.set_budget("ann", **arguments)
