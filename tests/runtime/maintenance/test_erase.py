"""`erase` takes all of one owner's, whatever its state, and nothing of another's."""

import pytest

from stepwell import Agent, Context, LongTermMemory, Runtime, Workflow
from stepwell.errors import ThreadBusy, UsageError
from stepwell.runtime.maintenance import erasing
from stepwell.stores import store_at
from stepwell.testing import ScriptedModel, call
from tests.runtime.maintenance.test_delete import SECRET, files_with_the_secret
from tests.support.runs import collect, until, working

pytestmark = pytest.mark.each_store


def writer(name, content):
    model = ScriptedModel([call("remember", name=name, content=content), "Noted."])
    return Agent(model, name=name, memory=LongTermMemory(scope="team"))


async def all_but_usage(runtime):
    return [x async for x in runtime.export() if not x.startswith(('{"type":"usage"', '{"type":"store_end"'))]


async def test_threads_in_every_state_go_with_their_children_forks_and_memories(shop, path):
    boss = Agent(ScriptedModel([call("shop", task="refund"), "Done."]), name="boss", subagents=[shop.agent])
    agents = [shop.agent, boss, writer("hers", SECRET), writer("his", "Likes tea.")]
    async with Runtime(agents, store=path) as runtime:
        await runtime.run("Note it.", agent="his", owner="bob")
        await runtime.run("refund", owner="bob")
        await runtime.memory("team").remember("rule", "Be kind.")
        before = await all_but_usage(runtime)
        await runtime.run(SECRET, thread="done", owner="ann")
        await runtime.fork("done", new_thread="fork")
        await runtime.run(SECRET, agent="boss", thread="tree", owner="ann")
        await runtime.run(SECRET, agent="hers", thread="noted", owner="ann")
        await runtime.run(SECRET, thread="later", owner="ann", start_at=4_000_000_000)
        await runtime.submit(f"{SECRET} " * 100_000, thread="unread", owner="ann")
        await runtime.memory("ann").remember("card", SECRET)
        assert await runtime.erase(owner="ann") == ["done", "fork", "tree", "noted", "later", "unread"]
        assert await all_but_usage(runtime) == before
        assert await runtime.memory("team").recall(SECRET) == files_with_the_secret(path) == []
        assert await runtime.erase(owner="ann") == []


@pytest.mark.parametrize("agent", ["shop", "flow"])
async def test_what_runs_in_another_runtime_is_stopped_and_its_queue_never_starts(shop, path, agent):
    flow = Workflow("flow")
    flow.map(["hold", "hold"], shop.agent)
    async with (
        Runtime([shop.agent, flow], store=path) as worker,
        working(worker),
        Runtime(store=path) as desk,
    ):
        await worker.submit("hold" if agent == "shop" else None, agent=agent, thread="t", owner="ann")
        await shop.gate.reached()
        await worker.submit("pay", agent="shop", thread="t")
        assert await desk.erase(owner="ann") == ["t"]
        shop.gate.open()
        await worker.drain()
        assert (await desk.runs(), shop.effects) == ([], [])


async def test_a_tool_may_erase_its_own_owner(path):
    async def close_account(ctx: Context) -> None:
        await runtime.erase(owner=ctx.owner)

    agent = Agent(ScriptedModel([call("close_account")]), name="desk", tools=[close_account])
    async with Runtime(agent, store=path) as runtime, working(runtime):
        await runtime.submit("Forget me.", owner="ann")

        async def is_erased():
            return not await runtime.threads()

        assert await until(is_erased)


async def test_a_memory_from_an_earlier_thread_with_the_same_id_stays(path):
    async with Runtime(writer("his", "Likes tea."), store=path) as runtime:
        await runtime.run("Note it.", thread="t", owner="bob")
        await runtime.delete("t")
        (memory,) = await runtime.memory("team").list()
        await until(lambda: runtime._store.clock.now() > memory.at)
        await runtime.add_messages("t", ["hello"], owner="ann")
        await runtime.erase(owner="ann")
        assert await runtime.memory("team").list() == [memory]


@pytest.mark.parametrize("is_restored", [False, True])
async def test_a_memory_goes_though_its_thread_went_earlier(path, is_restored):
    agents = [writer("hers", SECRET), writer("his", "Likes tea.")]
    async with Runtime(agents, store=path) as runtime, Runtime(store=":memory:") as restored:
        await runtime.run("Note it.", agent="hers", owner="ann")
        await runtime.run("Note it.", agent="his", owner="bob")
        await runtime.drain()
        assert len(await runtime.prune(0)) == 2
        await restored.import_(runtime.export())
        place = restored if is_restored else runtime
        assert (await place.erase(owner="ann")).memories == 1
        assert [memory.name for memory in await place.memory("team").list()] == ["his"]


async def test_a_thread_that_will_not_stop_is_named_and_the_rest_are_erased(runtime, path, monkeypatch):
    monkeypatch.setattr(erasing, "ERASE_TIMEOUT_SECONDS", 0)
    for thread in ("stuck", "other"):
        await runtime.run("hello", thread=thread, owner="ann")
    store = store_at(path)
    await store.claim("stuck", holder := await store.join())
    with pytest.raises(ThreadBusy, match="'stuck'"):
        await runtime.erase(owner="ann")
    assert [thread.id for thread in await runtime.threads()] == ["stuck"]
    await store.leave(holder)
    assert await runtime.erase(owner="ann") == ["stuck"]


async def test_a_store_that_was_moved_can_be_erased_from(runtime):
    await runtime.run("refund", thread="t", owner="ann")
    await runtime.memory("ann").remember("size", "Medium.")
    await collect(runtime.export(move=True))
    assert (await runtime.erase(owner="ann"), await runtime.memory("ann").list()) == (["t"], [])


@pytest.mark.parametrize("owner", [None, ""])
@pytest.mark.sqlite_only
async def test_no_owner_is_not_every_owner(runtime, owner):
    await runtime.run("hello", thread="t")
    with pytest.raises(UsageError, match="owner"):
        await runtime.erase(owner=owner)
    assert len(await runtime.threads()) == 1
