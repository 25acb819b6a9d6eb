"""A store in format 1 is read as it is, and upgraded by its first write."""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from tests.fixtures.make_store import STORE
from tests.fixtures.restoring import restored
from tests.support import postgres as server
from tests.support import runs
from tests.support.runs import collect


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(STORE, tmp_path / "store.db"))


@pytest.fixture
def url(postgres):
    return restored(postgres, STORE.with_suffix(".sql").read_text("utf-8"))


@pytest.fixture(params=["file", "url"])
def old(request):
    return request.getfixturevalue(request.param)


def sql(store, statement):
    return (runs if isinstance(store, Path) else server).sql(store, statement)


def stamp(store):
    """What an older release goes by."""
    meta = dict(sql(store, "SELECT name, value FROM meta"))
    return int(meta.get("format") or sql(store, "PRAGMA user_version")[0][0]), meta["oldest_release"]


async def read_everything(store):
    async with Runtime(store=store) as runtime:
        assert await runtime.verify() == []
        assert await runtime.pending() and await runtime.memory("ann").recall("tea")
        assert (await runtime.run(thread="completed")).status == "completed"
        return await collect(runtime.export())


async def test_reading_leaves_the_format_and_the_first_write_raises_it(old):
    before = await read_everything(old)
    assert stamp(old) == (1, "0.1.0")
    async with Runtime(store=old) as runtime:
        await runtime.memory("nobody").clear()
    assert stamp(old) == (2, "0.2.0")
    assert await read_everything(old) == before


async def test_an_older_process_finishes_the_threads_that_it_holds_and_gets_no_more(old):
    claim = "UPDATE threads SET holder = '7', epoch = epoch + 1 WHERE id = '{}'"
    sql(old, claim.format("approval"))
    async with Runtime(store=old) as runtime:
        await runtime.add_messages("new", ["Hello."])
    sql(old, claim.format("approval"))
    sql(old, "UPDATE threads SET holder = NULL WHERE id = 'approval'")
    with pytest.raises((sqlite3.Error, psycopg.Error), match=r"needs Stepwell 0\.2\.0 or later"):
        sql(old, claim.format("approval"))


async def test_an_older_worker_keeps_no_job_from_the_others(url):
    async with Runtime(store=url) as runtime:
        await runtime.submit("Hello.", agent="shop")
    sql(url, "INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (1000)")
    with pytest.raises(psycopg.Error, match=r"needs Stepwell 0\.2\.0 or later"):
        sql(url, "SELECT procrastinate_fetch_job_v2(NULL, 1000)")


async def test_a_store_that_a_newer_release_upgrades_meanwhile_is_not_written_to(old):
    async with Runtime(store=old) as runtime:
        assert await runtime.pending()
        sql(old, "UPDATE meta SET value = '9.0.0' WHERE name = 'oldest_release'")
        with pytest.raises(StoreError, match=r"needs Stepwell 9\.0\.0"):
            await runtime.submit("Hello.", agent="shop")
    assert stamp(old) == (1, "9.0.0")


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
async def test_reading_changes_no_byte_of_a_backup_and_leaves_nothing_beside_it(file, mode):
    sql(file, f"PRAGMA journal_mode = {mode}")
    before = file.read_bytes()
    await read_everything(file)
    assert {found: found.read_bytes() for found in file.parent.iterdir()} == {file: before}


AS_A_PLAIN_USER = """
import asyncio, os, sys
from stepwell import Runtime
from stepwell.errors import StoreError
async def use(path):
    async with Runtime(store=path) as runtime:
        print(await runtime.verify(), len(await runtime.threads()))
        try:
            await runtime.submit("Hello.", agent="shop")
        except StoreError as error:
            print(error)
        print(len(await runtime.threads()))
asyncio.run(use(sys.argv[1]))  # So that all is imported, wherever Python is kept.
if os.geteuid() == 0:
    os.setuid(65534)
asyncio.run(use(sys.argv[2]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_backup_that_is_read_only_can_be_read(file, folder_mode):
    with tempfile.TemporaryDirectory() as name:
        (backup := Path(shutil.copy(STORE, name))).chmod(0o444)
        backup.parent.chmod(folder_mode)
        command = [sys.executable, "-c", AS_A_PLAIN_USER, file, backup]
        read, refusal, again = subprocess.check_output(command, text=True).splitlines()[-3:]
        assert (read, again, [*backup.parent.iterdir()]) == ("[] 14", "14", [backup])
        assert "read-only" in refusal and "permissions" in refusal


async def test_a_role_that_may_only_read_can_export_and_is_told_who_can_upgrade(url):
    role = url.rpartition("/")[2]
    sql(url, f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    await read_everything(limited := url.replace("stepwell@", f"{role}@"))
    async with Runtime(store=limited) as runtime:
        with pytest.raises(StoreError, match=r"Cannot upgrade .* `stepwell migrate`"):
            await runtime.submit("Hello.", agent="shop")
