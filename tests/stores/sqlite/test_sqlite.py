import asyncio
import sqlite3
import stat
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from stepwell import Agent, Limits, Runtime, tool
from stepwell.errors import StoreError, UsageError
from stepwell.stores.sqlite import file
from stepwell.stores.sqlite.database import FileDatabase
from stepwell.testing import ScriptedModel, call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder?#" / "store.db"


def hello():
    return Agent(ScriptedModel(["Hello."]))


def files(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}


def sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in statements][-1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
async def test_the_store_and_all_beside_it_is_private(path):
    async with Runtime(hello(), store=path) as runtime:
        await runtime.run("Hi.")
        found = [path.parent, *path.parent.rglob("*")]
        assert {"store.db", "store.db-wal", "store.db-holders"} <= {file.name for file in found}
        assert [file for file in found if stat.S_IMODE(file.stat().st_mode) & 0o077] == []


async def test_the_default_store_is_under_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("STEPWELL_STORE")
    monkeypatch.chdir(tmp_path)
    await hello().run("Hi.")
    store = tmp_path / ".stepwell" / "stepwell.db"
    assert sql(store, "PRAGMA journal_mode") == [("wal",)]
    assert sql(store, "PRAGMA user_version") == [(2,)]
    assert sql(store, "SELECT value FROM meta WHERE name = 'oldest_release'") == [("0.2.0",)]


@pytest.mark.parametrize(
    ("change", "message"),
    [("UPDATE meta SET value = '0.10.0'", "needs Stepwell 0.10.0"), ("PRAGMA user_version = 3", "format 3")],
)
async def test_a_store_that_is_too_new_is_refused_untouched(path, change, message):
    await hello().run("Hi.", store=path)
    sql(path, change)
    before = files(path.parent)
    with pytest.raises(StoreError, match=f"{message}.*upgrade Stepwell"):
        await hello().run("Hi.", store=path)
    assert files(path.parent) == before


@pytest.mark.parametrize("content", [b"x", b"my notes\n" * 500, None])
async def test_a_file_that_is_not_a_store_is_refused_untouched(tmp_path, content):
    path = tmp_path / "precious"
    path.write_bytes(content) if content else sql(path, "CREATE TABLE orders (id)")
    before = files(tmp_path)
    with pytest.raises(StoreError, match=r"precious.* is not a Stepwell store"):
        await hello().run("Hi.", store=path)
    assert files(tmp_path) == before


async def test_a_place_that_cannot_hold_a_store_is_named(tmp_path):
    with pytest.raises(StoreError, match="Cannot open the store"):
        await hello().run("Hi.", store=tmp_path)
    with pytest.raises(UsageError, match="no store for mysql://") as raised:
        await hello().run("Hi.", store="mysql://user:secret@db/name")
    assert "secret" not in str(raised.value)


async def test_processes_can_create_and_share_one_store_at_once(path):
    script = """
import sys
from stepwell import Agent
from stepwell.testing import ScriptedModel
agent = Agent(ScriptedModel(["Hello."] * 99), name="a")
sys.stdin.read()
for n in range(10):
    assert agent.run_sync(f"{sys.argv[2]} {n}", thread="shared", store=sys.argv[1]).output == "Hello."
"""
    children = [
        subprocess.Popen([sys.executable, "-c", script, path, n], stdin=subprocess.PIPE) for n in "abc"
    ]
    for child in children:
        child.stdin.close()
    assert [child.wait() for child in children] == [0, 0, 0]
    async with Runtime(store=path) as runtime:
        said = [message.text for message in (await runtime.snapshot("shared")).messages[::2]]
        assert sorted(said) == [f"{name} {n}" for name in "abc" for n in range(10)]
        assert await runtime.verify() == []


async def test_a_locked_store_does_not_stall_the_event_loop(path):
    async with Runtime(hello(), store=path) as runtime:
        for _ in range(3):
            await runtime.run("Hi.")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            run = asyncio.create_task(runtime.run("Hi."))
            assert len(await runtime.threads()) == 3
            await asyncio.sleep(0.05)
            assert not run.done()
        assert (await run).output == "Hello."


@pytest.fixture
def commits(monkeypatch):
    """For each transaction: whether SQLite was set to sync it, and on which thread it ran."""
    seen, commit = [], FileDatabase._commit

    def spy(self, work, sync):
        result = commit(self, work, sync)
        seen.append(
            (self._file._writer.execute("PRAGMA synchronous").fetchone()[0] == 2, threading.current_thread())
        )
        return result

    monkeypatch.setattr(FileDatabase, "_commit", spy)
    return seen


def looping(steps, effect="write"):
    @tool(effect=effect)
    async def put(key: int) -> str:
        return "x" * 200

    model = ScriptedModel([*(call("put", key=n) for n in range(steps)), "Done."])
    return Agent(model, tools=[put], limits=Limits(steps=steps + 1))


@pytest.mark.parametrize(("effect", "syncs"), [("write", 1), ("idempotent", 1), ("read", 0)])
async def test_a_step_is_two_commits_and_one_sync_for_a_call_with_effects(path, commits, effect, syncs):
    counts = []
    for steps in (0, 10, 60):
        commits.clear()
        await looping(steps, effect).run("Go.", store=path)
        counts.append((len(commits), sum(synced for synced, _ in commits)))
    assert (counts[2][0] - counts[1][0], counts[2][1] - counts[1][1]) == (50 * 2, 50 * syncs)


async def test_concurrent_runs_share_commits(path, commits):
    agent = looping(5)
    results = await asyncio.gather(*(agent.run("Go.", store=path) for _ in range(100)))
    assert {result.output for result in results} == {"Done."}
    assert len(commits) < 100 * 5 * 2


async def test_slow_commits_never_run_on_the_event_loop(path, commits, monkeypatch):
    monkeypatch.setattr("stepwell.stores.sqlite.database._QUICK_SECONDS", 0)
    await looping(10).run("Go.", store=path)
    assert threading.current_thread() not in {thread for _, thread in commits}


async def test_each_step_stores_the_same_few_bytes(path):
    await looping(200).run("Go.", store=path)
    early, late = (
        sql(path, f"SELECT sum(length(body)) / 50 FROM journal WHERE seq > {seq} AND seq <= {seq + 200}")[0][
            0
        ]
        for seq in (10, 590)
    )
    assert early <= late <= early * 1.02
    assert late < 800
    assert sql(path, "SELECT sum(pgsize) / 200 FROM dbstat WHERE name LIKE '%journal%'")[0][0] < 1024


async def test_the_log_is_written_ahead_with_zeros_that_a_recovery_passes_over(path):
    async with Runtime(looping(20), store=path) as runtime:
        await runtime.run("Go.", thread="t")
        for suffix in ("", "-wal"):  # What a kill would leave. Another process, since reading drops locks.
            subprocess.run(["cp", f"{path}{suffix}", f"{path}.copy{suffix}"], check=True)
    log = Path(f"{path}.copy-wal").read_bytes()
    assert log.endswith(bytes(8192)) == (sys.platform == "linux")
    async with Runtime(store=f"{path}.copy") as runtime:
        assert ((await runtime.run(thread="t")).output, await runtime.verify()) == ("Done.", [])


@pytest.mark.parametrize("store", ["memory"], indirect=True)
async def test_a_commit_of_a_step_is_a_fence_and_its_rows(store):
    statements, counts = [], []
    store._database.connection.set_trace_callback(statements.append)
    for steps in (1, 10, 60):  # The first run in a store does a little more.
        statements.clear()
        await looping(steps).run("Go.", store=store)
        is_poll = "FROM threads t WHERE holder = "  # It comes by the clock.
        counts.append(Counter(each.split()[0] for each in statements if is_poll not in each))
    # Fifty of the inserts are rows of usage, which are all written as the run ends.
    assert counts[2] - counts[1] == {"BEGIN": 100, "SELECT": 100, "INSERT": 250, "COMMIT": 100}


async def test_a_store_that_is_being_opened_for_writing_does_not_seem_absent(path, monkeypatch):
    await hello().run("Hi", store=path)
    database, is_reconnecting, may_finish = FileDatabase(path), threading.Event(), threading.Event()
    locks = file.FileLocks.__init__

    def slowly(self, path):
        is_reconnecting.set()
        may_finish.wait(10)
        locks(self, path)

    await database.open()
    monkeypatch.setattr(file.FileLocks, "__init__", slowly)
    exists, writable = (
        asyncio.create_task(database.exists()),
        asyncio.create_task(database.prepare(create=True)),
    )
    await asyncio.sleep(0)
    assert is_reconnecting.wait(10)
    try:
        assert await exists
    finally:
        may_finish.set()
        await writable
        await database.close()
