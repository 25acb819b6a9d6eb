import asyncio

import pytest

from stepwell import Agent, Runtime
from stepwell.kernel.format.model import ModelFault
from stepwell.kernel.records import RunInterrupted
from stepwell.models import ModelError
from stepwell.testing import FunctionModel, call
from tests.support.runs import Gate, records, until, working
from tests.support.teams import Ledger, relay

pytestmark = pytest.mark.each_store(one_in=4)


class Tree:
    """One child finishes. The other has a child that pays and then hangs in a write."""

    def __init__(self):
        self.ledger, self.gate = Ledger(), Gate()

        async def hang():
            await self.gate.pass_through()

        self.leaf = relay("leaf", call("pay", order="A7"), call("hang"), tools=[self.ledger.pay, hang])
        slow = relay("slow", call("leaf", task="x"), subagents=[self.leaf])
        calls = [call("quick", task="finished"), call("slow", task="y")]
        self.boss = relay("boss", calls, subagents=[relay("quick"), slow])

    async def start(self, runtime):
        running = asyncio.create_task(runtime.run("hi", thread="t"))
        await self.gate.reached()
        await until(lambda: runtime.runs(agent="quick", status="completed"))
        return running


async def test_a_cancel_from_another_process_reaches_every_descendant(path):
    tree = Tree()
    async with Runtime(tree.boss, store=path) as runtime, Runtime(store=path) as other:
        running = await tree.start(runtime)
        assert (await other.cancel("t", reason="Enough.")).status == (await running).status == "cancelled"
        statuses = {run.agent: run.status for run in await other.runs()}
        assert statuses == {
            "boss": "cancelled",
            "slow": "cancelled",
            "leaf": "cancelled",
            "quick": "completed",
        }


async def test_after_an_urgent_message_the_model_sees_what_finished_and_what_was_stopped(path):
    tree = Tree()
    async with Runtime(tree.boss, store=path) as runtime:
        running = await tree.start(runtime)
        quick, slow, urgent = (await runtime.run("Stop!", thread="t", on_busy="interrupt")).output.split(
            " | "
        )
        assert ((await running).reason, quick, urgent) == ("interrupted", "finished", "Stop!")
        assert slow.startswith("slow was stopped. Request run_")
        assert slow.endswith("took effect: pay (1). These may or may not have, so do not repeat them: hang.")


async def test_a_process_with_no_agent_cancels_a_waiting_tree_and_its_items_are_withdrawn(path):
    child = relay("clerk", call("pay", order="A7"), tools=[Ledger().gated])
    await relay("boss", call("clerk", task="x"), subagents=[child]).run("hi", thread="t", store=path)
    async with Runtime(store=path) as runtime:
        assert (await runtime.cancel("t")).status == "cancelled"
        assert await runtime.pending() == []


async def test_a_parent_cancels_one_background_child(path):
    tree = Tree()

    async def wait():
        await tree.gate.reached()

    steps = [call("leaf", task="x"), call("wait"), call("cancel_child", id="leaf-1", reason="Too slow.")]
    result = await relay("boss", *steps, background_agents=[tree.leaf], tools=[wait]).run("hi", store=path)
    assert '"status":"unknown","error":"Its parent cancelled it. Too slow. These calls took' in result.output


async def test_a_parent_that_fails_leaves_no_child_running(path):
    tree = Tree()

    async def reply(request):
        if not request.turn:
            return call("leaf", task="x")
        await tree.gate.reached()
        raise ModelError(ModelFault("fatal", "Broken."))

    async with Runtime(
        Agent(FunctionModel(reply), name="boss", background_agents=[tree.leaf]), store=path
    ) as runtime:
        running = asyncio.create_task(runtime.run("hi", thread="t"))
        await tree.gate.reached()
        (leaf,) = await runtime.threads(parent="t")
        await until(lambda: records(runtime, leaf.id, RunInterrupted))
        tree.gate.open()  # Its write is let finish.
        assert ((await running).reason, (await running).unknown_calls) == ("model_error", ())
        assert [run.status for run in await runtime.runs()] == ["cancelled", "failed"]


async def test_cancelling_a_child_by_its_thread_leaves_the_parent_running(path):
    child = relay("clerk", call("pay", order="A7"), tools=[Ledger().gated])
    async with Runtime(relay("boss", call("clerk", task="x"), subagents=[child]), store=path) as runtime:
        waiting = await runtime.run("hi")
        await runtime.cancel(waiting.pending[0].thread, reason="Not this one.")
        assert (await runtime.result(waiting.run_id)).output == "clerk was stopped. Not this one."


async def test_a_full_worker_holds_up_neither_a_callers_tree_nor_its_cancel(path):
    tree = Tree()
    boss = relay(
        "other",
        call("clerk", task="x"),
        subagents=[relay("clerk", call("pay", order="B"), tools=[Ledger().gated])],
    )
    async with (
        Runtime([tree.leaf, boss], store=path, grace_seconds=0) as runtime,
        working(runtime, concurrency=1),
    ):
        await runtime.submit("hi")
        await tree.gate.reached()
        assert (await runtime.run("hi", agent=boss, thread="t")).status == "waiting"
        assert (await runtime.cancel("t")).status == "cancelled"
