"""What a capability brings, what children get of it, and how a mistake in one is reported."""

import pytest

from stepwell import Agent, Capability, Context, Error, Rule, StreamRule, Toolset, Workflow, tool
from stepwell.errors import UsageError
from stepwell.testing import call
from tests.features.capabilities.helpers import Notes, Spy, hooks, paying
from tests.support.agents import Script, snapshot


class Shelf(Toolset):
    async def tools(self):
        def look() -> str:
            return "seen"

        return [look]


class GuardedShelf(Shelf):
    def before_tool(self, ctx, arguments):
        return Error("Closed.")


async def test_one_object_brings_instructions_tools_and_rules():
    class Bank(Notes):
        instructions = "Never pay."
        tools = (paying([]), Shelf())
        rules = (Rule.deny("pay"),)
        stream_rules = (StreamRule("secret", action="mask"),)

    model = Script([call("pay"), call("look")], "It is secret.")
    result = await Agent(model, instructions="Be brief.", capabilities=[Bank()]).run("Go.")
    assert model.requests[0].system == "Be brief.\n\nNever pay."
    assert [schema.name for schema in model.requests[0].tools] == ["look", "note", "pay"]
    assert model.told == ["The call was denied. A rule forbids it.", "seen"]
    assert "secret" not in result.output


async def test_its_tools_may_depend_on_the_run():
    class ForStaff(Capability):
        def tools(self, ctx):
            return [paying([]), Shelf()] if ctx.deps == "staff" else []

    model = Script("Done.")
    agent = Agent(model, deps=lambda metadata: metadata["role"], capabilities=[ForStaff()])
    for role in ("staff", "guest"):
        await agent.run("Go.", metadata={"role": role})
    assert [len(request.tools) for request in model.requests] == [2, 0]


@pytest.mark.parametrize("argument", ["tools", "capabilities"])
async def test_a_toolset_is_a_capability_in_either_list(argument):
    model = Script(call("look"), "Done.")
    await Agent(model, **{argument: [GuardedShelf()]}).run("Go.")
    assert model.told == ["Closed."]


async def test_a_toolsets_hooks_are_never_dropped_in_silence():
    result = await Agent(Script("Done."), tools=lambda ctx: [GuardedShelf()]).run("Go.")
    assert "Put it in the agent's `capabilities`" in result.error
    with pytest.raises(UsageError, match="Put it in the agent's `capabilities`"):
        Agent(capabilities=[hooks(tools=[GuardedShelf()])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capabilities": [Notes]}, "list of instances"),
        ({"capabilities": Notes()}, "list of instances"),
        ({"tools": [Notes()]}, "Put it in `capabilities`"),
        ({"capabilities": [Notes(), Notes()]}, "Two tools are named 'note'"),
        ({"capabilities": [hooks(after_tool=lambda ctx, result: None)]}, r"takes \(ctx, arguments, result\)"),
        ({"capabilities": [hooks(around_tool=lambda ctx, arguments, call: call())]}, "must be `async def"),
        ({"capabilities": [hooks(inherit=True)]}, "tool_hooks, all, none"),
        ({"capabilities": [hooks(timeout=0)]}, "positive number"),
        ({"capabilities": [hooks(instructions=["a"])]}, "must be text"),
        ({"capabilities": [hooks(tools=paying([]))]}, "Put brackets"),
        ({"capabilities": [hooks(rules=Rule.deny())]}, "must be a list"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(options, message):
    with pytest.raises(UsageError, match=message):
        Agent(**options)


def test_a_misspelt_hook_is_warned_of(caplog):
    class Guard(Capability):
        def before_tool_call(self, ctx, arguments): ...

    Agent(capabilities=[Guard()])
    assert "Guard.before_tool_call is not a hook" in caplog.text


@pytest.mark.parametrize(
    ("inherit", "expected"),
    [
        ("none", []),
        ("tool_hooks", ["call", "around", "result"]),
        ("all", ["input", "request", "reply", "call", "around", "result", "request", "reply", "answer"]),
    ],
)
async def test_inherit_says_which_hooks_a_child_gets(inherit, expected):
    seen = []
    child = Agent(Script(call("pay"), "Paid."), name="child", tools=[paying([])])
    parent = Script(call("child", task="Pay."), "Done.")
    await Agent(parent, subagents=[child], capabilities=[Spy(seen, inherit=inherit)]).run("Go.")
    assert [what for _, what, _ in seen[4:-4]] == expected


async def test_by_default_no_depth_of_delegation_gets_a_call_past_a_check():
    paid, guard = [], hooks(before_tool=lambda ctx, arguments: Error("No.") if ctx.tool == "pay" else None)
    inner = Workflow("inner")
    inner.tool(paying(paid), {})
    child = Agent(
        Script([call("pay"), call("inner", task="x")], "Tried."),
        name="child",
        tools=[paying(paid)],
        subagents=[inner],
    )
    flow = Workflow("flow", capabilities=[guard])
    flow.agent(child, "Pay.")
    assert ((await flow.run()).output, paid) == ("Tried.", [])


async def test_before_tool_is_asked_about_an_agent_node():
    model = Script("Ran.")
    flow = Workflow(
        "flow", capabilities=[hooks(before_tool=lambda ctx, arguments: Error(f"Not {ctx.tool}."))]
    )
    flow.agent(Agent(model, name="child"), "Go.")
    assert "Not child." in (await flow.run()).error
    assert model.requests == []


async def test_what_is_inherited_keeps_its_own_deps_and_works_on_a_copy_of_the_state():
    class Signed(Notes):
        inherit = "all"
        instructions = "Sign your notes."

        @tool(effect="read")
        def whose(self, ctx: Context) -> str:
            return ctx.deps

    model = Script([call("whose"), call("note", text="b")], "Noted.")
    child = Agent(model, name="child", deps=lambda: "the child's")
    parent = Script(call("note", text="a"), call("child", task="Note."), "Done.")
    await Agent(parent, subagents=[child], deps=lambda: "the parent's", capabilities=[Signed()]).run(
        "Go.", thread="t"
    )
    assert (model.requests[0].system, model.told) == ("Sign your notes.", ["the parent's", '["a","b"]'])
    assert (await snapshot("t")).capability_state == {"Signed": {"notes": ["a"]}}


async def test_an_outer_redaction_holds_when_an_inner_wrapper_answers():
    async def redact(ctx, arguments, call):
        return await call(redact=lambda text: text.replace("4111", "*"))

    async def answer(ctx, arguments, call):
        return "card 4111"

    model = Script(call("pay"), "Done.")
    await Agent(model, tools=[paying([])], capabilities=[hooks(around_tool=redact)], around_tool=answer).run(
        "Go."
    )
    assert model.told == ["card *"]
