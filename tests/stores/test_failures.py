"""Each failure of a store is reported with its true cause."""

import errno
import os
import subprocess
import sys

import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from stepwell.stores import store_at
from stepwell.stores.postgres.address import parse
from tests.support.postgres import sql
from tests.support.runs import Shop

UNDER_A_LIMIT = """
import asyncio, os, resource, sys
from stepwell import Runtime
from stepwell.errors import StoreError
async def submit(path):
    async with Runtime(store=path) as runtime:
        await runtime.submit("Hello.", agent="shop")
async def main():
    await submit(sys.argv[1] + "/used.db")
    limit = getattr(resource, sys.argv[2])
    resource.setrlimit(limit, (1, resource.getrlimit(limit)[1]))
    for name in ("new.db", "used.db"):
        try:
            await submit(sys.argv[1] + "/" + name)
        except StoreError as error:
            print(error)
asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
@pytest.mark.parametrize(("limit", "remedy"), [("RLIMIT_FSIZE", "ulimit -f"), ("RLIMIT_NOFILE", "ulimit -n")])
def test_a_limit_of_the_system_is_named(tmp_path, limit, remedy):
    said = subprocess.check_output([sys.executable, "-c", UNDER_A_LIMIT, tmp_path, limit], text=True)
    assert [remedy in line for line in said.splitlines()] == [True, True], said


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (errno.ENOSPC, "disk is full"),
        (errno.EDQUOT, "quota"),
        (errno.EROFS, "read-only"),
        (errno.EACCES, "permissions"),
    ],
)
async def test_a_folder_that_cannot_be_made_says_why(tmp_path, monkeypatch, number, words):
    def fail(*arguments):
        raise OSError(number, "It failed")

    monkeypatch.setattr(os, "mkdir", fail)
    with pytest.raises(StoreError, match=f"Cannot make the store .*{words}"):
        await Shop().agent.run("hello", store=tmp_path / "data" / "shop.db")


async def test_a_file_that_cannot_grow_is_a_full_disk(tmp_path):
    async with Runtime(store=(store := store_at(tmp_path / "shop.db"))) as runtime:
        await store._database.prepare(create=True)
        await store._database.write(lambda db: db.execute("PRAGMA max_page_count = 1").fetchall(), sync=False)
        with pytest.raises(StoreError, match="The disk is full"):
            await runtime.submit("Hello. " * 2000, agent="shop")


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("disk_full", "disk is full"),
        ("out_of_memory", "short of memory"),
        ("lock_not_available", "keeps it locked"),
        ("query_canceled", "statement_timeout"),
        ("data_corrupted", "damaged"),
    ],
)
async def test_an_error_of_postgres_has_its_own_remedy(postgres, condition, words):
    await Shop().agent.run("hello", store=(url := postgres.new_store()))
    sql(url, f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE {condition}; END'")
    sql(url, "CREATE TRIGGER fail BEFORE INSERT ON mail EXECUTE FUNCTION fail()")
    with pytest.raises(StoreError, match=words):
        await Shop().agent.run("hello", store=url)


async def test_a_schema_that_is_dropped_is_not_blamed_on_a_pooler(postgres):
    async with Runtime(store=(url := postgres.new_store())) as runtime:
        await runtime.submit("hello", agent="shop")
        sql(url, f"DROP SCHEMA {parse(url).schema} CASCADE")
        with pytest.raises(StoreError, match="tables are gone"):
            await runtime.submit("hello", agent="shop")


async def test_a_server_that_refuses_new_connections_is_quoted(postgres, monkeypatch):
    monkeypatch.setattr("stepwell.stores.postgres.database.SERVER_TIMEOUT_SECONDS", 1.0)
    role = parse(url := postgres.new_store()).schema
    await Shop().agent.run("hello", store=url)
    sql(url, f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    async with Runtime(store=url.replace("stepwell@", f"{role}@")) as runtime:
        assert await runtime.threads()
        sql(url, f"ALTER ROLE {role} CONNECTION LIMIT 0")
        sql(url, "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = %s", role)
        with pytest.raises(StoreError, match=r"too many connections.*no free connection"):
            await runtime.threads()
