"""What a synchronous standby and a failover mean for the store. `tests.pool.failover` makes real ones."""

import asyncio

import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from stepwell.stores import store_at
from tests.stores.test_conformance import create, entries, hold
from tests.support.postgres import sql
from tests.support.runs import until

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = 'standby'"


@pytest.fixture
def url(postgres):
    # No heartbeat comes during a test.
    return postgres.new_store(takeover_seconds=3600, application_name="standby")


@pytest.fixture
async def store(url):
    await (store := store_at(url)).open()
    yield store
    await store.close()


@pytest.fixture
def lose_standby(postgres, url):
    """After a call, every commit waits for a standby that is not there."""

    async def lose():
        postgres.wait_for_standbys("absent")
        # Commits begin to wait only once the checkpointer has read the setting too.
        has_waited = False
        while not has_waited:
            probe = asyncio.create_task(asyncio.to_thread(sql, url, "UPDATE meta SET value = value"))
            while not (await asyncio.wait([probe], timeout=0.005))[0]:
                has_waited |= bool(sql(postgres.address, f"SELECT pg_cancel_backend(pid) {WAITING}"))
            await probe

    yield lose
    postgres.wait_for_standbys("")


async def end_wait(postgres, function="pg_cancel_backend"):
    await until(lambda: sql(postgres.address, f"SELECT {function}(pid) {WAITING}"))


async def test_a_step_whose_wait_for_the_standby_is_cancelled_has_failed(postgres, store, lose_standby):
    await create(store, "t")
    append = await hold(store, "t", holder := await store.join())
    await lose_standby()
    step = asyncio.ensure_future(append(entries=entries(1)))
    await end_wait(postgres)
    with pytest.raises(StoreError, match="may be lost in a failover"):
        await step
    assert await store.read("t", 0, 9) == entries(1)
    postgres.wait_for_standbys("")
    await store.leave(holder)


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
async def test_a_request_that_is_sent_again_waits_for_the_standby(postgres, store, lose_standby, function):
    async with Runtime(store=store) as runtime:

        def send(name):
            return asyncio.ensure_future(runtime.submit("Hi.", agent="shop", thread=name, run_id_hint=name))

        await send("makes-the-store")
        await send("starts-the-heartbeats")
        await lose_standby()
        first = send("during")
        await end_wait(postgres, function)
        with pytest.raises(StoreError):
            await first
        await until(lambda: runtime.runs(thread="during"))
        again = send("during")
        await until(lambda: again.done() or sql(postgres.address, f"SELECT 1 {WAITING}"))
        was_waiting = not again.done()
        postgres.wait_for_standbys("")
        assert (was_waiting, await again) == (True, "during")


@pytest.mark.parametrize("has_failed_over", [True, False])
async def test_silence_on_another_server_does_not_count(url, store, has_failed_over):
    """The standby has been up for a long time, and the holder's last heartbeat is older than the outage."""
    await create(store, "t")
    await store.claim("t", silent := await store.join())
    sql(url, "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 day'")
    if has_failed_over:
        sql(url, "UPDATE meta SET value = 'another' WHERE name = 'server'")
    await (newcomer := store_at(f"{url}&connections=4")).open()
    await newcomer.claim("absent", holder := await newcomer.join())
    heard = "SELECT last_heartbeat > now() - interval '1 hour' FROM procrastinate_workers WHERE id = %s"
    assert sql(url, heard, int(silent)) == [(has_failed_over,)]
    await newcomer.leave(holder)
    await newcomer.close()
    await store.leave(silent)
