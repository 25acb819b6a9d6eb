"""`delete` and `prune` leave no row of a thread, and none of its bytes in the files."""

import asyncio
import subprocess
import sys
from datetime import timedelta

import pytest

from stepwell import Runtime, Workflow
from stepwell.errors import NotFound, ThreadBusy, UsageError
from stepwell.stores.sqlite.store import SqliteStore
from tests.support.runs import MovableClock, Shop, approve, sql, texts

SECRET = "card-4111-secret"
DAY = 86_400
_STAY = ("meta", "usage")  # Usage outlives its threads, and names their owner until that is erased.
_SEARCH = """
import pathlib, sys
files = [path for path in pathlib.Path(sys.argv[1]).glob("store.db*") if path.is_file()]
print(*[path.name for path in files if "shm" not in path.name and sys.argv[2].encode() in path.read_bytes()])
"""


def files_with_the_secret(path):
    """In another process, since closing a file here would drop SQLite's locks on it."""
    command = [sys.executable, "-c", _SEARCH, path.parent, SECRET]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def row_counts(path):
    tables = sql(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    # The index keeps its own settings and segments. tests/stores holds it to forgetting.
    tables = [(name,) for (name,) in tables if not name.startswith("search")]
    return {name: sql(path, f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables if name not in _STAY}


@pytest.mark.parametrize("verb", ["delete", "prune"])
@pytest.mark.sqlite_only
async def test_no_row_and_no_byte_is_left(runtime, path, monkeypatch, verb):
    monkeypatch.setattr("stepwell.runtime.drive.journal.SNAPSHOT_RECORDS", 1)
    await runtime.run("refund", thread="kept")
    before = row_counts(path)
    everywhere = {"thread": SECRET, "owner": "ann", "session_id": SECRET, "metadata": {"card": SECRET}}
    await runtime.run(f"{SECRET} " * 20_000, **everywhere)
    await runtime.run(decisions=approve(await runtime.run("refund", **everywhere)))
    if verb == "delete":
        await runtime.submit(SECRET, **everywhere)
        grown = {table for table, count in row_counts(path).items() if count > before[table]}
        assert grown >= {"threads", "journal", "snapshots", "mail", "runs", "pending", "chunks"}
    assert files_with_the_secret(path)
    await (runtime.delete(SECRET) if verb == "delete" else runtime.prune(0))
    assert (row_counts(path), files_with_the_secret(path)) == (before, [])
    assert (await runtime.run(decisions=approve(await runtime.run(thread="kept")))).status == "completed"


async def test_the_ids_of_a_deleted_thread_are_unknown_and_free(runtime, shop):
    waiting = await runtime.run("refund", thread="t", owner="ann", run_id_hint="r")
    await runtime.delete("t")
    for gone in (runtime.result("r"), runtime.delete("t"), runtime.run(decisions=approve(waiting))):
        with pytest.raises(NotFound):
            await gone
    again = await runtime.run("refund", thread="t", owner="bob", run_id_hint="r")
    assert again.pending[0].id != waiting.pending[0].id
    assert (await texts(runtime, "t"), shop.effects) == (["refund"], [])


async def test_a_running_thread_must_be_cancelled_first(runtime, shop, path):
    running = asyncio.create_task(runtime.run("hold", thread="t"))
    await shop.gate.reached()
    async with Runtime(store=path) as other:
        with pytest.raises(ThreadBusy, match="Cancel it"):
            await other.delete("t")
        assert await other.prune(0) == []
        await other.cancel("t")
        await running
        await other.delete("t")
    assert await runtime.threads() == []


@pytest.mark.sqlite_only
async def test_a_damaged_thread_can_be_deleted(runtime, path):
    await runtime.run("refund", thread="t")
    for column in ("journal SET body", "pending SET item", "threads SET standing"):
        sql(path, f"UPDATE {column} = '{{'")
    await runtime.delete("t")
    assert set(row_counts(path).values()) == {0}


async def test_prune_takes_only_old_threads_with_nothing_left_to_do():
    def notify(result):
        assert result.thread != "undelivered"

    clock = MovableClock()
    store, agent = SqliteStore.in_memory(clock), Shop(on_finished=notify).agent
    for thread, text in (("done", "a"), ("used again", "a"), ("undelivered", "a"), ("waiting", "refund")):
        await agent.run(text, thread=thread, store=store)
    await agent.run("a", thread="scheduled", start_at=clock.now() + 99 * DAY, store=store)
    async with Runtime(store=store) as runtime:
        await runtime.add_messages("history", ["a"])
        await runtime.submit("a", thread="unread", agent="shop")
        clock.ahead_seconds = 31 * DAY
        await agent.run("b", thread="used again", store=store)
        assert await runtime.prune(timedelta(days=32)) == []
        assert await runtime.prune(timedelta(days=30)) == ["done", "history"]
        assert len(await runtime.threads()) == 5
        assert await runtime.prune(timedelta(days=32), waiting=True) == []
        assert await runtime.prune(timedelta(days=30), waiting=True) == ["waiting"]


async def test_prune_takes_a_waiting_tree_only_if_all_of_it_is_old(shop):
    clock, flow = MovableClock(), Workflow("flow")
    flow.map(["refund", "refund"], shop.agent)
    async with Runtime(flow, store=SqliteStore.in_memory(clock)) as runtime:
        await runtime.run(thread="left")
        waiting = await runtime.run(thread="decided")
        clock.ahead_seconds = 31 * DAY
        await runtime.submit(decisions=approve(waiting)[:1])
        assert await runtime.prune(timedelta(days=30), waiting=True) == ["left"]
        assert {item.root for item in await runtime.pending()} == {"decided"}


@pytest.mark.parametrize("age", [-1, "30d", None, float("nan")])
async def test_prune_refuses_what_is_not_an_age(runtime, age):
    with pytest.raises(UsageError, match="not an age"):
        await runtime.prune(age)
