"""A whole store moves with its trees and memories, and its source can then only be read."""

import json

import pytest

from stepwell import Agent, Runtime
from stepwell.errors import StoreError, ThreadBusy, UnreadableRecord, UsageError
from stepwell.runtime.maintenance import exporting, importing
from stepwell.server import Server
from stepwell.stores import store_at
from stepwell.testing import ScriptedModel, call
from tests.server.serving import TOKEN, client_of
from tests.support.runs import Shop, approve, collect, sql, until, working


def team(shop):
    boss = Agent(ScriptedModel([call("shop", task="refund"), "Done."]), name="boss", subagents=[shop.agent])
    return [shop.agent, boss]


@pytest.fixture
def there():
    return Shop()


@pytest.fixture
async def source(path, shop):
    async with Runtime(team(shop), store=path) as runtime:
        yield runtime


@pytest.fixture
def store():
    return store_at(":memory:")


@pytest.fixture
async def target(store, there):
    async with Runtime(team(there), store=store) as runtime:
        yield runtime
        assert await runtime.verify() == []


@pytest.fixture
async def filled(source):
    """A tree whose child is younger than another root, and two memories."""
    tree = await source.submit("go", agent="boss", thread="tree")
    await source.run("refund", thread="t")
    await source.result(tree)
    await source.memory("ann").remember("size", "Medium.")
    await source.memory("bob").remember("size", "Large.")


def first(lines, kind):
    return next(index for index, line in enumerate(lines) if json.loads(line)["type"] == kind)


async def test_a_moved_store_can_be_read_and_exported_again_but_runs_nothing(source, target, shop, filled):
    waiting = await source.run(thread="t")
    lines = await collect(source.export(move=True))
    for refused in (
        source.run("hello"),
        source.run(decisions=approve(waiting)),
        source.cancel("t"),
        source.fork("t", at="0-0"),
        source.memory("ann").remember("size", "Small."),
        source.import_(other_export()),
    ):
        with pytest.raises(UsageError, match="moved to another"):
            await refused
    assert await source.run(thread="t") == waiting
    assert await collect(source.export(move=True)) == lines
    await target.import_(lines)
    assert await collect(target.export(move=True)) == lines
    assert shop.effects == []


async def other_export():
    async with Runtime(Shop().agent, store=":memory:") as runtime:
        await runtime.run("hello")
        async for line in runtime.export():
            yield line


async def test_a_worker_on_the_source_leaves_what_was_moved(source, target, shop, there, caplog):
    await source.submit("pay", thread="t")
    await target.import_(source.export(move=True))
    async with working(source):
        await until(lambda: "moved to another" in caplog.text)
    with pytest.raises(UsageError, match="moved to another"):
        await source.run(thread="t")
    await target.work(until_idle=True)
    assert (shop.effects, there.effects) == ([], ["pay"])


async def test_a_server_says_that_its_store_was_moved_but_never_where_it_is(source, path, shop, monkeypatch):
    async def fail(*_):
        raise StoreError(f"Cannot use the store at {path}.")

    async with client_of(Server([shop.agent], store=path, token=TOKEN)) as client:
        await collect(source.export(move=True))
        refused = await client.post("/v1/runs", json={"input": "pay"})
        monkeypatch.setattr(source._store, "threads", fail)
        failed = await client.get("/v1/threads")
    assert "moved to another" in refused.text and (refused.status_code, failed.status_code) == (503, 503)
    assert str(path) not in refused.text + failed.text


async def test_a_move_that_is_refused_leaves_the_store_in_service(source, shop, path):
    await source.run("hello", thread="sound")
    with pytest.raises(UsageError, match="Only a whole store"):
        await collect(source.export("sound", move=True))
    await source.submit("hold", thread="t")
    async with working(source):
        await shop.gate.reached()
        with pytest.raises(ThreadBusy, match=r"'t' is running\. Stop its workers"):
            await collect(source.export(move=True))
        shop.gate.open()
        await source.drain()
    await source.memory("ann").remember("size", "Medium.")
    sql(path, "UPDATE journal SET checksum = 0 WHERE seq = 3 AND thread = 2")
    sql(path, "UPDATE memories SET body = x'7b'")
    with pytest.raises(UnreadableRecord, match=r"left as it is.*thread 't'.*row of 'ann'"):
        await collect(source.export(move=True))
    assert (await source.run("again", thread="sound")).output == "re: again"


async def test_a_store_with_only_memories_or_with_nothing_moves(source, target, monkeypatch):
    for module in (exporting, importing):
        monkeypatch.setattr(module, "_MEMORIES_AT_ONCE", 2)
    await source.add_messages("gone", ["Hello."])
    await source.delete("gone")
    assert await target.import_(source.export()) == []
    for name in "abcde":
        await source.memory("ann").remember(name, f"Likes {name}.", pinned=name == "c")
    assert await target.import_(source.export(move=True)) == []
    assert await target.memory("ann").list() == await source.memory("ann").list()
    assert len(await target.memory("ann").recall("likes")) == 5


async def test_a_memory_replaces_only_an_older_one(source, target, store):
    await target.memory("ann").remember("old", "Stale.")
    then = store.clock.now()
    await until(lambda: store.clock.now() > then)
    for name in ("old", "new"):
        await source.memory("ann").remember(name, "Moved.")
    await target.memory("ann").remember("new", "Fresh.")
    await target.import_(source.export())
    assert [memory.content for memory in await target.memory("ann").list()] == ["Fresh.", "Moved."]


async def test_a_tree_goes_in_with_one_load(source, target, store, filled, monkeypatch):
    loads, load = [], store.load
    monkeypatch.setattr(store, "load", lambda *dumps: loads.append(len(dumps)) or load(*dumps))
    await target.import_(source.export())
    assert loads == [2, 1]


async def test_part_of_a_tree_never_goes_in(source, target, path, filled, caplog):
    (child,) = await source.threads(parent="tree")
    lines = await collect(source.export(child.id, "tree"))
    middle = first(lines, "end") + 1
    for part, message in ((lines[:middle], "cut short"), (lines[middle:], "without its parent")):
        with pytest.raises(UsageError, match=message):
            await target.import_(part)
    assert await target.threads() == await target.threads(parent="tree") == []
    sql(path, "UPDATE journal SET checksum = 0 WHERE seq = 3 AND thread = 3")
    lines = []
    with pytest.raises(UnreadableRecord, match=child.id):
        async for line in source.export():
            lines.append(line)
    assert await target.import_(lines) == ["t"]
    assert "lacks 1 damaged" in caplog.text


async def test_a_store_that_is_cut_anywhere_or_lacks_a_whole_part_is_refused(source, target, filled):
    lines = await collect(source.export())
    last = max(index for index, line in enumerate(lines) if json.loads(line)["type"] == "thread")
    for broken in (
        *(lines[:index] for index in range(len(lines))),
        lines[1:],
        lines[:1] + lines[2:],
        lines[:last] + lines[-1:],
        [line.replace("Medium", "Small") for line in lines],
        [lines[0].replace("}", ',"moved":true,"moved_at":9000000000}'), *lines[1:]],
    ):
        with pytest.raises(UsageError, match="Export it again"):
            await target.import_(broken)
    assert (await target.memory("ann").get("size")).content == "Medium."


async def test_an_import_can_be_repeated_after_workers_ran_its_first_part(source, target, there, filled):
    await source.submit(decisions=approve(await source.run(thread="tree")))
    lines = await collect(source.export(move=True))
    with pytest.raises(UsageError, match="cut short"):
        await target.import_(lines[:-2])
    await target.work(until_idle=True)
    assert len(await target.import_(lines)) == 3
    await target.work(until_idle=True)
    assert there.effects == ["refund"]
    assert {x.id: x.status for x in await target.threads()} == {"tree": "completed", "t": "waiting"}


@pytest.mark.parametrize("news", ["request", "decision"])
async def test_an_older_copy_that_went_its_own_way_hides_no_mail(source, target, news):
    waiting = await source.run("refund", thread="t")
    await target.import_(source.export())
    await target.cancel("t")
    await (
        source.submit("pay", thread="t") if news == "request" else source.submit(decisions=approve(waiting))
    )
    with pytest.raises(UsageError, match="Delete it first"):
        await target.import_(source.export(move=True))
