"""Which id a run gets, and what sending an id again does."""

import asyncio

import pytest

from stepwell import Limits, RunRequest, Runtime
from stepwell.errors import NotFound, UsageError
from tests.support.runs import approve, records, texts


@pytest.fixture
async def runtime(shop, tmp_path):
    async with Runtime(shop.agent, store=tmp_path / "store.db") as runtime:
        yield runtime
        assert await runtime.verify() == []


async def test_new_ids_sort_in_the_order_of_sending(runtime):
    ids = [await runtime.submit("hello") for _ in range(20)]
    assert ids == sorted(set(ids))


async def test_a_continued_run_beats_a_run_hint_which_beats_a_dispatch_hint(runtime):
    assert (await runtime.run("hello", dispatch_id_hint="d1")).run_id == "d1"
    assert (await runtime.run("refund", run_id_hint="r", dispatch_id_hint="d2")).run_id == "r"
    assert (await runtime.run(continue_run_id="r", run_id_hint="other")).run_id == "r"
    assert [(run.id, run.dispatch_id) for run in await runtime.runs()] == [("r", "d2"), ("d1", "d1")]


@pytest.mark.parametrize("message", ["pay", "refund"])
@pytest.mark.parametrize("thread", ["t", None])
async def test_a_hinted_repeat_returns_the_same_run_and_appends_nothing(runtime, thread, message):
    request = RunRequest(thread, message, run_id_hint="r")
    first = await runtime.run(request)
    journal = await records(runtime, first.thread)
    assert await runtime.run(request.with_transport_request_id("second try")) == first
    assert await records(runtime, first.thread) == journal
    assert len(await runtime.threads()) == 1


async def test_a_repeat_returns_its_own_result_after_later_runs(runtime):
    first = await runtime.run("one", thread="t", run_id_hint="r")
    await runtime.run("two", thread="t")
    assert await runtime.run("one", thread="t", run_id_hint="r") == first


@pytest.mark.parametrize("change", [{"messages": "other"}, {"thread": "u"}, {"metadata": {"a": 1}}])
async def test_the_same_id_with_other_content_is_an_error(runtime, change):
    request = RunRequest("t", "hello", run_id_hint="r")
    await runtime.run(request)
    with pytest.raises(UsageError, match="'r' was used for another request"):
        await runtime.run(request, **change)
    assert len(await runtime.runs()) == len(await runtime.threads()) == 1


@pytest.mark.parametrize("thread", ["t", None])
async def test_racing_repeats_from_two_runtimes_make_one_run(runtime, shop, tmp_path, thread):
    request = RunRequest(thread, "pay", run_id_hint="r")
    async with Runtime(shop.agent, store=tmp_path / "store.db") as other:
        results = await asyncio.gather(*(sender.run(request) for sender in (runtime, other) * 8))
    assert all(result == results[0] for result in results)
    assert (shop.effects, len(await runtime.threads())) == (["pay"], 1)


async def test_of_racing_requests_with_one_id_and_other_content_one_wins(runtime):
    sends = [runtime.run(f"text {number}", thread="t", run_id_hint="r") for number in range(6)]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    assert sum(isinstance(outcome, UsageError) for outcome in outcomes) == 5
    assert len(await texts(runtime, "t")) == 2


async def test_a_hinted_steer_is_read_once(runtime):
    waiting = await runtime.run("refund", thread="t")
    for _ in range(2):
        await runtime.run("note", thread="t", on_busy="steer", run_id_hint="h")
    assert (await runtime.run(decisions=approve(waiting))).output == "re: note"


async def test_a_hinted_message_to_a_continued_run_is_added_once(runtime):
    waiting = await runtime.run("refund", thread="t")
    request = RunRequest("t", "note", continue_run_id=waiting.run_id, run_id_hint="h")
    for _ in range(2):
        await runtime.run(request)
    result = await runtime.run(decisions=approve(waiting))
    assert result.output == "re: note"
    assert await runtime.run(request) == result


async def test_repeating_a_decision_with_its_run_named_returns_the_result(runtime, shop):
    waiting = await runtime.run("refund")
    request = RunRequest(continue_run_id=waiting.run_id, decisions=approve(waiting))
    assert await runtime.run(request) == await runtime.run(request)
    assert shop.effects == ["refund"]


async def test_only_an_unfinished_or_failed_run_of_this_thread_can_be_continued(runtime):
    completed, waiting = await runtime.run("hello", thread="t"), await runtime.run("refund", thread="u")
    with pytest.raises(UsageError, match="not a run of thread 't'"):
        await runtime.run(thread="t", continue_run_id=waiting.run_id)
    with pytest.raises(UsageError, match="is completed"):
        await runtime.run(continue_run_id=completed.run_id)
    with pytest.raises(NotFound, match="'typo'"):
        await runtime.run(thread="t", continue_run_id="typo")


async def test_a_successor_has_a_new_id_and_the_counts_and_terms_of_the_failed_run(runtime, shop):
    failed = await runtime.run("pay", thread="t", limits=Limits(steps=1))
    again = await runtime.run(continue_run_id=failed.run_id)
    assert (again.reason, again.usage) == ("step_limit", failed.usage)
    mended = await runtime.run(continue_run_id=again.run_id, limits=Limits(steps=2))
    assert (mended.output, shop.effects) == ("re: paid", ["pay"])
    assert len({failed.run_id, again.run_id, mended.run_id}) == 3
    assert await runtime.result(failed.run_id) == failed
    assert await texts(runtime, "t") == ["pay", "re: paid"]


async def test_a_successor_is_found_by_the_ids_that_it_inherited(runtime):
    failed = await runtime.run("pay", limits=Limits(steps=1), session_id="s")
    mended = await runtime.run(continue_run_id=failed.run_id, limits=Limits(steps=2))
    assert [run.id for run in await runtime.runs(session_id="s")] == [mended.run_id, failed.run_id]


async def test_a_hinted_successor_is_started_once(runtime):
    failed = await runtime.run("pay", limits=Limits(steps=1))
    request = RunRequest(continue_run_id=failed.run_id, limits=Limits(steps=2), run_id_hint="next")
    assert await runtime.run(request) == await runtime.run(request) == await runtime.result("next")


async def test_a_failed_run_cannot_be_continued_once_the_thread_has_moved_on(runtime):
    failed = await runtime.run("pay", thread="t", limits=Limits(steps=1))
    await runtime.run("hello", thread="t")
    result = await runtime.run(continue_run_id=failed.run_id)
    assert result.reason == "rejected"
    assert "latest run" in result.error
