"""Gated calls, and the decisions on them. Each `agent.run` is a new runtime on the same file."""

import asyncio
import json
import uuid
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from stepwell import Agent, Answer, Approve, Deny, Limits, Retry, Rule, Runtime, tool
from stepwell.errors import AlreadyDecided, NotFound, RunNotCompleted, UsageError
from stepwell.events import PendingClosed
from stepwell.testing import call
from tests.support.agents import Script, records, store_with_set_clock

pytestmark = pytest.mark.each_store(one_in=4)

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
Reference = Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]


class Bank:
    def __init__(self, *calls, gate=True, **options):
        self.log = []
        self.model = Script(list(calls) or call("pay", amount=5), "Done.")
        tools = [tool(self.pay, requires_approval=gate), self.note]
        self.agent = Agent(self.model, name="bank", tools=tools, **options)

    def pay(self, amount: int, currency: str = "EUR"):
        self.log.append(f"{amount} {currency}")
        return "Paid."

    def note(self, text: str):
        self.log.append(text)

    async def ask(self, **options):
        return (await self.agent.run("Pay", thread="t", **options)).pending

    async def decide(self, *decisions, **options):
        return await self.agent.run(thread="t", decisions=decisions, **options)


async def test_a_gated_call_waits_with_its_validated_arguments_and_defaults():
    bank = Bank(call("pay", amount="5"))
    result = await bank.agent.run("Pay", thread="t")
    (item,) = result.pending
    assert (result.status, bank.log) == ("waiting", [])
    assert (item.kind, item.tool, item.reason) == ("approval", "pay", "pay requires approval.")
    assert (item.thread, item.root, item.agent, item.run_id) == ("t", "t", "bank", result.run_id)
    assert item.arguments == {"amount": 5, "currency": "EUR"}
    with pytest.raises(RunNotCompleted, match=item.id):
        _ = result.output
    assert await bank.agent.run(thread="t") == result


async def test_an_approval_runs_the_call_in_the_same_run_and_records_who_gave_it():
    bank = Bank()
    (item,) = await bank.ask()
    result = await bank.decide(Approve(item.id, by="ada"))
    assert (result.output, result.run_id) == ("Done.", item.run_id)
    assert (bank.log, bank.model.told, len(bank.model.requests)) == (["5 EUR"], ["Paid."], 2)
    assert [record.decision.by for record in await records("t", PendingClosed)] == ["ada"]


async def test_a_denial_is_the_calls_result_and_the_run_goes_on():
    bank = Bank()
    (item,) = await bank.ask()
    assert (await bank.decide(Deny(item.id, "Too much."))).output == "Done."
    assert (bank.log, bank.model.told) == ([], ["The call was denied. The reason given: Too much."])


async def test_a_runtime_without_the_agent_can_list_and_decide():
    bank = Bank()
    (item,) = await bank.ask()
    async with Runtime() as desk:
        assert await desk.pending() == [item]
        await desk.submit(decisions=[Approve(item.id)])
        assert await desk.pending() == []
    assert bank.log == []
    assert (await bank.agent.run(thread="t")).output == "Done."
    assert bank.log == ["5 EUR"]


async def is_large(amount):
    return amount > 10


@pytest.mark.parametrize(
    "gate",
    [
        lambda amount: amount > 10,
        lambda ctx, amount: amount > ctx.metadata["limit"],
        lambda ctx, arguments: arguments["amount"] > 10,
        lambda **arguments: arguments["amount"] > 10,
        is_large,
    ],
)
async def test_a_function_gates_only_the_calls_that_it_picks(gate):
    bank = Bank(call("pay", amount="5"), call("pay", amount="50"), gate=gate)
    (item,) = await bank.ask(metadata={"limit": 10})
    assert (item.arguments["amount"], bank.log) == (50, ["5 EUR"])


async def test_a_gate_that_raises_asks():
    bank = Bank(gate=lambda ctx: ctx.metadata["limit"])
    (item,) = await bank.ask()
    assert "could not be checked (KeyError)" in item.reason
    assert bank.log == []


async def test_calls_ahead_of_a_gated_one_run_once_and_those_behind_it_wait():
    bank = Bank(call("note", text="before"), call("pay", amount=5), call("note", text="after"))
    (item,) = await bank.ask()
    await bank.agent.run(thread="t")
    assert bank.log == ["before"]
    await bank.decide(Approve(item.id))
    assert bank.log == ["before", "5 EUR", "after"]


async def test_a_steps_approvals_come_together_and_run_in_order_however_they_are_decided():
    bank = Bank(*(call("pay", amount=amount) for amount in (1, 2, 3)))
    first, second, third = await bank.ask()
    assert (await bank.decide(Approve(third.id))).pending == (first, second)
    assert bank.log == []
    assert (await bank.decide(Approve(first.id))).pending == (second,)
    assert bank.log == ["1 EUR"]
    await bank.decide(Deny(second.id))
    assert bank.log == ["1 EUR", "3 EUR"]


async def test_an_approval_covers_one_call_and_not_its_repeat():
    bank = Bank(call("pay", amount=5), call("pay", amount=5))
    first, second = await bank.ask()
    assert (await bank.decide(Approve(first.id))).pending == (second,)
    assert bank.log == ["5 EUR"]


# Edits, and promise 3.


async def test_an_edit_replaces_the_arguments_whole_and_the_model_is_told():
    bank = Bank(call("pay", amount=5, currency="USD"))
    (item,) = await bank.ask()
    await bank.decide(Approve(item.id, {"amount": 3}))
    assert bank.log == ["3 EUR"]
    assert bank.model.told == ['[A person changed the arguments to {"amount":3,"currency":"EUR"}.]\nPaid.']


@pytest.mark.parametrize("edit", [{"amount": "lots"}, {}, {"amount": 3, "tip": 1}])
async def test_an_invalid_edit_asks_again_about_the_original(edit):
    bank = Bank()
    (item,) = await bank.ask()
    (again,) = (await bank.decide(Approve(item.id, edit))).pending
    assert "edited arguments are invalid" in again.reason
    assert (again.arguments, bank.log) == (item.arguments, [])
    await bank.decide(Approve(again.id))
    assert (bank.log, bank.model.told) == (["5 EUR"], ["Paid."])


@pytest.mark.parametrize(
    ("make", "log"), [(Rule.deny, []), (Rule.ask, ["500 EUR"])], ids=["deny stands", "ask does not"]
)
async def test_only_a_deny_rule_stands_above_an_edit(make, log):
    bank = Bank(rules=[make(lambda ctx, arguments: arguments["amount"] > 100)])
    (item,) = await bank.ask()
    assert (await bank.decide(Approve(item.id, {"amount": 500}))).output == "Done."
    assert bank.log == log


def with_default(amount: int, reference: Reference):
    return {"amount": amount, "reference": reference}


def with_validator(amount: Cents):
    return {"amount": amount}


def both(amount: Cents, reference: Reference):
    return {"amount": amount, "reference": reference}


@pytest.mark.parametrize("function", [with_default, with_validator, both])
async def test_the_tool_gets_exactly_the_arguments_that_were_shown(function):
    model = Script(call("pay", amount=5), "Done.")
    agent = Agent(model, tools=[tool(function, name="pay", requires_approval=True)])
    (item,) = (await agent.run("Pay")).pending
    assert (await agent.run(decisions=[Approve(item.id)])).status == "completed"
    assert json.loads(model.told[0]) == item.arguments


async def test_an_edit_never_runs_as_something_that_nobody_saw():
    paid = []

    @tool(requires_approval=True)
    def pay(amount: Cents):
        paid.append(amount)

    agent = Agent(Script(call("pay", amount=5), "Done."), tools=[pay])
    (item,) = (await agent.run("Pay")).pending
    result = await agent.run(decisions=[Approve(item.id, {"amount": 300})])
    (again,) = result.pending
    assert (again.arguments, paid) == ({"amount": 30_000}, [])
    await agent.run(decisions=[Approve(again.id)])
    assert paid == [30_000]


async def test_sending_back_the_arguments_that_were_shown_is_a_plain_approval():
    model = Script(call("pay", amount=5), "Done.")
    agent = Agent(model, tools=[tool(with_validator, name="pay", requires_approval=True)])
    (item,) = (await agent.run("Pay")).pending
    await agent.run(decisions=[Approve(item.id, item.arguments)])
    assert model.told == ['{"amount":500}']


async def test_arguments_that_validate_differently_after_the_wait_are_asked_about_again():
    rate, paid = [2], []

    @tool(requires_approval=True)
    def pay(amount: Annotated[int, AfterValidator(lambda amount: amount * rate[0])]):
        paid.append(amount)

    agent = Agent(Script(call("pay", amount=5), "Done."), tools=[pay])
    (item,) = (await agent.run("Pay")).pending
    rate[0] = 3
    (again,) = (await agent.run(decisions=[Approve(item.id)])).pending
    assert "have changed since they were approved" in again.reason
    assert (item.arguments, again.arguments, paid) == ({"amount": 10}, {"amount": 15}, [])
    await agent.run(decisions=[Approve(again.id)])
    assert paid == [15]


async def test_changing_a_pending_items_arguments_in_place_is_not_an_edit():
    bank = Bank()
    async with Runtime(bank.agent) as runtime:
        (item,) = (await runtime.run("Pay")).pending
        item.arguments["amount"] = 500
        await runtime.run(decisions=[Approve(item.id)])
    assert bank.log == ["5 EUR"]


# Each item is decided once.


async def test_the_same_decision_again_changes_nothing_whoever_makes_it():
    bank = Bank()
    (item,) = await bank.ask()
    result = await bank.decide(Approve(item.id), Approve(item.id))
    assert await bank.decide(Approve(item.id, by="bob")) == result
    assert bank.log == ["5 EUR"]


async def test_a_different_decision_is_told_what_won():
    bank = Bank()
    (item,) = await bank.ask()
    await bank.decide(Approve(item.id, by="ada"))
    for late in (Deny(item.id), Approve(item.id, {"amount": 1})):
        with pytest.raises(AlreadyDecided, match=r"Approve.*ada"):
            await bank.decide(late)
    assert bank.log == ["5 EUR"]


async def test_of_racing_decisions_exactly_one_wins():
    bank = Bank()
    (item,) = await bank.ask()

    async def decide(amount):
        async with Runtime(bank.agent) as runtime:
            return await runtime.run(decisions=[Approve(item.id, {"amount": amount})])

    outcomes = await asyncio.gather(*map(decide, range(6)), return_exceptions=True)
    (winner,) = [number for number, outcome in enumerate(outcomes) if not isinstance(outcome, AlreadyDecided)]
    assert (outcomes[winner].output, bank.log) == ("Done.", [f"{winner} EUR"])


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda id: Answer(id, "yes"), UsageError, "Use Approve or Deny"),
        (Retry, UsageError, "Use Approve or Deny"),
        (lambda id: Approve("no-such-item"), NotFound, "no-such-item"),
        (lambda id: id, UsageError, "is not a decision"),
        (lambda id: Approve(id, {"amount": object()}), UsageError, "not JSON"),
    ],
)
async def test_one_bad_decision_refuses_the_whole_request(make, kind, words):
    bank = Bank(call("pay", amount=1), call("pay", amount=2))
    first, second = await bank.ask()
    with pytest.raises(kind, match=words):
        await bank.decide(Approve(first.id), make(second.id))
    assert (await bank.agent.run(thread="t")).pending == (first, second)


async def test_an_item_cannot_be_decided_through_another_thread():
    bank = Bank()
    (item,) = await bank.ask()
    await bank.agent.run("Pay", thread="other")
    with pytest.raises(UsageError, match="not an item of thread 'other'"):
        await bank.agent.run(thread="other", decisions=[Approve(item.id)])
    assert bank.log == []


async def test_an_item_that_expires_counts_as_denied_and_cannot_be_approved():
    bank, store = Bank(limits=Limits(pending_seconds=3600)), store_with_set_clock()
    (item,) = await bank.ask(store=store)
    assert item.expires_at == store.clock.now() + 3600
    store.clock.seconds += 3600
    with pytest.raises(AlreadyDecided, match="expired"):
        await bank.decide(Approve(item.id), store=store)
    assert (await bank.decide(store=store)).output == "Done."
    assert "expired before anyone decided" in bank.model.told[0]
    assert bank.log == []


async def test_a_decision_made_in_time_holds_however_late_the_run_resumes():
    bank, store = Bank(limits=Limits(pending_seconds=3600)), store_with_set_clock()
    (item,) = await bank.ask(store=store)
    async with Runtime(store=store) as desk:
        await desk.submit(decisions=[Approve(item.id)])
    store.clock.seconds += 7200
    await bank.decide(store=store)
    assert bank.log == ["5 EUR"]
