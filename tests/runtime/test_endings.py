"""A run that a developer must look into logs one warning, and any other logs none."""

from stepwell import Agent, Limits, Runtime, ToolError, Workflow
from stepwell.models import ModelError, ModelFault
from stepwell.testing import FunctionModel, ScriptedModel, call


def broken(request):
    raise ModelError(ModelFault("fatal", "The key\nis wrong."))


def pay(order: str) -> None:
    raise ToolError("The bank is shut.") if order == "refused" else ConnectionError("It was cut off.")


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


async def test_a_budget_of_cost_with_no_price_is_logged_once(caplog):
    async with Runtime(Agent(ScriptedModel(["Hi."])), store=":memory:") as runtime:
        await runtime.set_budget("ann", Limits(cost=1))
        result = await runtime.run("Hi.", thread="t", owner="ann")
        await runtime.run(thread="t")
    assert warnings(caplog) == [f"Thread 't': run {result.run_id} failed (agent_error): {result.error}"]


async def test_a_child_that_fails_is_logged_on_one_line_though_its_parent_completes(caplog):
    clerk = Agent(FunctionModel(broken), name="clerk")
    desk = Agent(ScriptedModel([call("clerk", task="Go."), "Done."]), name="desk", subagents=[clerk])
    assert (await desk.run("Go.", store=":memory:")).output == "Done."
    (warning,) = warnings(caplog)
    assert "(model_error)" in warning and "The key is wrong." in warning


async def test_failed_items_are_logged_once_for_the_whole_workflow(caplog):
    inner, outer = Workflow("inner"), Workflow("outer")
    inner.tool(pay, {"order": inner.input})
    outer.map(outer.input, inner)
    await outer.run(["refused", "refused"], thread="t", store=":memory:")
    (warning,) = warnings(caplog)
    assert warning.startswith("Thread 't'") and "The bank is shut." in warning


async def test_a_run_that_completes_with_an_unknown_call_is_logged(caplog):
    agent = Agent(ScriptedModel([call("pay", order="A77"), "Done."]), tools=[pay])
    assert (await agent.run("Go.", store=":memory:")).unknown_calls
    (warning,) = warnings(caplog)
    assert "calls of pay may or may not have acted" in warning


async def test_a_limit_and_an_answer_are_not_logged(caplog):
    agent = Agent(ScriptedModel([call("pay", order="refused"), "Done."]), tools=[pay])
    assert (await agent.run("Go.", limits=Limits(steps=1), store=":memory:")).reason == "step_limit"
    assert (await agent.run("Go.", store=":memory:")).output == "Done."
    assert not warnings(caplog)
