"""Votes and asides, as the chat protocols' own clients meet them."""

from tests.server.policy.bank import ANN, BOB, decide, only_item
from tests.server.protocols import test_ag_ui as ag_ui
from tests.server.protocols import test_ai_sdk as ai_sdk
from tests.server.serving import ledger, result, run


async def asides(client):
    thread = (await client.get("/v1/threads")).json()["items"][0]["id"]
    return len((await client.get("/v1/threads", params={"parent": thread})).json()["items"])


async def test_the_ai_sdk_asks_on_the_side_and_then_hears_how_the_run_ended(sdk, client):
    await (chat := ai_sdk.Chat(sdk, client.base_url)).open("bank", "as-ann")
    await chat.say("look_up\nwire")
    waiting = chat.messages[-1]["id"]
    assert (await chat.say("Why so much?"), chat.run["aside"]) == ("Why so much?", True)
    history = chat.messages

    await chat.open("bank", "as-ann", messages=history)
    await chat.do("resumeStream")
    assert chat.messages == history
    await chat.do("regenerate")
    assert (chat.messages, await asides(client)) == (history, 1)
    await chat.do("sendMessage", {"text": "Why?", "messageId": history[-2]["id"]})
    assert "cannot be edited" in chat.error

    await decide(client, await only_item(client), BOB)
    await result(client, waiting)
    await chat.open("bank", "as-ann", messages=history)
    assert await chat.do("sendMessage") == "Why so much?Done: Opening hours.; Sent."
    assert (chat.error, chat.tools, len(chat.messages)) == (None, [("wire", "output-available")], 4)
    assert (await chat.say("Thanks."), await asides(client)) == ("Thanks.", 1)


@ai_sdk.newest
async def test_the_ai_sdk_is_asked_for_its_vote_once(sdk, client):
    thread = (await run(client, "wire", ANN, agent="vault"))["thread"]
    await (chat := ai_sdk.Chat(sdk, client.base_url)).open("vault", "as-boss-bob", thread)
    await chat.do("resumeStream")
    await chat.approve(*chat.parts("tool-"))
    assert (chat.tools, chat.requests, ledger()) == ([("wire", "approval-responded")], 2, [])
    assert (chat.run["status"], chat.run["pending"][0]["votes"]) == ("waiting", ["boss-bob"])

    await chat.open("vault", "as-boss-eve", thread, messages=chat.messages)
    await chat.do("sendMessage")  # The history holds another's vote, which is not hers.
    assert (chat.tools[-1], ledger()) == (("wire", "approval-requested"), [])
    assert await chat.approve(chat.parts("tool-")[-1]) == "Done: Sent."


async def test_ag_ui_asks_on_the_side_and_keeps_its_interrupt(script, client):
    chat = await ag_ui.Chat(script, client.base_url, "bank", "as-ann").run("wire")
    interrupts = chat.interrupts
    await chat.cancel("Why so much?")
    expected = ["wire", "wire()", "Why so much?", "Why so much?"]
    assert (chat.said, chat.interrupts) == (expected, interrupts)
    resume = [{"interruptId": interrupts[0]["id"], "status": "cancelled"}]
    for history in (chat.messages, chat.messages[:-1]):
        await chat.run(history=history, resume=resume)
        assert (chat.said, await asides(client)) == (expected, 1)
    edited = chat.messages[2] | {"content": "Why?"}
    assert await ag_ui.post(client, edited, agent="bank", headers=ANN) == 409

    await decide(client, await only_item(client), BOB)
    await chat.cancel()
    assert "Sent." in chat.said and (chat.interrupts, chat.said.count("Why so much?")) == ([], 2)


async def test_in_ag_ui_a_voter_who_asks_for_news_denies_nothing(client):
    thread = (await run(client, "wire", ANN, agent="vault"))["thread"]
    item = await only_item(client)
    for entry in ({"status": "resolved", "payload": ag_ui.YES}, {"status": "cancelled"}):
        resume = [{"interruptId": item["id"], **entry}]
        events = await ag_ui.post(client, agent="vault", headers=BOB, threadId=thread, resume=resume)
        facts = events[-1]["outcome"]["interrupts"][0]["metadata"]["stepwell"]
        assert (facts["votes"], facts["mayDecide"]) == (["boss-bob"], False)


async def test_ag_ui_gives_a_grant(client):
    events = await ag_ui.post(client, ag_ui.user("wire"), agent="bank", headers=BOB)
    (interrupt,) = events[-1]["outcome"]["interrupts"]
    assert "always" in interrupt["responseSchema"]["properties"]
    payload = {"approved": True, "always": True, "matching": {"to": "joe"}, "expiresIn": 60}
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]
    await ag_ui.post(client, agent="bank", headers=BOB, resume=resume)
    (grant,) = (await client.get("/v1/grants")).json()["items"]
    assert (grant["by"], grant["matching"], ledger()) == ("boss-bob", {"to": "joe"}, ["wire 5 joe"])
