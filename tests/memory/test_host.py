import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from stepwell import Memory, Runtime
from stepwell.errors import UsageError
from stepwell.kernel.format.memory import MAX_MEMORY_CHARACTERS, MAX_PINNED
from tests.support.agents import store_with_set_clock


@pytest.fixture
def store():
    return store_with_set_clock()


@pytest.fixture
async def runtime(store):
    async with Runtime(store=store) as runtime:
        yield runtime


@pytest.fixture
def ann(runtime):
    return runtime.memory("ann")


def names(memories):
    return [memory.name for memory in memories]


async def test_a_record_comes_back_as_it_was_written(ann, store):
    written = await ann.remember("drink", " tea\n\x00🙂 ", kind="preference", origin="user", pinned=True)
    assert written == Memory("ann", "drink", " tea\n\x00🙂 ", "preference", "user", store.clock.now(), True)
    assert await ann.get("drink") == written
    assert await ann.list() == await ann.recall("tea") == [written]


async def test_writing_a_name_again_replaces_the_record_and_its_words(ann):
    await ann.remember("drink", "tea", pinned=True)
    await ann.remember("drink", "coffee")
    assert [(memory.content, memory.pinned) for memory in await ann.list()] == [("coffee", False)]
    assert await ann.recall("tea") == []


async def test_no_verb_crosses_a_scope(ann, runtime):
    kept, other = await ann.remember("drink", "tea"), runtime.memory("Ann")
    assert (await other.get("drink"), await other.list(), await other.recall("tea")) == (None, [], [])
    assert not await other.forget("drink")
    await other.remember("drink", "coffee")
    await other.clear()
    assert (await ann.list(), await other.list()) == ([kept], [])


async def test_forget_says_whether_there_was_a_record(ann):
    await ann.remember("drink", "tea", pinned=True)
    assert [await ann.forget("drink"), await ann.forget("drink")] == [True, False]
    assert await ann.recall("tea") == []


async def test_forgetting_no_name_does_not_clear_the_scope(ann):
    await ann.remember("drink", "tea")
    with pytest.raises(UsageError, match="name"):
        await ann.forget(None)
    assert await ann.get("drink")


async def test_a_listing_is_paged_by_name(ann):
    for name in "cadb":
        await ann.remember(name, "x", pinned=name == "d")
    assert names(await ann.list(limit=3)) == ["a", "b", "c"]
    assert names(await ann.list(after="c")) == names(await ann.list(pinned=True)) == ["d"]
    assert names(await ann.list(pinned=False, after="a")) == ["b", "c"]


async def test_a_record_expires_after_a_span_or_at_a_time(ann, store):
    await ann.remember("span", "tea", expires=timedelta(seconds=10))
    await ann.remember("time", "tea", expires=datetime.fromtimestamp(store.clock.now() + 20, UTC))
    store.clock.seconds += 10
    assert names(await ann.list()) == names(await ann.recall("tea")) == ["time"]
    store.clock.seconds += 10
    assert await ann.get("time") is None


async def test_pins_over_the_limit_are_refused_even_when_written_at_once(ann):
    writes = (ann.remember(f"n{number}", "x", pinned=True) for number in range(MAX_PINNED + 3))
    refused = [x for x in await asyncio.gather(*writes, return_exceptions=True) if isinstance(x, UsageError)]
    assert len(refused) == 3
    assert len(await ann.list(pinned=True)) == MAX_PINNED
    await ann.remember("n0", "a replacement takes no new place", pinned=True)
    await ann.forget("n1")
    assert (await ann.remember("last", "x", pinned=True)).pinned


BAD = {
    "no name": {"name": ""},
    "control in name": {"name": "a\nb"},
    "blank": {"content": " \n"},
    "not text": {"content": 7},
    "long": {"content": "x" * (MAX_MEMORY_CHARACTERS + 1)},
    "padded": {"content": "x" + " " * 100_000},
    "surrogate": {"content": "a\ud800"},
    "reserved kind": {"kind": "conversation"},
    "as the model": {"origin": "model"},
    "pin": {"pinned": "no"},
    "bare number": {"expires": 60},
    "no time left": {"expires": timedelta(0)},
    "past": {"expires": datetime(2001, 1, 1, tzinfo=UTC)},
    "before time": {"expires": datetime.min},
}


@pytest.mark.parametrize("fields", BAD.values(), ids=BAD)
async def test_a_bad_record_is_refused_and_nothing_is_written(ann, fields):
    with pytest.raises(UsageError):
        await ann.remember(**{"name": "n", "content": "c", **fields})
    assert await ann.list() == []


@pytest.mark.parametrize("limit", [0, -1, 10**9, "5", True])
async def test_a_bad_limit_is_refused(ann, limit):
    for reading in (ann.recall("tea", limit), ann.list(limit=limit)):
        with pytest.raises(UsageError, match="out of range"):
            await reading


async def test_every_write_is_synced(ann, store, monkeypatch):
    commit, synced = store.commit, []
    monkeypatch.setattr(store, "commit", lambda batch: synced.append(batch.sync) or commit(batch))
    await ann.remember("a", "x")
    await ann.remember("b", "x", pinned=True)
    await ann.forget("a")
    await ann.clear()
    assert synced == [True] * 4


async def test_it_needs_a_scope_and_an_open_runtime():
    async with Runtime() as runtime:
        memory = runtime.memory("ann")
        with pytest.raises(UsageError, match="scope"):
            runtime.memory("")
    with pytest.raises(UsageError, match="not open"):
        await memory.list()
