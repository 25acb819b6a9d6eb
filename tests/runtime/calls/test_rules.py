"""Agent-level rules: allow, ask or deny."""

import itertools
from datetime import date

import pytest

from stepwell import Agent, Approve, Context, Rule, tool
from stepwell.errors import UsageError
from stepwell.testing import call
from tests.support.agents import Script, promptly


class Abort(BaseException):
    pass


async def judge(*rules, default="allow", gate=False, amount=5):
    """What becomes of one call of `pay_out`, and the reason given."""
    ran = []

    @tool(requires_approval=gate)
    def pay_out(amount: int, day: date = date(2024, 1, 2)):
        ran.append(amount)

    model = Script(call("pay_out", amount=amount), "Done.")
    result = await promptly(Agent(model, tools=[pay_out], rules=rules, default_rule=default).run("Pay"))
    if ran:
        return "ran", ran[0]
    return ("asked", result.pending[0].reason) if result.pending else ("refused", model.told[0])


@pytest.mark.parametrize(
    ("pattern", "fate"),
    [("pay_out", "refused"), ("pay_*", "refused"), ("pay?out", "refused"), ("pay", "ran"), ("PAY_*", "ran")],
)
async def test_a_pattern_matches_the_whole_name(pattern, fate):
    assert (await judge(Rule.deny(pattern)))[0] == fate


@pytest.mark.parametrize("order", list(itertools.permutations(["allow", "ask", "deny"], 2)), ids="-".join)
async def test_the_strictest_rule_wins_in_any_order(order):
    fate, _ = await judge(*(getattr(Rule, verdict)("*") for verdict in order))
    assert fate == ("refused" if "deny" in order else "asked")


async def test_the_model_reads_the_reasons_of_the_rules_that_deny_and_no_others():
    rules = Rule.deny(reason="Frozen."), Rule.ask(reason="Large."), Rule.deny("pay_*", reason="Closed.")
    assert await judge(*rules) == ("refused", "The call was denied. Frozen. Closed.")


async def test_one_approval_holds_every_reason_to_ask():
    assert await judge(Rule.ask(reason="Large."), gate=True) == ("asked", "pay_out requires approval. Large.")


@pytest.mark.parametrize(("default", "fate"), [("allow", "ran"), ("ask", "asked"), ("deny", "refused")])
async def test_the_default_holds_only_where_no_rule_matches(default, fate):
    small = Rule.allow("pay_*", when=lambda ctx, arguments: arguments["amount"] < 10)
    assert (await judge(small, Rule.deny("other"), default=default, amount=50))[0] == fate
    assert (await judge(small, default=default, amount=5))[0] == "ran"


async def test_an_allow_rule_does_not_lift_a_tools_own_gate():
    assert (await judge(Rule.allow("*"), gate=True))[0] == "asked"


async def test_a_deny_rule_beats_a_tools_own_gate():
    assert (await judge(Rule.deny("*"), gate=True))[0] == "refused"


async def test_a_tools_own_gate_does_not_loosen_a_default_of_deny():
    assert (await judge(default="deny", gate=True))[0] == "refused"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_gets_the_context_and_the_validated_arguments(is_async):
    seen = []

    def plain(ctx, arguments):
        seen.append((ctx.tool, arguments))
        return True

    async def awaited(ctx, arguments):
        return plain(ctx, arguments)

    assert (await judge(Rule.deny(awaited if is_async else plain), amount="5"))[0] == "refused"
    assert seen == [("pay_out", {"amount": 5, "day": date(2024, 1, 2)})]


async def test_a_function_is_not_asked_about_other_tools_or_invalid_arguments():
    seen = []

    def watch(ctx, arguments):
        seen.append(arguments)

    await judge(Rule.deny("other", when=watch))
    await judge(Rule.deny(watch), amount="lots")
    assert seen == []


async def test_a_rule_cannot_change_the_arguments():
    def scribble(ctx, arguments):
        arguments["amount"] = 1000

    large = Rule.deny(lambda ctx, arguments: arguments["amount"] > 10)
    assert await judge(Rule.deny(scribble), large) == ("ran", 5)


@pytest.mark.parametrize("kind", [KeyError, SystemExit, Abort])
async def test_a_rule_that_raises_counts_as_strict(kind, caplog):
    async def broken(ctx, arguments):
        raise kind("limit")

    fate, reason = await judge(Rule.ask(broken))
    assert fate == "asked"
    assert "could not be checked" in reason
    assert (await judge(Rule.deny(broken)))[0] == "refused"
    assert (await judge(Rule.allow(broken), default="deny"))[0] == "refused"
    assert 'raise kind("limit")' in caplog.text


async def test_an_approval_stands_while_an_ask_rule_keeps_failing():
    requests = itertools.count()

    def broken(ctx, arguments):
        raise OSError(f"request {next(requests)} failed")

    agent = Agent(Script(call("pay"), "Paid."), tools=[tool(lambda: 1, name="pay")], rules=[Rule.ask(broken)])
    waiting = await agent.run("Pay")
    assert (await agent.run(decisions=[Approve(waiting.pending[0].id)])).status == "completed"


async def test_a_rule_is_checked_again_just_before_its_call_starts():
    balance = [10]

    def pay(amount: int):
        balance[0] -= amount

    overdraft = Rule.deny(lambda ctx, arguments: arguments["amount"] > balance[0], reason="Overdraft.")
    model = Script([call("pay", amount=7), call("pay", amount=6)], "Done.")
    await Agent(model, tools=[pay], rules=[overdraft]).run("Pay")
    assert (balance, model.told[1]) == ([3], "The call was denied. Overdraft.")


@pytest.mark.parametrize(("make", "status"), [(Rule.deny, "completed"), (Rule.ask, "waiting")])
async def test_a_rule_that_begins_to_match_during_the_wait_stands_above_the_approval(make, status):
    frozen, ran = [], []
    pay = tool(lambda: ran.append("pay"), name="pay", requires_approval=True)
    agent = Agent(
        Script(call("pay"), "Done."), tools=[pay], rules=[make(lambda ctx, arguments: bool(frozen))]
    )
    waiting = await agent.run("Pay")
    frozen.append(True)
    assert (await agent.run(decisions=[Approve(waiting.pending[0].id)])).status == status
    assert ran == []


def test_a_tool_given_where_its_name_belongs_is_refused():
    def refund(ctx: Context, order_id: str):
        """As a rule's function, this would be run in order to ask whether it may run."""

    with pytest.raises(UsageError, match="refund"):
        Agent(tools=[refund], rules=[Rule.ask(refund)])
