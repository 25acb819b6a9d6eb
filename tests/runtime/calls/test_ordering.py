"""Which calls of one step run together."""

import asyncio

import pytest

from stepwell import Agent, Context, Limits, RetryableError, tool
from stepwell.events import CallStarted
from stepwell.testing import call
from tests.support.agents import Script, records, until


def tools_of(function):
    return [tool(function, name=effect, effect=effect) for effect in ("read", "idempotent", "write")]


async def test_reads_run_together_and_every_other_call_runs_alone_in_the_models_order():
    running, ended, seen = set(), set(), {}
    partners = {0: 1, 1: 0, 5: 6, 6: 5}

    async def act(number: int):
        seen[number] = set(ended)
        running.add(number)
        await until(lambda: partners.get(number, number) in running)
        await asyncio.sleep(0.01)  # Room for a call that would overtake.
        ended.add(number)

    effects = ["read", "read", "write", "idempotent", "write", "read", "read", "write"]
    model = Script([call(effect, number=number) for number, effect in enumerate(effects)], "Done.")
    await Agent(model, tools=tools_of(act)).run("Go")
    assert seen == {number: set(range(count)) for number, count in enumerate([0, 0, 2, 3, 4, 5, 5, 7])}
    assert not any(result.is_error for result in model.results)


async def test_results_reach_the_model_in_its_own_order_whichever_ends_first():
    ended = []

    async def act(number: int):
        await until(lambda: len(ended) == 2 - number)
        ended.append(number)
        return number

    model = Script([call("read", number=number) for number in range(3)], "Done.")
    await Agent(model, tools=tools_of(act)).run("Go")
    assert (ended, model.told) == ([2, 1, 0], ["0", "1", "2"])
    asked = model.requests[-1].messages[-2].calls
    assert [made.id for made in asked] == [result.call_id for result in model.results]


@pytest.mark.parametrize(("limit", "bound"), [(None, 8), (3, 3), (1, 1)])
async def test_parallel_calls_are_bounded_and_a_free_place_is_filled_at_once(limit, bound):
    entered, released = [], set()

    async def act(number: int):
        entered.append(number)
        await until(lambda: number in released)

    model = Script([call("read", number=number) for number in range(12)], "Done.")
    agent = Agent(model, tools=tools_of(act), limits=Limits(parallel_calls=limit))
    running = asyncio.create_task(agent.run("Go", thread="t"))
    await until(lambda: len(entered) >= bound)
    assert len(await records("t", CallStarted)) == bound
    released.add(bound - 1)
    await until(lambda: len(entered) > bound)
    assert len(await records("t", CallStarted)) == bound + 1
    released.update(range(12))
    assert (await running).output == "Done."
    assert entered == list(range(12))


async def test_nothing_overtakes_a_write_that_waits_to_be_retried():
    order = []

    def act(ctx: Context):
        order.append(ctx.tool)
        return RetryableError("Busy.", 0.05) if order == ["write"] else "ok"

    await Agent(Script([call("write"), call("read")], "Done."), tools=tools_of(act)).run("Go")
    assert order == ["write", "write", "read"]


async def test_a_call_that_fails_does_not_stop_those_after_it():
    def act(number: int):
        return 6 // number

    model = Script([call("write", number=0), call("write", number="x"), call("write", number=2)], "Done.")
    await Agent(model, tools=tools_of(act)).run("Go")
    assert [result.is_error for result in model.results] == [True, True, False]


async def test_calls_beyond_the_most_that_a_turn_may_hold_go_back_to_the_model():
    async def act(number: int):
        return number

    model = Script([call("read", number=number) for number in range(130)], "Done.")
    await Agent(model, tools=tools_of(act)).run("Go")
    assert model.told[:128] == [str(number) for number in range(128)]
    assert ["may hold 128 calls" in text for text in model.told[128:]] == [True, True]
