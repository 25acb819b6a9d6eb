"""`undo=` on the nodes of a workflow."""

import asyncio
from contextlib import suppress

import pytest

from stepwell import (
    Agent,
    Answer,
    Approve,
    Capability,
    Context,
    Deny,
    Limits,
    Retry,
    Rule,
    Runtime,
    Stop,
    ToolError,
    Workflow,
    tool,
)
from stepwell.errors import UsageError
from stepwell.guards import Ask, Guard, Rewrite
from stepwell.testing import FunctionModel, call, crash_test
from tests.support.agents import Script

pytestmark = [pytest.mark.each_store(one_in=4), pytest.mark.usefixtures("journals_verify")]


class Trip:
    """`faults` has, for a tool, what its next calls raise."""

    def __init__(self, **faults):
        self.log, self.faults, self.keys = [], faults, []

    def do(self, name, text):
        if self.faults.get(name):
            raise self.faults[name].pop(0)
        self.log.append(text)

    def reserve(self, ctx: Context, what: str):
        self.do("reserve", f"reserve {what}")
        self.keys.append(ctx.idempotency_key)
        return f"{what}-{len(self.keys)}"

    def release(self, what: str, result: str):
        self.do("release", f"release {result}")

    def pay(self, booking: str):
        self.do("pay", f"pay {booking}")
        return "receipt"

    def refund(self, result):
        self.do("refund", f"refund {result}")

    def confirm(self):
        self.do("confirm", "confirm")

    def flow(self, *, waits=False, **options):
        flow = Workflow("trip", **options)
        room = flow.tool(self.reserve, {"what": "room"}, undo=self.release, name="room")
        car = flow.tool(self.reserve, {"what": "car"}, undo=self.release, name="car", after=room)
        paid = flow.tool(self.pay, {"booking": room}, undo=self.refund, after=car)
        flow.tool(self.confirm, after=flow.event("go", after=paid) if waits else paid)
        return flow


BOOKED, RELEASED = ["reserve room", "reserve car"], ["release car-2", "release room-1"]


async def test_a_failure_undoes_the_finished_nodes_in_reverse_and_a_retry_does_them_anew():
    trip = Trip(pay=[ToolError("No funds.")])
    flow = trip.flow()
    result = await flow.run({}, thread="t")
    assert (result.reason, trip.log) == ("node_failed", BOOKED + RELEASED)
    assert "No funds." in result.error and "These were undone: car, room." in result.error
    assert (await flow.run(thread="t", retry_failed=True)).status == "completed"
    assert trip.log[4:] == [*BOOKED, "pay room-3", "confirm"] and len(set(trip.keys)) == 4


async def test_a_node_behind_one_that_a_retry_keeps_still_needs_what_was_undone_before_that():
    trip, flow = Trip(pay=[ToolError("No funds.")]), Workflow("trip")
    room = flow.tool(trip.reserve, {"what": "room"}, undo=trip.release)
    flow.tool(trip.pay, {"booking": "it"}, after=flow.tool(trip.confirm, after=room))
    await flow.run({}, thread="t")
    trip.log, trip.faults = [], {"reserve": [ToolError("No rooms.")]}
    assert ((await flow.run(thread="t", retry_failed=True)).status, trip.log) == ("failed", [])
    assert (await flow.run(thread="t", retry_failed=True)).status == "completed"
    assert trip.log == ["reserve room", "pay it"]


async def test_a_map_that_had_no_items_runs_over_the_result_that_replaces_the_undone_one():
    def seats():
        return next(found)

    found, trip, flow = iter([[], ["seat"]]), Trip(confirm=[ToolError("No.")]), Workflow("trip")
    paid = flow.map(flow.tool(seats, undo=trip.refund), trip.pay, undo=trip.refund)
    flow.tool(trip.confirm, after=paid)
    await flow.run({}, thread="t")
    await flow.run(thread="t", retry_failed=True)
    assert trip.log[-2:] == ["pay seat", "confirm"]


async def test_a_run_that_completes_undoes_nothing():
    trip = Trip()
    assert (await trip.flow().run({})).status == "completed"
    assert trip.log == [*BOOKED, "pay room-1", "confirm"]


async def test_a_cancel_undoes_them_and_a_process_without_the_workflow_does_not_wait_for_that():
    trip = Trip()
    flow = trip.flow(waits=True)
    await flow.run({}, thread="t")
    async with Runtime() as runtime:
        assert (await runtime.cancel("t")).status == "waiting"
        assert (await runtime.cancel("t")).status == "waiting"
    assert (await flow.run(thread="t")).status == "cancelled"
    assert trip.log[3:] == ["refund receipt", *RELEASED]


@pytest.mark.sqlite_only
async def test_a_cancel_of_a_child_waits_for_it_to_stop_though_its_parent_is_being_undone():
    trip, flow, undoing = Trip(pay=[ToolError("No.")]), Workflow("trip"), asyncio.Queue()

    async def release(ctx: Context):
        undoing.put_nowait(ctx.thread)
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.sleep(0.3)

    flow.tool(trip.pay, {"booking": flow.tool(trip.reserve, {"what": "room"}, undo=release)})
    async with Runtime(flow) as runtime, Runtime() as clerk:
        running = asyncio.create_task(runtime.run({}))
        assert (await clerk.cancel(await undoing.get())).status == "cancelled"
        await running


@pytest.mark.parametrize(
    ("decide", "released"),
    [(Retry, RELEASED), (lambda id: Answer(id, None), RELEASED[1:]), (Deny, RELEASED[1:])],
)
@pytest.mark.parametrize("fault", [ToolError("Closed."), ConnectionError()])
async def test_a_failed_undo_waits_for_a_person_and_holds_up_the_rest(fault, decide, released):
    trip = Trip(pay=[ToolError("No funds.")], release=[fault])
    flow = trip.flow()
    (item,) = (await flow.run({}, thread="t")).pending
    assert (item.kind, item.tool, trip.log) == ("uncertain", "release", BOOKED)
    assert item.is_failed_undo and "unknown" not in item.reason and "not repeat" not in item.reason
    assert ("may have done some" in item.reason) == isinstance(fault, ConnectionError)
    result = await flow.run(decisions=[decide(item.id)])
    assert (result.status, trip.log[2:]) == ("failed", released)
    assert ("Node car was not undone" in result.error) == (decide is Deny)


async def test_an_undo_that_ran_but_gave_no_result_is_not_made_again_unasked_after_a_retry():
    def release():
        trip.log.append("release")
        return object()

    trip, flow = Trip(pay=[ToolError("No funds.")] * 2), Workflow("trip")
    flow.tool(trip.pay, {"booking": flow.tool(trip.reserve, {"what": "room"}, undo=release)})
    for request, tools in ({"input": {}}, ["release"]), ({"retry_failed": True}, ["pay", "release"]):
        result = await flow.run(**request, thread="t")
        for name in tools:
            assert [item.tool for item in result.pending] == [name]
            result = await flow.run(decisions=[Deny(result.pending[0].id)])
        assert result.status == "failed"
    assert trip.log == ["reserve room", "release"]


async def test_what_was_not_undone_is_not_done_again():
    trip = Trip(pay=[ToolError("No funds.")], release=[ToolError("Closed.")])
    flow = trip.flow()
    (item,) = (await flow.run({}, thread="t")).pending
    await flow.run(decisions=[Deny(item.id)])
    await flow.run(thread="t", retry_failed=True)
    assert trip.log[3:] == ["reserve room", "pay room-3", "confirm"]


async def test_an_unknown_outcome_is_settled_first_and_if_it_took_effect_the_workflow_goes_on():
    trip = Trip(pay=[ConnectionError()])
    flow = trip.flow()
    (item,) = (await flow.run({}, thread="t")).pending
    assert (item.kind, item.tool, trip.log) == ("uncertain", "pay", BOOKED)
    assert not item.is_failed_undo
    result = await flow.run(decisions=[Answer(item.id, "receipt")])
    assert (result.status, result.unknown_calls, trip.log) == ("completed", (), [*BOOKED, "confirm"])


async def test_a_cancel_while_an_outcome_is_being_settled_keeps_the_workflow_from_going_on():
    trip = Trip(pay=[ConnectionError()])
    async with Runtime(trip.flow()) as runtime:
        (item,) = (await runtime.run({}, thread="t")).pending
        assert (await runtime.cancel("t")).pending == (item,)
        result = await runtime.run(decisions=[Answer(item.id, "receipt")])
    assert (result.status, trip.log) == ("cancelled", [*BOOKED, "refund receipt", *RELEASED])


async def test_if_it_did_not_the_others_are_undone_and_a_retry_asks_before_it_pays():
    trip = Trip(pay=[ConnectionError()])
    flow = trip.flow()
    (item,) = (await flow.run({}, thread="t")).pending
    assert ((await flow.run(decisions=[Deny(item.id)])).status, trip.log) == ("failed", BOOKED + RELEASED)
    assert [x.tool for x in (await flow.run(thread="t", retry_failed=True)).pending] == ["pay"]


async def test_a_node_that_is_settled_as_done_is_undone_if_another_has_failed():
    trip, flow = Trip(pay=[ConnectionError()], confirm=[ToolError("No.")]), Workflow("trip")
    flow.returns([flow.tool(trip.pay, {"booking": "x"}, undo=trip.refund), flow.tool(trip.confirm)])
    (item,) = (await flow.run({})).pending
    assert ((await flow.run(decisions=[Answer(item.id, "r9")])).status, trip.log) == ("failed", ["refund r9"])


async def test_each_item_of_a_map_is_undone_even_when_the_budget_is_spent():
    trip, flow = Trip(), Workflow("trip", limits=Limits(nodes=3, concurrency=1))
    flow.map(["a", "b", "c", "d"], trip.reserve, undo=trip.release)
    result = await flow.run({}, thread="t")
    assert (result.reason, trip.log[3:]) == ("node_limit", ["release c-3", "release b-2", "release a-1"])
    assert (await flow.run(thread="t", limits=Limits(nodes=50))).output == ["a-4", "b-5", "c-6", "d-7"]


async def test_an_undo_passes_the_rules_like_any_call():
    trip = Trip(confirm=[ToolError("No.")])
    flow = trip.flow(rules=[Rule.ask("refund")])
    (item,) = (await flow.run({})).pending
    assert (item.kind, item.arguments) == ("approval", {"result": "receipt"})
    await flow.run(decisions=[Approve(item.id)])
    assert trip.log[3:] == ["refund receipt", *RELEASED]


async def test_a_child_workflow_is_undone_before_its_cancelled_parent_ends():
    trip = Trip()
    lead = Agent(Script(call("trip", task={}), "Ok."), name="lead", subagents=[trip.flow(waits=True)])
    await lead.run("Book", thread="t")
    async with Runtime(lead) as runtime:
        assert (await runtime.cancel("t")).status == "cancelled"
    assert trip.log[3:] == ["refund receipt", *RELEASED]


async def test_an_agent_node_is_undone_and_starts_afresh_and_a_read_of_its_result_runs_again():
    trip, flow, asked = Trip(pay=[ToolError("No.")]), Workflow("trip"), []
    agent = Agent(
        FunctionModel(lambda request: asked.append(len(request.messages)) or f"b{len(asked)}"), name="booker"
    )

    @tool(effect="read")
    def look_up(booking: str):
        return booking.upper()

    flow.tool(
        trip.pay, {"booking": flow.tool(look_up, {"booking": flow.agent(agent, "Book", undo=trip.refund)})}
    )
    await flow.run({}, thread="t")
    await flow.run(thread="t", retry_failed=True)
    assert (trip.log, asked) == (["refund b1", "pay B2"], [1, 1])


@pytest.mark.sqlite_only
def test_through_a_crash_anywhere_each_node_is_done_and_undone_at_most_once():
    trip = Trip()

    def setup():
        trip.__init__(pay=[ToolError("No funds.")] * 5)

    def decide(item):
        what = item.arguments.get("what")
        done = [x for x in trip.log if x.startswith(f"{item.tool} {what}")]
        return Answer(item.id, f"{what}-{len(trip.keys)}") if done else Retry(item.id)

    def check(result):
        assert (result.status, trip.log) == ("failed", BOOKED + RELEASED)

    crash_test(trip.flow, {}, check=check, setup=setup, decide=decide)


@pytest.mark.sqlite_only
def test_an_undo_that_could_not_be_called_is_refused_at_once():
    trip, flow = Trip(), Workflow("trip")
    with pytest.raises(UsageError, match="cannot give its undo, release, the input 'what'"):
        flow.tool(trip.pay, {"booking": "x"}, undo=trip.release)
    with pytest.raises(UsageError, match="nothing that an `undo` could take back"):
        flow.ask("Go?", undo=trip.refund)


class Till:
    """It pays, fails to confirm, and so refunds."""

    def __init__(self, *faults, **options):
        self.log, self.faults, self.flow = [], list(faults), Workflow("till", **options)
        self.flow.tool(self.confirm, after=self.flow.tool(self.pay, {"euros": 100}, undo=self.refund))

    def pay(self, euros: int):
        self.log.append(euros)
        if self.faults:
            raise self.faults.pop()

    def refund(self, euros: int):
        self.log.append(-euros)

    def confirm(self):
        raise ToolError("No.")

    async def start(self):
        return await self.flow.run({}, thread="t")

    async def decide(self, result, decision, *arguments):
        (item,) = result.pending
        return await self.flow.run(decisions=[decision(item.id, *arguments)])


ADDS_A_FEE = Guard(lambda given: Rewrite({"euros": given["euros"] + 1}), "tool_call", tools="pay")


async def test_an_undo_gets_the_arguments_that_a_person_gave_its_node():
    till = Till(rules=[Rule.ask("pay")])
    await till.decide(await till.start(), Approve, {"euros": 50})
    await till.decide(await till.flow.run(thread="t", retry_failed=True), Approve)
    assert till.log == [50, -50, 100, -100]


@pytest.mark.sqlite_only
async def test_an_edited_call_of_unknown_outcome_is_not_offered_for_approval_as_a_new_one():
    till = Till(ConnectionError(), rules=[Rule.ask("pay")])
    waiting = await till.decide(await till.start(), Approve, {"euros": 50})
    assert [(x.kind, x.arguments) for x in waiting.pending] == [("uncertain", {"euros": 50})]
    result = await till.decide(waiting, Answer, None)
    assert (result.status, result.unknown_calls, till.log) == ("failed", (), [50, -50])


@pytest.mark.sqlite_only
async def test_a_rewritten_call_of_unknown_outcome_is_not_repeated_unasked_by_a_retry_either():
    till = Till(ConnectionError(), capabilities=[ADDS_A_FEE])
    await till.decide(await till.start(), Deny)
    waiting = await till.flow.run(thread="t", retry_failed=True)
    assert ([x.kind for x in waiting.pending], till.log) == (["uncertain"], [101])


@pytest.mark.sqlite_only
async def test_a_node_whose_result_was_held_at_a_cancel_is_undone():
    till = Till(capabilities=[Guard(lambda result: Ask("Fine?"), "tool_result", tools="pay")])
    await till.start()
    async with Runtime(till.flow) as runtime:
        waiting = await runtime.cancel("t")
    assert ((await till.decide(waiting, Approve)).status, till.log) == ("cancelled", [100, -100])


@pytest.mark.sqlite_only
async def test_a_node_after_which_a_hook_stops_the_run_is_undone():
    class Stops(Capability):
        def after_tool(self, ctx, arguments, result):
            return Stop("Enough.")

    till = Till(capabilities=[Stops()])
    result = await till.start()
    assert (result.reason, till.log) == ("stopped", [100, -100]) and "were undone: pay" in result.error


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("decision", "log"), [(Retry, [100, -100]), (Deny, [100])])
async def test_an_undo_whose_guard_fails_waits_for_a_person(decision, log):
    verdicts = [True, None]
    till = Till(capabilities=[Guard(lambda given: verdicts.pop(), "tool_call", tools="refund")])
    waiting = await till.start()
    assert "before_tool failed" in waiting.pending[0].reason
    assert ((await till.decide(waiting, decision)).reason, till.log) == ("node_failed", log)


async def test_a_candidate_of_unknown_outcome_is_settled_though_another_won():
    trip = Trip(reserve=[ConnectionError()], confirm=[ToolError("Sold out.")])

    def first(candidates: list[str]) -> int:
        return 0

    flow = Workflow("trip")
    room = flow.best_of(trip.reserve, {"what": "room ${index}"}, times=2, judge=first, undo=trip.release)
    flow.tool(trip.confirm, after=room)
    (item,) = (await flow.run({})).pending
    assert (item.kind, item.tool, len(trip.log)) == ("uncertain", "reserve", 1)
    result = await flow.run(decisions=[Answer(item.id, "lost")])
    assert (result.status, result.unknown_calls) == ("failed", ())
    assert trip.log[1] == "release lost" and len(trip.log) == 3


@pytest.mark.parametrize("is_undo_first", [True, False])
def test_a_saga_that_would_leave_an_inner_one_done_is_refused(is_undo_first):
    trip, inner, middle, outer = Trip(), Workflow("inner"), Workflow("middle"), Workflow("outer")
    inner.tool(trip.reserve, {"what": "car"}, undo=trip.release)
    middle.agent(inner, "Go.")
    outer.agent(middle, "Go.", name="covered", undo=trip.refund) if is_undo_first else outer.agent(
        middle, "Go."
    )
    with pytest.raises(UsageError, match=r"Node 'middle' runs the workflow 'middle'.* `undo` of its own"):
        outer.map(["a"], middle) if is_undo_first else outer.tool(
            trip.pay, {"booking": "b"}, undo=trip.refund
        )


@pytest.mark.parametrize("repeat_raises", [ToolError("No such room."), OSError("Reset.")])
async def test_an_answer_settles_the_first_call_too_so_that_its_key_is_not_used_after_the_undo(repeat_raises):
    trip, keys = Trip(reserve=[OSError("Reset."), repeat_raises], pay=[ToolError("No funds.")]), []

    @tool(effect="idempotent")
    def reserve(ctx: Context, what: str):
        keys.append(ctx.idempotency_key)
        return trip.reserve(ctx, what)

    flow = Workflow("trip")
    flow.tool(trip.pay, {"booking": flow.tool(reserve, {"what": "room"}, undo=trip.release)})
    (item,) = (await flow.run(thread="t")).pending
    undone = await flow.run(decisions=[Answer(item.id, "room-0")])
    assert (trip.log, undone.unknown_calls) == (["release room-0"], ())
    assert (await flow.run(thread="t", retry_failed=True)).status == "completed"
    assert keys[0] == keys[1] != keys[2]


async def test_a_person_settles_the_unknown_outcome_of_an_agent_that_a_deploy_took_out(path):
    trip, inner = Trip(pay=[ConnectionError("The reply was lost.")]), Workflow("payment")
    inner.tool(trip.pay, {"booking": "room"}, after=inner.event("go"))
    before, after = Workflow("trip"), Workflow("trip")
    greeter = Agent(Script("Welcome."), name="greeter")
    before.agent(inner, {}, undo=trip.refund)
    for flow in before, after:
        flow.agent(greeter, "Greet them.", after=flow.event("arrived"))
    awaited = {name: thread for thread, name in (await before.run({}, thread="t", store=path)).awaited}
    async with Runtime([after, inner], store=path) as runtime:
        await runtime.signal("t", "arrived")
        await runtime.run(thread="t")
        await runtime.signal(awaited["go"], "go")
        [item] = (await runtime.run(thread="t")).pending
        assert "may or may not have taken effect" in item.reason
        assert (await runtime.run(decisions=[Answer(item.id, "receipt")])).status == "completed"
