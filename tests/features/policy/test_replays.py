"""`replay` finds no difference where a grant, a guard or an undo took part and nothing has changed."""

from stepwell import Rule, Runtime, Workflow
from stepwell.guards import Ask, Guard
from stepwell.testing import call, replay
from tests.support.desk import Desk


async def differences(agent):
    async with Runtime() as runtime:
        return replay(agent, [line async for line in runtime.export("t")]).differences


async def test_a_grant_stands_unless_the_rules_now_ask_for_more():
    desk = Desk(call("wire", euros=5), call("wire", euros=6), "Done.", rules=[Rule.ask("wire")])
    await desk.approve(await desk.say(), always=True)
    assert not await differences(desk.agent)
    large = Rule.ask("wire", when=lambda ctx, arguments: arguments["euros"] > 5, approvers=2)
    assert len(await differences(Desk(rules=[Rule.ask("wire"), large]).agent)) == 1


async def test_a_guards_question():
    desk = Desk(capabilities=[Guard(lambda arguments: Ask("Fine?"), "tool_call")])
    await desk.approve(await desk.say())
    assert not await differences(desk.agent)


async def test_a_node_with_an_undo():
    desk, flow = Desk(), Workflow("flow")
    flow.tool(desk.wire, {"euros": 5}, undo=desk.balance)
    await flow.run({}, thread="t")
    assert not await differences(flow)
