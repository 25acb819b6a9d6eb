"""An owner whose commit fails, and which is taken for dead before it reaches the store again."""

import asyncio

import pytest

from stepwell import Agent, Context, Retry, Runtime
from stepwell.errors import StoreError
from stepwell.kernel.format.model import ModelFault
from stepwell.kernel.records import AttemptHeard
from stepwell.models import ModelError
from stepwell.runtime.performers.tools.hold import FRESH_SECONDS
from stepwell.stores.protocol import Clock
from stepwell.stores.sqlite.database import MemoryDatabase
from stepwell.stores.sqlite.presence import Presence
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support import agents
from tests.support.runs import Gate, MovableClock, records, until


class Link(SqliteStore):
    """One process's way to a shared store. While `is_cut`, it fails and the others take it for dead."""

    is_cut, failures = False, 0

    def __init__(self, database, presence):
        super().__init__(database, presence, Clock())
        self.presence = presence

    async def join(self):
        self.holder = await super().join()
        return self.holder

    def cut(self, is_cut):
        self.is_cut = is_cut
        (self.presence.leave if is_cut else self.presence.join)(self.holder)

    def _check(self):
        if self.is_cut:
            self.failures += 1
            raise StoreError("The server cannot be reached.")

    async def claim(self, *arguments):
        self._check()
        return await super().claim(*arguments)

    async def held(self, *asked):
        self._check()
        return await super().held(*asked)

    async def commit(self, batch):
        self._check()
        return await super().commit(batch)


def links():
    shared = MemoryDatabase(), Presence()
    return Link(*shared), Link(*shared)


async def test_a_result_in_hand_settles_the_uncertain_call():
    gate, (a, b) = Gate(), links()

    async def pay() -> str:
        await gate.pass_through()
        return "Paid."

    agent = Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay])
    async with Runtime(agent, store=a) as first, Runtime(agent, store=b) as second:
        running = asyncio.create_task(first.run("Pay.", thread="t"))
        await gate.reached()
        running.cancel()
        a.cut(True)
        gate.open()
        await until(lambda: a.failures)
        assert [item.kind for item in (await second.run(thread="t")).pending] == ["uncertain"]
        await second.drain()
        a.cut(False)
        await first.drain()
        assert await second.pending() == []
        assert (await second.run(thread="t")).output == "Done."


async def test_a_model_call_outlives_a_takeover_by_a_process_that_died_at_once():
    gate, (a, b), asked = Gate(), links(), []

    async def reply(request):
        asked.append(request)
        if len(asked) > 1:
            return "Done."
        await gate.pass_through()
        raise ModelError(ModelFault("stale", "The connection was closed."))

    async with Runtime(Agent(FunctionModel(reply)), store=a) as first:
        running = asyncio.create_task(first.run("Go.", thread="t"))
        await gate.reached()
        running.cancel()
        a.cut(True)
        gate.open()
        await until(lambda: a.failures)
        assert await b.claim("t", await b.join())
        b.cut(True)  # It dies before its first commit.
        a.cut(False)
        await first.drain()
        assert [run.status for run in await first.runs()] == ["completed"]


async def test_a_run_keeps_the_instructions_that_another_holder_gave_it():
    (a, b), times, seen, gate = links(), iter(range(9)), [], Gate()

    async def instructions(ctx):
        if (now := next(times)) == 0:
            a.cut(True)
        return f"It is {now} o'clock."

    async def reply(request):
        seen.append(request.system)
        if len(seen) == 1:
            await gate.pass_through()
        return "Done."

    agent = Agent(FunctionModel(reply), instructions=instructions)
    async with Runtime(agent, store=a) as first:
        running = asyncio.create_task(first.run("Go.", thread="t"))
        await until(lambda: a.failures)
        running.cancel()
        async with Runtime(agent, store=b, grace_seconds=0) as second:
            running = asyncio.create_task(second.run(thread="t"))
            await gate.reached()
            running.cancel()
        a.cut(False)
        await first.drain()
    assert seen == ["It is 1 o'clock."] * 2


class Payer:
    """Its first attempt stands still at one place, and is displaced there. A person then says `Retry`."""

    def __init__(self, place):
        self.place, self.gate, self.receipts = place, Gate(), []
        self.agent = Agent(
            ScriptedModel([call("pay"), "Paid.", "Noted."]),
            tools=[self.pay],
            deps=self.connect,
            around_tool=self.around if place == "wrapper" else None,
        )

    async def stand_still(self, place):
        if place == self.place:
            self.place = None
            await self.gate.pass_through()

    async def connect(self):
        await self.stand_still("deps")

    async def around(self, ctx, arguments, call):
        await self.stand_still("wrapper")
        return await call()

    async def pay(self, ctx: Context):
        if ctx.attempt == 1 and self.place == "tool":
            self.gate._reached.set()
            await until(lambda: ctx.cancelled)
            return "Stopped before paying."
        await self.stand_still("past the check")
        self.receipts.append(f"receipt-{ctx.attempt}")
        return self.receipts[-1]

    async def displace(self):
        """Returns the journal's records of late attempts, and the conversation as text."""
        a, b = links()
        async with Runtime(self.agent, store=a) as first, Runtime(self.agent, store=b) as second:
            watching = asyncio.create_task(first.result(await first.submit("Pay.", thread="t")))
            await self.gate.reached()
            watching.cancel()
            a.cut(True)
            await asyncio.sleep(FRESH_SECONDS)  # No store gives a thread away sooner.
            (item,) = (await second.run(thread="t")).pending
            await second.run(decisions=[Retry(item.id)])
            a.cut(False)
            self.gate.open()
            heard = await until(lambda: records(second, "t", AttemptHeard))
            await second.run("Thanks.", thread="t")
            return heard, "".join(turn.text for turn in (await second.snapshot("t")).messages)


@pytest.mark.parametrize("place", ["deps", "wrapper", "tool"])
async def test_a_displaced_owner_does_not_enter_its_tool_or_is_told_to_stop(place):
    await (payer := Payer(place)).displace()
    assert payer.receipts == ["receipt-2"]


async def test_a_second_payment_by_a_displaced_owner_is_on_record_and_the_model_is_told():
    (heard,), conversation = await Payer("past the check").displace()
    assert heard.is_repeat
    assert "may have taken effect twice. Its result: receipt-1" in conversation


async def test_a_sync_tool_that_wakes_before_its_runtime_does_is_told_that_it_was_displaced(monkeypatch):
    monkeypatch.setattr("stepwell.runtime.drive.host.POLL_SECONDS", 3600)
    (a, b), frozen, told = links(), agents.Gate(), []
    a.clock = MovableClock()

    def pay(ctx: Context):
        frozen.block()
        told.append(ctx.cancelled)

    async with Runtime(Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay]), store=a) as first:
        running = asyncio.create_task(first.run("Pay.", thread="t"))
        await until(frozen.reached.is_set)
        running.cancel()
        a.presence.leave(a.holder)
        assert await b.claim("t", await b.join())
        a.clock.ahead_seconds = 30
        frozen.open()
        assert await until(lambda: told) == [True]
