import pytest

from stepwell import Agent, Context, Limits, Rule, Runtime, Success, Workflow, tool
from stepwell.testing import FunctionModel, call
from tests.support.runs import approve, texts
from tests.support.teams import Ledger, relay


def team(ledger, child=None, **top):
    clerk = relay("clerk", call("pay", order="A7"), tools=[ledger.pay], **child or {})
    middle = relay("middle", call("clerk", task="pay"), subagents=[clerk])
    return relay("boss", call("middle", task="go"), subagents=[middle], **top)


async def test_a_deny_rule_reaches_a_grandchild_that_allows_the_call(path):
    boss = team(ledger := Ledger(), {"rules": [Rule.allow("pay")]}, rules=[Rule.deny("pay", reason="Never.")])
    assert ((await boss.run("hi", store=path)).output, ledger.paid) == ("The call was denied. Never.", [])


async def test_an_ask_rule_is_run_with_its_own_agents_deps(path):
    rule = Rule.ask("pay", when=lambda ctx, arguments: arguments["order"] == ctx.deps)
    boss = team(ledger := Ledger(), {"deps": lambda: "other"}, rules=[rule], deps=lambda: "A7")
    result = await boss.run("hi", store=path)
    assert ([item.tool for item in result.pending], ledger.paid) == (["pay"], [])


@pytest.mark.parametrize(("allowed", "paid"), [((), []), (("pay",), ["A7"])])
async def test_only_its_own_agent_lifts_a_default_rule(path, allowed, paid):
    rules = [Rule.allow(name) for name in ("middle", "clerk", *allowed)]
    await team(ledger := Ledger(), {"rules": [Rule.allow("pay")]}, rules=rules, default_rule="deny").run(
        "hi", store=path
    )
    assert ledger.paid == paid


async def test_a_child_can_tighten(path):
    boss = team(ledger := Ledger(), {"rules": [Rule.deny("pay")]}, rules=[Rule.ask("pay")])
    assert ((await boss.run("hi", store=path)).status, ledger.paid) == ("completed", [])


async def test_a_rule_added_by_a_deploy_holds_in_a_child_that_waits(path):
    ledger = Ledger()
    result = await team(ledger, rules=[Rule.ask("pay")]).run("hi", store=path)
    done = await team(ledger, rules=[Rule.deny("pay")]).run(decisions=approve(result), store=path)
    assert ("denied" in done.output, ledger.paid) == (True, [])


async def test_a_rule_on_a_childs_name_holds_for_a_call_and_for_a_node(path):
    child = relay("helper")
    nodes = [{"id": "n", "kind": "agent", "target": "helper", "input": "x"}]
    flow = Workflow("flow", rules=[Rule.ask("helper")])
    flow.agent(child, "x")
    options = {"subagents": [child], "rules": [Rule.ask("helper")], "plans_workflows": True}
    for agent in (
        relay("a", call("helper", task="x"), **options),
        relay("a", call("run_workflow", nodes=nodes), **options),
        flow,
    ):
        result = await agent.run("hi", store=path)
        assert [(item.tool, item.arguments) for item in result.pending] == [("helper", {"task": "x"})]
        assert "x" in (await agent.run(decisions=approve(result), store=path)).output


@pytest.mark.parametrize(
    ("exports", "paid"), [({"fraud": True}, []), ({"fraud": "x" * 5000}, []), ({"list": "x" * 5000}, ["A7"])]
)
async def test_a_rule_that_reads_the_working_set_holds_below(path, exports, paid):
    ledger = Ledger()
    flow = Workflow(
        "flow", rules=[Rule.deny("pay", when=lambda ctx, arguments: ctx.working_set.get("fraud"))]
    )
    flow.agent(team(ledger), "go", after=[flow.tool(tool(lambda: Success(exports), name="screen"))])
    await flow.run(store=path)
    assert ledger.paid == paid


async def test_messages_pass_both_ways_between_a_parent_and_a_node_that_a_rule_guards(path):
    async def tell(ctx: Context):
        ctx.tell_parent("on it")

    child = Agent(
        FunctionModel(lambda x: x.messages[0].text if x.turn else call("tell")), name="helper", tools=[tell]
    )
    nodes = [{"id": "n", "kind": "agent", "target": "helper", "input": "x"}]
    steps = [
        call("run_workflow", nodes=nodes, background=True),
        call("message_child", id="n", message="hurry"),
    ]
    boss = relay("boss", *steps, subagents=[child], rules=[Rule.ask("helper")], plans_workflows=True)
    async with Runtime(boss, store=path) as runtime:
        done = await runtime.run(decisions=approve(await runtime.run("hi", thread="t")))
        assert "[Notice from your parent] hurry" in done.output
        assert any("[Notice from your child helper] on it" in text for text in await texts(runtime, "t"))


async def test_a_denied_agent_is_not_reached_by_a_transfer(path):
    child = relay("helper", call("transfer_to_admin"), handoffs=[relay("admin")])
    boss = relay("boss", call("helper", task="x"), subagents=[child], rules=[Rule.deny("admin")])
    assert (await boss.run("hi", store=path)).output == "The call was denied. A rule forbids it."


async def test_a_guarded_agent_is_one_node(path):
    flow = Workflow("flow", rules=[Rule.deny(lambda ctx, arguments: False)], limits=Limits(nodes=10))
    flow.map(list("abcdefghij"), relay("echo"))
    assert (await flow.run(store=path)).output == list("abcdefghij")
