"""A user's file joins the workspace at any time: before the first run, between runs, and during one."""

import asyncio

import pytest

from stepwell import Context, Runtime, Workflow, tool
from stepwell.errors import NotFound, ThreadBusy, UsageError
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.maintenance import uploading
from stepwell.workspace import Bounds, Workspace
from tests.support.workspaces import coder, contents, do, script, worker, write

SOURCE = {"a.txt": "one\n", "src/b.py": "print(2)\n"}


@pytest.mark.each_store
async def test_uploads_before_the_first_run_replace_the_sources_files_and_each_other(source, tmp_path):
    (source / "a.txt").chmod(0o755)
    uploaded = {"a.txt": "2", "src/c": "3"}
    async with EdgeRuntime(coder(source)) as runtime:
        for path, data in (("a.txt", b"1"), ("src/c", b"3"), ("a.txt", b"2")):
            await runtime.upload("t", path, data, agent="coder", owner="ann")
        view = await runtime.queries.thread("t")
        early = await runtime.queries.last_cursor(view)
        assert (view.info.owner, view.run, await contents(runtime)) == ("ann", None, uploaded)
        await runtime.fork("t", new_thread="fork")
        lines = [line async for line in runtime.export("t")]

        first = await runtime.run(script(write("d", "4")), thread="t")
        assert await contents(runtime) == SOURCE | uploaded | {"d": "4"}
        assert "old mode" not in await (await runtime.files("t")).diff()
        opening = await runtime.queries.opening(await runtime.queries.thread("t"))
        assert opening.turns[0].text == script(write("d", "4"))

        await runtime.run("Hello.", thread="fork")
        await runtime.rewind("t", first.run_id)
        for thread, at in (("t", early), ("t", None), ("fork", None)):
            assert await contents(runtime, thread, at) == SOURCE | uploaded
    async with Runtime(coder(source), store=tmp_path / "new.db") as runtime:
        await runtime.import_(lines)
        assert await do(runtime, ["read_file", {"path": "a.txt"}]) == ["2"]


async def test_uploads_at_once_all_arrive_and_the_last_to_a_path_stays():
    async with EdgeRuntime(coder()) as runtime:
        await runtime.run("Hello.", thread="t")
        await asyncio.gather(*(runtime.upload("t", name, b"%d" % n) for n, name in enumerate("abab")))
        assert await contents(runtime) == {"a": "2", "b": "3"}


async def test_a_call_that_changes_a_file_while_it_is_uploaded_loses_nothing():
    @tool(workspace=True, effect="read")
    async def edit(ctx: Context) -> None:
        ctx.path("a").write_text("the call's")
        await runtime.upload("t", "a", b"the user's")

    async with EdgeRuntime(coder(tools=[edit])) as runtime:
        told = await do(runtime, ["edit", {}])
        assert await contents(runtime) == {"a": "the user's", "a.conflict": "the call's"}
    assert "'a.conflict'" in told[-1]


@pytest.mark.each_store
async def test_a_rewind_takes_back_the_runs_changes_but_no_upload_and_the_model_is_told_again():
    async with EdgeRuntime(coder()) as runtime:
        await runtime.upload("t", "known", b"0", agent="coder")
        await runtime.run("Hello.", thread="t")
        await runtime.upload("t", "before", b"1")
        steps = [write(name, "the run's") for name in ("known", "before", "same", "in/after", "own")]
        result = await runtime.run(script(*steps), thread="t")
        await runtime.upload("t", "same", b"the run's")
        await runtime.upload("t", "in/after", b"2")
        kept = {"known": "0", "before": "1", "same": "the run's", "in/after": "2"}
        for _ in range(2):
            await runtime.rewind("t", result.run_id)
            assert await contents(runtime) == kept
            result = await runtime.run(script(write("before", "again")), thread="t")
            assert await contents(runtime) == kept | {"before": "again"}
            said = "".join(message.text for message in (await runtime.snapshot("t")).messages)
            assert [said.count(f"The user put {path!r}") for path in kept] == [1, 1, 1, 1]
        assert await runtime.verify() == []


async def test_a_workflow_can_be_given_a_file():
    @tool(workspace=True, effect="read")
    def read(ctx: Context) -> str:
        return ctx.path("a").read_text()

    flow = Workflow("flow", capabilities=[Workspace()])
    flow.tool(read)
    async with EdgeRuntime(flow) as runtime:
        await runtime.upload("t", "a", b"1", agent="flow")
        assert (await runtime.run({}, thread="t")).output == "1"


@pytest.mark.parametrize(
    ("agent", "path", "data", "error"),
    [
        (None, "a", b"", "no thread"),
        ("worker", "a", b"", "has no workspace"),
        ("coder", "../a", b"", "leads outside"),
        ("coder", ".", b"", "is a folder"),
        ("coder", "new/", b"", "is a folder"),
        ("coder", "node_modules/a", b"", "not versioned"),
        ("coder", "a", b"123", "limit of 2 bytes"),
    ],
)
async def test_an_upload_that_is_refused_leaves_no_thread(agent, path, data, error):
    async with EdgeRuntime([coder(bounds=Bounds(file_bytes=2)), worker()]) as runtime:
        with pytest.raises((UsageError, NotFound), match=error):
            await runtime.upload("t", path, data, agent=agent)
        assert await runtime.queries.find_thread("t") is None


async def test_only_so_many_uploads_wait_for_the_model(monkeypatch):
    monkeypatch.setattr(uploading, "MAX_UNREAD", 1)
    async with EdgeRuntime(coder()) as runtime:
        await runtime.upload("t", "a", b"", agent="coder")
        with pytest.raises(ThreadBusy, match="has not read"):
            await runtime.upload("t", "b", b"")
        await runtime.run("Hello.", thread="t")
        assert await runtime.upload("t", "b", b"") == "b"
