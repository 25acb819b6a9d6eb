"""What has no room is refused at the door. What was acknowledged is never refused later."""

import asyncio

import pytest

from stepwell import Runtime, open_inbox
from stepwell.errors import ThreadBusy
from stepwell.kernel.features.workflows import requests
from stepwell.kernel.loop import admission
from stepwell.kernel.records import Refused
from tests.support.runs import approve, records

pytestmark = pytest.mark.each_store


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(requests, "MAX_WAITING_EVENTS", 3)
    for name in ("MAX_QUEUED_REQUESTS", "MAX_INBOX_MESSAGES"):
        monkeypatch.setattr(admission, name, 3)


async def burst(senders):
    answers = await asyncio.gather(*senders, return_exceptions=True)
    assert any(isinstance(answer, ThreadBusy) for answer in answers)
    return [answer for answer in answers if not isinstance(answer, ThreadBusy)]


@pytest.mark.parametrize("processes", [1, 2])
async def test_every_request_that_got_an_id_runs(runtime, path, processes):
    waiting = await runtime.run("refund", thread="t")
    async with Runtime(store=path) as other:
        senders = [runtime, other][:processes] * 6
        accepted = await burst(sender.submit("Hello.", thread="t") for sender in senders)
    assert 3 <= len(accepted) <= 2 + processes
    await runtime.run(decisions=approve(waiting))
    assert {(await runtime.result(run_id)).status for run_id in accepted} == {"completed"}


async def test_an_interrupt_gets_into_a_full_queue(runtime):
    await runtime.run("refund", thread="t")
    await burst(runtime.submit("Hello.", thread="t") for _ in range(4))
    assert (await runtime.run("Stop.", thread="t", on_busy="interrupt")).status == "completed"


async def test_every_notice_that_was_taken_is_read(runtime, shop):
    sender, receiver = open_inbox()
    waiting = await runtime.run("refund", thread="t", run_inbox=receiver)
    for _ in range(3):
        await sender.send("News.")
    with pytest.raises(ThreadBusy, match="has not read"):
        await sender.send("News.")
    await runtime.run(decisions=approve(waiting))
    assert shop.requests[-1].messages[-1].text.count("News.") == 3


async def test_a_signal_that_has_no_room_is_refused(runtime):
    await runtime.run("refund", thread="t")
    for _ in range(3):
        await runtime.signal("t", "bell")
        await runtime.drain()
    with pytest.raises(ThreadBusy, match="signals"):
        await runtime.signal("t", "bell")
    assert await records(runtime, "t", Refused) == []
