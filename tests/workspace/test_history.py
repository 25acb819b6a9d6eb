"""Forks, rewinds, export, import, verify and delete all cover files."""

import pytest

from stepwell import Runtime
from stepwell.errors import UnreadableRecord, UsageError
from stepwell.events import CallEnded
from stepwell.runtime.edge import EdgeRuntime
from stepwell.workspace.versions import repository, trees
from tests.support.workspaces import coder, contents, do, needs_bubblewrap, script, sh, worker, write

pytestmark = pytest.mark.each_store


@pytest.fixture(autouse=True)
def _trees_are_read_from_the_store(monkeypatch):
    monkeypatch.setattr(repository, "_CACHED_TREES", 0)


async def count(runtime, table="contents"):
    query = f"SELECT count(*) FROM {table}"
    return await runtime._store._database.read(lambda db: db.execute(query).fetchone()[0])


async def change_store(runtime, query):
    await runtime._store._database.write(lambda db: db.execute(query), sync=True)


async def test_files_are_those_of_any_moment_and_a_fork_copies_no_contents(source, monkeypatch):
    monkeypatch.setattr(repository, "_LEAST_WEIGHT", 60)  # So that some versions list every path.
    async with Runtime(coder(source)) as runtime:
        await do(runtime, *(write("a.txt", str(n)) for n in range(6)))
        events = [event async for event in runtime.events("t", follow=False)]
        ends = [event.cursor for event in events if isinstance(event, CallEnded)]
        assert [(await contents(runtime, at=x))["a.txt"] for x in (events[0].cursor, *ends)] == [
            "one\n",
            *"012345",
        ]
        before = await count(runtime)
        await runtime.fork("t", at=ends[2], new_thread="fork")
        await runtime.run("Hello.", thread="second")
        assert await count(runtime) == before
        await runtime.delete("t")
        assert await do(runtime, ["read_file", {"path": "a.txt"}], thread="fork") == ["2"]
        assert await runtime.verify() == []


async def test_a_fork_from_before_the_first_message_has_the_source_as_it_was_read(source):
    async with Runtime(coder(source)) as runtime:
        await do(runtime, write("a.txt", "the agent's"))
        first, *_ = [event async for event in runtime.events("t", follow=False)]
        (source / "a.txt").write_text("newer")
        await runtime.fork("t", at=first.cursor, new_thread="fork")
        await runtime.delete("t")
        assert await do(runtime, ["read_file", {"path": "a.txt"}], thread="fork") == ["one\n"]
        assert await runtime.verify() == []


async def test_taking_a_message_back_takes_its_files_back():
    async with EdgeRuntime(coder()) as runtime:
        runs = [(await runtime.run(script(write(name, "")), thread="t")).run_id for name in "abc"]
        await runtime.rewind("t", runs[1])
        await do(runtime, write("d", ""))
        assert list(await contents(runtime)) == ["a", "d"]
        await runtime.rewind("t", runs[0])
        assert await contents(runtime) == {}


async def test_an_upload_joins_the_workspace_and_the_model_is_told():
    async with EdgeRuntime(coder()) as runtime:
        await runtime.run("Hello.", thread="t")
        assert await runtime.upload("t", "./in/a.csv", b"1,2") == "in/a.csv"
        assert await do(runtime, ["read_file", {"path": "in/a.csv"}]) == ["1,2"]
        assert "The user put 'in/a.csv'" in (await runtime.snapshot("t")).messages[2].text
        with pytest.raises(UsageError, match="leads outside"):
            await runtime.upload("t", "../a", b"")


@pytest.mark.parametrize("verb", ["delete", "prune", "erase"])
async def test_removing_threads_frees_what_nothing_else_names(source, verb):
    async with Runtime(coder(source, subagents=[worker()])) as runtime:
        steps = script(write("c", "3"), ["worker", {"task": script(write("d", "4"))}])
        await runtime.run(steps, thread="t", owner="ann")
        await runtime.run(script(write("c", "3")), thread="other", owner="bob")
        await runtime.erase(owner="ann") if verb == "erase" else await runtime.delete("t")
        assert (await count(runtime), (await contents(runtime, "other"))["c"]) == (5, "3")
        await runtime.prune(0) if verb == "prune" else await runtime.delete("other")
        assert [await count(runtime, table) for table in ("contents", "links", "holds")] == [0, 0, 0]


@needs_bubblewrap
async def test_deleting_a_thread_removes_its_folders(source, cache):
    async with Runtime(coder(source)) as runtime:
        await do(runtime, sh("true"))
        assert list(cache.rglob("a.txt"))
        await runtime.delete("t")
    assert not list(cache.rglob("a.txt"))


async def test_an_export_carries_each_content_once_and_the_thread_goes_on(source, tmp_path):
    agent = coder(source, subagents=[worker()])
    async with Runtime(agent) as runtime:
        await do(runtime, write("c", "3"), ["worker", {"task": script(write("d", "4"))}])
        await runtime.fork("t", new_thread="fork")
        lines, stored, files = (
            [x async for x in runtime.export()],
            await count(runtime),
            await contents(runtime),
        )
    assert sum('"type":"content"' in line for line in lines) == stored
    first = next(line for line in lines if '"type":"content"' in line)
    async with Runtime(agent, store=tmp_path / "new.db") as runtime:
        with pytest.raises(UsageError, match="is missing"):
            await runtime.import_(line for line in lines if line is not first)
        assert await count(runtime) == 0
        await runtime.import_(lines)
        assert await contents(runtime) == await contents(runtime, "fork") == files
        assert await do(runtime, ["read_file", {"path": "d"}]) == ["4"]
        await runtime.prune(0)
        assert await count(runtime) == 0


@pytest.mark.parametrize(
    "damage", ["DELETE FROM contents WHERE key = 1", "UPDATE contents SET body = name", "DELETE FROM holds"]
)
async def test_verify_finds_damage(source, damage):
    async with Runtime(coder(source)) as runtime:
        await runtime.run("Hello.", thread="t")
        await change_store(runtime, damage)
        [problem] = await runtime.verify()
        assert problem.startswith("Thread 't'")
        if "contents" in damage:
            with pytest.raises(UnreadableRecord):
                [line async for line in runtime.export("t")]
        await runtime.delete("t")


@pytest.mark.sqlite_only
async def test_verify_finds_a_version_that_is_not_a_tree(monkeypatch):
    monkeypatch.setattr(trees, "missing_parents", lambda entries, path: {})
    async with Runtime(coder(), store=":memory:") as runtime:
        await runtime.run(script(write("lost/a.txt", "1")), thread="t")
        [problem] = await runtime.verify()
        assert problem.startswith("Thread 't'") and "not a tree" in problem
