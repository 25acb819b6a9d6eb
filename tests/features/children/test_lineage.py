"""A run with a parent is listed under it, and delivers its messages and result there."""

import asyncio

import pytest

from stepwell import Context, Runtime
from stepwell.errors import UsageError
from tests.support.runs import Shop, approve, texts, until, working


def report(ctx: Context):
    ctx.tell_parent("halfway")
    return "reported"


@pytest.fixture
async def runtime(shop):
    async with Runtime([shop.agent, Shop("reporter", tools=[report]).agent], store=":memory:") as runtime:
        yield runtime
        assert await runtime.verify() == []


async def heard(runtime, thread):
    await runtime.work(until_idle=True)
    messages = (await runtime.snapshot(thread)).messages
    return "\n".join(message.text for message in messages if message.role == "user")


async def test_a_parent_run_implies_its_thread(runtime, shop):
    parent = await runtime.run("hello", thread="p")
    child = await runtime.run("look", parent_run_id=parent.run_id)
    assert (shop.contexts[0].parent_run_id, shop.contexts[0].parent_thread_id) == (parent.run_id, "p")
    for where in ({"parent_run_id": parent.run_id}, {"parent_thread_id": "p"}):
        assert [run.id for run in await runtime.runs(**where)] == [child.run_id]


async def test_messages_and_then_the_result_reach_the_parent_once(runtime):
    await runtime.run("hello", thread="p")
    child = await runtime.run("report", agent="reporter", parent_thread_id="p")
    text = await heard(runtime, "p")
    assert text.count("halfway") == text.count("re: reported") == 1
    assert text.index(child.run_id) < text.index("halfway") < text.index("re: reported")


async def test_a_running_parent_reads_the_result_at_its_next_step(runtime, shop):
    parent = asyncio.create_task(runtime.run("hold", thread="p"))
    await shop.gate.reached()
    await runtime.run("hello", parent_thread_id="p")
    await runtime.add_messages("p", [])  # Returns once the parent has read its mail.
    shop.gate.open()
    assert (await parent).output.endswith("re: hello")
    assert len(await runtime.runs(thread="p")) == 1


async def test_a_waiting_parent_keeps_waiting_and_reads_the_result_later(runtime):
    waiting = await runtime.run("refund", thread="p")
    await runtime.run("hello", parent_thread_id="p")
    await runtime.work(until_idle=True)
    assert await runtime.pending() == list(waiting.pending)
    assert (await runtime.run(decisions=approve(waiting))).output.endswith("re: hello")


async def test_a_child_reports_when_it_is_cancelled_and_not_while_it_waits(runtime):
    await runtime.run("hello", thread="p")
    await runtime.run("refund", thread="c", parent_thread_id="p")
    assert await heard(runtime, "p") == "hello"
    await runtime.cancel("c", reason="No longer needed.")
    assert "cancelled: No longer needed." in await heard(runtime, "p")


async def test_a_steering_request_reports_to_its_own_parent(runtime):
    await runtime.run("hello", thread="p")
    waiting = await runtime.run("refund", thread="c")
    await runtime.run("note", thread="c", on_busy="steer", parent_thread_id="p")
    await runtime.run(decisions=approve(waiting))
    assert "re: note" in await heard(runtime, "p")


async def test_a_parent_in_another_system_is_only_recorded(runtime):
    child = await runtime.run("hello", parent_run_id="far-run", parent_thread_id="far-thread")
    assert [run.id for run in await runtime.runs(parent_run_id="far-run")] == [child.run_id]
    assert [info.id for info in await runtime.threads()] == [child.thread]


async def test_a_child_ends_though_its_parent_was_deleted(runtime):
    await runtime.run("hello", thread="p")
    waiting = await runtime.run("refund", thread="c", parent_thread_id="p")
    await runtime.delete("p")
    assert (await runtime.run(decisions=approve(waiting))).status == "completed"
    assert [info.id for info in await runtime.threads()] == ["c"]


async def test_lineage_that_cannot_be_is_refused(runtime):
    parent = await runtime.run("hello", thread="p")
    with pytest.raises(UsageError, match="not a run of thread 'q'"):
        await runtime.run("hello", parent_run_id=parent.run_id, parent_thread_id="q")
    with pytest.raises(UsageError, match="its own parent"):
        await runtime.run("hello", thread="p", parent_run_id=parent.run_id)


async def test_a_parent_of_another_owner_is_refused(runtime):
    await runtime.run("hello", thread="p", owner="ann")
    with pytest.raises(UsageError, match="owner"):
        await runtime.run("hello", owner="bob", parent_thread_id="p")


async def test_a_new_child_thread_has_the_owner_of_its_parent(runtime):
    await runtime.run("hello", thread="p", owner="ann")
    await runtime.run("hello", thread="c", parent_thread_id="p")
    assert [info.id for info in await runtime.threads(owner="ann")] == ["c", "p"]


async def test_threads_that_name_each_other_as_parent_come_to_rest(runtime, shop):
    await runtime.run("hello", thread="a", parent_thread_id="b")
    await runtime.run("hello", thread="b", parent_thread_id="a")
    async with working(runtime, until_idle=True) as worker:
        await until(lambda: worker.done() or len(shop.requests) > 200)
        assert worker.done()
    assert "re: hello" in (await texts(runtime, "a"))[2]
