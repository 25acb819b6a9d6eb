"""A thread that is deleted between any two reads is absent, and is never called damaged."""

import itertools
from contextlib import suppress

import pytest

from stepwell import File, Message, Runtime, tool
from stepwell.errors import NotFound
from stepwell.events import RunEnded
from stepwell.server import Server
from stepwell.stores.sqlite.database import FileDatabase
from tests.server.serving import TOKEN, client_of
from tests.support.runs import collect
from tests.support.workspaces import coder, script, worker, write

OF_ALL = ["threads", "threads?search=write_file", "runs", "pending", "decisions", "inbox", "usage"]
OF_ONE = [
    "threads/t",
    "threads/t/records",
    "threads/t/messages",
    "threads/t/nodes",
    "threads/t/files/{file}",
    "threads/t/workspace/files",
    "threads/t/workspace/steps",
    "threads/t/workspace/diff",
    "threads/t/workspace/file?path=a.txt",
    "runs/{run}",
    "pending/{item}",
    "pending/{item}/context",
]
AGENT = coder(tools=[tool(lambda: "Paid.", name="pay", requires_approval=True)], subagents=[worker()])


async def make_thread(runtime):
    steps = write("a.txt", "one"), ["worker", {"task": "Go."}]
    first = await runtime.run(
        Message.user(script(*steps), File(b"Notes.", media_type="text/plain")), thread="t"
    )
    [item] = (await runtime.run(script(["pay", {}]), thread="t")).pending
    [file] = [x for x in (await runtime.snapshot("t")).messages[0].parts if isinstance(x, File)]
    return {"run": first.run_id, "item": item.id, "file": file.ref}


@pytest.fixture
async def runtime():
    async with Runtime(AGENT, store="store.db") as runtime:
        yield runtime


@pytest.fixture
def races(runtime, monkeypatch, caplog):
    """Makes the thread again and again, and deletes it one read later each time, until no read is left."""
    reads_left = None

    async def read(database, work, original=FileDatabase.read):
        nonlocal reads_left
        if reads_left == 0:
            reads_left = None
            await runtime.delete("t")
        reads_left = reads_left and reads_left - 1
        return await original(database, work)

    async def each():
        nonlocal reads_left
        for count in itertools.count():
            names, reads_left = await make_thread(runtime), count
            yield names
            if reads_left is not None:
                reads_left = None
                assert (count > 0, caplog.text) == (True, "")
                return

    monkeypatch.setattr(FileDatabase, "read", read)
    monkeypatch.setattr(FileDatabase, "glance", read)
    return each()


@pytest.mark.parametrize("url", OF_ALL + OF_ONE)
async def test_a_request_that_races_with_a_delete(url, races):
    async with client_of(Server(AGENT, store="store.db", token=TOKEN)) as client:
        async for names in races:
            response = await client.get("/v1/" + url.format(**names))
            assert response.status_code in ((200,) if url in OF_ALL else (200, 404)), response.text
    assert response.status_code == 200


async def test_a_copy_that_races_with_a_delete_is_whole_or_refused(runtime, races):
    async for _ in races:
        with suppress(NotFound):
            assert len((await runtime.snapshot("t")).messages) == 8
            assert '"t"' in "".join(await collect(runtime.export("t")))
            end = [x async for x in runtime.events("t", follow=False) if isinstance(x, RunEnded)]
            fork = await runtime.fork("t", at=end[0].cursor if end else None)
            assert await (await runtime.files(fork)).read("a.txt") == b"one"
            assert await runtime.verify(fork) == await runtime.verify("t") == []
