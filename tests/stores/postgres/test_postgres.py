"""What only the Postgres store has: its URL, its schema, its jobs, and writers that run side by side."""

import asyncio
import subprocess
import sys
from itertools import count
from pathlib import Path

import psycopg
import pytest

from stepwell import Agent, Limits, Runtime
from stepwell.errors import StoreError, UsageError
from stepwell.kernel.format.memory import Memory
from stepwell.kernel.format.status import StatusDetails
from stepwell.stores import store_at
from stepwell.stores.postgres import claims, database, requests, steps
from stepwell.stores.postgres.address import parse
from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.postgres.store import PostgresStore
from stepwell.stores.protocol import Batch, Clock, Space
from stepwell.testing import ScriptedModel, call
from tests.stores.test_conformance import create, entries, hold
from tests.support.postgres import free_port, sql
from tests.support.runs import Shop, until


@pytest.fixture
def url(postgres):
    return postgres.new_store()


@pytest.fixture
async def store(url):
    store = store_at(url)
    await store.open()
    await store.prepare()
    yield store
    await store.close()


@pytest.fixture
async def holder(store):
    holder = await store.join()
    yield holder
    await store.leave(holder)


def test_a_url_has_our_settings_and_libpqs():
    address = parse("postgres://ann:p%40ss@db:6000/shop?sslmode=require&schema=x&takeover_seconds=6")
    assert (address.name, address.takeover_seconds) == ("postgresql://db:6000/shop?schema=x", 6)
    assert {"password=p@ss", "sslmode=require"} <= set(address.conninfo.split())
    assert address.idle_seconds < address.silence_seconds < 6 - address.beat_seconds
    assert "p@ss" not in repr(address)
    assert parse("postgres://a:1,b,c:3/shop").name == "postgresql://a:1,b,c:3/shop?schema=stepwell"


@pytest.mark.parametrize(
    "rest",
    [
        "@db/x?schema=public",
        '@db/x?schema=a";b',
        "@db/x?takeover_seconds=nan",
        "@db/x?connections=3",
        "@db/x?unknown=1",
        "%zz@db/x",
        "@x@db/x",
        "/x@db/x",
        "?password=a@secret",
        "\0@db/x",
    ],
)
def test_a_bad_url_is_refused_without_its_password(rest):
    with pytest.raises(UsageError) as caught:
        store_at(f"postgresql://ann:secret{rest}")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("place", ["host=db password=secret", Path("postgresql://ann:secret@db/x")])
def test_an_address_in_another_form_is_not_taken_for_a_file(place):
    with pytest.raises(UsageError, match="looks like a database's address"):
        store_at(place)


async def test_a_server_that_is_not_there_is_named_without_the_password():
    port = free_port()
    with pytest.raises(
        StoreError, match=f"Cannot open the store at postgresql://127.0.0.1:{port}/x"
    ) as caught:
        await store_at(f"postgresql://ann:secret@127.0.0.1:{port}/x").open()
    assert "secret" not in str(caught.value)


def test_processes_that_start_at_once_make_one_schema_and_nothing_outside_it(url):
    program = (
        "import sys; from stepwell import Agent; from stepwell.testing import ScriptedModel; "
        "import stepwell.stores.postgres.store; print(flush=True); sys.stdin.read(); "
        "Agent(ScriptedModel(['Hi.'])).run_sync('Hi.', store=sys.argv[1]).output"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", program, url], **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 4
    assert sql(url, "SELECT count(*) FROM runs WHERE status = 'completed'") == [(4,)]
    for table, column in (("pg_class", "rel"), ("pg_proc", "pro"), ("pg_type", "typ")):
        assert sql(url, f"SELECT 1 FROM {table} WHERE {column}namespace = 'public'::regnamespace") == []


async def test_a_schema_with_other_tables_is_left_as_it_is(url):
    sql(url, f"CREATE SCHEMA {parse(url).schema} CREATE TABLE meta (x int)")
    with pytest.raises(StoreError, match="not a Stepwell store's"):
        await store_at(url).open()
    assert sql(url, "SELECT to_regclass('threads')") == [(None,)]


async def test_a_newer_format_is_refused(url):
    await Shop().agent.run("hello", store=url)
    sql(url, "UPDATE meta SET value = '3' WHERE name = 'format'")
    with pytest.raises(StoreError, match=r"has format 3.*upgrade Stepwell"):
        await store_at(url).open()


async def test_a_role_that_may_not_make_tables_uses_those_that_another_made(url):
    role = schema = parse(url).schema
    sql(url, f"CREATE ROLE {role} LOGIN")
    limited = url.replace("stepwell@", f"{role}@")
    with pytest.raises(StoreError, match="stepwell migrate"):
        await Shop().agent.run("hello", store=limited)
    async with Runtime(Shop().agent, store=url) as runtime:
        await runtime.run("hello")
        sql(url, f"GRANT USAGE ON SCHEMA {schema} TO {role}")
        sql(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}")
        sql(url, f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}")
    assert (await Shop().agent.run("pay \0", store=limited)).status == "completed"


@pytest.mark.parametrize("default", ["off", "local", "remote_write", "remote_apply"])
async def test_commits_are_synced_even_if_the_server_says_otherwise(postgres, default):
    url = f"{postgres.address}?options=-c%20synchronous_commit%3D{default}"
    with database.PostgresDatabase(parse(url)).connect() as connection:
        (used,) = connection.execute("SHOW synchronous_commit").fetchone()
    assert used == (default if default == "remote_apply" else "on")


async def test_a_step_is_two_statements_and_no_job(url, monkeypatch):
    statements, execute = [], PostgresConnection.execute
    monkeypatch.setattr(PostgresConnection, "execute", lambda *x: (statements.append(x[1]), execute(*x))[1])

    async def pay(number: int):
        return "paid"

    async def cost(steps):
        agent = Agent(
            ScriptedModel([*(call("pay", number=n) for n in range(steps)), "Done."]),
            tools=[pay],
            limits=Limits(steps=99),
        )
        statements.clear()
        await agent.run("Go.", store=url)
        return sum("journal" in x and "INSERT" in x for x in statements), sum(
            "INSERT INTO procrastinate_jobs" in x for x in statements
        )

    (few, few_jobs), (many, many_jobs) = await cost(1), await cost(21)
    assert (many - few, few_jobs, many_jobs) == (40, 1, 1)
    assert (
        sql(url, "SELECT * FROM procrastinate_jobs") == sql(url, "SELECT * FROM procrastinate_events") == []
    )


async def test_a_run_needs_one_statement_each_to_be_sent_claimed_started_and_ended(url, monkeypatch):
    statements, execute = [], PostgresConnection.execute
    async with Runtime(Shop().agent, store=url) as runtime:
        await runtime.run("hello")
        monkeypatch.setattr(
            PostgresConnection, "execute", lambda *x: (statements.append(x[1]), execute(*x))[1]
        )
        for _ in range(2):
            await runtime.run("hello", thread="t", owner="ann")
        assert sum("INSERT" in x or "UPDATE" in x for x in statements if "heartbeat" not in x) == 8


async def test_the_fast_paths_write_the_same_rows_as_the_shared_statements(postgres, monkeypatch):
    class StillClock(Clock):
        def __init__(self):
            self._tokens = count()

        def now(self):
            return 1000.0

        def token(self):
            return f"token{next(self._tokens)}"

    async def rows():
        url = postgres.new_store()
        async with Runtime(Shop().agent, store=PostgresStore.at(url, StillClock())) as runtime:
            for number, owner in enumerate([None, None, 'a "b" \\', 'a "b" \\']):
                await runtime.run("pay", thread=f"t{number // 2}", owner=owner)
                await runtime.drain()
            await runtime.submit("pay", thread="t0")
        tables = ("threads", "journal", "runs", "mail", "usage", "said_new", "procrastinate_jobs")
        return [sql(url, f"SELECT * FROM {table} t ORDER BY t") for table in tables]

    fast = await rows()
    monkeypatch.setattr(steps, "as_append", lambda batch: None)
    monkeypatch.setattr(requests, "is_plain", lambda batch: False)
    monkeypatch.setattr(claims, "claim_all", lambda db, wanted, now: [None] * len(wanted))
    assert all(fast) and fast == await rows()


@pytest.mark.parametrize("verb", ["release", "claim"])
async def test_mail_that_comes_between_a_statements_start_and_its_lock_is_seen(
    store, holder, url, monkeypatch, verb
):
    await create(store, "t")
    append = await hold(store, "t", holder) if verb == "release" else None
    if not append:
        await store.commit(Batch(sent=[("t", b"early")]))
    execute = PostgresConnection.execute

    def held_up(db, query, *values):
        lock, wait = "FOR UPDATE SKIP LOCKED", "pg_advisory_xact_lock(7, 7)::text = ''"
        return execute(db, query.replace(lock, f"AND {wait} {lock}", 1), *values)

    monkeypatch.setattr(PostgresConnection, "execute", held_up)
    with psycopg.connect(parse(url).conninfo) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(7, 7)")
        waiting = asyncio.ensure_future(
            append(entries=entries(1), details=StatusDetails("idle"), release="unless_mail")
            if append
            else store.claim("t", holder)
        )
        await until(lambda: waiting.done() or sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert not waiting.done(), waiting.result()
        await store.commit(Batch(sent=[("t", b"late")]))
    if append:
        assert await waiting is False
    else:
        assert [mail.body for mail in (await waiting).mail] == [b"early", b"late"]


async def test_of_claims_that_share_a_statement_one_wins_and_a_bad_id_harms_no_other(store, holder):
    await create(store, "a", "b")
    other = await store.join()
    claims = await asyncio.gather(*(store.claim("a", x) for x in (holder, other)))
    assert sum(map(bool, claims)) == 1
    claims = await asyncio.gather(store.claim("\0", holder), store.claim("b", holder))
    assert [*map(bool, claims)] == [False, True]
    await store.leave(other)


async def test_a_thread_has_one_job_at_most_and_none_for_a_far_timer(store, holder, url):
    for name, seconds in (("near", 10), ("far", 1000), ("mailed", 10), ("deleted", 10)):
        await create(store, name)
        stands = StatusDetails("waiting", agent="a" * 200, wake_at=store.clock.now() + seconds)
        await (await hold(store, name, holder))(details=stands, release="always")
    for _ in range(3):
        await store.commit(Batch(sent=[("mailed", b"mail")]))
    await store.delete("deleted")
    found = sql(url, "SELECT lock, scheduled_at > now() FROM procrastinate_jobs ORDER BY id")
    assert found == [("near", True), ("mailed", None)]


async def test_a_locked_thread_holds_up_the_steps_of_no_other(store, holder, url):
    await create(store, "locked", "free")
    locked, free = await hold(store, "locked", holder), await hold(store, "free", holder)
    with psycopg.connect(parse(url).conninfo) as frozen:
        frozen.execute(f"SELECT FROM {parse(url).schema}.threads WHERE id = 'locked' FOR UPDATE")
        waiting = asyncio.ensure_future(locked(entries=entries(1)))
        await free(entries=entries(1))
        assert not waiting.done()
    await waiting
    assert await store.read("locked", 0, 9) == entries(1)


async def test_connections_that_the_server_ended_are_replaced_unnoticed(postgres):
    url = postgres.new_store(application_name="ended")
    async with Runtime(Shop().agent, store=url) as runtime:
        await asyncio.gather(*(runtime.run("pay") for _ in range(8)))
        sql(
            postgres.address,
            "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE application_name = 'ended'",
        )
        assert (await runtime.run("pay")).output == "re: paid"


async def test_a_release_that_races_with_mail_leaves_none_without_a_wake(store, holder):
    names = [f"t{n}" for n in range(60)]
    await create(store, *names)
    appends = [await hold(store, name, holder) for name in names]

    async def race(name, append):
        released, _ = await asyncio.gather(
            append(release="unless_mail"), store.commit(Batch(sent=[(name, b"x")]))
        )
        return released

    released = await asyncio.gather(*map(race, names, appends))
    mailed = [thread for thread, held in (await store.held(holder)).items() if held.has_mail]
    assert sorted([*await store.due(holder, [], 99, ()), *mailed]) == sorted(names)
    assert len(mailed) == released.count(False)


async def test_writers_of_one_scope_keep_its_index_whole(store, url):
    def change(n):
        remembered = [Memory(scope, f"n{n % 3}", f"apple w{n}") for scope in ("ab" if n % 2 else "ba")]
        return Batch(forgotten=[("a", None)]) if n % 7 == 6 else Batch(remembered=remembered)

    await asyncio.gather(*(store.commit(change(n)) for n in range(16)))
    for scope in "ab":
        listed = await store.memories(scope, None, None, 9)
        assert set(await store.search_memories(scope, "apple", 9)) == set(listed)
        assert len(await store.unembedded(Space("scope", scope), "m", 0, 9)) == len(listed)
    await store.commit(Batch(forgotten=[("a", None), ("b", None)]))
    assert sql(url, "SELECT * FROM postings") == sql(url, "SELECT * FROM spaces") == []


async def test_many_writers_of_one_memory_all_succeed(store):
    await asyncio.gather(*(store.commit(Batch(remembered=[Memory("s", "n", f"v{n}")])) for n in range(100)))
    assert len(await store.memories("s", None, None, 9)) == 1


async def test_a_holder_that_was_pruned_rejoins_under_its_own_name(postgres):
    url = postgres.new_store(takeover_seconds=1)
    async with Runtime(Shop().agent, store=url) as runtime:
        await runtime.run("hello")
        (before,) = sql(url, "DELETE FROM procrastinate_workers RETURNING id")
        assert await until(lambda: sql(url, "SELECT id FROM procrastinate_workers")) == [before]
