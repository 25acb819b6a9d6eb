"""`Limits(seconds=)` also ends work that hangs."""

import asyncio

import pytest

from stepwell import Agent, Limits, Milestone, Verifier, Workflow, tool
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.agents import promptly

BRIEF = Limits(seconds=0.1)


async def hang(*_):
    await asyncio.Future()


async def look():
    await hang()


async def verify(ctx, answer):
    await hang()


def with_verifier(verifier):
    return Agent(ScriptedModel(["Fixed."]), milestones=[Milestone("fix", "Tests pass.", verifier)])


def with_a_node():
    flow = Workflow("flow")
    flow.tool(tool(look, effect="read"))
    return flow


def with_a_child():
    child = Agent(FunctionModel(hang), name="child")
    return Agent(ScriptedModel([call("child", task="Go."), "Done."]), subagents=[child])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Agent(FunctionModel(hang)),
        lambda: Agent(ScriptedModel([call("look")]), tools=[tool(look, effect="read")]),
        lambda: with_verifier(Verifier.model(FunctionModel(hang, "judge"))),
        lambda: with_verifier(Verifier.function(verify)),
        with_a_node,
        with_a_child,
    ],
    ids=["model", "tool", "judge", "verifier", "node", "child"],
)
async def test_what_hangs_is_cut_off(make):
    result = await promptly(make().run("Go.", limits=BRIEF))
    assert (result.reason, result.unknown_calls) == ("time_limit", ())


async def test_a_write_that_hangs_is_cut_off_as_unknown():
    result = await promptly(Agent(ScriptedModel([call("look")]), tools=[look]).run("Go.", limits=BRIEF))
    assert (result.reason, [x.tool for x in result.unknown_calls]) == ("time_limit", ["look"])


async def test_a_write_that_overruns_a_little_keeps_its_result():
    async def pay():
        await asyncio.sleep(0.6)
        return "paid"

    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay])
    result = await agent.run("Go.", limits=Limits(seconds=0.5))
    assert (result.reason, result.unknown_calls) == ("time_limit", ())
    assert (await agent.run(continue_run_id=result.run_id, limits=Limits(seconds=60))).output == "Paid."


async def test_the_time_of_a_judges_calls_adds_up():
    async def slowly(request):
        await asyncio.sleep(0.06)
        return "FAIL"

    milestone = Milestone("fix", "Tests pass.", Verifier.model(FunctionModel(slowly, "judge")), attempts=8)
    agent = Agent(FunctionModel(lambda request: f"Try {request.turn}."), milestones=[milestone])
    assert (await agent.run("Fix it.", limits=BRIEF)).reason == "time_limit"
