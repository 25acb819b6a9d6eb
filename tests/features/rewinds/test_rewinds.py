"""A conversation can be taken back, and what its dropped part did is not repeated unasked."""

import asyncio
import threading

import pytest

from stepwell import Agent, Approve, File, Limits, LongTermMemory, Message, Retry, RunRequest, tool
from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.records import LateResult
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.maintenance import rewinding
from stepwell.testing import FunctionModel, call
from tests.support.runs import PATIENCE_SECONDS, Shop, records, texts, until
from tests.support.windows import Windowed, agent_on, chatter, said

pytestmark = pytest.mark.each_store(one_in=4)


async def test_the_run_and_all_after_it_leave_the_conversation():
    shop = Shop()
    async with EdgeRuntime(shop.agent) as runtime:
        runs = [await runtime.run(Message.user(text, id=text), thread="t") for text in ("a", "look", "c")]
        await runtime.rewind("t", runs[1].run_id)
        assert await runtime.add_messages("t", [Message.user("again", id="c")]) == 1
        assert (await runtime.run("pay", thread="t")).status == "completed"
        assert (await texts(runtime, "t"))[:3] == ["a", "re: a", "again\n\npay"]
        with pytest.raises(UsageError, match="not in the thread's conversation"):
            await runtime.rewind("t", runs[2].run_id)
        await runtime.rewind("t", runs[0].run_id)
        assert (await runtime.snapshot("t")).messages == ()
        assert await runtime.verify() == []


async def test_an_effect_of_the_dropped_part_is_told_of_and_asked_about():
    shop = Shop()
    async with EdgeRuntime(shop.agent) as runtime:
        await runtime.rewind("t", (await runtime.run("pay", thread="t")).run_id)
        [item] = (await runtime.run("pay", thread="t")).pending
        assert (item.kind, shop.effects) == ("uncertain", ["pay"])
        assert "calls of pay may have taken effect" in said(shop.requests[-1])
        await runtime.run(decisions=[Retry(item.id)])
        assert (await runtime.run("pay", thread="t")).status == "completed"
        assert shop.effects == ["pay"] * 3


async def test_a_failed_run_that_was_taken_back_is_not_continued():
    async with EdgeRuntime(Shop().agent) as runtime:
        failed = await runtime.run("look", thread="t", limits=Limits(steps=1))
        await runtime.rewind("t", failed.run_id)
        again = await runtime.run(RunRequest(continue_run_id=failed.run_id, limits=Limits(steps=9)))
        assert (again.reason, "was taken back" in again.error) == ("rejected", True)
        assert (await runtime.run("look", thread="t")).status == "completed"


async def test_of_two_rewinds_at_once_the_second_cuts_nothing():
    async with EdgeRuntime(Shop().agent) as runtime:
        runs = [(await runtime.run(text, thread="t")).run_id for text in "abc"]
        # One runtime takes rewinds in turn. These race, as those of two processes do.
        both = (rewinding.rewind(runtime._host, "t", x) for x in runs[1:])
        ends = await asyncio.gather(*both, return_exceptions=True)
        assert [type(end) in (ThreadBusy, UsageError) for end in ends if end] == [True]


async def test_a_thread_with_an_unfinished_run_is_not_rewound():
    async with EdgeRuntime(Shop().agent) as runtime:
        waiting = await runtime.run("refund", thread="t")
        with pytest.raises(ThreadBusy):
            await runtime.rewind("t", waiting.run_id)


@pytest.mark.parametrize("earlier", [0, 30])
async def test_a_compaction_in_the_dropped_part_leaves_no_trace(earlier):
    replies = [*chatter(earlier), "One.", *chatter(30, start=100), "Two."]
    model = Windowed(*replies, call("search_this_thread", query="Remark101x"), "Three.", summary=said)
    async with EdgeRuntime(agent_on(model, 2000)) as runtime:
        await runtime.run("First.", thread="t")
        before = (await runtime.snapshot("t")).messages
        await runtime.rewind("t", (await runtime.run("Second.", thread="t")).run_id)
        assert (await runtime.snapshot("t")).messages == before
        assert (await runtime.run("Third.", thread="t")).output == "Three."
        assert await runtime.verify() == []
    assert "Second." not in said(model.turns[-1])
    assert "Remark101x" not in model.told[0].replace("search_this_thread", "")


async def test_what_was_dropped_is_not_recalled_from_memory():
    model = Windowed("One.", *chatter(30), "Two.")
    async with EdgeRuntime(agent_on(model, 3000, memory=LongTermMemory(scope="ann", recall=5))) as runtime:
        await runtime.run("The yak is called Ida.", thread="t")
        await runtime.rewind("t", (await runtime.run("The zebra is called Otto.", thread="t")).run_id)
        await runtime.run("What are the yak and the zebra called?", thread="other")
    assert ("Ida" in said(model.turns[-1]), "Otto" in said(model.turns[-1])) == (True, False)


async def test_a_dropped_message_that_had_joined_an_earlier_turn_is_not_found():
    model = Windowed(*chatter(30), "Done.")
    async with EdgeRuntime(agent_on(model, 2000)) as runtime:
        await runtime.run("First.", thread="t", limits=Limits(steps=1))
        await runtime.rewind("t", (await runtime.run("Second.", thread="t")).run_id)
        pages = [page.text for page in await runtime._store.pages("t", None, 0, 100)]
    assert ("First." in pages, "Second." in pages, any("Crate0x" in x for x in pages)) == (True, False, True)


async def test_a_fork_asks_about_an_effect_of_the_dropped_part_too():
    shop = Shop()
    async with EdgeRuntime(shop.agent) as runtime:
        await runtime.rewind("t", (await runtime.run("pay", thread="t")).run_id)
        [item] = (await runtime.run("pay", thread=await runtime.fork("t"))).pending
        assert (item.kind, shop.effects) == ("uncertain", ["pay"])
        assert "calls of pay may have taken effect" in said(shop.requests[-1])
        assert await runtime.verify() == []


async def test_an_approver_is_told_that_the_dropped_part_had_acted():
    async with EdgeRuntime(Shop().agent) as runtime:
        first = await runtime.run("refund", thread="t")
        await runtime.run(decisions=[Approve(first.pending[0].id)])
        await runtime.rewind("t", first.run_id)
        [item] = (await runtime.run("refund", thread="t")).pending
        assert "had already called refund" in item.reason


async def test_a_summary_does_not_name_a_file_that_was_dropped():
    model = Windowed("One.", *chatter(30), "Two.")
    async with EdgeRuntime(agent_on(model, 3000)) as runtime:
        wrong = await runtime.run(Message.user(File(b"Wages.", "wrong.txt")), thread="t")
        await runtime.rewind("t", wrong.run_id)
        await runtime.run("Count.", thread="t")
    assert "wrong.txt" not in said(model.turns[-1])


async def test_a_handoff_is_taken_back_with_its_run():
    billing = Agent(FunctionModel(lambda request: "Billing here."), name="billing")
    replies = {"Bill me.": call("transfer_to_billing"), "Hello.": "Desk here."}
    desk = Agent(
        FunctionModel(lambda request: replies[request.messages[-1].text]), name="desk", handoffs=[billing]
    )
    async with EdgeRuntime(desk) as runtime:
        await runtime.rewind("t", (await runtime.run("Bill me.", thread="t")).run_id)
        assert (await runtime.run("Hello.", thread="t")).output == "Desk here."
        assert await runtime.verify() == []


async def test_a_call_whose_late_result_is_dropped_is_asked_about():
    paid, bank = [], threading.Event()
    pay = tool(
        lambda: bank.wait(PATIENCE_SECONDS) and paid.append(1),
        name="pay",
        timeout=0.05,
        on_unknown="tell_model",
    )
    model = FunctionModel(
        lambda request: call("pay") if request.messages[-1].text.endswith("Pay.") else "Ok."
    )
    async with EdgeRuntime(Agent(model, tools=[pay])) as runtime:
        await runtime.run("Pay.", thread="t")
        bank.set()
        await until(lambda: records(runtime, "t", LateResult))
        await runtime.rewind("t", (await runtime.run("Thanks.", thread="t")).run_id)
        [item] = (await runtime.run("Pay.", thread="t")).pending
    assert (item.kind, paid) == ("uncertain", [1])


async def test_messages_with_ids_of_their_own_are_added_though_they_retell_the_opening():
    def exchange(number):
        return [Message.user("Snooze.", id=f"u{number}"), Message.assistant("Snoozed.")]

    async with EdgeRuntime(Shop().agent) as runtime:
        assert [await runtime.add_messages("t", exchange(number)) for number in (1, 2, 2)] == [2, 2, 0]
