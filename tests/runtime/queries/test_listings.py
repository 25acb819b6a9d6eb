"""No listing is cut, and no filter ignored, without the caller being told."""

import pytest

from stepwell import Agent, Runtime, tool
from stepwell.errors import NotFound, UsageError
from stepwell.runtime.queries import listing
from stepwell.testing import ScriptedModel, call
from tests.support.runs import sql

VERBS = ["threads", "runs", "pending"]


@pytest.fixture(autouse=True)
def _small_reads(monkeypatch):
    monkeypatch.setattr(listing, "_READ_AT_ONCE", 2)


@pytest.fixture
async def five(runtime):
    for thread in "abcde":
        await runtime.run("refund", thread=thread, owner="ann")


def thread_of(row):
    return getattr(row, "thread", row.id)


async def test_with_no_limit_a_listing_gives_every_match():
    async with Runtime(store=":memory:") as runtime:
        for number in range(131):
            await runtime.submit("hello", agent="shop", owner="ann")
            await runtime.memory("ann").remember(f"fact {number}", "Likes tea.")
        for found in (await runtime.threads(owner="ann"), await runtime.runs(owner="ann")):
            assert (len({row.id for row in found}), found.next) == (131, None)
        assert len(await runtime.memory("ann").list()) == 131


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("by", ["the last id", "next, in another runtime"])
@pytest.mark.each_store
async def test_paging_goes_on_after_rows_that_were_deleted(runtime, five, path, verb, by):
    seen, after = [], None
    async with Runtime(store=path) as other:
        for reader in (runtime, runtime, runtime) if by == "the last id" else (runtime, other, runtime):
            page = await getattr(reader, verb)(owner="ann", after=after, limit=2)
            for row in page:
                seen.append(thread_of(row))
                await other.delete(seen[-1])
            after = page[-1].id if by == "the last id" else page.next
    assert (sorted(seen), page.next) == (list("abcde"), None)


async def test_a_new_thread_with_the_last_id_does_not_start_the_listing_again(runtime, five):
    (newest,) = await runtime.threads(limit=1)
    await runtime.add_messages("newer", ["hello"])
    await runtime.delete(newest.id)
    await runtime.add_messages(newest.id, ["hello"])
    assert [thread.id for thread in await runtime.threads(after=newest.id)] == list("dcba")


async def test_a_place_that_is_unknown_or_of_another_listing_is_refused(runtime, five):
    for after in ("typo", (await runtime.runs(limit=1)).next):
        with pytest.raises(NotFound, match="`next` of the page before"):
            await runtime.threads(after=after)


@pytest.mark.parametrize(("verb", "damage"), [("runs", "status = 'x'"), ("pending", "item = '{'")])
@pytest.mark.sqlite_only
async def test_damaged_rows_do_not_end_a_listing(runtime, five, path, verb, damage):
    sql(path, f"UPDATE {verb} SET {damage} WHERE thread IN (2, 3, 4)")
    first = await getattr(runtime, verb)(limit=1)
    rest = await getattr(runtime, verb)(limit=1, after=first.next)
    assert (sorted(map(thread_of, first + rest)), rest.next) == (["a", "e"], None)


async def test_pending_items_are_filtered_by_agent_and_tool():
    def gated(name):
        return tool(lambda: None, name=name, description="Acts.", requires_approval=True)

    model, tools = ScriptedModel([[call("refund"), call("close")]]), [gated("refund"), gated("close")]
    async with Runtime([Agent(model, name=name, tools=tools) for name in "xy"], store=":memory:") as runtime:
        for agent in "xxxyxy":
            await runtime.run("Go.", agent=agent)
        assert [len(await runtime.pending(**by)) for by in ({"agent": "y"}, {"tool": "close"})] == [4, 6]
        first = await runtime.pending(agent="y", tool="close", limit=1)
        rest = await runtime.pending(agent="y", tool="close", limit=1, after=first.next)
        assert ([(x.agent, x.tool) for x in first + rest], rest.next) == ([("y", "close")] * 2, None)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("given", [{"owner": ""}, {"owner": 0}, {"after": ""}, {"limit": 0}, {"limit": True}])
async def test_an_empty_filter_is_refused(runtime, verb, given):
    with pytest.raises(UsageError, match=next(iter(given))):
        await getattr(runtime, verb)(**given)
