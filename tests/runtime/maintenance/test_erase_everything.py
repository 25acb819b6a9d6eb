"""After `erase`, no byte of the owner is in the store's files or in the cache, even if it was killed once."""

import asyncio
import random
import signal
import subprocess
import sys

import pytest

from stepwell import Agent, Approve, File, Limits, LongTermMemory, Memory, Message, Rule, Runtime, tool
from stepwell import schedule_follow_up as follow_up
from stepwell.cache import pool_directory
from stepwell.stores.protocol import Batch
from stepwell.workspace import Workspace
from tests.support.runs import collect, until, working
from tests.support.spending import Priced
from tests.support.workspaces import contents, fill, script, worker, write

ANN, SECRET = "ann-5f3a", "card-4111-secret"
_SEARCH = """
import pathlib, sys
files = [x for x in pathlib.Path(sys.argv[1]).rglob("*") if x.is_file() and "applied-to" not in x.parts]
print(*[x.name for x in files if any(word.encode() in x.read_bytes() for word in sys.argv[2:])])
"""
_KILLED = """
import asyncio, os, signal, sys
from stepwell import Runtime

async def main():
    async with Runtime(store=sys.argv[1]) as runtime:
        delete, deleted = runtime._store.delete, []

        async def delete_and_die(*given, **options):
            deleted.append(await delete(*given, **options))
            if len(deleted) == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return deleted[-1]

        runtime._store.delete = delete_and_die
        await runtime.erase(owner=sys.argv[2])

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def traces(folder):
    """In another process, since closing a file here would drop SQLite's locks on it."""
    command = [sys.executable, "-c", _SEARCH, folder, ANN, SECRET]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


async def count(runtime, table):
    query = f"SELECT count(*) FROM {table}"
    return await runtime._store._database.read(lambda db: db.execute(query).fetchone()[0])


@tool
def wire(to: str) -> str:
    """Send money."""
    return "Sent."


@tool
def sign(text: str) -> str:
    """Sign."""
    return "Signed."


def agents():
    rules = [Rule.ask("wire"), Rule.ask("sign", approvers=2)]
    options = {"tools": [wire, sign, follow_up], "rules": rules, "memory": LongTermMemory(scope="team")}
    return [worker("desk", capabilities=[Workspace()], **options), Agent(Priced(), name="priced")]


async def store_everything(runtime, tmp_path):
    """Bob's thread has one file in common with hers. Returns how many contents it needs."""
    await runtime.run(script(write("shared.txt", "Common.")), thread="his", owner="bob")
    his_contents = await count(runtime, "contents")
    await runtime.set_budget(ANN, Limits(tokens=10**9))
    await runtime.set_caps(ANN, backlog=50)

    async def run(name, *steps):
        return await runtime.run(script(*steps), thread=f"{ANN}-{name}", owner=ANN)

    await run("memory", ["remember", {"name": "card", "content": SECRET}])
    await run("files", write("shared.txt", "Common."), write(f"{SECRET}.txt", SECRET))
    await (await runtime.files(f"{ANN}-files")).apply(fill(tmp_path / "applied-to", {}))
    fill(pool_directory((await runtime._store.view(f"{ANN}-files")).nonce), {"left.txt": SECRET})
    await runtime.fork(f"{ANN}-files", new_thread=f"{ANN}-fork")
    await run("later", ["schedule_follow_up", {"note": SECRET, "in_minutes": 60}])
    for scope in ("tree", "owner"):
        (item,) = (await run(scope, ["wire", {"to": SECRET}])).pending
        await runtime.run(decisions=[Approve(item.id, by=ANN, always=True, scope=scope)])
    (item,) = (await run("vote", ["sign", {"text": SECRET}])).pending
    await runtime.run(decisions=[Approve(item.id, by=ANN)])
    attached = Message.user(SECRET, File(SECRET.encode() * 1000, name=f"{SECRET}.txt"))
    await runtime.run(attached, agent="priced", owner=ANN)
    await runtime.submit(f"{SECRET} " * 30_000, agent="priced", owner=ANN)
    await runtime.memory(ANN).remember("address", SECRET)
    await runtime.schedule(SECRET, every=3600, input=SECRET, owner=ANN)
    lost = f"INSERT INTO reservations VALUES ('r', '{ANN}', '{ANN}-vote', 'dead', 's', 1, 1, 1, 1)"
    await runtime._store._database.write(lambda db: db.execute(lost), sync=True)
    return his_contents


async def check_that_only_bob_is_left(runtime, tmp_path, his_contents):
    assert traces(tmp_path) == list((tmp_path / "cache" / "applied").iterdir()) == []
    exported = "".join(await collect(runtime.export()))
    assert ANN not in exported and SECRET not in exported
    assert await contents(runtime, "his") == {"shared.txt": "Common."}
    assert [await count(runtime, x) for x in ("contents", "reservations", "spends")] == [his_contents, 0, 0]
    assert await runtime.verify() == []


@pytest.mark.each_store
async def test_every_kind_of_thing_goes_and_is_counted(path, tmp_path, store_kind):
    async with Runtime(agents(), store=path) as runtime:
        his_contents = await store_everything(runtime, tmp_path)
        total = await runtime.usage()
        assert traces(tmp_path) and (await runtime.usage(owner=ANN)).cost == 1
        erased = await runtime.erase(owner=ANN)
        assert (len(erased), erased.is_purged) == (9, store_kind == "file")
        assert (erased.threads, erased.memories, erased.grants, erased.schedules) == (9, 2, 2, 1)
        assert erased.budgets == erased.caps == 1 <= erased.model_calls
        await check_that_only_bob_is_left(runtime, tmp_path, his_contents)
        assert await runtime.usage() == total
        assert not any((await runtime.erase(owner=ANN)).counts.values())


@pytest.mark.sqlite_only
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
async def test_an_erasure_that_was_killed_is_finished_by_the_next(path, tmp_path):
    async with Runtime(agents(), store=path) as runtime:
        his_contents = await store_everything(runtime, tmp_path)
        killed = await asyncio.create_subprocess_exec(sys.executable, "-c", _KILLED, path, ANN)
        assert await killed.wait() == -signal.SIGKILL
        assert await runtime.schedules() == []
        assert len(await runtime.erase(owner=ANN)) == 7
        await check_that_only_bob_is_left(runtime, tmp_path, his_contents)


@pytest.mark.sqlite_only
async def test_the_copies_that_sqlite_leaves_when_it_moves_rows_go_too(
    runtime, tmp_path, monkeypatch, caplog
):
    """Deleting these rows, which lie among others', leaves such copies despite `secure_delete`."""
    dice = random.Random(0)

    def memory(number):
        text = (ANN if number % 3 else "bob") + "." * dice.randrange(400)
        thread = f"t{dice.randrange(5)}" if number % 3 else None
        return Memory("team", f"n{number:04}", text, thread=thread, at=4e9)

    await runtime._store.commit(Batch(remembered=[memory(number) for number in range(900)]))
    for number in range(5):
        await runtime.add_messages(f"t{number}", ["Hello."], owner=ANN)
    with monkeypatch.context() as patch:
        patch.setattr("stepwell.stores.sqlite.file.MAX_PURGED_BYTES", 0)
        assert not (await runtime.erase(owner=ANN)).is_purged
    assert "VACUUM" in caplog.text
    assert (await runtime.erase(owner=ANN)).is_purged
    assert traces(tmp_path) == []
    assert len(await runtime.memory("team").recall("bob")) > 0


@pytest.mark.sqlite_only
async def test_a_reader_that_keeps_the_log_from_being_emptied_is_reported(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr("stepwell.stores.sqlite.file._SCRUB_SECONDS", 0.01)
    await runtime.run(SECRET, owner=ANN)
    async with runtime._store.moment():
        assert not (await runtime.erase(owner=ANN)).is_purged
    assert ((await runtime.erase(owner=ANN)).is_purged, traces(tmp_path)) == (True, [])


@pytest.mark.each_store
@pytest.mark.parametrize("held_by", ["budget", "cap"])
async def test_work_that_waits_its_turn_on_another_worker_never_starts(path, held_by):
    agent = Agent(model := Priced(seconds=3600), name="slow")
    async with Runtime(agent, store=path) as other, Runtime(store=path) as desk:
        await (
            desk.set_caps(ANN, concurrency=1) if held_by == "cap" else desk.set_budget(ANN, Limits(cost=1))
        )
        async with working(other):
            for _ in range(3):
                await other.submit("Go.", owner=ANN)
            await until(lambda: model.calls and (held_by == "cap" or len(other._host.sessions) == 3))
            assert len(await desk.erase(owner=ANN)) == 3
            await other.drain()
        assert (model.calls, model.at_once, await desk.runs()) == (1, 0, [])
        assert [await count(desk, table) for table in ("reservations", "spends")] == [0, 0]


async def test_an_aside_in_flight_is_stopped(shop, path):
    async with Runtime(shop.agent, store=path) as runtime:
        await runtime.run("refund", thread="t", owner=ANN)
    agent = Agent(model := Priced(seconds=3600), name="shop", tools=list(shop.agent.tools.values()))
    async with Runtime(agent, store=path) as runtime, working(runtime):
        await runtime.submit("Why?", thread="t", on_busy="aside")
        await until(lambda: model.calls)
        assert ((await runtime.erase(owner=ANN)).threads, model.at_once) == (2, 0)


async def test_the_notes_of_apply_last_as_long_as_a_thread_that_needs_them(path, tmp_path, cache):
    folder = fill(tmp_path / "folder", {})
    async with Runtime(agents(), store=path) as runtime:
        await runtime.run(script(write("a", "1")), thread="t")
        await (await runtime.files("t")).apply(folder)
        await runtime.fork("t", new_thread="fork")
        await runtime.delete("t")
        await runtime.run(script(write("a", "2")), thread="fork")
        assert await (await runtime.files("fork")).apply(folder) == ["a"]
        await runtime.delete("fork")
    assert list((cache / "applied").iterdir()) == []
