"""What pages and memories cost in SQLite, and what they leave in its files."""

import random
import re
import sqlite3
import threading
from contextlib import closing

import pytest

from stepwell.errors import StoreError, UnreadableRecord
from stepwell.kernel.format.memory import DEMOTED, Memory, Page
from stepwell.stores.protocol import Batch, Chunk, NewThread, Space, Vector
from stepwell.stores.sql import index
from stepwell.stores.sqlite import schema
from stepwell.stores.sqlite.database import MemoryDatabase
from stepwell.stores.sqlite.presence import Presence
from stepwell.stores.sqlite.store import SqliteStore

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "s.db", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("what", ["thread", "scope", "name"])
async def test_what_is_deleted_is_erased_from_the_files(store, tmp_path, what):
    batch = Batch(new_threads=[NewThread("t", "nonce")], remembered=[Memory("other", "n", "stays")])
    if what == "thread":
        batch.chunks = [Chunk("t", "r", 0, "quokka " * 9000)]
        batch.pages = [("t", Page(1, 0, 0, "user", "quokka"))]
        batch.remembered.append(Memory("s", "n", "quokka", DEMOTED, thread="t"))
    else:
        batch.remembered += [Memory("s", "quokka", "quokka " * 500), Memory("s", "n", "another")]
    await store.commit(batch)
    (key, _), *_ = await store.unembedded(Space("scope", "s"), "m", 0, 9)
    await store.commit(Batch(vectors=[Vector(key, "m", b"quokka")]))
    salts = await store._database.read(
        lambda db: db.execute("SELECT salt FROM spaces WHERE name != 'other'").fetchall()
    )

    if what == "thread":
        await store.delete("t")
    else:
        await store.commit(Batch(forgotten=[("s", "quokka" if what == "name" else None)]))
    left = stored_bytes(tmp_path)
    assert (b"uokk" in left, b"stays" in left) == (False, True)
    assert {salt in left for (salt,) in salts} == {what == "name"}


async def test_vacuum_erases_the_stale_copies_of_rows_that_sqlite_once_moved(store, tmp_path):
    dice = random.Random(1)
    memories = [Memory("s", f"mark{n:04}", f"mark{n:04} " + "x" * dice.randrange(400)) for n in range(1500)]
    await store.commit(Batch(remembered=memories))
    dice.shuffle(memories)
    await store.commit(Batch(forgotten=[("s", memory.name) for memory in memories[500:]]))
    await store.close()
    sql(tmp_path, "VACUUM")
    left = set(re.findall(rb"mark\d{4}", stored_bytes(tmp_path)))
    await store.open()
    assert left == {memory.name.encode() for memory in memories[:500]}
    assert await store.search_memories("s", memories[0].name, 1) == memories[:1]


async def test_the_index_keeps_no_entry_of_a_row_that_is_gone(store, tmp_path):
    for content in ("apple pear", "apple fig"):
        await store.commit(Batch(remembered=[Memory("s", f"n{n}", content) for n in range(50)]))
    await store.commit(Batch(forgotten=[("s", None)]))
    sql(tmp_path, "CREATE VIRTUAL TABLE entries USING fts5vocab(search, row)")
    assert sql(tmp_path, "SELECT * FROM entries") == sql(tmp_path, "SELECT * FROM spaces") == []


async def test_indexing_never_runs_on_the_event_loop(store, monkeypatch):
    monkeypatch.setattr("stepwell.stores.sqlite.database._QUICK_SECONDS", 999)
    threads, add = [], index.add
    monkeypatch.setattr(
        index, "add", lambda *given: (threads.append(threading.current_thread()), add(*given))
    )
    await store.commit(Batch(new_threads=[NewThread("t", "nonce")]))
    for turn in range(4):
        await store.commit(Batch(pages=[("t", Page(turn, 0, 0, "user", "text"))]))
    assert [thread.name for thread in threads] == ["stepwell-write"] * 4


async def test_a_large_scope_adds_no_work_to_a_small_one(store):
    database = MemoryDatabase()
    counted = SqliteStore(database, Presence(), store.clock)

    async def instructions():
        steps = []
        database.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert len(await counted.search_memories("small", "the apple", 9)) == 9
        assert await counted.memories("small", True, None, 9) == []
        database.connection.set_progress_handler(None, 1)
        return len(steps)

    await counted.commit(Batch(remembered=[Memory("small", f"n{n}", "the apple") for n in range(20)]))
    alone = await instructions()
    large = [Memory("large", f"n{n}", "the apple", pinned=True, expires_at=9e9) for n in range(5000)]
    await counted.commit(Batch(remembered=large))
    assert await instructions() < alone * 1.5


async def test_a_damaged_memory_is_named_and_can_be_forgotten(store, tmp_path):
    await store.commit(Batch(remembered=[Memory("s", "n", "apple")]))
    sql(tmp_path, "UPDATE memories SET body = x'00'")
    with pytest.raises(UnreadableRecord, match="Memory row of 's' is damaged"):
        await store.search_memories("s", "apple", 9)
    await store.commit(Batch(forgotten=[("s", "n")]))
    assert await store.search_memories("s", "apple", 9) == []


async def test_pages_are_compressed_together_and_a_damaged_block_is_named(store, tmp_path):
    pages = [("t", Page(turn, 0, 0, "user", "apple pie " * 50)) for turn in range(20)]
    await store.commit(Batch(new_threads=[NewThread("t", "nonce")], pages=pages))
    assert sql(tmp_path, "SELECT sum(length(body)) FROM pages")[0][0] < 500
    sql(tmp_path, "UPDATE pages SET body = substr(body, 1, 20)")
    with pytest.raises(UnreadableRecord, match="Page row of 't' is damaged"):
        await store.pages("t", 5, 0, 1)


async def test_a_sqlite_without_fts5_is_refused_before_any_file_is_made(store, tmp_path, monkeypatch):
    class Bare(sqlite3.Connection):
        def execute(self, statement, *values):
            return super().execute(statement.replace("fts5", "absent"), *values)

    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda *given, **named: connect(*given, **named | {"factory": Bare})
    )
    schema.require_fts5.cache_clear()
    with pytest.raises(StoreError, match=r"has no FTS5.*rebuild SQLite"):
        await SqliteStore.at(str(tmp_path / "new.db")).open()
    with pytest.raises(StoreError, match="has no FTS5"):
        SqliteStore.in_memory()
    assert not (tmp_path / "new.db").exists()
