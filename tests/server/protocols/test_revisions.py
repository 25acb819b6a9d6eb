"""Regenerating an answer and editing a message, through each protocol's own client."""

import asyncio

import pytest

from stepwell import Message, Retry
from stepwell.server import Server
from tests.server import library, shop
from tests.server.protocols import test_a2a as a2a
from tests.server.protocols import test_ag_ui as ag_ui
from tests.server.protocols import test_ai_sdk as ai_sdk
from tests.server.protocols.test_ai_sdk import newest, said
from tests.server.serving import TOKEN, ledger, run
from tests.support.runs import until

AGAIN = {"trigger": "regenerate-message"}
ASKED = {"forwardedProps": {"stepwell": {"regenerate": True}}}


@pytest.fixture
def agent():
    return library.agent()


@pytest.fixture
def server(agent):
    def authorize(principal, right, thread):
        return False if principal.id == f"no-{right}" else None

    return Server(agent, store="store.db", token=TOKEN, authenticate=shop.authenticate, authorize=authorize)


@pytest.fixture
async def chat(sdk, client):
    await (chat := ai_sdk.Chat(sdk, client.base_url)).open(id="c")
    return chat


async def rewinds(client, thread="c"):
    records = (await client.get(f"/v1/threads/{thread}/records")).json()["items"]
    return sum(record["type"] == "rewound" for record in records)


async def test_use_chat_regenerates_and_edits(chat, server):
    await chat.say("a")
    await chat.say("b")
    assert [await chat.do("regenerate"), await chat.do("regenerate")] == ["3: a, b", "4: a, b"]
    assert await chat.do("regenerate", {"messageId": chat.messages[1]["id"]}) == "5: a"
    await chat.say("c")
    assert await chat.do("sendMessage", {"text": "d", "messageId": chat.messages[0]["id"]}) == "7: d"
    assert [await chat.do("regenerate"), await chat.say("e"), len(chat.messages)] == ["8: d", "9: d, e", 4]
    assert await server.runtime.verify() == []


@newest
async def test_no_write_is_repeated_unasked_however_often_it_is_regenerated(chat, server, agent):
    await chat.say("pay")
    agent.model.calls_tools = False
    assert await chat.do("regenerate") == "2: pay"
    agent.model.calls_tools = True
    for _ in range(2):
        await chat.do("regenerate")
        (item,) = chat.run["pending"]
        assert (item["kind"], ledger()) == ("uncertain", ["pay"])
    await server.runtime.run(decisions=[Retry(item["id"])])
    assert (await chat.do("sendMessage"), ledger()) == ("3: pay", ["pay", "pay"])


@newest
async def test_an_edit_withdraws_an_approval_and_what_is_queued(chat, server):
    await chat.say("refund")
    await chat.say("thanks")
    assert await chat.do("sendMessage", {"text": "hi", "messageId": chat.messages[0]["id"]}) == "1: hi"
    assert (await server.runtime.pending(), ledger()) == ([], [])


@newest
async def test_a_stopped_answer_is_regenerated_and_a_missed_one_is_not(chat, client, agent):
    agent.model.is_slow = True
    await chat.say("a", until="1:")
    for _ in range(2):
        await chat.do("stop")
        await chat.do("regenerate", until="2:")
    await chat.do("stop")

    async def has_left_twice():
        records = (await client.get("/v1/threads/c/records")).json()["items"]
        return "run_abandoned" in [x["type"] for x in records[-2:]]

    await until(has_left_twice)
    agent.model.is_slow = False
    await client.get("/v1/threads/c/events")
    assert (await chat.do("regenerate"), await rewinds(client)) == ("2: a", 1)
    assert await chat.do("regenerate", {"messageId": chat.messages[1]["id"]}) == "3: a"


async def test_a_repeat_or_a_twin_of_the_request_rewinds_once(client):
    first = await ai_sdk.post(client, a := ai_sdk.user("a"))
    for message, fields, answer in [
        (a, AGAIN | {"messageId": first[0]["messageId"]}, "2: a"),
        (ai_sdk.user("b"), {"messageId": "u1"}, "3: b"),
    ]:
        twins = await asyncio.gather(*[ai_sdk.post(client, message, **fields) for _ in range(2)])
        assert list(map(said, [*twins, await ai_sdk.post(client, message, **fields)])) == [answer] * 3
    assert await rewinds(client) == 2


async def test_a_request_that_was_cut_off_after_its_rewind_is_finished_by_its_repeat(client, server):
    run_id = (await ai_sdk.post(client, ai_sdk.user("a")))[0]["messageId"]
    await server.runtime.rewind("c", run_id)
    assert said(await ai_sdk.post(client, ai_sdk.user("a"), **AGAIN, messageId=run_id)) == "2: a"
    assert await rewinds(client) == 1


async def test_a_stale_page_drops_nothing(client):
    old, new, later = ai_sdk.user("a"), ai_sdk.user("b"), ai_sdk.user("c", "u2")
    reply = {"id": (await ai_sdk.post(client, old))[0]["messageId"], "role": "assistant", "parts": []}
    await ai_sdk.post(client, new, messageId="u1")
    await ai_sdk.post(client, later)
    for messages, fields in [
        ([old], {}),
        ([old], {"messageId": "u1"}),
        ([old], AGAIN),
        ([old], AGAIN | {"messageId": reply["id"]}),
        ([old, reply], {}),
        ([new], AGAIN),
    ]:
        await ai_sdk.post(client, *messages, status=409, **fields)
    assert (said(await ai_sdk.post(client, new, messageId="u1")), await rewinds(client)) == ("2: b", 1)
    assert said(await ai_sdk.post(client, old, **AGAIN, messageId="u1")) == "4: a"
    await ai_sdk.post(client, later, status=409, **AGAIN)


async def test_messages_that_came_together_are_not_lost_with_one_of_them(client):
    a, b = ai_sdk.user("a"), ai_sdk.user("b", "u2")
    await ai_sdk.post(client, a, b)
    await ai_sdk.post(client, edited := ai_sdk.user("c", "u2"), messageId="u2", status=409)
    assert said(await ai_sdk.post(client, a, edited, messageId="u2")) == "2: a, c"
    assert said(await ai_sdk.post(client, ai_sdk.user("d"), messageId="u1")) == "3: d"


async def test_a_queued_message_is_edited_without_touching_the_run_ahead(client):
    (item,) = ai_sdk.waits_for(await ai_sdk.post(client, ai_sdk.user("refund")))
    await ai_sdk.post(client, ai_sdk.user("a", "u2"))
    assert ai_sdk.waits_for(await ai_sdk.post(client, b := ai_sdk.user("b", "u2"), messageId="u2")) == [item]
    await ai_sdk.post(client, ai_sdk.claim(item))
    assert (said(await ai_sdk.post(client, b)), await rewinds(client)) == ("2: refund, b", 0)


@pytest.mark.parametrize("is_added", [False, True])
async def test_what_others_put_in_the_thread_is_never_dropped(client, server, is_added):
    await ai_sdk.post(client, ai_sdk.user("a"))
    if is_added:
        await server.runtime.add_messages("c", [Message.user("From the host.")])
    else:
        await run(client, "From the host.", thread="c")
    assert "does not show" in await ai_sdk.post(client, ai_sdk.user("b"), messageId="u1", status=409)


@pytest.mark.parametrize("right", ["rewind", "cancel"])
async def test_it_needs_its_rights(client, server, right):
    token = f"as-no-{right}"
    items = ai_sdk.waits_for(await ai_sdk.post(client, ai_sdk.user("refund"), token=token))
    assert right in await ai_sdk.post(client, ai_sdk.user("b"), messageId="u1", token=token, status=403)
    assert len(await server.runtime.pending()) == len(items) == 1


async def test_a_bad_edit_drops_nothing_and_a_good_one_marks_the_run(client):
    await ai_sdk.post(client, ai_sdk.user("a"), token="as-ann")
    bad = {"frontendTools": [{"name": "x"}] * 2}
    await ai_sdk.post(client, ai_sdk.user("b"), messageId="u1", token="as-ann", status=422, **bad)
    client.headers["Authorization"] = "Bearer as-ann"
    assert await rewinds(client) == 0
    await ai_sdk.post(client, ai_sdk.user("b"), messageId="u1", token="as-ann")
    runs = (await client.get("/v1/runs?thread=c")).json()["items"]
    assert ([x["is_dropped"] for x in runs], await rewinds(client)) == ([False, True], 1)
    assert (await client.get(f"/v1/runs/{runs[1]['id']}")).json()["is_dropped"] is True


async def test_ag_ui_regenerates_when_asked_and_edits(script, client):
    chat = await (await ag_ui.Chat(script, client.base_url).run("a")).run("b")
    assert (await chat.run(history=chat.messages[:3])).result == "2: a, b"
    for answer in ("3: a, b", "4: a, b"):
        assert (await chat.run(history=chat.messages[:3], **ASKED)).result == answer
    await chat.run(history=[chat.messages[0] | {"content": "c"}])
    assert (await chat.run("d")).said == ["c", "5: c", "d", "6: c, d"]


async def test_ag_ui_asks_before_a_write_is_repeated_and_an_edit_leaves_that_behind(script, client):
    chat = await ag_ui.Chat(script, client.base_url).run("pay")
    await chat.run(history=chat.messages[:1], **ASKED)
    assert ([x["reason"] for x in chat.interrupts], ledger()) == (["stepwell:uncertain"], ["pay"])
    await chat.resolve({"action": "retry"})
    assert (chat.said, ledger()) == (["pay", "pay()", "paid", "2: pay"], ["pay"] * 2)

    await chat.run("refund")
    edit = {"history": [*chat.messages[:4], chat.messages[4] | {"content": "no"}]}
    edit["resume"] = [{"interruptId": chat.interrupts[0]["id"], "status": "resolved", "payload": ag_ui.YES}]
    for _ in range(2):
        assert ((await chat.run(**edit)).said[4:], ledger()) == (["no", "3: pay, no"], ["pay"] * 2)


async def test_ag_ui_takes_no_repeat_or_stale_history_for_a_revision(client):
    async def answer(*messages, **fields):
        events = await ag_ui.post(client, *messages, **fields)
        return events if isinstance(events, int) else events[-1]["result"]

    old, new, later = ag_ui.user("a"), ag_ui.user("b"), ag_ui.user("c", "u2")
    assert [await answer(old, **ASKED) for _ in range(2)] == ["1: a"] * 2
    twins = await asyncio.gather(*[answer(old, runId="second", **ASKED) for _ in range(2)])
    assert [*twins, await answer(old, runId="second", **ASKED)] == ["2: a"] * 3
    await answer(later)
    assert [await answer(new, runId=name) for name in ("third", "fourth")] == ["4: b"] * 2
    assert [await answer(old), await answer(old, runId="second", **ASKED), await answer(later)] == [409] * 3
    assert await rewinds(client, "t") == 2


async def test_a_host_may_take_a_resent_history_for_a_regenerate(client):
    async def answer(message, run_id):
        events = await ag_ui.post(client, message, agent="shop?regenerate_on_resend=true", runId=run_id)
        return events[-1]["result"]

    assert [await answer(ag_ui.user("a"), run_id) for run_id in "xxyy"] == ["1: a", "1: a", "2: a", "2: a"]
    await answer(ag_ui.user("b", "u2"), "z")
    assert await answer(ag_ui.user("a"), "stale") == "2: a"


async def test_a2a_reads_the_history_of_a_run_that_a_chat_client_started(client, agent):
    """Both keep a note of their own in the field where A2A keeps its message."""
    await ag_ui.post(client, {"id": "m1", "role": "user", "content": "a"}, agent=agent.name)
    asked = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "b"}]}
    await ai_sdk.post(client, asked, agent=agent.name)
    async with a2a.peer_at(client.base_url, agent.name) as peer:
        tasks = [await peer.get(task) for task in (await peer.list()).tasks]
    histories = [[message.parts[0].text for message in task.history] for task in tasks]
    assert sorted(histories) == [["a", "1: a"], ["b", "2: b"]]
