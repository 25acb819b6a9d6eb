"""A thread is deleted, and its id is used again. Nothing that was meant for the old one reaches the new."""

import pytest

from stepwell import open_inbox
from stepwell.errors import NotFound
from tests.support.runs import approve, texts

pytestmark = pytest.mark.each_store


@pytest.mark.parametrize("new_owner", ["bob", "ann"])
async def test_a_result_for_a_parent_thread(runtime, new_owner):
    await runtime.run("Hello.", thread="chat", owner="ann")
    waiting = await runtime.run("refund", thread="job", parent_thread_id="chat")
    await runtime.delete("chat")
    await runtime.run("Hi.", thread="chat", owner=new_owner)
    assert (await runtime.run(decisions=approve(waiting))).status == "completed"
    await runtime.run(thread="chat")
    assert await texts(runtime, "chat") == ["Hi.", "re: Hi."]


async def test_a_result_for_a_parent_that_another_owner_makes_later(runtime):
    waiting = await runtime.run("refund", thread="job", owner="ann", parent_thread_id="chat")
    await runtime.run("Hi.", thread="chat", owner="bob")
    await runtime.run(decisions=approve(waiting))
    await runtime.run(thread="chat")
    assert await texts(runtime, "chat") == ["Hi.", "re: Hi."]


async def test_a_notice(runtime):
    sender, receiver = open_inbox()
    await runtime.run("Hello.", thread="chat", owner="ann", run_inbox=receiver)
    await runtime.delete("chat")
    await runtime.run("Hi.", thread="chat", owner="bob")
    with pytest.raises(NotFound):
        await sender.send("Ann's report is done.")
