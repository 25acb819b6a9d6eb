import pytest

from stepwell import Agent, Limits, Milestone, Rule, Runtime
from stepwell.errors import UsageError
from stepwell.testing import call
from tests.support.runs import approve
from tests.support.teams import Ledger, Spender, look, relay, scripted


def desks(ledger):
    """A script is read by the thread's count of turns, whoever took them."""
    billing = scripted(
        "billing",
        "-",
        call("pay", order="A7"),
        "Paid.",
        "Billing here.",
        call("transfer_to_triage"),
        tools=[ledger.gated],
        handoffs=lambda: [triage],
    )
    triage = scripted("triage", call("transfer_to_billing"), *"----", "Triage again.", handoffs=[billing])
    return triage


async def test_the_other_agent_finishes_the_run_and_takes_later_requests(path):
    ledger = Ledger()
    waiting = await desks(ledger).run("refund", thread="t", store=path)
    assert waiting.pending[0].agent == "billing"
    assert (await desks(ledger).run(thread="t", decisions=approve(waiting), store=path)).output == "Paid."
    assert (await desks(ledger).run("hello?", thread="t", store=path)).output == "Billing here."
    assert (await desks(ledger).run("other", thread="t", store=path)).output == "Triage again."
    async with Runtime(store=path) as runtime:
        assert [run.agent for run in await runtime.runs()] == ["triage", "billing", "billing"]


async def test_a_transfer_comes_last_so_that_no_call_runs_under_another_agent(path):
    ledger = Ledger()
    first = relay(
        "a", [call("transfer_to_b"), call("pay", order="A7")], tools=[ledger.pay], handoffs=[relay("b")]
    )
    result = await first.run("hi", store=path)
    assert "must be the last call" in result.output
    assert ledger.paid == ["A7"]


async def test_a_transfer_is_no_way_around_a_milestone(path):
    seen = []
    phase = Milestone("m", "Done.", lambda ctx, answer: seen.append(answer) or True)
    await relay("a", call("transfer_to_b"), handoffs=[relay("b")], milestones=[phase]).run("hi", store=path)
    assert seen == ["The call was not run. The phase 'm' has not passed, so you cannot transfer."]


async def test_a_transfer_lifts_no_limit(path):
    other = Agent(model := Spender(), name="b", tools=[look])
    result = await relay("a", call("transfer_to_b"), handoffs=[other], limits=Limits(steps=3)).run(
        "hi", store=path
    )
    assert (result.reason, model.calls) == ("step_limit", 2)


@pytest.mark.parametrize("rule", [Rule.deny("pay"), Rule.ask("p*")])
async def test_a_handoff_may_not_lead_round_a_rule(rule):
    def pay() -> str:
        return "Paid."

    def triage(*rules):
        billing = scripted("billing", "-", call("pay"), "Paid.", tools=[pay], rules=rules)
        return scripted("triage", call("transfer_to_billing"), handoffs=[billing], rules=[rule])

    with pytest.raises(UsageError, match="'triage' has a rule for pay, but a handoff leads to 'billing'"):
        await triage().run("Pay.")
    assert (await triage(Rule.ask("pay")).run("Pay.")).status == "waiting"
    assert (await triage(Rule.allow("pay")).run("Pay.")).output == "Paid."


@pytest.mark.parametrize("way", ["handoffs", "subagents"])
def test_a_rule_is_not_shed_further_on(way):
    def desk(*rules):
        triage = scripted("triage", rules=list(rules), **{way: [scripted("billing", tools=[Ledger().pay])]})
        return Runtime(scripted("desk", handoffs=[triage], rules=[Rule.deny("pay")]))

    with pytest.raises(UsageError, match="leads to 'billing'"):
        desk()
    assert desk(Rule.allow("pay")) and desk(Rule.deny("billing"))
