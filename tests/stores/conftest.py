import pytest

from stepwell.stores.postgres.store import PostgresStore
from stepwell.stores.protocol import Clock
from stepwell.stores.sqlite.store import SqliteStore


class SetClock(Clock):
    time = 1000.0

    def now(self):
        return self.time


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def store(request, tmp_path):
    """A new store of each kind. Add one here, and it must pass the whole conformance suite."""
    if request.param == "memory":
        store = SqliteStore.in_memory(SetClock())
    elif request.param == "sqlite":
        store = SqliteStore.at(str(tmp_path / "s.db"), SetClock())
    else:
        store = PostgresStore.at(
            request.getfixturevalue("postgres").new_store(takeover_seconds=3), SetClock()
        )
    await store.open()
    yield store
    await store.close()
