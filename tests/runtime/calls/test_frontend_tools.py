"""Tools that the client runs: the run waits for the `Answer`."""

import pytest

from stepwell import Agent, Answer, Approve, Deny, Rule, Runtime, ToolSchema
from stepwell.errors import UsageError
from stepwell.kernel.format.model import TOOL_NAME
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.runs import Shop, approve

LOCATE = ToolSchema("locate", "Where the user is.", {"type": "object", "properties": {"exact": {}}})


@pytest.fixture
async def runtime(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        yield runtime
        assert await runtime.verify() == []


async def test_the_client_gets_the_arguments_and_answers_after_a_restart(tmp_path):
    def agent():
        return Agent(ScriptedModel([call("locate", exact=True), "In Oslo."]))

    store = tmp_path / "store.db"
    (item,) = (await agent().run("Where?", thread="t", frontend_tools=[LOCATE], store=store)).pending
    assert (item.kind, item.tool, item.arguments) == ("frontend_tool", "locate", {"exact": True})
    assert (await agent().run(decisions=[Answer(item.id, "Oslo")], store=store)).output == "In Oslo."


async def test_the_model_sees_the_schema_for_the_whole_run_and_no_longer(runtime, shop):
    (item,) = (await runtime.run("locate", thread="t", frontend_tools=[LOCATE])).pending
    assert (await runtime.run(decisions=[Answer(item.id, {"city": "Oslo"})])).output == 're: {"city":"Oslo"}'
    await runtime.run("hello", thread="t")
    assert [LOCATE in request.tools for request in shop.requests] == [True, True, False]


async def test_calls_of_one_step_are_asked_together_and_answered_in_any_order(runtime):
    first, second = (await runtime.run("locate locate", frontend_tools=[LOCATE])).pending
    assert (await runtime.run(decisions=[Answer(second.id, "two")])).pending == (first,)
    assert (await runtime.run(decisions=[Answer(first.id, "one")])).output == "re: one, two"


async def test_a_write_after_a_frontend_call_waits_for_it(runtime, shop):
    (item,) = (await runtime.run("locate pay", frontend_tools=[LOCATE])).pending
    assert shop.effects == []
    assert (await runtime.run(decisions=[Answer(item.id, "Oslo")])).output == "re: Oslo, paid"


async def test_the_client_may_refuse_but_not_approve(runtime):
    (item,) = (await runtime.run("locate", frontend_tools=[LOCATE])).pending
    with pytest.raises(UsageError, match="Answer or Deny"):
        await runtime.run(decisions=[Approve(item.id)])
    assert "No signal." in (await runtime.run(decisions=[Deny(item.id, "No signal.")])).output


async def test_rules_apply_before_the_client_is_asked():
    async with Runtime(Shop(rules=[Rule.ask("locate")]).agent, store=":memory:") as runtime:
        gated = await runtime.run("locate", frontend_tools=[LOCATE])
        asked = await runtime.run(decisions=approve(gated))
    assert [item.kind for item in gated.pending + asked.pending] == ["approval", "frontend_tool"]


async def test_a_frontend_tool_may_not_shadow_a_server_tool(runtime):
    with pytest.raises(UsageError, match="'pay' would shadow"):
        await runtime.run("pay", frontend_tools=[ToolSchema("pay")])
    assert await runtime.threads() == []


async def test_shadowing_that_the_sender_could_not_see_fails_the_run(shop, tmp_path):
    async with Runtime(store=tmp_path / "store.db") as sender:
        await sender.submit("pay", thread="t", agent="shop", frontend_tools=[ToolSchema("pay")])
    result = await shop.agent.run(thread="t", store=tmp_path / "store.db")
    assert (result.reason, shop.requests) == ("agent_error", [])
    assert "'pay' would shadow" in result.error


@pytest.mark.parametrize(
    ("schemas", "named"),
    [
        ([LOCATE, LOCATE], "named 'locate'"),
        ([ToolSchema("two\nlines")], r"'two\\nlines'"),
        ([{"name": "x"}], "'name': 'x'"),
        ([ToolSchema(f"t{n}") for n in range(129)], "128 frontend tools"),
    ],
)
async def test_bad_schemas_are_refused_by_name(runtime, schemas, named):
    with pytest.raises(UsageError, match=named):
        await runtime.run("hello", frontend_tools=schemas)


async def test_the_model_gets_names_that_providers_take_and_everyone_else_the_tools_own(tmp_path):
    names = ["cart.add", "cart/add", "cart_add", "検索", "追加", "x" * 80, "x" * 81, "cart.empty"]
    requests = []

    def reply(request):
        requests.append(request)
        return "Done." if request.turn else [call(x.name) for x in request.tools]

    agent, store = Agent(FunctionModel(reply), rules=[Rule.deny("cart.empty")]), tmp_path / "store.db"
    result = await agent.run("Go.", frontend_tools=[ToolSchema(x) for x in names], store=store)
    assert {item.tool for item in result.pending} == set(names) - {"cart.empty"}
    await agent.run(decisions=[Answer(item.id, "ok") for item in result.pending], store=store)
    offered = [x.name for x in requests[0].tools]
    assert len(set(offered)) == len(names) and all(map(TOOL_NAME.fullmatch, offered))
    assert [x.name for x in requests[1].messages[1].calls] == offered
    assert {"cart_add", "cart_add_1a7018b8"} < set(offered)
