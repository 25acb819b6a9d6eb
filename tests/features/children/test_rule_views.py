"""No export from below lifts a rule above."""

import pytest

from stepwell import Approve, Rule, Runtime, Success, tool
from stepwell.testing import call
from tests.support.teams import Ledger, scripted

RISKY = Rule.ask("pay", when=lambda ctx, arguments: ctx.working_set["risk"] == "high")
PAY = call("pay", order="A77")


def assess(risk: str):
    return Success({"risk": risk})


def desk_above(clerk, *later, first="high", pay):
    replies = [call("assess", risk=first), call("clerk", task="Go."), *later, "Done."]
    return scripted("desk", *replies, tools=[assess, pay], subagents=[clerk], rules=[RISKY])


@pytest.mark.parametrize(
    ("parents", "childs", "status"),
    [("high", "low", "waiting"), ("low", "high", "waiting"), ("low", "low", "completed")],
)
async def test_a_childs_call_is_held_to_both_values(path, parents, childs, status):
    ledger = Ledger()
    clerk = scripted("clerk", call("assess", risk=childs), PAY, "Paid.", tools=[assess, ledger.pay])
    result = await desk_above(clerk, first=parents, pay=ledger.pay).run("Pay.", store=path)
    assert (result.status, len(ledger.paid)) == (status, status == "completed")


async def test_a_grandchild_is_held_to_the_value_at_the_top(path):
    ledger = Ledger()
    payer = scripted("payer", PAY, "Paid.", tools=[ledger.pay])
    replies = call("assess", risk="low"), call("payer", task="Pay."), "Paid."
    clerk = scripted("clerk", *replies, tools=[assess], subagents=[payer])
    assert (await desk_above(clerk, pay=ledger.pay).run("Pay.", store=path)).pending[0].agent == "payer"


@pytest.mark.parametrize(("later", "status"), [([], "waiting"), ([call("assess", risk="low")], "completed")])
async def test_the_parents_own_call_is_held_to_its_value_until_it_exports_again(path, later, status):
    clerk = scripted("clerk", call("assess", risk="low"), "Low.", tools=[assess])
    result = await desk_above(clerk, *later, PAY, pay=Ledger().pay).run("Pay.", store=path)
    assert result.status == status


async def test_a_fork_is_held_to_it_too(path):
    clerk = scripted("clerk", call("assess", risk="low"), "Low.", tools=[assess])
    async with Runtime(desk_above(clerk, "Assessed.", PAY, pay=Ledger().pay), store=path) as runtime:
        await runtime.run("Assess.", thread="t")
        assert (await runtime.run("Pay.", thread=await runtime.fork("t"))).status == "waiting"


async def test_what_a_child_exports_is_still_its_own_after_a_deploy_took_it_out_of_the_team(path):
    ledger, check = Ledger(), tool(lambda: "Fine.", name="check", requires_approval=True)
    clerk = scripted("clerk", call("check"), call("assess", risk="low"), "Low.", tools=[check, assess])
    replies = call("assess", risk="high"), call("clerk", task="Go."), call("check"), "Waiting.", PAY, "Done."
    before, after = (
        scripted("desk", *replies, tools=[assess, check, ledger.pay], background_agents=team, rules=[RISKY])
        for team in ([clerk], [])
    )
    waiting = await before.run("Pay.", store=path)
    async with Runtime([after, clerk], store=path) as runtime:
        for item in sorted(waiting.pending, key=lambda item: item.agent != "desk"):
            result = await runtime.run(decisions=[Approve(item.id)])
    assert ([item.tool for item in result.pending], ledger.paid) == (["pay"], [])
