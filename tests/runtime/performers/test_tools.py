"""Calling a user's function: its arguments, its context, its thread and its exceptions."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass
from enum import Enum
from functools import partial

import pytest
from pydantic import BaseModel

from stepwell import Agent, Approve, Context, Runtime, tool
from stepwell.kernel.records import CallFaulted, CallStarted
from stepwell.testing import call
from tests.support.agents import Gate, Script, promptly, records, until


class Speed(Enum):
    FAST = "fast"


class Address(BaseModel):
    city: str


@dataclass
class LateResult:
    grams: int


class Abort(BaseException):
    pass


async def test_a_tool_gets_its_arguments_as_the_types_it_declares():
    got = []

    def ship(to: Address, parcel: LateResult, speed: Speed, copies: int = 1):
        got.extend([to, parcel, speed, copies])

    model = Script(call("ship", to={"city": "Oslo"}, parcel={"grams": "5"}, speed="fast"), "Sent.")
    result = await Agent(model, tools=[ship]).run("Ship it")
    assert result.output == "Sent."
    assert got == [Address(city="Oslo"), LateResult(5), Speed.FAST, 1]


async def test_the_model_sees_schemas_sorted_by_name_and_never_the_context():
    def refund(ctx: Context, order_id: str):
        """Refund an order.

        Args:
            order_id: As on the receipt.
        """

    model = Script("Hello.")
    await Agent(model, tools=[refund, tool(refund, name="cancel", description="Cancel it.")]).run("Hi")
    first, second = model.requests[0].tools
    assert (first.name, first.description) == ("cancel", "Cancel it.")
    assert (second.name, second.description) == ("refund", "Refund an order.")
    assert second.parameters["properties"] == {
        "order_id": {"type": "string", "description": "As on the receipt."}
    }


async def test_what_a_partial_binds_by_keyword_is_beyond_the_models_reach():
    def pay(amount: int, account: str):
        return f"{amount} from {account}"

    model = Script(call("pay", amount=1, account="theirs"), call("pay", amount=1), "Paid.")
    await Agent(model, tools=[partial(pay, account="ours")]).run("Pay")
    assert "account: unknown argument" in model.told[0]
    assert model.told[1] == "1 from ours"


async def test_decorating_a_tool_again_keeps_its_other_options():
    @tool(requires_approval=True)
    def wipe(): ...

    result = await Agent(Script(call("erase")), tools=[tool(wipe, name="erase")]).run("Go")
    assert [item.tool for item in result.pending] == ["erase"]


async def test_a_decorated_method_and_the_methods_in_its_options_belong_to_their_instance():
    class Till:
        def __init__(self, limit):
            self.limit, self.paid = limit, []

        def is_large(self, amount):
            return amount > self.limit

        async def find(self, amount):
            return f"found {amount}" if amount in self.paid else None

        @tool(requires_approval=is_large, reconcile=find)
        def pay(self, ctx: Context, amount: int):
            self.paid.append(amount)
            raise ConnectionError

    strict, lax = Till(1), Till(100)
    model = Script([call("lax", amount=5), call("pay", amount=5)], "Paid.")
    agent = Agent(model, tools=[strict.pay, tool(lax.pay, name="lax")])
    waiting = await agent.run("Pay")
    assert (strict.paid, lax.paid) == ([], [5])
    await agent.run(decisions=[Approve(waiting.pending[0].id)])
    assert (strict.paid, model.told) == ([5], ["found 5", "found 5"])


async def test_the_context_describes_the_run():
    seen = []

    def look(ctx: Context):
        seen.append(ctx)

    agent = Agent(Script(call("look"), "Done."), name="clerk", tools=[look])
    result = await agent.run("Go", thread="t", owner="ada", metadata={"plan": "gold"})
    (ctx,) = seen
    assert (ctx.thread, ctx.run_id, ctx.agent, ctx.tool) == ("t", result.run_id, "clerk", "look")
    assert (ctx.owner, ctx.metadata, ctx.deps) == ("ada", {"plan": "gold"}, None)
    assert (ctx.origin, ctx.run_mode, ctx.adapter) == ("user", "foreground", "internal")
    assert (ctx.attempt, ctx.answers, ctx.approved, ctx.cancelled) == (1, (), (), False)


async def test_a_tool_cannot_change_the_runs_metadata():
    def scribble(ctx: Context):
        ctx.metadata["tags"].append("x")
        return ctx.metadata["tags"]

    model = Script(call("scribble"), call("scribble"), "Done.")
    await Agent(model, tools=[scribble]).run("Go", metadata={"tags": []})
    assert model.told == ['["x"]', '["x"]']


async def test_no_two_calls_share_a_key_even_in_threads_of_the_same_name():
    keys = []

    def pay(ctx: Context):
        keys.append(ctx.idempotency_key)

    agent = Agent(Script([call("pay"), call("pay")], call("pay"), "Done."), tools=[pay])
    await agent.run("Go", thread="t")
    await agent.run("Go", thread="t", store=":memory:")
    assert len(set(keys)) == 6


async def test_the_intent_is_stored_before_the_tool_is_entered():
    async def pay():
        return [record.tool for record in await records("t", CallStarted)]

    model = Script([call("pay"), call("later")], "Done.")
    await Agent(model, tools=[pay, tool(pay, name="later")]).run("Go", thread="t")
    assert model.told == ['["pay"]', '["pay","later"]']


async def test_blocked_sync_tools_hold_up_neither_the_loop_nor_each_other():
    gate, entered = Gate(), []

    def block():
        entered.append(threading.get_ident())
        gate.block()

    async with Runtime(Agent(Script(call("block"), "Done."), tools=[block])) as runtime:
        runs = asyncio.gather(*(runtime.run("Go") for _ in range(40)))  # More than asyncio's pool holds.
        await until(lambda: len(entered) == 40)
        gate.open()
        assert {result.output for result in await runs} == {"Done."}
    assert threading.get_ident() not in entered


async def test_tools_see_the_callers_context_variables():
    tenant = contextvars.ContextVar("tenant")

    def plain():
        return tenant.get()

    async def awaited():
        return tenant.get()

    tenant.set("acme")
    model = Script([call("plain"), call("awaited")], "Done.")
    await Agent(model, tools=[plain, awaited]).run("Go")
    assert model.told == ["acme", "acme"]


async def test_a_traceback_goes_to_the_log_and_the_journal_but_not_to_the_model(caplog):
    @tool(effect="read")
    def look():
        raise KeyError("A77")

    model = Script(call("look"), "Sorry.")
    result = await Agent(model, tools=[look]).run("Go", thread="t")
    assert (result.output, model.told) == ("Sorry.", ["look raised KeyError: 'A77'."])
    assert 'raise KeyError("A77")' in caplog.text
    (faulted,) = await records("t", CallFaulted)
    assert 'raise KeyError("A77")' in faulted.fault.traceback


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [SystemExit, asyncio.CancelledError, StopIteration, TimeoutError, Abort])
async def test_an_exception_of_any_kind_is_told_to_the_model(kind, is_async):
    def plain():
        raise kind

    async def awaited():
        raise kind

    model = Script(call("look"), "Sorry.")
    agent = Agent(model, tools=[tool(awaited if is_async else plain, name="look", effect="read")])
    assert (await promptly(agent.run("Go"))).output == "Sorry."
    assert kind.__name__ in model.told[0]


async def test_a_tool_whose_task_is_cancelled_by_others_does_not_hang_the_run():
    async def pay():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    model = Script(call("pay"), "Sorry.")
    agent = Agent(model, tools=[tool(pay, on_unknown="tell_model")])
    assert (await promptly(agent.run("Go"))).output == "Sorry."
    assert "outcome is unknown" in model.told[0]
