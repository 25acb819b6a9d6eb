"""A compaction, with children, cancels, handoffs and typed output."""

import asyncio
from dataclasses import dataclass

import pytest

from stepwell import Agent, Limits, Runtime
from stepwell.events import HandedOver
from stepwell.kernel.records import Compacted
from stepwell.testing import call
from tests.support.agents import Script, promptly
from tests.support.runs import Gate, records
from tests.support.windows import TASK, Windowed, agent_on, chatter, fetch, said, tokens

pytestmark = pytest.mark.each_store


@dataclass
class Count:
    crates: int


class Team:
    """A parent whose child stops in its first summary."""

    def __init__(self):
        self.gate, self.cut_off = Gate(), 0
        self.child = Windowed(*chatter(14), "There are 14.", summary=self._summary)
        self.parent = Script(call("counter", task=TASK), "Noted.")
        self.agent = Agent(self.parent, name="boss", subagents=[agent_on(self.child, 2000)])

    async def _summary(self, request):
        try:
            await self.gate.pass_through()
        except asyncio.CancelledError:
            self.cut_off += 1
            raise
        return "Some crates are counted."

    async def start(self, runtime):
        running = asyncio.create_task(runtime.run("Have them counted.", thread="t"))
        await self.gate.reached()
        [child] = await runtime.threads(parent="t")
        return running, child.id


async def test_a_cancel_from_another_runtime_stops_a_child_in_its_summary():
    team = Team()
    async with Runtime(team.agent) as runtime, Runtime() as other:
        running, child = await team.start(runtime)
        cancelled = await promptly(other.cancel("t"))
        assert cancelled.status == (await promptly(running)).status == "cancelled"
        assert [run.status for run in await runtime.runs(thread=child)] == ["cancelled"]
        assert team.cut_off == 1
        assert await records(runtime, child, Compacted) == []
        assert cancelled.usage.input_tokens >= team.child.usage.input_tokens > 0

        assert (await runtime.run("How far did it get?", thread="t")).output == "Noted."
        assert "cancelled" in team.parent.told[0]


async def test_a_child_cancelled_in_its_summary_loses_nothing_and_its_parent_goes_on():
    team = Team()
    async with Runtime(team.agent) as runtime:
        running, child = await team.start(runtime)
        await promptly(runtime.cancel(child, reason="Too slow."))
        assert (await promptly(running)).output == "Noted."
        assert "Too slow." in team.parent.told[0]

        team.gate.open()
        fork = await runtime.fork(child)
        assert (await promptly(runtime.run("Go on.", thread=fork))).output == "There are 14."
        assert "Remark0x" in said(team.child.summaries[1])
        assert "Some crates are counted." in said(team.child.turns[-1])


async def test_a_handoff_to_a_smaller_window_compacts_and_gives_the_new_agents_type():
    answers = call("final_answer", crates="many"), call("final_answer", crates=14)
    second = Windowed(*[None] * 15, *answers, window=2000)  # The first 15 turns are the desk's.
    counter = agent_on(second, 2000, output_type=Count)
    first = Windowed(*chatter(14), call("transfer_to_counter"))
    desk = Agent(first, name="desk", tools=[fetch], handoffs=[counter], limits=Limits(repeats=100))
    async with Runtime(desk) as runtime:
        result = await runtime.run(TASK, thread="t")
        assert result.output == Count(14)
        kinds = [type(record) for record in await records(runtime, "t", HandedOver | Compacted)]
    assert kinds == [HandedOver, Compacted]
    assert (first.summaries, second.refused) == ([], [])
    assert tokens(first.turns[-1]) > 2000
    assert TASK in said(second.turns[-1])
    async with Runtime(desk) as later:
        assert (await later.result(result.run_id)).output == Count(14)
