"""SQLite's own locks are easily lost. A commit must not be lost with them."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from stepwell import Runtime
from stepwell.stores import store_at
from stepwell.stores.sqlite import file, locks
from tests.support.runs import Shop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")

START = """
import asyncio, multiprocessing, os, pathlib, subprocess, sys
from stepwell import Agent, Runtime
from stepwell.testing import ScriptedModel
agent, path = Agent(ScriptedModel(["Hello."])), pathlib.Path(sys.argv[1])
"""
READS_THE_FILES = """
async def main():
    async with Runtime(agent, store=path) as runtime:
        await runtime.run("Hi.", thread="before")
        for file in path.parent.glob("*.db*"):
            file.is_file() and file.read_bytes()
        subprocess.run([sys.executable, "-m", "stepwell", "threads", "--store", path], check=True)
        await runtime.run("Hi.", thread="after")
        os._exit(0)
asyncio.run(main())
"""
FORKS = """
context = multiprocessing.get_context("fork")
opened, closed = context.Event(), context.Event()
async def child():
    async with Runtime(agent, store=path) as runtime:
        await runtime.run("Hi.", thread="before")
        opened.set()
        closed.wait()
        await runtime.run("Hi.", thread="after")
async def main():
    async with Runtime(agent, store=path):
        context.Process(target=lambda: asyncio.run(child())).start()
        opened.wait()
    closed.set()
asyncio.run(main())
"""


@pytest.mark.parametrize("script", [READS_THE_FILES, FORKS], ids=["a tool reads the files", "a forked child"])
async def test_commits_survive_another_process_closing_the_store(script, tmp_path):
    subprocess.run([sys.executable, "-c", START + script, tmp_path / "store.db"], check=True)
    async with Runtime(store=tmp_path / "store.db") as runtime:
        assert {thread.id for thread in await runtime.threads(status="completed")} == {"before", "after"}


@pytest.mark.parametrize("kind", [locks.FileLocks, locks.LogLock], ids=["Linux", "other systems"])
async def test_no_commit_can_meet_a_checkpoint(kind, tmp_path, monkeypatch):
    """That is the race by which SQLite before 3.51.3 may lose a transaction."""
    monkeypatch.setattr(file, "FileLocks", kind)
    store, could_meet = store_at(path := tmp_path / "store.db"), {}

    def try_to_write(statement):
        if statement == "COMMIT" or "checkpoint" in statement:
            try:
                rival.begin_writing()
                rival.end_writing()
                could_meet[statement] = True
            except sqlite3.OperationalError:
                could_meet.setdefault(statement, False)

    async with Runtime(Shop().agent, store=store) as runtime:
        await store.prepare()
        with closing(rival := kind(path)):
            store._file._file._writer.set_trace_callback(try_to_write)
            await runtime.run("pay", thread="t")
            await runtime.delete("t")
            store._file._file._writer.set_trace_callback(None)
            rival.release()
        assert Path(f"{path}-wal").stat().st_size == 0
    assert could_meet == {"COMMIT": False, "PRAGMA wal_checkpoint(TRUNCATE)": False}
