"""A fork copies the conversation and the working set, and nothing that lets a call run."""

import pytest

from stepwell import Context, Runtime, Success
from stepwell.errors import NotFound, UsageError
from stepwell.events import CallEnded, ModelReplied, RunEnded
from tests.support.runs import Shop, approve, records, texts


@pytest.fixture
async def runtime(shop):
    async with Runtime([Shop("default").agent, shop.agent], store=":memory:") as runtime:
        await runtime.run("one", thread="t", agent="shop", owner="ann")
        yield runtime
        assert await runtime.verify() == []


async def test_a_fork_has_the_history_agent_and_owner_and_then_a_life_of_its_own(runtime):
    journal = await records(runtime, "t")
    assert await runtime.fork("t", new_thread="f") == "f"
    assert [(info.status, info.agent, info.owner) for info in await runtime.threads(limit=1)] == [
        ("idle", "shop", "ann")
    ]
    assert await runtime.runs(thread="f") == []
    await runtime.run("two", thread="f")
    assert await records(runtime, "t") == journal
    await runtime.delete("t")
    assert await texts(runtime, "f") == ["one", "re: one", "two", "re: two"]


async def test_a_fork_works_at_every_point_but_those_with_open_calls(runtime):
    await runtime.run(decisions=approve(await runtime.run("refund", thread="t")))
    calls_open = False
    for record in await records(runtime, "t"):
        if isinstance(record, ModelReplied | CallEnded):
            calls_open = isinstance(record, ModelReplied) and bool(record.message.calls)
        if calls_open:
            with pytest.raises(UsageError, match="open calls"):
                await runtime.fork("t", at=record.cursor)
        else:
            fork = await runtime.fork("t", at=record.cursor)
            assert (await runtime.run("next", thread=fork)).output.endswith("next")


async def test_a_fork_after_a_result_goes_on_without_running_the_call_again(runtime, shop):
    await runtime.run("pay", thread="t")
    (ended,) = await records(runtime, "t", CallEnded)
    fork = await runtime.fork("t", at=ended.cursor)
    assert ((await runtime.run(thread=fork)).output, shop.effects) == ("re: paid", ["pay"])


async def test_a_fork_inherits_no_approval_and_no_idempotency_key(runtime, shop):
    (start,) = await records(runtime, "t", RunEnded)
    original = await runtime.run("look refund", thread="t")
    await runtime.run(decisions=approve(original))
    forked = await runtime.run("look refund", thread=await runtime.fork("t", at=start.cursor))
    assert forked.pending[0].id != original.pending[0].id
    assert len({ctx.idempotency_key for ctx in shop.contexts}) == 2
    assert shop.effects == ["refund"]


async def test_a_fork_leaves_queued_requests_behind(runtime, shop):
    await runtime.run("pay", thread="t", start_at=4_000_000_000)
    fork = await runtime.fork("t")
    assert (await runtime.runs(thread=fork), await texts(runtime, fork)) == ([], ["one", "re: one"])


async def test_a_fork_has_the_working_set_as_of_its_point():
    def count(ctx: Context):
        return Success({"count": ctx.working_set.get("count", 0) + 1})

    async with Runtime(Shop(tools=[count]).agent, store=":memory:") as runtime:
        for _ in range(2):
            await runtime.run("count", thread="t")
        fork = await runtime.fork("t", at=(await records(runtime, "t", RunEnded))[0].cursor)
        assert (await runtime.snapshot(fork)).working_set == {"count": 1}


async def test_a_fork_does_not_silently_repeat_a_write_of_unknown_outcome():
    charges = []

    def charge():
        charges.append(1)
        raise TimeoutError

    async with Runtime(Shop(tools=[charge]).agent, store=":memory:") as runtime:
        await runtime.run("charge", thread="t")
        again = await runtime.run("charge", thread=await runtime.fork("t"))
    assert ([item.kind for item in again.pending], charges) == (["uncertain"], [1])


async def test_a_fork_knows_which_messages_were_added(runtime):
    await runtime.add_messages("t", ["note"])
    fork = await runtime.fork("t")
    await runtime.add_messages(fork, ["note"])
    assert await texts(runtime, fork) == ["one", "re: one", "note"]


async def test_a_fork_that_cannot_be_made_says_why_and_makes_nothing(runtime):
    with pytest.raises(UsageError, match="'t' exists"):
        await runtime.fork("t", new_thread="t")
    with pytest.raises(UsageError, match="not a cursor"):
        await runtime.fork("t", at=3)
    with pytest.raises(NotFound, match="'typo'"):
        await runtime.fork("typo")
    assert len(await runtime.threads()) == 1
