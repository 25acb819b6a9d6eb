"""A run's code has its own caller's context variables, and never another's."""

import asyncio
from contextvars import ContextVar

from stepwell import Agent, Runtime, tool
from stepwell.testing import FunctionModel, call
from tests.support.runs import approve, has_status, working
from tests.support.teams import relay

user = ContextVar("user", default="nobody")


def whoami():
    return user.get()


async def reply(request):
    await asyncio.sleep(0.01)
    results = request.messages[-1].results
    return results[0].text if results else call("whoami")


def as_user(name, work):
    async def run():
        user.set(name)
        return await work

    return asyncio.create_task(run())


async def test_requests_that_queue_on_one_thread(path):
    async with Runtime(Agent(FunctionModel(reply), tools=[whoami]), store=path) as runtime:
        asked = [as_user(name, runtime.run("Who?", thread="t")) for name in ("ann", "bob", "cy")]
        assert [result.output for result in await asyncio.gather(*asked)] == ["ann", "bob", "cy"]


async def test_a_submitted_run_behind_a_callers_has_none_of_theirs(path):
    async with Runtime(Agent(FunctionModel(reply), tools=[whoami]), store=path) as runtime:
        first = as_user("ann", runtime.run("Who?", thread="t"))
        await asyncio.sleep(0)
        second = await as_user("bob", runtime.submit("Who?", thread="t"))
        await first
        await runtime.drain()
        assert (await runtime.result(second)).output == "nobody"


async def test_a_child_has_those_of_its_trees_caller(path):
    child = Agent(FunctionModel(reply), name="child", tools=[whoami])
    async with Runtime(relay("desk", call("child", task="Who?"), subagents=[child]), store=path) as runtime:
        asked = [as_user(name, runtime.run("Who?")) for name in ("ann", "bob")]
        assert [result.output for result in await asyncio.gather(*asked)] == ["ann", "bob"]


async def test_a_worker_gives_its_own_to_a_run_whose_caller_has_been_answered(path):
    agent = Agent(FunctionModel(reply), name="desk", tools=[tool(whoami, requires_approval=True)])
    user.set("the worker")
    async with Runtime(agent, store=path) as runtime, working(runtime):
        waiting = await as_user("ann", runtime.run("Who?"))
        await as_user("bob", runtime.submit(decisions=approve(waiting)))
        await has_status(runtime, waiting.run_id, "completed")
        assert (await runtime.result(waiting.run_id)).output == "the worker"
