"""A runtime remembers recent threads, but holds none and trusts none without asking the store."""

import gc

import pytest

from stepwell import Runtime
from stepwell.runtime.drive.host import MAX_WARM_THREADS
from stepwell.runtime.drive.session import Session
from stepwell.runtime.performers.tools.execution import Execution
from stepwell.stores import store_at
from tests.support.runs import Shop, approve, collect


class CountingStore:
    """Notes whose journal is read from its start, which is what a cold thread costs."""

    def __init__(self):
        self.inner, self.restored = store_at(":memory:"), []
        for name in dir(self.inner):
            if not name.startswith("_") and name != "read":
                setattr(self, name, getattr(self.inner, name))

    async def read(self, thread, after, limit, nonce):
        if after == 0:
            self.restored.append(thread)
        return await self.inner.read(thread, after, limit, nonce)


@pytest.fixture
def store():
    return CountingStore()


@pytest.fixture
async def runtime(shop, store):
    async with Runtime(shop.agent, store=store) as runtime:
        yield runtime


@pytest.fixture
async def other(store):
    async with Runtime(Shop().agent, store=store.inner) as runtime:
        yield runtime


def last_seen(shop):
    return [turn.text for turn in shop.requests[-1].messages if turn.role == "user"]


async def test_a_warm_thread_is_not_read_again(runtime, store):
    await runtime.run("hello", thread="t")
    await runtime.run(decisions=approve(await runtime.run("refund", thread="t")))
    assert store.restored == []


async def test_what_another_runtime_added_is_seen_and_only_that_is_read(runtime, other, shop, store):
    for sender, text in ((runtime, "one"), (other, "two"), (runtime, "three")):
        await sender.run(text, thread="t")
    assert (last_seen(shop), store.restored) == (["one", "two", "three"], [])


async def test_a_thread_deleted_and_made_again_to_the_same_length_is_not_mistaken(runtime, other, shop):
    await runtime.run("secret", thread="t")
    await other.delete("t")
    await other.run("fresh", thread="t")
    await runtime.run("next", thread="t")
    assert last_seen(shop) == ["fresh", "next"]


async def test_a_thread_put_back_from_an_export_and_continued_is_not_mistaken(runtime, other, shop):
    await runtime.run("one", thread="t")
    backup = await collect(other.export("t"))
    await runtime.run("undone", thread="t")
    await other.delete("t")
    await other.import_(backup)
    await other.run("two", thread="t")
    await runtime.run("three", thread="t")
    assert last_seen(shop) == ["one", "two", "three"]


async def test_the_cache_is_bounded_and_drops_the_least_recently_used(runtime, store):
    for thread in ("used again", "dropped", "used again", *map(str, range(MAX_WARM_THREADS - 1))):
        await runtime.run("hello", thread=thread)
    await runtime.drain()
    for thread in ("used again", "dropped"):
        await runtime.run("hello", thread=thread)
    assert store.restored == ["dropped"]


async def test_a_run_leaves_nothing_of_its_own_for_the_garbage_collector(runtime):
    """With many runs at once, collecting that took a tenth of the time."""
    gc.collect()
    gc.disable()
    try:
        await runtime.run("pay")
        await runtime.drain()
        left = [x for x in gc.get_objects() if type(x) in (Session, Execution)]
        assert [x for x in left if getattr(x, "_shared", None) is runtime._host._shared] == []
        assert [x for x in left if type(x) is Execution and x._hold._store is runtime._store] == []
    finally:
        gc.enable()
