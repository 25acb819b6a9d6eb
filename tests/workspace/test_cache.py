"""What a call finds and commits does not depend on what the cache held."""

import asyncio
import os
import shutil

import pytest

from stepwell import Context, Runtime, tool
from stepwell.workspace.versions import repository
from tests.support.agents import until
from tests.support.workspaces import coder, contents, do, fill


@tool(workspace=True, effect="read")
def install(ctx: Context) -> None:
    fill(ctx.workspace, {"web/node_modules/x": "", "kept": "1"})


@tool(workspace=True, effect="read")
def remove(ctx: Context) -> None:
    shutil.rmtree(ctx.path("web"))


async def test_a_tool_can_remove_the_folder_above_one_that_was_lost(cache, monkeypatch):
    monkeypatch.setattr(repository, "_CACHED_TREES", 0)
    async with Runtime(coder(tools=[install, remove])) as runtime:
        await do(runtime, ["install", {}])
        shutil.rmtree(cache)
        await do(runtime, ["remove", {}])
        assert await contents(runtime) == {"kept": "1"}


@tool(workspace=True, effect="read")
def link(ctx: Context) -> None:
    os.link(ctx.path("a.txt"), ctx.path("twin"))


@tool(workspace=True, effect="read")
def overwrite(ctx: Context) -> None:
    ctx.path("a.txt").write_text("two\n")


async def test_two_hard_links_are_two_files_in_the_next_call(source):
    async with Runtime(coder(source, tools=[link, overwrite])) as runtime:
        await do(runtime, ["link", {}], ["overwrite", {}])
        files = await contents(runtime)
    assert (files["a.txt"], files["twin"]) == ("two\n", "one\n")


@pytest.mark.parametrize("until_idle", [True, False])
async def test_a_worker_removes_the_folders_of_threads_that_another_machine_deleted(
    cache, tmp_path, monkeypatch, until_idle
):
    def marks():
        return sorted(file.parent.relative_to(cache).parts[1] for file in cache.rglob("kept"))

    async with Runtime(coder(tools=[install]), store=tmp_path / "other.db") as runtime:
        await do(runtime, ["install", {}], thread="elsewhere")
    async with Runtime(coder(tools=[install])) as runtime:
        await do(runtime, ["install", {}], thread="stays")
        kept = marks()
        await do(runtime, ["install", {}], thread="goes")
        with monkeypatch.context() as another_machine:
            another_machine.setenv("STEPWELL_CACHE", str(tmp_path / "another cache"))
            await runtime.delete("goes")
        assert len(marks()) == 3
        if until_idle:
            await runtime.work(until_idle=True)
        else:
            working = asyncio.create_task(runtime.work())
            await until(lambda: len(list(cache.glob("workspaces/*/label.json"))) == 2)
            await until(lambda: not any(cache.glob("workspaces/trash/*")))
            working.cancel()
        assert marks() == kept
