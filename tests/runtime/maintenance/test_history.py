"""Bringing history in with `add_messages`, and reading it out with `snapshot`."""

import asyncio

import pytest

from stepwell import Message, Runtime, Success
from stepwell.errors import NotFound, UsageError
from tests.support.runs import Shop, approve, records, texts

CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"order":"A7"}'}}
OPENAI = [
    {"role": "user", "content": "Settle A7."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "paid"},
    {"role": "assistant", "content": "Settled."},
]
ANTHROPIC = [
    {"role": "user", "content": "Settle A7."},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c1", "name": "pay", "input": {"order": "A7"}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "paid"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Settled."}]},
]


@pytest.fixture
async def runtime(shop):
    async with Runtime(shop.agent, store=":memory:") as runtime:
        yield runtime
        assert await runtime.verify() == []


def gist(snapshot):
    """Without the ids of calls, which each thread makes anew."""
    return [
        (m.role, m.text, [(c.name, c.arguments) for c in m.calls], [r.text for r in m.results])
        for m in snapshot.messages
    ]


async def test_adding_runs_nothing_not_even_a_dangling_call(runtime, shop):
    await runtime.add_messages("t", OPENAI[:2])
    await runtime.work(until_idle=True)
    assert (shop.requests, shop.effects, await runtime.runs()) == ([], [], [])
    assert [info.status for info in await runtime.threads()] == ["idle"]
    *_, asked, answered = (await runtime.snapshot("t")).messages
    (result,) = answered.results
    assert (result.call_id, result.is_error) == (asked.calls[0].id, True)
    assert "may or may not have run" in result.text


async def test_adding_does_not_run_a_submitted_request(runtime, shop):
    await runtime.submit("pay", thread="t")
    await runtime.add_messages("t", ["note"])
    assert shop.requests == []


@pytest.mark.parametrize("out", ["to_openai", "to_anthropic"])
@pytest.mark.parametrize("history", [OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
async def test_history_goes_in_and_comes_out_in_either_form(runtime, history, out):
    await runtime.add_messages("t", history)
    snapshot = await runtime.snapshot("t")
    await runtime.add_messages("copy", getattr(snapshot, out)())
    assert gist(snapshot) == gist(await runtime.snapshot("copy"))
    assert gist(snapshot) == [
        ("user", "Settle A7.", [], []),
        ("assistant", "", [("pay", '{"order":"A7"}')], []),
        ("user", "", [], ["paid"]),
        ("assistant", "Settled.", [], []),
    ]
    _, asked, answered, _ = snapshot.to_openai()
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]


async def test_the_model_gets_the_history_before_the_new_message(runtime, shop):
    await runtime.add_messages("t", OPENAI)
    await runtime.run("Thanks.", thread="t")
    assert [turn.text for turn in shop.requests[0].messages] == ["Settle A7.", "", "", "Settled.", "Thanks."]


async def test_adding_the_same_list_again_appends_nothing_even_in_a_race(runtime):
    await asyncio.gather(*(runtime.add_messages("t", OPENAI) for _ in range(5)))
    journal = await records(runtime, "t")
    await runtime.add_messages("t", OPENAI)
    assert await records(runtime, "t") == journal
    assert await texts(runtime, "t") == ["Settle A7.", "Settled."]


async def test_an_extended_list_adds_only_its_new_end(runtime):
    assert await runtime.add_messages("t", OPENAI) == 4
    assert await runtime.add_messages("t", [*OPENAI, OPENAI[0]]) == 1
    assert await texts(runtime, "t") == ["Settle A7.", "Settled.", "Settle A7."]


async def test_a_result_that_comes_after_its_call_was_closed_is_still_read(runtime):
    await runtime.add_messages("t", OPENAI[:2])
    await runtime.add_messages("t", OPENAI)
    _, late, _ = await texts(runtime, "t")
    assert late.endswith("paid")


async def test_a_threads_own_history_with_one_more_message_adds_only_that(runtime):
    await runtime.run("pay", thread="t")
    history = (await runtime.snapshot("t")).to_openai()
    await runtime.add_messages("t", [*history, {"role": "user", "content": "next"}])
    assert await texts(runtime, "t") == ["pay", "re: paid", "next"]


async def test_ids_tell_a_second_message_with_the_same_words_from_a_repeat(runtime):
    for message_id in ("m1", "m2", "m2"):
        await runtime.add_messages("t", [Message.user("yes", id=message_id)])
    assert await texts(runtime, "t") == ["yes\n\nyes"]


async def test_messages_added_to_a_running_thread_follow_the_run(runtime, shop):
    running = asyncio.create_task(runtime.run("hold", thread="t"))
    await shop.gate.reached()
    await runtime.add_messages("t", ["note"])
    shop.gate.open()
    assert (await running).output == "re: held"
    assert await texts(runtime, "t") == ["hold", "re: held", "note"]


async def test_messages_added_to_a_waiting_thread_leave_its_item_open(runtime):
    waiting = await runtime.run("refund", thread="t")
    await runtime.add_messages("t", OPENAI[:2])
    assert await runtime.run(thread="t") == waiting
    await runtime.run(decisions=approve(waiting))
    assert await texts(runtime, "t") == ["refund", "re: refunded", "Settle A7."]


async def test_a_runtime_with_no_agent_can_add_and_set_the_owner(tmp_path):
    async with Runtime(store=tmp_path / "store.db") as runtime:
        await runtime.add_messages("t", ["hello"], owner="ann")
        with pytest.raises(UsageError, match="another owner"):
            await runtime.add_messages("t", ["mine"], owner="bob")
    assert (await Shop().agent.run(thread="t", store=tmp_path / "store.db")).output == "re: hello"


async def test_a_list_with_one_unreadable_item_adds_nothing(runtime):
    with pytest.raises(UsageError, match="index 4"):
        await runtime.add_messages("t", [*OPENAI, {"role": "narrator", "content": "Meanwhile."}])
    assert await runtime.threads() == []


@pytest.mark.parametrize("history", [["something else"], OPENAI])
async def test_messages_said_to_be_persisted_must_end_the_thread(runtime, shop, history):
    await runtime.add_messages("t", history)
    result = await runtime.run("Settle A7.", thread="t", messages_already_persisted=True)
    assert (result.reason, shop.requests) == ("rejected", [])


async def test_a_snapshot_has_the_runs_by_id_and_leaves_open_calls_out_of_provider_forms(runtime):
    first, second = await runtime.run("hello", thread="t"), await runtime.run("refund", thread="t")
    snapshot = await runtime.snapshot("t")
    statuses = {run_id: run.status for run_id, run in snapshot.run_cache.items()}
    assert statuses == {first.run_id: "completed", second.run_id: "waiting"}
    assert snapshot.latest_run == snapshot.run_cache[second.run_id]
    assert snapshot.messages[-1].calls
    assert snapshot.to_openai()[-1]["role"] == snapshot.to_anthropic()[-1]["role"] == "user"
    with pytest.raises(NotFound):
        await runtime.snapshot("typo")


async def test_nothing_done_to_a_snapshot_reaches_the_thread():
    def keep():
        return Success({"cart": ["apple"]})

    async with Runtime(Shop(tools=[keep]).agent, store=":memory:") as runtime:
        await runtime.run("keep", thread="t")
        snapshot = await runtime.snapshot("t")
        with pytest.raises(AttributeError):
            snapshot.messages = ()
        with pytest.raises(TypeError):
            snapshot.run_cache["x"] = None
        snapshot.working_set["cart"].clear()
        await runtime.run("hello", thread="t")
        assert (await runtime.snapshot("t")).working_set == {"cart": ["apple"]}
        assert len(snapshot.messages) == 4


async def test_history_retold_to_a_waiting_thread_adds_only_its_new_message(runtime):
    await runtime.run("hello", thread="t")
    waiting = await runtime.run("refund", thread="t")
    retold = [*(await runtime.snapshot("t")).to_openai(), {"role": "user", "content": "news?"}]
    await runtime.add_messages("t", retold)
    await runtime.run(decisions=approve(waiting))
    assert await texts(runtime, "t") == ["hello", "re: hello", "refund", "re: refunded", "news?"]


async def test_a_client_may_resend_its_whole_list_before_every_run(runtime):
    history = []
    for text in ("yes", "pay", "yes"):
        assert await runtime.add_messages("t", [*history, {"role": "user", "content": text}]) == 1
        await runtime.run(thread="t", messages_already_persisted=True)
        history = (await runtime.snapshot("t")).to_openai()
    assert await texts(runtime, "t") == ["yes", "re: yes", "pay", "re: paid", "yes", "re: yes"]


@pytest.mark.parametrize("saved", ['[{"role": "user", "content": "Hi"}]', b"[]"])
async def test_a_saved_conversation_that_was_not_parsed_is_refused(saved):
    async with Runtime() as runtime:
        with pytest.raises(UsageError, match=r"json\.loads"):
            await runtime.add_messages("t", saved)
