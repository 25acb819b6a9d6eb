"""`instructions`, `model` and `tools` as functions of the context."""

import itertools
import threading

import pytest

from stepwell import Agent, Approve, Context, Runtime, Success, tool
from stepwell.models import ChatCompletionsModel
from stepwell.testing import call
from tests.support.agents import Script
from tests.support.model_server import API_KEY, ModelServer


def look():
    return "nothing"


@tool(requires_approval=True)
def pay():
    return "Paid."


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_function_is_called_once_for_a_run_of_many_steps(is_async):
    model, asked = Script(call("look"), call("look"), "Done."), []

    def giving(value):
        def plain(ctx: Context):
            asked.append((ctx.metadata["plan"], threading.current_thread() is threading.main_thread()))
            return value

        async def awaited(ctx: Context):
            return plain(ctx)

        return awaited if is_async else plain

    agent = Agent(giving(model), instructions=giving("Be brief."), tools=giving([look]))
    assert (await agent.run("Go", metadata={"plan": "gold"})).output == "Done."
    assert asked == [("gold", is_async)] * 3
    assert (model.requests[-1].system, model.told) == ("Be brief.", ["nothing"] * 2)


async def test_instructions_are_kept_through_a_wait_and_made_anew_for_the_next_run():
    count, model = itertools.count(1), Script(call("pay"), "Done.", "Hello.")
    agent = Agent(model, tools=[pay], instructions=lambda ctx: f"Version {next(count)}")
    waiting = await agent.run("Pay", thread="t")
    await agent.run(decisions=[Approve(waiting.pending[0].id)])
    await agent.run("Hi", thread="t")
    assert [request.system for request in model.requests] == ["Version 1", "Version 1", "Version 2"]


async def test_the_next_runs_instructions_see_the_working_set():
    model = Script(call("save"), "Saved.", "Hello.")
    save = tool(lambda: Success({"name": "Ada"}), name="save")
    agent = Agent(model, tools=[save], instructions=lambda ctx: ctx.working_set.get("name", "nobody"))
    await agent.run("I am Ada", thread="t")
    await agent.run("Hi", thread="t")
    assert [request.system for request in model.requests] == ["nobody", "nobody", "Ada"]


async def test_a_run_can_call_only_the_tools_that_it_was_given():
    model = Script(call("look"), "Done.")
    agent = Agent(model, tools=lambda ctx: [look] if ctx.metadata["trusted"] else [])
    await agent.run("Go", metadata={"trusted": True})
    assert model.told == ["nothing"]
    await agent.run("Go", metadata={"trusted": False})
    assert "no tool named 'look'" in model.told[0]


@pytest.mark.sqlite_only
async def test_a_tenants_key_is_used_and_never_stored(tmp_path):
    with ModelServer("Hello.") as server:
        agent = Agent(
            lambda ctx: ChatCompletionsModel("small", base_url=server.url, api_key=ctx.deps),
            deps=lambda: API_KEY,
        )
        assert (await agent.run("Hi", store=tmp_path / "store.db")).output == "Hello."
    assert server.requests[0].headers["authorization"] == f"Bearer {API_KEY}"
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*") if path.is_file())
    assert (b"Hello." in stored, API_KEY.encode() in stored) == (True, False)


async def test_no_model_means_the_one_in_the_environment(monkeypatch):
    with ModelServer("Hello.") as server:
        for name, value in {**server.environment, "STEPWELL_MODEL": "openai:chosen"}.items():
            monkeypatch.setenv(name, value)
        assert (await Agent().run("Hi")).output == "Hello."
    assert server.requests[0].json["model"] == "chosen"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"instructions": lambda ctx: ctx.metadata["plan"]},
            "`instructions` function raised KeyError: 'plan'",
        ),
        ({"instructions": lambda ctx: None}, "must return text"),
        ({"tools": lambda ctx: look}, "must be a list"),
        ({"tools": lambda ctx: [look, look]}, "Two tools are named"),
        ({"model": lambda ctx: "gpt"}, "not a model spec"),
    ],
)
async def test_a_function_that_fails_fails_the_run_and_loses_no_message(options, words):
    model = Script("Hello.")
    failed = await Agent(**{"model": model, **options}).run("Hi")
    assert (failed.status, failed.reason) == ("failed", "agent_error")
    assert words in failed.error
    assert (await Agent(model).run(continue_run_id=failed.run_id)).output == "Hello."
    assert model.requests[0].messages[0].text == "Hi"


async def test_a_function_that_fails_on_resuming_does_not_throw_the_approval_away():
    available, model = {"tools": [pay]}, Script(call("pay"), "Done.")
    agent = Agent(model, tools=lambda ctx: available["tools"])
    waiting = await agent.run("Pay", thread="t")
    available.clear()
    stalled = await agent.run(decisions=[Approve(waiting.pending[0].id)])
    assert (stalled.status, stalled.pending, "KeyError" in stalled.error) == ("waiting", (), True)
    available["tools"] = [pay]
    assert (await agent.run(thread="t")).output == "Done."
    assert model.told == ["Paid."]


async def test_a_tool_that_is_taken_away_while_its_approval_waits_does_not_run_in_a_warm_runtime():
    granted, model = [pay], Script(call("pay"), "Done.")
    async with Runtime(Agent(model, tools=lambda ctx: list(granted))) as runtime:
        (item,) = (await runtime.run("Pay.")).pending
        granted.clear()
        await runtime.run(decisions=[Approve(item.id)])
    assert "there is no tool named 'pay'" in model.told[0]


async def test_a_thread_takes_up_a_new_order_of_a_tools_parameters():
    def before(verdict: str = "", reasons: str = ""): ...
    def after(reasons: str = "", verdict: str = ""): ...

    model = Script("One.", "Two.")
    for function in (before, after):
        await Agent(model, tools=[tool(function, name="judge")]).run("Go.", thread="t")
    assert list(model.requests[-1].tools[0].parameters["properties"]) == ["reasons", "verdict"]
