"""A whole store's export carries its usage, budgets, caps and schedules."""

import asyncio
import json

import pytest

from stepwell import Agent, Limits, Runtime
from stepwell.errors import UsageError
from stepwell.runtime.maintenance import exporting
from stepwell.stores.sqlite.store import SqliteStore
from tests.support.agents import store_with_set_clock
from tests.support.runs import collect, sql, until
from tests.support.spending import Priced

AGENT = Agent(Priced(), name="paid")


async def standing(runtime):
    usage = await runtime.usage_by("owner", "agent", "model", "day")
    return usage, await runtime.budgets(), await runtime.budget("ann"), await runtime.caps()


@pytest.mark.each_store
async def test_a_move_carries_them_all_and_counts_nothing_twice(path, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_CALLS_AT_ONCE", 2)
    async with Runtime(AGENT, store=path) as old, Runtime(AGENT, store=tmp_path / "new.db") as new:
        await old.set_budget(None, Limits(cost=2))
        await old.set_budget("bob", Limits(tokens=5000), per="month")
        await old.set_caps("ann", backlog=5)
        await old.schedule("digest", cron="0 7 * * *", input="Go.", owner="ann")
        for thread, owner in (("gone", "ann"), ("kept", "ann"), ("open", None)):
            await old.run("Go.", thread=thread, owner=owner)
        await old.delete("gone")
        before = await standing(old)
        await old.import_(old.export())
        lines = await collect(old.export(move=True))
        for _ in range(2):
            await new.import_(json.dumps(json.loads(line), sort_keys=True) for line in lines)
        assert await standing(new) == await standing(old) == before
        assert (await new.schedules(), (await new.usage()).cost) == (await old.schedules(), 3)
        assert (await new.run("Go.", owner="ann")).reason == "budget_limit"


async def test_a_call_under_way_is_charged_in_the_copy_and_only_once_in_the_original():
    slow = Agent(model := Priced(seconds=3600), name="slow")
    async with Runtime([AGENT, slow], store=":memory:") as old, Runtime(store=":memory:") as new:
        await old.set_budget("ann", Limits(cost=1000))
        await old.run("Go.", owner="ann")
        running = asyncio.create_task(old.run("Go.", agent="slow", thread="t", owner="ann"))
        await until(lambda: model.calls)
        lines = await collect(old.export())
        for runtime in (old, new, new):
            await runtime.import_(lines)
        assert [(await x.budget("ann")).spent_cost for x in (old, new)] == [1, 2]
        await old.cancel("t")
        await running


async def test_two_stores_add_up_to_one_spend():
    clock = (store := store_with_set_clock()).clock
    async with (
        Runtime(AGENT, store=store) as one,
        Runtime(AGENT, store=SqliteStore.in_memory(clock)) as other,
    ):
        for runtime in (other, one):
            await runtime.set_budget("ann", Limits(cost=2))
            clock.seconds += 3600
            await runtime.run("Go.", owner="ann")
        await one.import_(other.export())
        assert (await one.run("Go.", owner="ann")).reason == "budget_limit"


async def test_a_backup_overwrites_nothing_newer():
    async with Runtime(AGENT, store=store_with_set_clock()) as runtime:

        async def set_all(number):
            runtime._store.clock.seconds += 1
            await runtime.set_budget("ann", Limits(cost=number))
            await runtime.set_caps("ann", backlog=number)
            await runtime.schedule("s", every=number, input="Go.")
            await runtime.run("Go.", owner="ann")
            return await standing(runtime), await runtime.schedules()

        await set_all(100)
        backup = await collect(runtime.export())
        newer = await set_all(200)
        await runtime.import_(backup)
        assert (await standing(runtime), await runtime.schedules()) == newer


@pytest.mark.parametrize(("moved", "runs"), [(False, 0), (True, 2)])
async def test_only_a_moved_schedule_makes_up_the_ticks_since_the_export(moved, runs):
    clock = (store := store_with_set_clock()).clock
    async with Runtime(AGENT, store=store) as old, Runtime(AGENT, store=SqliteStore.in_memory(clock)) as new:
        made = await old.schedule("s", every=100, input="Go.", missed="all")
        lines = await collect(old.export(move=moved))
        clock.seconds += 250
        for _ in range(2):
            await new.import_(lines)
            await new.work(until_idle=True)
        (found,) = await new.schedules()
        assert (len(await new.runs()), found.is_paused) == (runs, not moved)
        assert found.next_at == made.next_at + runs * 100


async def test_a_restored_schedule_runs_once_it_is_resumed_or_declared_again():
    clock = (store := store_with_set_clock()).clock
    async with Runtime(AGENT, store=store) as old, Runtime(AGENT, store=SqliteStore.in_memory(clock)) as new:
        for name in ("declared", "deleted", "paused before", "paused after", "resumed"):
            await old.schedule(name, every=100, input="Go.", thread=name, missed="all")
        await old.pause_schedule("paused before")
        await new.import_(old.export())
        clock.seconds += 250
        await new.pause_schedule("paused after")
        await new.resume_schedule("resumed")
        for name in ("declared", "paused before", "paused after"):
            await new.schedule(name, every=100, input="Go.", thread=name, missed="all")
        clock.seconds += 100
        await new.work(until_idle=True)
        assert sorted(run.thread for run in await new.runs()) == ["declared", "resumed"]


async def test_an_old_export_for_a_move_is_imported_only_if_told_whether_it_has_been_used():
    clock = (store := store_with_set_clock()).clock
    async with Runtime(AGENT, store=store) as old, Runtime(AGENT, store=SqliteStore.in_memory(clock)) as new:
        await old.run("Go.", thread="t")
        lines = await collect(old.export(move=True))
        clock.seconds += 3601
        with pytest.raises(UsageError, match="--backup"):
            await new.import_(lines)
        assert await new.threads() == []
        assert await new.import_(lines, moved=False) == ["t"]


@pytest.mark.parametrize("kind", ["usage", "accounts", "schedule"])
async def test_a_line_that_is_changed_or_missing_is_noticed(kind):
    async with Runtime(AGENT, store=":memory:") as runtime:
        await runtime.set_budget("ann", Limits(cost=2))
        await runtime.run("Go.", owner="ann")
        await runtime.schedule("s", every=100, input="Go.", owner="ann")
        lines = await collect(runtime.export())
        (line,) = [x for x in lines if json.loads(x)["type"] == kind]
        for changed in (line.replace("ann", "bob"), ""):
            with pytest.raises(UsageError, match="checksum does not match"):
                await runtime.import_(changed if x == line else x for x in lines)


@pytest.mark.sqlite_only
async def test_verify_reports_a_damaged_budget_or_schedule(runtime, path):
    await runtime.set_budget("ann", Limits(cost=2))
    await runtime.schedule("s", every=100, input="Go.")
    for table in ("budgets", "schedules"):
        sql(path, f"UPDATE {table} SET body = x'7b'")
    assert [problem.split()[3] for problem in await runtime.verify()] == ["budgets", "schedules"]
