"""A child that waits for a person or an event holds no place among the `concurrency`."""

import asyncio

import pytest

from stepwell import Limits, Runtime, Workflow, tool
from stepwell.testing import call
from tests.support.runs import approve
from tests.support.teams import scripted


class Till:
    def __init__(self):
        self.paid, self.at_work, self.most_at_work = [], 0, 0

        @tool(requires_approval=lambda euros: euros > 100)
        async def pay(euros: int):
            self.at_work += 1
            self.most_at_work = max(self.most_at_work, self.at_work)
            await asyncio.sleep(0.005)
            self.at_work -= 1
            self.paid.append(euros)

        self.pay = pay


@pytest.mark.each_store
async def test_items_that_wait_hold_up_no_other_and_take_turns_once_approved(path):
    till, flow = Till(), Workflow("payouts", limits=Limits(concurrency=2))
    flow.map(flow.input, till.pay)
    result = await flow.run([*range(500, 506), *range(4)], store=path)
    assert (len(result.pending), sorted(till.paid)) == (6, [0, 1, 2, 3])
    assert (await flow.run(decisions=approve(result), store=path)).status == "completed"
    assert len(till.paid) == 10
    assert till.most_at_work <= 2


async def test_an_agent_whose_own_child_waits_gives_back_its_place_and_budget(path):
    till = Till()
    clerk = scripted("clerk", call("pay", euros=500), "Paid.", tools=[till.pay])
    lead = scripted("lead", call("clerk", task="Pay."), "Done.", subagents=[clerk])
    flow = Workflow("payouts", limits=Limits(concurrency=1, steps=12))
    flow.map(["a", "b", "c"], lead)
    result = await flow.run(store=path)
    assert len(result.pending) == 3
    assert (await flow.run(decisions=approve(result), store=path)).output == ["Done."] * 3
    assert till.most_at_work == 1


async def test_a_child_that_a_deploy_took_out_of_the_team_gets_its_budget_back(path):
    till = Till()
    clerk = scripted("clerk", call("pay", euros=500), "Paid.", tools=[till.pay])
    before, after = Workflow("payouts"), Workflow("payouts")
    before.map(["a"], clerk)
    after.map([1], till.pay)
    result = await before.run(store=path)
    async with asyncio.timeout(20), Runtime([after, clerk], store=path) as runtime:
        assert (await runtime.run(decisions=approve(result))).output == ["Paid."]


async def test_items_that_wait_for_an_event_hold_up_no_other(path):
    inner, flow = Workflow("shipment"), Workflow("shipments", limits=Limits(concurrency=1))
    inner.event("arrived")
    flow.map([{}, {}, {}], inner)
    async with Runtime(flow, store=path) as runtime:
        result = await runtime.run(thread="t")
        assert len(result.awaited) == 3
        for thread, name in result.awaited:
            await runtime.signal(thread, name, "here")
        assert (await runtime.run(thread="t")).output == ["here"] * 3


async def test_a_cancel_reaches_items_that_rest(path):
    till, flow = Till(), Workflow("payouts", limits=Limits(concurrency=1))
    flow.map([500, 501, 502], till.pay)
    async with Runtime(flow, store=path) as runtime:
        await runtime.run(thread="t")
        assert (await runtime.cancel("t")).status == "cancelled"
        assert (await runtime.pending(), till.paid) == ([], [])
