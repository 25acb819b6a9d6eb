"""A capability's state belongs to its thread, and changes only with a recorded result."""

import subprocess
import sys

import pytest

from stepwell import Agent, Capability, Context, Error, Rule, Runtime, Workflow, tool
from stepwell.kernel.records import Compacted
from stepwell.testing import call
from tests.features.capabilities.helpers import Notes, example, hooks
from tests.support.agents import Script, records, snapshot
from tests.support.windows import Windowed, agent_on, chatter, fetch, said


@pytest.mark.each_store
async def test_it_lasts_through_runs_and_forks_and_is_not_shared_between_threads():
    model = Script(call("note", text="a"), "One.", call("note", text="b"), "Two.")
    async with Runtime(Agent(model, capabilities=[Notes()])) as runtime:
        await runtime.run("Go.", thread="t")
        fork = await runtime.fork("t")
        await runtime.run("Go on.", thread=fork)
        await runtime.run("Go.", thread="other")
        states = [(await runtime.snapshot(x)).capability_state for x in ("t", fork, "other")]
    assert [state["Notes"]["notes"] for state in states] == [["a"], ["a", "b"], ["a"]]


class Keeper(Capability):
    def __init__(self, change):
        self.change = change

    @tool(effect="idempotent")
    def keep(self, ctx: Context):
        return self.change(self.state(ctx))


async def kept_by(change, **options):
    model = Script(call("keep"), "Done.")
    await Agent(model, capabilities=[Keeper(change)], **options).run("Go.", thread="t")
    return (await snapshot("t")).capability_state.get("Keeper", {}), model.told[0]


async def test_a_call_that_fails_changes_nothing():
    assert await kept_by(lambda state: state.update(a=1) or Error("No.")) == ({}, "No.")


@pytest.mark.parametrize(
    ("value", "cause"), [(object(), "object"), ("x" * 1_000_000, "limit is 1,000,000")], ids=["type", "size"]
)
async def test_a_value_that_cannot_be_stored_is_refused_with_its_cause(value, cause):
    state, told = await kept_by(lambda state: state.update(a=value))
    assert state == {}
    assert "the state of Keeper cannot be stored" in told
    assert cause in told


async def test_a_key_that_is_put_back_goes_to_the_end():
    await kept_by(lambda state: state.update(a=1, b=2))
    agent = Agent(
        Script("", "", call("keep"), "Done."), capabilities=[Keeper(lambda x: x.update(a=x.pop("a")))]
    )
    await agent.run("Again.", thread="t")
    assert list((await snapshot("t")).capability_state["Keeper"]) == ["b", "a"]


async def test_redaction_reaches_the_state():
    async def redact(ctx, arguments, call):
        return await call(redact=lambda text: text.replace("4111", "*"))

    state, _ = await kept_by(lambda state: state.update(card="4111"), around_tool=redact)
    assert state == {"card": "*"}


async def test_rules_and_instructions_read_it_and_cannot_change_it():
    notes, model = Notes(), Script(call("note", text="a"), call("note", text="b"), "One.", "Two.")
    notes.rules = [Rule.deny("note", when=lambda ctx, _: "notes" in notes.state(ctx), reason="Only one.")]
    notes.instructions = lambda ctx: f"Notes: {notes.state(ctx).get('notes')}"
    agent = Agent(model, instructions="Be brief.", capabilities=[notes])
    await agent.run("Go.", thread="t")
    await agent.run("Go on.", thread="t")
    assert model.told == ['["a"]', "The call was denied. Only one."]
    assert [x.system for x in model.requests[2:]] == ["Be brief.\n\nNotes: None", "Be brief.\n\nNotes: ['a']"]
    notes.instructions = lambda ctx: notes.state(ctx).update(a=1)
    assert "read-only" in (await agent.run("Go.")).error


async def test_two_capabilities_never_share_a_state_by_accident():
    def using(name):
        made = hooks(name=name, on_input=lambda ctx, text: made.state(ctx).update(text=text))
        return made

    assert (
        "Give each a `name`"
        in (await Agent(Script("A."), capabilities=[using(""), using("")]).run("Go.")).error
    )
    assert (await Agent(Script("A."), capabilities=[using("a"), using("b")]).run("Go.")).output == "A."


async def test_a_capability_that_was_not_attached_has_no_state():
    model = Script(call("note", text="a"), "Done.")
    await Agent(model, tools=[tool(Notes().note, effect="read")]).run("Go.")
    assert "Put it in the agent's `capabilities`" in model.told[0]


def test_a_tool_can_be_tried_with_a_plain_context():
    notes, ctx = Notes(), Context()
    assert [list(notes.note(ctx, text)) for text in "ab"] == [["a"], ["a", "b"]]


async def test_the_tool_nodes_of_a_workflow_share_its_state():
    notes = Notes()
    flow = Workflow("flow", capabilities=[notes])
    flow.tool("note", {"text": "b"}, after=flow.tool(notes.note, {"text": "a"}))
    assert (await flow.run(thread="t")).output == ["a", "b"]
    assert (await snapshot("t")).capability_state == {"Notes": {"notes": ["a", "b"]}}


async def test_so_do_those_that_a_model_plans():
    nodes = [{"id": "x", "kind": "tool", "target": "note", "input": {"text": "b"}}]
    model = Script(call("note", text="a"), call("run_workflow", nodes=nodes), call("note", text="c"), "Done.")
    await Agent(model, plans_workflows=True, capabilities=[Notes()]).run("Go.")
    assert model.told[-1] == '["a","b","c"]'


IMPORTS = "from stepwell import Agent, Capability, Context, tool\n"


async def test_the_manuals_todo_list_is_shown_again_after_a_compaction():
    exec(IMPORTS + example("Todos"), names := {})
    model = Windowed(call("add_todo", item="count the crates"), *chatter(30), "Done.")
    agent = agent_on(model, 2000, tools=[fetch], capabilities=[names["Todos"]()])
    assert (await agent.run("Go.", thread="t")).output == "Done."
    assert await records("t", Compacted)
    assert "[Notice from Todos]" in said(model.turns[-1])
    assert all("Still to do: count the crates." in said(request) for request in model.turns[1:])


KILLED = """
import os, signal, sys
from stepwell.testing import ScriptedModel, call

async def die(ctx, arguments, call):
    result = await call()
    if arguments["item"] == "ship" and ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return result

script = [call("add_todo", item=item) for item in ("pack", "ship", "bill")] + ["Planned."]
agent = Agent(ScriptedModel(script), capabilities=[Todos()], around_tool=die)
agent.run_sync(*sys.argv[1:], thread="t")
"""


async def test_the_manuals_todo_list_survives_a_kill():
    command = [sys.executable, "-c", IMPORTS + example("Todos") + KILLED]
    assert [subprocess.run(command + given).returncode for given in (["Plan."], [])] == [-9, 0]
    assert (await snapshot("t")).capability_state == {"Todos": {"open": ["pack", "ship", "bill"]}}
