"""Writes of unknown outcome: decisions, `reconcile`, repeats and late results."""

import asyncio

import pytest

from stepwell import (
    Agent,
    Answer,
    Approve,
    Context,
    Deny,
    Error,
    Retry,
    RetryableError,
    Runtime,
    Success,
    ToolError,
    tool,
)
from stepwell.errors import AlreadyDecided, UsageError
from stepwell.stores import store_at
from stepwell.testing import call
from tests.support.agents import PATIENCE_SECONDS, Gate, Script, lose_process, promptly, snapshot, until
from tests.support.teams import scripted

PAY = call("pay", amount=5)


class Bank:
    """Its first payment goes wrong, in the way that the test picks."""

    def __init__(self, form, *replies, late="Paid late.", **options):
        self.gate, self.keys, self.late = Gate(), [], late
        self.model = Script(*(replies or (PAY, "Done.")))
        self.agent = Agent(self.model, tools=[tool(getattr(self, form), name="pay", **options)])

    def is_first(self, ctx):
        self.keys.append(ctx.idempotency_key)
        return len(self.keys) == 1

    async def hangs(self, ctx: Context, amount: int, currency: str = "EUR"):
        if self.is_first(ctx):
            await self.gate.hold()
        return "Paid."

    def raises(self, ctx: Context, amount: int, currency: str = "EUR"):
        if self.is_first(ctx):
            raise ConnectionError("reset")
        return "Paid."

    def blocks(self, ctx: Context, amount: int):
        if not self.is_first(ctx):
            return "Paid."
        self.gate.block()
        if isinstance(self.late, Exception):
            raise self.late
        return self.late

    async def lose_and_resume(self):
        await lose_process(self.agent, self.gate, "Pay")
        return await self.decide()

    async def decide(self, *decisions):
        return await promptly(self.agent.run(thread="t", decisions=decisions))

    async def end_late(self):
        """Let the blocked call end, and wait until its result is in the store."""
        self.gate.open()
        store = store_at(None)
        await store.open()
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not await store.mail("t"):
                await asyncio.sleep(0.005)
        await store.close()


# Decisions.


async def test_an_answer_is_the_calls_result():
    bank = Bank("hangs")
    (item,) = (await bank.lose_and_resume()).pending
    assert (item.kind, item.arguments) == ("uncertain", {"amount": 5, "currency": "EUR"})
    await bank.decide(Answer(item.id, {"receipt": 9}))
    assert (bank.model.told, bank.model.results[0].is_error, len(bank.keys)) == (['{"receipt":9}'], False, 1)


async def test_a_retry_runs_it_once_more_with_the_same_key():
    bank = Bank("hangs")
    (item,) = (await bank.lose_and_resume()).pending
    await bank.decide(Retry(item.id))
    await bank.decide(Retry(item.id))
    assert (bank.model.told, bank.keys) == (["Paid."], [bank.keys[0]] * 2)


async def test_a_retry_vouches_for_one_attempt_only():
    @tool(timeout=0.01)
    async def pay(amount: int):
        await asyncio.Event().wait()

    agent = Agent(Script(PAY), tools=[pay])
    (item,) = (await agent.run("Pay")).pending
    (again,) = (await agent.run(decisions=[Retry(item.id)])).pending
    assert (again.kind, again.call_id) == ("uncertain", item.call_id)


async def test_a_denial_leaves_it_and_tells_the_model_that_the_outcome_is_unknown():
    bank = Bank("hangs")
    (item,) = (await bank.lose_and_resume()).pending
    assert (await bank.decide(Deny(item.id))).output == "Done."
    assert "The outcome is unknown" in bank.model.told[0]
    assert len(bank.keys) == 1


async def test_code_that_approves_everything_cannot_pay_twice():
    bank = Bank("hangs")
    (item,) = (await bank.lose_and_resume()).pending
    with pytest.raises(UsageError, match="Use Answer or Retry or Deny"):
        await bank.decide(Approve(item.id))
    assert ((await bank.decide()).pending, len(bank.keys)) == ((item,), 1)


# Reconcile.


def answering(answer, form):
    def plain(amount: int):
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def awaited(amount: int):
        return plain(amount)

    return plain if form == "sync" else awaited


forms = pytest.mark.parametrize("form", ["sync", "async"])


@forms
@pytest.mark.parametrize(
    ("answer", "told", "calls", "exports"),
    [
        ("Found.", "Found.", 1, {}),
        (Success({"receipt": 9}), '{"receipt":9}', 1, {"receipt": 9}),
        (Error("It bounced."), "It bounced.", 1, {}),
        (RetryableError("No trace.", 0), "Paid.", 2, {}),
    ],
)
async def test_a_reconcile_that_can_tell_settles_the_call(answer, told, calls, exports, form):
    bank = Bank("hangs", reconcile=answering(answer, form))
    assert (await bank.lose_and_resume()).output == "Done."
    assert (bank.model.told, len(bank.keys)) == ([told], calls)
    assert (await snapshot("t")).working_set == exports


@forms
@pytest.mark.parametrize(
    "answer",
    [None, False, OSError("The bank is down."), ToolError("The bank is down.")],
    ids=["none", "false", "exception", "tool_error"],
)
async def test_a_reconcile_that_cannot_tell_leaves_it_to_a_person(answer, form):
    bank = Bank("hangs", reconcile=answering(answer, form))
    assert [item.kind for item in (await bank.lose_and_resume()).pending] == ["uncertain"]
    assert len(bank.keys) == 1


async def test_reconcile_gets_the_calls_key_and_validated_arguments():
    bank = Bank(
        "raises", reconcile=lambda ctx, amount, currency: f"{ctx.idempotency_key} {amount} {currency}"
    )
    await bank.agent.run("Pay")
    assert bank.model.told == [f"{bank.keys[0]} 5 EUR"]


async def test_after_an_exception_a_reconcile_that_cannot_tell_does_not_stop_the_run():
    bank = Bank("raises", reconcile=lambda: None)
    assert (await bank.agent.run("Pay")).output == "Done."
    assert "ConnectionError: reset. The outcome is unknown" in bank.model.told[0]


async def test_a_reconcile_that_hangs_is_given_up_after_the_tools_timeout():
    async def hang():
        await asyncio.Event().wait()

    bank = Bank("hangs", timeout=0.02, reconcile=hang)
    assert [item.kind for item in (await promptly(bank.agent.run("Pay"))).pending] == ["uncertain"]


async def test_a_reconcile_that_was_cut_off_is_asked_again():
    gate = Gate()

    async def find():
        await gate.hold()
        return "Found."

    bank = Bank("raises", reconcile=find)
    await lose_process(bank.agent, gate, "Pay")
    gate.open()
    await bank.decide()
    assert (bank.model.told, len(bank.keys)) == (["Found."], 1)


@pytest.mark.parametrize("answer", [RetryableError("No trace.", 0), Error("No trace.")])
async def test_no_trace_proves_nothing_while_the_tool_is_still_running(answer):
    bank = Bank("blocks", reconcile=lambda: answer)
    (item,) = (await bank.lose_and_resume()).pending
    assert "may still act" in item.reason
    await bank.end_late()
    assert len(bank.keys) == 1


# A repeat of a call of unknown outcome.


@pytest.mark.parametrize("repeat", [PAY, call("pay", currency="EUR", amount="5")], ids=["same", "respelled"])
async def test_a_repeat_waits_even_in_a_later_run(repeat):
    bank = Bank("raises", PAY, "Sorry.", call("pay", amount=6), repeat, "Done.")
    await bank.agent.run("Pay", thread="t")
    (item,) = (await bank.agent.run("Try again", thread="t")).pending
    assert (item.kind, item.arguments["amount"]) == ("uncertain", 5)
    assert (bank.model.told[1], len(bank.keys)) == ("Paid.", 2)


async def test_a_repeat_in_the_same_step_waits():
    bank = Bank("raises", [PAY, PAY], "Done.")
    assert [item.kind for item in (await bank.agent.run("Pay")).pending] == ["uncertain"]
    assert len(bank.keys) == 1


async def test_a_repeat_that_a_person_allows_takes_the_earlier_key_and_ends_the_doubt():
    bank = Bank("raises", PAY, PAY, PAY, "Done.")
    (item,) = (await bank.agent.run("Pay", thread="t")).pending
    assert (await bank.decide(Retry(item.id))).output == "Done."
    assert bank.keys[0] == bank.keys[1] != bank.keys[2]


async def test_a_repeat_that_is_denied_leaves_the_doubt():
    bank = Bank("raises", PAY, PAY, PAY, "Done.")
    (item,) = (await bank.agent.run("Pay", thread="t")).pending
    assert [again.kind for again in (await bank.decide(Deny(item.id))).pending] == ["uncertain"]
    assert len(bank.keys) == 1


async def test_approving_a_gated_repeat_is_not_enough():
    bank = Bank("raises", PAY, PAY, "Done.", requires_approval=True)
    result = await bank.agent.run("Pay", thread="t")
    for _ in range(2):
        result = await bank.decide(Approve(result.pending[0].id))
    assert ([item.kind for item in result.pending], len(bank.keys)) == (["uncertain"], 1)


async def test_an_idempotent_repeat_runs_with_the_earlier_key():
    bank = Bank("raises", PAY, PAY, PAY, "Done.", effect="idempotent")
    assert (await bank.agent.run("Pay")).output == "Done."
    assert bank.keys[0] == bank.keys[1] != bank.keys[2]


# Late results.


@pytest.mark.parametrize(("late", "told"), [("Paid late.", "Paid late."), (Error("Declined."), "Declined.")])
async def test_a_late_result_settles_the_call_and_withdraws_its_item(late, told):
    bank = Bank("blocks", late=late)
    (item,) = (await bank.lose_and_resume()).pending
    await bank.end_late()
    assert (await bank.decide()).output == "Done."
    assert (bank.model.told, len(bank.keys)) == ([told], 1)
    with pytest.raises(AlreadyDecided, match="withdrawn"):
        await bank.decide(Retry(item.id))


async def test_a_retry_does_not_repeat_a_call_whose_late_result_is_already_stored():
    bank = Bank("blocks")
    (item,) = (await bank.lose_and_resume()).pending
    await bank.end_late()
    await bank.decide(Retry(item.id))
    assert (bank.model.told, len(bank.keys)) == (["Paid late."], 1)


async def test_a_late_result_does_not_replace_a_persons_answer():
    bank = Bank("blocks")
    (item,) = (await bank.lose_and_resume()).pending
    result = await bank.decide(Answer(item.id, "By hand."))
    await bank.end_late()
    assert await bank.decide() == result
    assert [found.text for turn in (await snapshot("t")).messages for found in turn.results] == ["By hand."]


async def test_a_model_that_was_told_unknown_hears_of_the_late_result_and_may_then_repeat_the_call():
    late = Success({"receipt": 9}, "Paid late.")
    bank = Bank("blocks", PAY, "Unsure.", PAY, "Done.", on_unknown="tell_model", late=late)
    await bank.lose_and_resume()
    await bank.end_late()
    assert (await bank.agent.run("Pay once more", thread="t")).output == "Done."
    assert "It succeeded: Paid late." in bank.model.requests[2].messages[-1].text
    assert (await snapshot("t")).working_set == {"receipt": 9}


@pytest.mark.parametrize("late", ["Paid late.", ToolError("Declined.")], ids=["value", "tool_error"])
@pytest.mark.parametrize(
    "run",
    [
        lambda agent: agent.run_sync("Pay", thread="t"),
        lambda agent: asyncio.run(agent.run("Pay", thread="t")),
    ],
    ids=["run_sync", "asyncio.run"],
)
def test_a_late_result_is_kept_after_the_call_that_started_it_has_returned(run, late):
    bank = Bank("blocks", timeout=0.5, late=late)
    assert run(bank.agent).status == "waiting"
    asyncio.run(bank.end_late())
    assert bank.agent.run_sync(thread="t").output == "Done."
    assert (bank.model.told, len(bank.keys)) == ([str(late)], 1)


async def test_a_late_result_moves_the_run_on_in_a_runtime_that_is_still_open():
    bank = Bank("blocks", timeout=0.5)
    async with Runtime(bank.agent) as runtime:
        assert (await runtime.run("Pay")).status == "waiting"
        bank.gate.open()
        await until(lambda: bank.model.told == ["Paid late."])
        assert await runtime.pending() == []


async def test_an_error_of_a_later_attempt_leaves_the_first_unknown_so_a_repeat_keeps_its_key():
    keys = []

    @tool(effect="idempotent", timeout=0.05)
    async def pay(ctx: Context):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()
        return Error("The bank cannot be reached.") if len(keys) == 2 else "Paid."

    await scripted("cashier", call("pay"), call("pay"), "Paid.", tools=[pay]).run("Pay.", store=":memory:")
    assert (len(keys), len(set(keys))) == (3, 1)
