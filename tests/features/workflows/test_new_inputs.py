"""A child that is retried after the nodes before it have given new results."""

from dataclasses import dataclass

import pytest

from stepwell import Agent, Deny, Retry, Runtime, Success, ToolError, Workflow
from stepwell.models import ModelError
from stepwell.testing import FunctionModel

pytestmark = [pytest.mark.each_store(one_in=4), pytest.mark.usefixtures("journals_verify")]


class Hotel:
    def __init__(self):
        self.rooms, self.log, self.is_down = 0, [], True

    def reserve(self):
        self.rooms += 1
        return f"room-{self.rooms}"

    def release(self, result: str):
        self.log.append(f"release {result}")

    def pay(self, room: str):
        self.log.append(f"pay {room}")

    def confirm(self, room: str):
        if self.is_down:
            raise ToolError("The desk is closed.")
        self.log.append(f"confirm {room}")

    def trip(self, child):
        flow = Workflow("trip")
        flow.agent(child, flow.tool(self.reserve, undo=self.release))
        return flow

    def checkout(self, *, pays):
        flow = Workflow("checkout")
        paid = [flow.tool(self.pay, {"room": flow.input})] if pays else []
        flow.tool(self.confirm, {"room": flow.input}, after=paid)
        return flow


async def test_an_agent_is_told_of_the_booking_that_replaced_the_one_undone():
    hotel = Hotel()

    def reply(request):
        if hotel.is_down:
            raise ModelError("The model is down.", kind="invalid_request")
        return f"Welcome to {request.messages[-1].parts[-1].text}."

    trip = hotel.trip(Agent(FunctionModel(reply), name="greeter"))
    assert (await trip.run({}, thread="t")).status == "failed"
    hotel.is_down = False
    assert (await trip.run(thread="t", retry_failed=True)).output == "Welcome to room-2."


async def test_a_workflow_that_had_done_nothing_starts_over_unasked():
    hotel = Hotel()
    trip = hotel.trip(hotel.checkout(pays=False))
    await trip.run({}, thread="t")
    hotel.is_down = False
    assert (await trip.run(thread="t", retry_failed=True)).status == "completed"
    assert hotel.log == ["release room-1", "confirm room-2"]


async def test_a_workflow_that_had_paid_asks_before_it_pays_again_in_every_later_attempt():
    hotel = Hotel()
    trip = hotel.trip(hotel.checkout(pays=True))
    await trip.run({}, thread="t")
    hotel.is_down = False
    [item] = (await trip.run(thread="t", retry_failed=True)).pending
    assert (item.kind, item.tool, item.arguments) == ("uncertain", "pay", {"room": "room-2"})
    assert (await trip.run(thread="t", decisions=[Deny(item.id)])).status == "failed"

    result = await trip.run(thread="t", retry_failed=True)
    assert hotel.log == ["pay room-1", "release room-1", "release room-2"]
    while result.pending:
        result = await trip.run(thread="t", decisions=[Retry(result.pending[0].id)])
    assert hotel.log[3:] == ["pay room-3", "confirm room-3"]


async def test_a_workflow_that_failed_on_an_unknown_outcome_takes_a_new_text_from_its_parent():
    def charge(room: str):
        if hotel.is_down:
            raise ConnectionError

    hotel, checkout = Hotel(), Workflow("checkout")
    checkout.tool(charge, {"room": checkout.input})
    async with Runtime(hotel.trip(checkout), store=":memory:") as runtime:
        [item] = (await runtime.run({}, thread="t", adapter="http")).pending
        await runtime.run(decisions=[Deny(item.id)])
        hotel.is_down = False
        [item] = (await runtime.run(thread="t", retry_failed=True, adapter="http")).pending
        assert item.arguments == {"room": "room-2"}
        assert (await runtime.run(decisions=[Retry(item.id)])).status == "completed"


async def test_a_workflow_whose_input_is_the_same_goes_on_though_checking_it_filled_in_a_default():
    @dataclass
    class Stay:
        room: str
        nights: int = 1

    hotel, checkout, trip = Hotel(), Workflow("checkout", input_type=Stay), Workflow("trip")
    room = {"room": checkout.input["room"]}
    checkout.tool(hotel.confirm, room, after=checkout.tool(hotel.pay, room))
    trip.agent(checkout, {"room": "suite"})
    await trip.run({}, thread="t")
    hotel.is_down = False
    assert (await trip.run(thread="t", retry_failed=True)).status == "completed"
    assert hotel.log == ["pay suite", "confirm suite"]


async def test_a_child_that_goes_on_reports_its_own_export_and_not_its_parents_under_that_key():
    def quote():
        return Success(exports={"price": "the parent's"})

    def haggle():
        return Success(exports={"price": "the child's"})

    hotel, deal, trip = Hotel(), Workflow("deal"), Workflow("trip")
    deal.tool(hotel.confirm, {"room": "suite"}, after=deal.tool(haggle))
    trip.agent(deal, {}, after=trip.tool(quote), name="deal")
    async with Runtime(trip, store=":memory:") as runtime:
        await runtime.run({}, thread="t")
        hotel.is_down = False
        await runtime.run(thread="t", retry_failed=True)
        assert (await runtime.snapshot("t")).working_set["price"] == "the child's"
