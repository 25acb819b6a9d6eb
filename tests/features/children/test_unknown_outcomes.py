"""Nothing in a tree takes an unknown outcome for a failure, or repeats the call unasked."""

import asyncio
import threading

import pytest

from stepwell import Agent, Answer, Approve, Context, Deny, Retry, Runtime, ToolError, Workflow, tool
from stepwell.kernel.records import LateResult, UnknownOutcomesHeard
from stepwell.testing import FunctionModel, call
from tests.support.runs import PATIENCE_SECONDS, Gate, records, until
from tests.support.teams import relay, scripted


class Bank:
    """Its `charge` is declined, loses its reply, or works."""

    def __init__(self, mood):
        self.mood, self.done = mood, []

        async def charge(order: str = "A77"):
            if self.mood == "declines":
                raise ToolError("The card was declined.")
            self.done.append("charge")
            if self.mood == "loses the reply":
                raise ConnectionError("The reply was lost.")
            return "receipt"

        async def reserve():
            self.done.append("reserve")

        async def cover(receipt: object):
            self.done += [] if receipt else ["cover"]

        self.charge, self.reserve, self.cover = charge, reserve, cover


@pytest.mark.each_store
@pytest.mark.parametrize("first_outcome", ["raises", "times out"])
async def test_a_sibling_that_is_already_at_work_does_not_repeat_the_call(path, first_outcome):
    keys, thinking, threads = [], Gate(), []

    @tool(timeout=0.05)
    async def pay(ctx: Context, order: str):
        keys.append(ctx.idempotency_key)
        if first_outcome == "times out":
            await Gate().pass_through()
        raise ConnectionError("The reply was lost.")

    async def first_reply(request):
        await thinking.reached()
        return "I cannot tell." if request.turn else call("pay", order="A77")

    async def second_reply(request):
        await thinking.pass_through()
        return call("pay", order="A77")

    def instructions(ctx):
        threads.append(ctx.thread)
        return ""

    first = Agent(FunctionModel(first_reply), name="first", tools=[pay])
    second = Agent(FunctionModel(second_reply), name="second", tools=[pay], instructions=instructions)
    both = [call("first", task="Settle A77."), call("second", task="Close A77.")]
    async with Runtime(scripted("desk", both, "Done.", subagents=[first, second]), store=path) as runtime:
        running = asyncio.create_task(runtime.run("Go."))
        await thinking.reached()
        await until(lambda: records(runtime, threads[0], UnknownOutcomesHeard))
        thinking.open()
        assert ("second", "uncertain") in [(item.agent, item.kind) for item in (await running).pending]
    assert len(keys) == 1


def checkout(bank, *, reserves=False):
    flow = Workflow("checkout")
    receipt = flow.tool(bank.charge, after=[flow.tool(bank.reserve)] if reserves else [])
    flow.tool(bank.cover, {"receipt": receipt}, partial=True)
    flow.returns(receipt)
    return flow


async def test_a_partial_node_runs_after_a_failure(path):
    await checkout(bank := Bank("declines")).run(store=path)
    assert bank.done == ["cover"]


@pytest.mark.parametrize(
    ("decision", "done"),
    [
        (lambda item: Answer(item.id, "receipt"), ["charge"]),
        (lambda item: Retry(item.id), ["charge", "charge"]),
    ],
)
async def test_a_partial_node_waits_until_an_unknown_outcome_is_settled(path, decision, done):
    flow = checkout(bank := Bank("loses the reply"))
    result = await flow.run(thread="t", store=path)
    assert (result.reason, bank.done) == ("node_failed", ["charge"])
    assert "may or may not have taken effect" in result.error
    bank.mood = "works"
    (item,) = (await flow.run(thread="t", retry_failed=True, store=path)).pending
    assert (await flow.run(decisions=[decision(item)], store=path)).output == "receipt"
    assert bank.done == done


async def test_an_unknown_outcome_does_not_pass_for_a_failure_two_nodes_further_on(path):
    bank, flow = Bank("loses the reply"), Workflow("checkout")
    checked = flow.reduce(lambda receipt: receipt, {"receipt": flow.tool(bank.charge)})
    flow.tool(bank.cover, {"receipt": checked}, partial=True)
    assert ((await flow.run(store=path)).reason, bank.done) == ("node_failed", ["charge"])


async def test_an_unknown_outcome_in_an_inner_workflow_is_unknown_outside(path):
    bank, inner, flow = Bank("loses the reply"), Workflow("inner"), Workflow("outer")
    inner.tool(bank.charge)
    flow.tool(bank.cover, {"receipt": flow.agent(inner, {})}, partial=True)
    assert ((await flow.run(store=path)).reason, bank.done) == ("node_failed", ["charge"])


async def test_a_reduce_is_told_which_items_of_a_map_are_unknown(path):
    flow = Workflow("charges")
    charged = flow.map(["A77"], Bank("loses the reply").charge)
    flow.reduce(lambda rows: [row["status"] for row in rows], {"rows": charged["outcomes"]}, partial=True)
    assert (await flow.run(store=path)).output == ["unknown"]


@pytest.mark.each_store
@pytest.mark.parametrize(("decision", "charges"), [(Retry, 1), (Deny, 0)])
async def test_a_retry_asks_before_it_builds_on_what_a_partial_node_may_have_undone(path, decision, charges):
    flow = checkout(bank := Bank("declines"), reserves=True)
    await flow.run(thread="t", store=path)
    bank.mood = "works"
    (item,) = (await flow.run(thread="t", retry_failed=True, store=path)).pending
    assert (item.kind, item.tool, bank.done) == ("uncertain", "charge", ["reserve", "cover"])
    assert "The node cover acted on the failure of charge" in item.reason
    await flow.run(decisions=[decision(item.id)], store=path)
    assert bank.done.count("charge") == charges


async def test_a_retry_of_a_maps_items_asks_once_a_partial_node_has_covered_for_them(path):
    bank, flow = Bank("declines"), Workflow("charges")
    flow.tool(bank.cover, {"receipt": flow.map(["A77"], bank.charge)}, partial=True)
    await flow.run(thread="t", store=path)
    bank.mood = "works"
    (item,) = (await flow.run(thread="t", retry_failed=True, store=path)).pending
    assert (item.kind, bank.done) == ("uncertain", ["cover"])


async def test_a_retry_asks_about_another_node_that_builds_on_the_same_step(path):
    bank, flow = Bank("declines"), Workflow("checkout")
    seat = flow.tool(bank.reserve)
    flow.tool(bank.charge, {"order": "ticket"}, name="other", after=[seat])
    flow.tool(bank.cover, {"receipt": flow.tool(bank.charge, after=[seat])}, partial=True)
    await flow.run(thread="t", store=path)
    bank.mood = "works"
    assert len((await flow.run(thread="t", retry_failed=True, store=path)).pending) == 2


async def test_a_message_does_not_restart_a_workflow_that_stopped_at_an_unknown_outcome(path):
    flow = checkout(bank := Bank("loses the reply"), reserves=True)
    await flow.run("Go.", thread="t", store=path)
    assert (await flow.run("What happened?", thread="t", store=path)).reason == "rejected"
    assert (await flow.run(thread="t", retry_failed=True, store=path)).pending[0].kind == "uncertain"
    assert bank.done == ["reserve", "charge"]


async def test_a_child_that_a_deploy_took_out_of_the_team_still_hears_of_the_call(path):
    bank, fine = Bank("loses the reply"), tool(lambda: "Fine.", name="check", requires_approval=True)
    first = scripted("first", call("check"), call("charge"), "I cannot tell.", tools=[fine, bank.charge])
    second = scripted("second", call("check"), call("charge"), "Done.", tools=[fine, bank.charge])
    replies = [call("first", task="Settle A77."), call("second", task="Close A77.")], call("check")
    before, after = (
        relay("desk", *replies, tools=[fine], background_agents=team) for team in ([first, second], [first])
    )
    waiting = await before.run("Go.", store=path)
    approvals = {item.agent: Approve(item.id) for item in waiting.pending}
    async with Runtime([after, second], store=path) as runtime:
        for name in "desk", "first", "second":
            result = await runtime.run(decisions=[approvals[name]])
    assert bank.done == ["charge"]
    assert ("second", "uncertain") in [(item.agent, item.kind) for item in result.pending]


async def test_a_sibling_takes_the_key_of_an_idempotent_call_that_waits_for_a_person(path):
    keys, fine = [], tool(lambda: "Fine.", name="check", requires_approval=True)

    @tool(effect="idempotent", timeout=0.01)
    async def pay(ctx: Context):
        keys.append(ctx.idempotency_key)
        await Gate().pass_through()

    first = scripted("first", call("pay"), tools=[pay])
    second = scripted("second", call("check"), call("pay"), tools=[fine, pay])
    both = [call("first", task="Settle A77."), call("second", task="Close A77.")]
    async with Runtime(scripted("desk", both, subagents=[first, second]), store=path) as runtime:
        items = {item.kind: item for item in (await runtime.run("Go.")).pending}
        tries = len(keys)
        await runtime.run(decisions=[Approve(items["approval"].id)])
    assert (len(keys) > tries, len(set(keys))) == (True, 1)


@pytest.mark.parametrize("is_early", [False, True], ids=["before the retry", "during it"])
async def test_a_node_whose_call_has_succeeded_late_asks_at_every_retry(path, is_early):
    paid, bank, flow = [], threading.Event(), Workflow("payout")
    flow.tool(tool(lambda: bank.wait(PATIENCE_SECONDS) and paid.append(1), name="pay", timeout=0.05))
    async with Runtime(flow, store=path) as runtime:
        [item] = (await runtime.run(thread="t")).pending
        await runtime.run(decisions=[Deny(item.id)])
        if is_early:
            await runtime.run(thread="t", retry_failed=True)
        bank.set()
        await until(lambda: records(runtime, item.thread, LateResult))
        for _ in range(3):
            [item] = (await runtime.run(thread="t", retry_failed=not await runtime.pending())).pending
            assert "has since taken effect" in item.reason
            await runtime.run(decisions=[Deny(item.id)])
    assert paid == [1]
