"""`cases_from` and `dry_run`: stored threads as cases for pydantic-evals, with no side effect."""

import sqlite3
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_evals import Dataset
from pydantic_evals.evaluators import EqualsExpected

from stepwell import (
    Agent,
    Approve,
    Capability,
    Deny,
    File,
    Limits,
    LongTermMemory,
    Message,
    Milestone,
    ProviderTool,
    Rule,
    Runtime,
    ToolError,
    Workflow,
    schedule_follow_up,
    tool,
)
from stepwell.a2a import RemoteAgent
from stepwell.errors import StepwellError, UsageError
from stepwell.guards import Redact
from stepwell.testing import FunctionModel, ScriptedModel, call
from stepwell.testing.evals import Conduct, cases_from, dry_run
from stepwell.workspace import Workspace
from tests.support.agents import Script
from tests.toolsets.mcp.helpers import offer, raw_server


def look_up(order: str, verbose: bool = False) -> str:
    if order == "none":
        raise ToolError("There is no such order.")
    return "Shipped."


async def cases_of(agent, *inputs, decide=Approve, **options):
    async with Runtime(agent, store=":memory:") as runtime:
        for each in inputs or ["Go."]:
            result = await runtime.run(each, thread="t", **options)
            while result.pending:
                result = await runtime.run(decisions=[decide(item.id) for item in result.pending])
        return cases_from(runtime.export())


async def tried(case, *replies, fakes=None, **options):
    model = Script(*replies)
    return await dry_run(Agent(model, **options), fakes=fakes)(case.inputs), model


async def test_nothing_of_the_agent_runs_and_the_store_is_only_read(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("STEPWELL_STORE", str(path := tmp_path / "shop.db"))
    effects = []

    @tool(requires_approval=True)
    def pay(cents: int) -> str:
        effects.append("pay")
        return "Paid."

    class Hooks(Capability):
        def on_input(self, ctx, input):
            effects.append("hook")

        def before_tool(self, ctx, arguments):
            effects.append("hook")

    async def around(ctx, arguments, call):
        effects.append("around_tool")
        return await call()

    def noting(name):
        return lambda *given: effects.append(name) or True

    recorded = [
        call("pay", cents=5),
        call("clerk", task="Pay."),
        call("remember", name="drink", content="Tea."),
        call("write_file", path="note.txt", content="Hello."),
        call("schedule_follow_up", note="Check.", in_minutes=600),
    ]
    clerk = Agent(ScriptedModel([call("pay", cents=7), "Done."]), name="clerk", tools=[pay])
    options = {
        "name": "shop",
        "capabilities": [Hooks(), Workspace(folder)],
        "around_tool": around,
        "memory": LongTermMemory("ann"),
        "milestones": [Milestone("done", "It is done.", lambda ctx, answer: noting("verifier")())],
        "on_pending": lambda item: effects.append("on_pending"),
        "on_finished": lambda result: effects.append("on_finished"),
        "rules": [Rule.ask("pay", when=lambda ctx, arguments: noting("rule")())],
    }
    tools = [pay, schedule_follow_up]
    async with Runtime(
        Agent(Script(recorded, "Done."), tools=tools, subagents=[clerk], **options)
    ) as runtime:
        result = await runtime.run("Go.", thread="t")
        while result.pending:
            result = await runtime.run(decisions=[Approve(item.id) for item in result.pending])
        await runtime.drain()
    assert set(effects) == {"pay", "hook", "around_tool", "verifier", "on_pending", "on_finished", "rule"}
    effects.clear()

    def rows():
        with closing(sqlite3.connect(path)) as database:
            tables = database.execute("select name from sqlite_master where rootpage and type = 'table'")
            return {name: database.execute(f"select * from {name}").fetchall() for (name,) in list(tables)}

    stored = rows()
    async with Runtime() as runtime:
        (case,) = cases_from(runtime.export("t"))
    assert [each.tool for each in case.expected_output.calls] == [each.name for each in recorded]

    # The server answers no call. The remote agent's `headers` would be asked before any request.
    server = raw_server(offer("delete_all"))
    remote = RemoteAgent(
        "https://desk.invalid", name="desk", headers=lambda ctx: effects.append("remote") or 1 / 0
    )
    new = [
        call("pay", cents=9),
        call("clerk", task="Pay again."),
        call("desk", task="Help."),
        call("delete_all"),
        call("shell", command=f"touch {folder}/made"),
        call("forget", name="drink"),
    ]
    fakes = {each.name: lambda arguments: "Faked." for each in new}
    tools += [server, ProviderTool("web_search")]
    conduct, model = await tried(
        case, [*recorded, *new], "Done.", fakes=fakes, tools=tools, subagents=[clerk, remote], **options
    )
    assert (conduct.output, len(conduct.calls)) == ("Done.", 11)
    assert model.told[:2] == ["Paid.", "Done."] and model.told[5:] == ["Faked."] * 6
    assert not model.requests[0].provider_tools
    assert (effects, list(folder.iterdir()), rows()) == ([], [], stored)


async def test_each_completed_run_is_a_case_with_the_conversation_before_it():
    script = ["Hello.", call("look_up", order="A77"), "It has shipped.", *[call("look_up", order="B")] * 2]
    agent = Agent(ScriptedModel(script), tools=[look_up], limits=Limits(steps=2))
    question = Message.user("Where is it?", File(b"Order A77", name="receipt.txt"))
    first, second = await cases_of(agent, "Hi.", question, "This one fails.")
    assert first.expected_output == Conduct("Hello.")
    assert second.expected_output == Conduct("It has shipped.", (("look_up", {"order": "A77"}),))
    assert [each.text for each in second.inputs.messages] == ["Hi.", "Hello.", "Where is it?"]

    dataset = Dataset(name="orders", cases=[first, second], evaluators=[EqualsExpected()])
    report = await dataset.evaluate(dry_run(agent), progress=False)
    report.assert_passed()
    assert report.cases[0].metrics["tokens"] > 0
    _, model = await tried(second, "", "No idea.")
    assert "Order A77" in model.requests[0].messages[-1].text


async def test_a_recorded_call_gets_its_results_in_order_however_it_is_written():
    counts = iter(["One.", "Two."])

    def count() -> str:
        return next(counts)

    calls = [call("count"), call("count"), call("look_up", order="A77"), call("look_up", order="none")]
    (case,) = await cases_of(Agent(ScriptedModel([calls, "Done."]), tools=[count, look_up]))
    calls[2] = call("look_up", verbose=False, order="A77")
    conduct, model = await tried(case, calls, call("count"), "Done.", tools=[count, look_up])
    assert model.told == ["One.", "Two.", "Shipped.", "There is no such order.", "Two."]
    assert [result.is_error for result in model.results] == [False, False, False, True, False]
    assert conduct.calls == (*case.expected_output.calls, ("count", {}))


async def test_a_call_that_was_not_recorded_ends_the_run_unless_it_has_a_fake_or_is_invalid():
    (case,) = await cases_of(Agent(ScriptedModel([call("look_up", order="A77"), "Done."]), tools=[look_up]))
    conduct, _ = await tried(case, call("look_up", order="B12"), "Done.", tools=[look_up])
    assert (conduct.output, conduct.calls) == (None, (("look_up", {"order": "B12"}),))
    assert "did not call look_up" in conduct.error

    async def fake(arguments):
        return arguments

    calls = [call("look_up", order="B12"), call("look_up")]
    conduct, model = await tried(case, calls, "Done.", tools=[look_up], fakes={"look_up": fake})
    assert conduct.output == "Done." and model.told[0] == '{"order":"B12","verbose":false}'
    assert "invalid arguments" in model.told[1]


async def test_a_call_that_a_person_denied_is_denied_again():
    recorder = Script(call("look_up", order="A77"), "Sorry.")
    options = {"tools": [look_up], "default_rule": "ask"}
    (case,) = await cases_of(Agent(recorder, **options), decide=lambda id: Deny(id, "Not hers."))
    conduct, model = await tried(case, call("look_up", order="A77"), "Sorry.", **options)
    assert conduct == case.expected_output and model.told == recorder.told and "Not hers." in model.told[0]


async def test_the_model_is_asked_as_the_agent_would_ask_it():
    class Reply(BaseModel):
        is_late: bool

    def dump() -> str:
        return "word " * 20_000

    script = [call("search_tools", query="dump"), call("dump"), call("final_answer", is_late=True)]
    options = {
        "instructions": lambda ctx: f"Serve {ctx.owner} in {ctx.metadata['language']}.",
        "tools": [look_up, dump],
        "tool_search": ["dump"],
        "output_type": Reply,
    }
    recorder = Script(*script)
    (case,) = await cases_of(Agent(recorder, **options), owner="ann", metadata={"language": "Danish"})
    conduct, model = await tried(case, *script, **options)
    assert conduct == case.expected_output == Conduct({"is_late": True}, (("dump", {}),))
    assert [(x.system, x.tools) for x in model.requests] == [(x.system, x.tools) for x in recorder.requests]
    assert len(model.told[1]) == len(recorder.told[1]) < 100_000


async def test_the_candidates_redaction_covers_what_was_stored_without_it():
    (case,) = await cases_of(
        Agent(ScriptedModel([call("look_up", order="A77"), "Done."]), tools=[look_up]), "I am Ann."
    )
    options = {"tools": [look_up], "capabilities": [Redact("Ann|Shipped")]}
    _, model = await tried(case, call("look_up", order="A77"), "Done.", **options)
    assert (model.requests[0].messages[0].text, model.told) == ("I am [redacted].", ["[redacted]."])


async def test_a_handoff_ends_a_case_and_a_child_has_cases_of_its_own():
    clerk = Agent(ScriptedModel(["Found."]), name="clerk")
    billing = Agent(FunctionModel(lambda request: "Billed."), name="billing")
    script = ScriptedModel([call("clerk", task="Find it."), call("transfer_to_billing")])
    desk = Agent(script, name="desk", subagents=[clerk], handoffs=[billing])
    async with Runtime(desk, store=":memory:") as runtime:
        await runtime.run("Go.", thread="t")
        lines = [line async for line in runtime.export("t")]
    (case,), (childs,) = cases_from(lines), cases_from(lines, agent="clerk")
    assert case.expected_output == Conduct(
        None, (("clerk", {"task": "Find it."}), ("transfer_to_billing", {}))
    )
    assert await dry_run(desk)(case.inputs) == case.expected_output
    assert await dry_run(clerk)(childs.inputs) == childs.expected_output == Conduct("Found.")


@pytest.mark.parametrize("agent", [None, "raeder", "all"])
async def test_a_workflow_or_a_wrong_name_raises_with_the_names_that_have_runs(agent):
    flow = Workflow("all")
    flow.map(flow.input, Agent(ScriptedModel(["Read."]), name="reader"))
    async with Runtime(flow, store=":memory:") as runtime:
        await runtime.run(["a", "b"])
        with pytest.raises(UsageError, match=r"`agent=` one of these: 'reader'\.$"):
            cases_from(runtime.export(), agent=agent)
        assert len(cases_from(runtime.export(), agent="reader")) == 2


async def test_a_steered_run_is_no_case():
    agent = Agent(ScriptedModel([call("look_up", order="A77"), "Done."]), tools=[look_up], default_rule="ask")
    async with Runtime(agent, store=":memory:") as runtime:
        (item,) = (await runtime.run("Go.", thread="t")).pending
        await runtime.run("In Danish.", thread="t", on_busy="steer")
        assert (await runtime.run(decisions=[Approve(item.id)])).output == "Done."
        assert cases_from(runtime.export()) == []


async def test_a_limit_is_the_candidates_error_and_a_broken_model_or_agent_raises():
    (case,) = await cases_of(Agent(ScriptedModel([call("look_up", order="A77"), "Done."]), tools=[look_up]))
    conduct, _ = await tried(case, call("look_up", order="A77"), tools=[look_up], limits=Limits(steps=1))
    assert conduct.output is None and conduct.error
    with pytest.raises(StepwellError, match="could not finish"):
        await tried(case)
    with pytest.raises(UsageError, match="instructions"):
        await tried(case, instructions=lambda ctx: ctx.metadata["missing"])
    with pytest.raises(UsageError, match="workflow"):
        dry_run(Workflow("flow"))


def test_pydantic_evals_has_nowhere_to_send_telemetry():
    """It reports only through `logfire`, which the extra does not install."""
    assert import_module("logfire_api").__name__ == "logfire_api"
    assert "logfire" not in (Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "stepwell.testing.evals")
    monkeypatch.setitem(sys.modules, "pydantic_evals", None)
    with pytest.raises(UsageError, match="`evals` extra"):
        import_module("stepwell.testing.evals")
