"""A store's files are removed, renamed or replaced under a process that is using them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell import Runtime
from stepwell.errors import StoreError
from stepwell.stores.protocol import Clock
from stepwell.stores.sqlite.presence import FilePresence
from stepwell.stores.sqlite.store import FileStore
from tests.support.runs import Shop

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be removed there")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "shop.db"


@pytest.fixture
async def backup(tmp_path):
    await Shop().agent.run("hello", thread="old", store=tmp_path / "backup.db")
    return tmp_path / "backup.db"


async def threads(store):
    async with Runtime(store=store) as runtime:
        assert await runtime.verify() == []
        return {thread.id for thread in await runtime.threads()}


CHANGES = {
    "folder removed": lambda path, backup: shutil.rmtree(path.parent),
    "folder renamed": lambda path, backup: path.parent.rename(backup.with_name("elsewhere")),
    "file removed": lambda path, backup: path.unlink(),
    "file renamed": lambda path, backup: path.rename(path.with_name("renamed.db")),
    "file replaced": lambda path, backup: backup.replace(path),
    "log removed": lambda path, backup: Path(f"{path}-wal").unlink(),
    "index removed": lambda path, backup: Path(f"{path}-shm").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_nothing_more_is_acknowledged(path, backup, change):
    async with Runtime(Shop().agent, store=path) as runtime:
        await runtime.run("hello")
        CHANGES[change](path, backup)
        for verb in (
            lambda: runtime.memory("ann").remember("drink", "Tea."),
            lambda: runtime.submit("hello"),
        ):
            with pytest.raises(StoreError, match="removed, renamed or replaced"):
                await verb()
        with pytest.raises(StoreError, match="removed, renamed or replaced"):
            await runtime.verify()


@pytest.mark.parametrize(
    ("change", "name", "kept"),
    [
        ("log removed", "shop.db", "new"),
        ("file renamed", "renamed.db", "new"),
        ("file replaced", "shop.db", "old"),
    ],
)
async def test_what_was_acknowledged_stays_with_its_own_file(path, backup, change, name, kept):
    async with Runtime(Shop().agent, store=path) as runtime:
        await runtime.run("hello", thread="new")
        CHANGES[change](path, backup)
    assert await threads(path.with_name(name)) == {kept}


async def test_a_removed_log_is_saved_as_soon_as_it_is_missed(path, tmp_path):
    async with Runtime(Shop().agent, store=path) as runtime:
        await runtime.run("hello", thread="t")
        Path(f"{path}-wal").unlink()
        with pytest.raises(StoreError):
            await runtime.threads()
        subprocess.run(["cp", path, tmp_path / "after a kill.db"], check=True)
    assert await threads(tmp_path / "after a kill.db") == {"t"}


async def test_work_goes_on_once_the_file_is_put_back(path):
    async with Runtime(Shop().agent, store=path) as runtime:
        await runtime.run("hello", thread="before")
        moved = path.rename(path.with_name("renamed.db"))
        with pytest.raises(StoreError):
            await runtime.run("hello", thread="refused")
        moved.rename(path)
        await runtime.run("hello", thread="after")
    assert await threads(path) == {"before", "after"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")
@pytest.mark.parametrize("change", ["file removed", "file replaced", "log removed", "index removed"])
async def test_no_other_process_opens_half_of_a_store_that_is_in_use(path, backup, change, monkeypatch):
    monkeypatch.setattr("stepwell.stores.sqlite.file._MIXED_FILES_SECONDS", 0)
    async with Runtime(Shop().agent, store=path) as runtime:
        await runtime.run("hello")
        CHANGES[change](path, backup)
        with pytest.raises(StoreError, match="Stop that process first"):
            await FileStore(path, Clock()).open()


async def test_a_runtime_that_has_only_read_follows_a_restore(path, backup):
    await Shop().agent.run("hello", thread="new", store=path)
    async with Runtime(store=path) as runtime:
        assert [thread.id for thread in await runtime.threads()] == ["new"]
        backup.replace(path)
        assert [thread.id for thread in await runtime.threads()] == ["old"]


async def test_a_holder_whose_file_was_cleaned_up_is_seen_again_at_its_next_claim(path):
    async with Runtime(Shop().agent, store=path) as runtime:
        await runtime.run("hello")
        shutil.rmtree(f"{path}-holders")
        await runtime.run("hello")
        (holder,) = Path(f"{path}-holders").iterdir()
        assert FilePresence(holder.parent).is_alive(holder.name)
