"""`reminders`, on a clock that the test sets."""

from datetime import timedelta

import pytest

from stepwell import Agent, Approve, Limits, Rule, Runtime
from stepwell.errors import UsageError
from stepwell.testing import call
from tests.support.agents import Script, store_with_set_clock
from tests.support.desk import Desk


class Office:
    def __init__(self, *, is_child=False, **options):
        self.told, self.store = [], store_with_set_clock()
        options |= {
            "rules": [Rule.ask("wire")],
            "on_pending": self.tell,
            "reminders": [60, timedelta(hours=1), 7200],
        }
        self.agent = Desk(**options).agent
        if is_child:
            self.agent = Agent(
                Script(call("desk", task="Pay"), "Ok."), name="lead", subagents=[Desk().agent], **options
            )

    def tell(self, ctx, item):
        self.told.append((item.reminder, ctx.idempotency_key.removeprefix(item.id)))

    async def ask(self):
        return await self.agent.run("Pay", thread="t", store=self.store)

    async def after(self, seconds):
        self.store.clock.seconds += seconds
        async with Runtime(self.agent, store=self.store) as runtime:
            await runtime.work(until_idle=True)
            assert await runtime.verify() == []
        return [number for number, _ in self.told]


@pytest.mark.parametrize("is_child", [False, True])
async def test_each_reminder_comes_once_at_its_time_with_a_key_of_its_own(is_child):
    office = Office(is_child=is_child)
    assert (await office.ask()).resume_at is None
    assert [await office.after(seconds) for seconds in (59, 1, 1)] == [[0], [0, 1], [0, 1]]
    await office.after(3600)
    assert office.told == [(0, ""), (1, "-r1"), (2, "-r2")]


async def test_of_those_that_were_missed_only_the_latest_comes():
    office = Office()
    await office.ask()
    assert await office.after(100_000) == await office.after(100_000) == [0, 3]


async def test_none_comes_after_a_decision_or_the_expiry():
    office = Office()
    (item,) = (await office.ask()).pending
    await office.agent.run(decisions=[Approve(item.id)], store=office.store)
    assert await office.after(100) == [0]
    office = Office(limits=Limits(pending_seconds=90))
    await office.ask()
    assert await office.after(100) == [0]


@pytest.mark.parametrize(
    "options",
    [{"reminders": [60]}, {"reminders": 60, "on_pending": print}, {"reminders": [0], "on_pending": print}],
)
def test_reminders_that_could_not_come_are_refused(options):
    with pytest.raises(UsageError, match="reminders"):
        Desk(**options)
