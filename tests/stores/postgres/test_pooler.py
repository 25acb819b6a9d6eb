"""The store works behind PgBouncer, and leaves nothing for the next client."""

import asyncio
from contextlib import ExitStack

import psycopg
import pytest

from stepwell import Agent, Approve, Runtime, tool
from stepwell.errors import StoreError
from stepwell.stores import store_at
from stepwell.stores.postgres.address import parse
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.testing import ScriptedModel, call
from tests.support.postgres import pgbouncer, sql
from tests.support.runs import PATIENCE_SECONDS, Shop, collect, until

pytestmark = pytest.mark.skipif(not pgbouncer(), reason="PgBouncer is not installed")
LEFTOVERS = """
SELECT name FROM pg_settings WHERE source = 'session' AND name != 'application_name'
UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
"""


def leftovers(pooler, connections):
    """Each is kept in a transaction, so that each gets another of the server's processes."""
    with ExitStack() as stack:
        others = [stack.enter_context(psycopg.connect(pooler.address)) for _ in range(connections)]
        return [name for other in others for (name,) in other.execute(LEFTOVERS)]


@pytest.mark.parametrize(("size", "round_robin"), [(1, 0), (2, 1)])
async def test_transaction_mode_works_and_leaves_nothing(postgres, size, round_robin):
    settings = {"default_pool_size": size, "server_round_robin": round_robin}
    with postgres.pooler(pool_mode="transaction", **settings) as pooler:
        assert leftovers(pooler, size) == []
        first_backend = sql(pooler.address, "SELECT pg_backend_pid()")
        store = store_at(pooler.new_store(takeover_seconds=3))
        async with Runtime(Shop().agent, store=store) as runtime:
            results = await asyncio.gather(*(runtime.run("pay") for _ in range(3)))
            await runtime.memory("ann").remember("drink", "Green tea.")
            assert await runtime.memory("ann").recall("tea")
            assert await collect(runtime.export()) and await runtime.verify() == []
            await asyncio.sleep(0.25)  # A process would have begun to listen by now.
            assert not store.hints.is_live
            assert await asyncio.to_thread(leftovers, pooler, size) == []
        assert {result.output for result in results} == {"re: paid"}
        assert leftovers(pooler, size) == []
        # The pooler would hide what we left, if it had to replace the connection.
        assert sql(postgres.address, "SELECT pid FROM pg_stat_activity WHERE pid = %s", *first_backend[0])


async def test_session_mode_works_and_nothing_is_left_even_if_the_pooler_cleans_nothing(postgres):
    with postgres.pooler(pool_mode="session", default_pool_size=10, server_reset_query="") as pooler:
        store = store_at(pooler.new_store())
        async with Runtime(Shop().agent, store=store) as runtime:
            results = await asyncio.gather(*(runtime.run("pay") for _ in range(3)))
            await until(lambda: store.hints.is_live)
        assert {result.output for result in results} == {"re: paid"}
        await until(lambda: not leftovers(pooler, 10))


async def test_a_worker_and_a_caller_notice_each_other_without_notifications(postgres):
    refund = tool(lambda: "refunded", name="refund", requires_approval=True)
    agent = Agent(ScriptedModel([call("refund"), "Done."]), name="desk", tools=[refund])
    with postgres.pooler(pool_mode="transaction") as pooler:
        url = pooler.new_store()
        async with Runtime(agent, store=url) as worker, Runtime(store=url) as caller:
            working = asyncio.create_task(worker.work())
            async with asyncio.timeout(PATIENCE_SECONDS):
                run_id = await caller.submit("Go.", agent="desk", thread="t")
                (item,) = (await caller.result(run_id)).pending
                await caller.submit(thread="t", decisions=[Approve(item.id)])
                assert (await caller.result(run_id)).output == "Done."
            working.cancel()


async def test_each_transaction_has_the_settings_whatever_another_client_has_left(postgres):
    query = "SELECT " + ", ".join(
        f"current_setting('{name}')"
        for name in ("synchronous_commit", "transaction_isolation", "lock_timeout")
    )

    def consistent(db):
        db.execute("SELECT 1")
        db.begin_consistent_read()
        return db.execute(query).fetchone()

    with postgres.pooler(pool_mode="transaction", default_pool_size=1) as pooler:
        with psycopg.connect(pooler.address, autocommit=True) as other:
            other.execute("SET synchronous_commit = off; SET default_transaction_isolation = serializable")
        await (database := PostgresDatabase(parse(pooler.new_store()))).open()
        try:
            for is_writing in (False, True):
                found = database.run(lambda db: db.execute(query).fetchone(), is_writing)
                assert found == ("on", "read committed", "30s")
            assert database.run(consistent, False) == ("on", "repeatable read", "30s")
        finally:
            await database.close()


async def test_a_slow_statement_is_waited_for(postgres, monkeypatch):
    monkeypatch.setattr("stepwell.stores.postgres.watch.SERVER_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr("stepwell.stores.postgres.watch._ASK_EVERY_SECONDS", 0.1)
    with postgres.pooler(pool_mode="transaction") as pooler:
        await (database := PostgresDatabase(parse(pooler.new_store()))).open()
        try:
            assert database.run(lambda db: db.execute("SELECT 1 FROM pg_sleep(1.3)").fetchone(), False) == (
                1,
            )
        finally:
            await database.close()


async def test_a_wrong_guess_of_session_mode_is_found_out_and_undone(postgres, monkeypatch):
    guesses = []
    monkeypatch.setattr(
        "stepwell.stores.postgres.pooler.seems_in_session_mode", lambda *x: not guesses.append(x)
    )
    monkeypatch.setattr("stepwell.stores.postgres.hints.SERVER_TIMEOUT_SECONDS", 0.1)
    with postgres.pooler(pool_mode="transaction", default_pool_size=1) as pooler:
        await Shop().agent.run("pay", store=(url := pooler.new_store()))
        guesses.clear()
        async with Runtime(store=(store := store_at(url))):
            await until(lambda: guesses and guesses[0][0].closed)
            assert not store.hints.is_live and leftovers(pooler, 1) == []


async def test_what_a_pooler_refuses_has_a_remedy(postgres, monkeypatch):
    monkeypatch.setattr("stepwell.stores.postgres.database.SERVER_TIMEOUT_SECONDS", 0.0)
    with postgres.pooler(pool_mode="statement") as pooler:
        with pytest.raises(StoreError, match="Put the pooler in transaction mode"):
            await Shop().agent.run("pay", store=pooler.new_store())
        with pytest.raises(StoreError, match="Remove it from the URL"):
            await Shop().agent.run("pay", store=pooler.new_store(options="-c%20work_mem%3D8MB"))
