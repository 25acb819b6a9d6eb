"""Behind PgBouncer the store works or is refused, and either way leaves nothing for the next client."""

import asyncio
from contextlib import ExitStack

import psycopg
import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from stepwell.stores import store_at
from tests.support.postgres import pgbouncer
from tests.support.runs import Shop, until

pytestmark = pytest.mark.skipif(not pgbouncer(), reason="PgBouncer is not installed")
LEFTOVERS = """
SELECT name FROM pg_settings WHERE source = 'session' AND name != 'application_name'
UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


def leftovers(url, connections):
    """Each is kept in a transaction, so that each gets another of the server's processes."""
    with ExitStack() as stack:
        others = [stack.enter_context(psycopg.connect(url)) for _ in range(connections)]
        return [name for other in others for (name,) in other.execute(LEFTOVERS)]


@pytest.mark.parametrize(("size", "round_robin"), [(1, 0), (5, 0), (2, 1), (3, 1)])
async def test_transaction_mode_is_refused_with_nothing_left_behind(postgres, size, round_robin):
    settings = {"default_pool_size": size, "server_round_robin": round_robin}
    with postgres.pooler(pool_mode="transaction", **settings) as url:
        assert leftovers(url, size) == []
        with pytest.raises(StoreError, match=r"pooler in transaction mode.*session mode"):
            await Shop().agent.run("pay", store=url)
        assert leftovers(url, size) == []


async def test_session_mode_works_and_nothing_is_left_even_if_the_pooler_cleans_nothing(postgres):
    with postgres.pooler(pool_mode="session", default_pool_size=10, server_reset_query="") as url:
        store = store_at(f"{url}?{postgres.new_store().partition('?')[2]}")
        async with Runtime(Shop().agent, store=store) as runtime:
            results = await asyncio.gather(*(runtime.run("pay") for _ in range(20)))
            await until(lambda: store.hints.is_live)
        assert {result.output for result in results} == {"re: paid"}
        assert await asyncio.to_thread(leftovers, url, 10) == []
