"""The index of what was said finds what a plain scan would, in each way that it has of looking."""

import asyncio
import random

import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from stepwell.stores.protocol import Batch, NewThread, Reindexed, Said, ThreadFilter, Unindexed
from stepwell.stores.sql import said, said_blocks, thread_lists
from stepwell.stores.terms import hashes_of

WORDS = [f"w{number}" for number in range(12)]


@pytest.fixture
async def store(path, monkeypatch):
    monkeypatch.setattr(said_blocks, "MESSAGES", 32)
    monkeypatch.setattr(said_blocks, "_MOST_LISTED", 1)
    async with Runtime(store=path) as runtime:
        threads = [NewThread(f"t{key}", f"n{key}") for key in range(1, 21)]
        await runtime._store.commit(Batch(new_threads=threads))
        yield runtime._store


def write(store, work):
    return store._database.write(work, sync=False)


async def add(store, messages):
    await write(
        store, lambda db: [said.add(db, key, [Said(seq, 0, hashes_of(x))]) for key, seq, x in messages]
    )


async def found(store, *terms, limit=100):
    return [int(info.id[1:]) for info in await store.threads(ThreadFilter(terms=terms), None, limit)]


@pytest.mark.each_store
async def test_it_agrees_with_a_scan_while_blocks_are_made_and_threads_deleted(store, monkeypatch):
    dice = random.Random(1)
    messages = [
        (dice.randint(1, 20), seq, [word for rank, word in enumerate(WORDS, 1) if dice.random() < 1 / rank])
        for seq in range(1, 151)
    ]
    await add(store, messages)
    for gone in ((3, 4), range(5, 16), (1, 2, 16, 17, 18, 19, 20)):
        await asyncio.gather(store.pack_said(), *(store.delete(f"t{key}") for key in gone), store.pack_said())
        messages = [message for message in messages if message[0] not in gone]
        assert await store._database.read(said.are_blocks_sound)
        for first, most_listed in ((500, 5000), (4, 5000), (4, 1)):
            monkeypatch.setattr(thread_lists, "_FIRST_THREADS", first)
            monkeypatch.setattr(thread_lists, "_MOST_KEYS_LISTED", most_listed)
            for terms in (["w0"], ["other"], *(dice.sample(WORDS, count) for count in (1, 2, 2, 3))):
                keys = sorted({key for key, _, words in messages if set(terms) <= set(words)}, reverse=True)
                assert await found(store, *terms) == keys
                assert await found(store, *terms, limit=2) == keys[:2]
    assert await write(store, lambda db: db.execute("DELETE FROM said_blocks").rowcount) == 0


@pytest.mark.each_store
async def test_a_row_that_is_committed_after_later_ones_were_packed_is_found(store, monkeypatch):
    monkeypatch.setattr(said, "_MOST_MESSAGES_READ", 1)
    await add(store, [(1, seq, ["early"]) for seq in range(1, 33)])
    assert await store.pack_said()
    await write(
        store, lambda db: db.execute("INSERT INTO said_new VALUES (0, 2, 1, 0, ?)", [hashes_of(["late"])])
    )
    assert await found(store, "late") == [2]
    await add(store, [(1, seq, ["more"]) for seq in range(33, 64)])
    assert await store.pack_said() and not await store.pack_said()
    assert await found(store, "late") == [2]


@pytest.mark.each_store
async def test_indexing_anew_keeps_what_was_said_since_the_journal_was_read(store):
    await add(store, [(1, seq, [f"w{seq}"]) for seq in range(1, 34)])
    await store.pack_said()
    await write(store, lambda db: db.execute("UPDATE threads SET stale_seq = 31 WHERE key = 1"))
    await store.reindex([Reindexed(Unindexed(1, "t1", 31), [Said(1, 0, hashes_of(["new"]))])])
    assert [await found(store, word) for word in ("w31", "new", "w32", "w33")] == [[], [1], [1], [1]]


@pytest.mark.sqlite_only
async def test_a_block_is_not_stored_if_a_thread_was_deleted_while_it_was_made(store):
    await add(store, [(1 + seq % 2, seq, ["word"]) for seq in range(70)])
    rows = await store._database.read(said.due)
    await store.delete("t1")
    await write(store, lambda db: said.pack(db, rows, said.block_of(rows)))
    assert await write(store, lambda db: said_blocks.stored(db, 0)) == {}


@pytest.mark.sqlite_only
async def test_a_damaged_block_is_reported(store):
    await add(store, [(1, seq, ["word", "word"]) for seq in range(1, 33)])
    await store.pack_said()
    assert await store.check() == []
    await write(store, lambda db: db.execute("UPDATE said_blocks SET terms = x'c1'"))
    assert "the search index does not match" in (await store.check())[0]
    with pytest.raises(StoreError, match="is damaged"):
        await store._database.read(lambda db: said.threads_with(db, ["word"]))
