"""A worker with a retention period deletes what `prune` would."""

import asyncio
from datetime import timedelta

import pytest

from stepwell import Agent, Runtime
from stepwell.errors import StoreError, UsageError
from stepwell.runtime.maintenance import retention
from stepwell.server import Server
from stepwell.stores.sqlite.store import SqliteStore
from tests.support.runs import MovableClock, until, working
from tests.support.spending import Priced

DAY = 86_400


async def ids(runtime):
    return {thread.id for thread in await runtime.threads()}


async def is_empty(runtime):
    return not await runtime.threads()


@pytest.mark.each_store
async def test_two_workers_delete_only_what_is_old_and_has_nothing_ahead(shop, path, monkeypatch):
    monkeypatch.setattr(retention, "_TREES_AT_ONCE", 2)
    monkeypatch.setattr(retention, "_REST_SECONDS", 0)
    store, agents = SqliteStore.at(path, clock := MovableClock()), [shop.agent, Agent(Priced(), name="paid")]
    async with Runtime(agents, store=store) as one, Runtime(agents, store=store) as other:
        for thread in ("scheduled", "paused"):  # They fill the first page, and must not hide the rest.
            await one.run("hello", thread=thread)
            await one.schedule(thread, every=30 * DAY, input="hello", thread=thread)
        await one.pause_schedule("paused")
        await one.run("refund", thread="waiting")
        await one.run("hello", thread="later", start_at=clock.now() + 30 * DAY)
        for _ in range(3):
            await one.run("Go.", agent="paid")
        clock.ahead_seconds = 2 * DAY
        await one.run("hello", thread="new")
        await asyncio.gather(*(x.work(until_idle=True, retention=timedelta(days=1)) for x in (one, other)))
        assert await ids(one) == {"scheduled", "paused", "waiting", "later", "new"}
        assert (await one.usage(agent="paid")).cost == 3
        await one.delete_schedule("paused")
        assert await one.prune(DAY) == ["paused"]


async def test_a_worker_goes_on_applying_it_after_its_store_has_failed(runtime, monkeypatch, caplog):
    async def fail_once(*given):
        monkeypatch.undo()
        raise StoreError("The disk is full.")

    monkeypatch.setattr(runtime._store, "idle", fail_once)
    async with working(runtime, retention=0.01):
        await runtime.add_messages("t", ["hello"])
        await until(lambda: is_empty(runtime))
        await until(lambda: "The disk is full" in caplog.text)


async def test_a_server_gives_it_to_its_worker(shop, path):
    server = Server(shop.agent, store=path, token="secret", retention=0.01)
    async with server.lifespan():
        await server.runtime.submit("hello")
        await until(lambda: is_empty(server.runtime))
    assert len(shop.requests) == 1


@pytest.mark.parametrize("given", [0, -1, True, "30d", float("nan"), timedelta(0)])
async def test_what_is_not_a_period_is_refused(runtime, given):
    with pytest.raises(UsageError, match="is not a period"):
        await runtime.work(retention=given)
