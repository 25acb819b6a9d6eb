"""What ends a wait for a lock or for a server, and what does not."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import psycopg
import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from stepwell.stores import store_at
from stepwell.stores.postgres.address import parse
from tests.support.postgres import Postgres, sql
from tests.support.runs import PATIENCE_SECONDS, Shop, collect

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def impatient(monkeypatch):
    for module in ("watch", "database"):
        monkeypatch.setattr(f"stepwell.stores.postgres.{module}.SERVER_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr("stepwell.stores.postgres.watch._ASK_EVERY_SECONDS", 0.1)


@contextmanager
def locked(store):
    if "://" not in str(store):
        with closing(sqlite3.connect(store)) as other:
            yield other.execute("BEGIN IMMEDIATE")
    else:
        with psycopg.connect(parse(store).conninfo) as other:
            yield other.execute(f"LOCK TABLE {parse(store).schema}.threads IN EXCLUSIVE MODE")


@pytest.fixture(params=["sqlite", "postgres"])
def patient(request, tmp_path, monkeypatch):
    """A store that would wait an hour for a lock."""
    monkeypatch.setattr("stepwell.stores.sqlite.file.LOCK_TIMEOUT_SECONDS", 3600)
    if request.param == "sqlite":
        return tmp_path / "shop.db"
    return request.getfixturevalue("postgres").new_store(takeover_seconds=3600)


async def test_closing_a_runtime_ends_its_wait_for_a_lock(patient):
    runtime = await Runtime(Shop().agent, store=patient, grace_seconds=0).__aenter__()
    await runtime.run("hello")
    with locked(patient):
        sending = asyncio.create_task(runtime.submit("hello"))
        await asyncio.sleep(0)
        await asyncio.wait_for(runtime.__aexit__(), PATIENCE_SECONDS)
        with pytest.raises(StoreError, match=r"locked|runtime closed"):
            await sending


async def test_a_runtime_that_closes_ends_no_wait_of_another(patient):
    async with Runtime(Shop().agent, store=patient) as runtime:
        await runtime.run("hello")
        with locked(patient):
            running = asyncio.create_task(runtime.run("hello"))
            for _ in range(8):
                async with Runtime(store=patient, grace_seconds=0):
                    await asyncio.sleep(0.1)
        assert (await running).output == "re: hello"


WORKER = """
from stepwell import Agent, Runtime
from stepwell.stores.sqlite import file
from stepwell.testing import ScriptedModel
agent = Agent(ScriptedModel(["Hello."]), name="shop")
file.LOCK_TIMEOUT_SECONDS, Runtime.__init__.__kwdefaults__["grace_seconds"] = 3600, 0
def is_busy(error, code_of=file.code_of):
    print("waiting", flush=True)
    return code_of(error)
file.code_of = is_busy
"""


@posix_only
@pytest.mark.parametrize(("number", "lock"), [(signal.SIGTERM, "NORMAL"), (signal.SIGINT, "EXCLUSIVE")])
async def test_a_signal_ends_a_worker_that_waits_for_the_file(tmp_path, number, lock):
    """An exclusive lock keeps it from even opening the store."""
    (tmp_path / "app.py").write_text(WORKER)
    async with Runtime(store=(path := tmp_path / "shop.db")) as runtime:
        await runtime.submit("Hello.", agent="shop")
    command = [sys.executable, "-m", "stepwell", "worker", tmp_path / "app.py", "--store", path]
    with closing(sqlite3.connect(path)) as other:
        other.executescript(f"PRAGMA locking_mode = {lock}; BEGIN EXCLUSIVE")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as worker:
            try:
                assert "waiting\n" in worker.stdout
                worker.send_signal(number)
                assert "Stopped by a signal" in worker.communicate(timeout=PATIENCE_SECONDS)[0]
            finally:
                worker.kill()


@pytest.fixture(scope="module")
def own_server(postgres):
    with Postgres(fsync="off") as server:
        yield server


@posix_only
async def test_a_server_that_does_not_answer_fails_every_verb_until_it_is_back(own_server, impatient):
    async with Runtime(Shop().agent, store=own_server.new_store(connect_timeout=2)) as runtime:
        await asyncio.gather(*(runtime.run("hello") for _ in range(5)))
        with own_server.frozen():
            verbs = [
                runtime.pending(),
                collect(runtime.export()),
                *(runtime.submit("hi") for _ in range(200)),
            ]
            async with asyncio.timeout(PATIENCE_SECONDS):
                outcomes = await asyncio.gather(*verbs, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {StoreError}
        assert (await runtime.run("hello")).output == "re: hello"


@posix_only
async def test_a_server_that_does_not_answer_holds_up_neither_closing_nor_opening(own_server, impatient):
    url = own_server.new_store(connect_timeout=2)
    runtime = await Runtime(Shop().agent, store=url, grace_seconds=0).__aenter__()
    await runtime.run("hello")
    with own_server.frozen():
        async with asyncio.timeout(PATIENCE_SECONDS):
            await runtime.__aexit__()
            with pytest.raises(StoreError, match="Cannot open"):
                await runtime.__aenter__()


@posix_only
async def test_one_connection_that_has_gone_silent_is_given_up(own_server, impatient):
    async with Runtime(store=(store := store_at(own_server.new_store()))) as runtime:
        await store.prepare()
        with own_server.frozen(postmaster=False), pytest.raises(StoreError, match="has not answered"):
            await asyncio.wait_for(runtime.threads(), PATIENCE_SECONDS)
        assert await runtime.threads() == []


@pytest.mark.parametrize("has_room", [True, False], ids=["with room", "with no free connection"])
async def test_a_slow_statement_is_not_cut(postgres, impatient, has_room):
    role = parse(url := postgres.new_store()).schema
    await Shop().agent.run("hello", store=url)
    sql(url, f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    async with Runtime(store=(store := store_at(url.replace("stepwell@", f"{role}@")))) as runtime:
        await runtime.threads()
        sql(url, f"ALTER ROLE {role} CONNECTION LIMIT {-1 if has_room else 0}")
        assert await store._database.read(lambda db: db.execute("SELECT 7, pg_sleep(1.6)").fetchone()[0]) == 7
