"""What a guard holds back, and what `Redact` matches, as a principal who may only read meets them."""

import pytest

from stepwell import Agent
from stepwell.guards import Redact
from stepwell.mcp.serving import AgentServer
from stepwell.server import Server
from stepwell.workspace import Workspace
from tests.server import shop
from tests.server.policy.bank import ANN, BOB, NUMBER, SECRET, decide, only_item, stored
from tests.server.protocols import test_a2a as a2a
from tests.server.protocols import test_ag_ui as ag_ui
from tests.server.protocols import test_ai_sdk as ai_sdk
from tests.server.serving import TOKEN, client_of, result, run


async def all_that_is_shown(client, thread, headers=ANN):
    paths = [f"/v1/threads/{thread}{x}" for x in ("", "/records", "/events?children=true")]
    paths += [f"/v1/pending?thread={thread}"]
    shown = [(await client.get(path, headers=headers)).text for path in paths]
    for child in (await client.get("/v1/threads", params={"parent": thread})).json()["items"]:
        shown.append(await all_that_is_shown(client, child["id"], headers))
    return "\n".join(shown)


@pytest.mark.parametrize(
    ("agent", "message", "instead"),
    [
        ("screened", 'look_up {"is_secret": true}', "A tool's result waits for a review."),
        ("lead", 'helper {"task": "Tell."}', "Tidied."),
        ("held", "Tell.", "The answer waits for a review."),
        ("rewritten", "Tell.", "Tidied."),
        ("refused", "Tell.", "stopped"),
    ],
)
async def test_it_reaches_a_reader_by_no_route_or_protocol(client, agent, message, instead):
    thread = (await run(client, message, ANN, agent=agent))["thread"]
    assert SECRET in await all_that_is_shown(client, thread, BOB)
    await run(client, "Why?", ANN, thread=thread, on_busy="aside")
    fork = (await client.post(f"/v1/threads/{thread}/fork", headers=ANN)).json()["id"]
    assert SECRET not in await all_that_is_shown(client, fork)
    message_of_a2a = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": message}]}
    bodies = {
        "ai-sdk": {"id": "a", "messages": [ai_sdk.user(message)]},
        "ag-ui": {"threadId": "b", "runId": "r", "messages": [ag_ui.user(message)]},
        "a2a": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message_of_a2a}},
    }
    shown = [await all_that_is_shown(client, thread)]
    for protocol, body in bodies.items():
        headers = ANN | {"A2A-Version": "1.0"}
        shown.append((await client.post(f"/{protocol}/{agent}", json=body, headers=headers)).text)
    assert [(SECRET in text, instead in text) for text in shown] == [(False, True)] * 4, shown


async def test_a_result_is_shown_once_it_has_passed_and_never_if_it_was_denied(client):
    async def results():
        records = (await client.get("/v1/threads/t/records", headers=ANN)).json()["items"]
        return [(x["status"], x["text"]) for record in records for x in record.get("results", ())]

    waiting = await run(client, 'look_up\nlook_up {"is_secret": true}', ANN, agent="screened", thread="t")
    await decide(client, await only_item(client), BOB, type="deny")
    await result(client, waiting["id"])
    await run(client, "Hello", ANN, agent="bank", thread="t")
    assert SECRET not in await all_that_is_shown(client, waiting["thread"])
    assert sorted(status for status, _ in await results()) == ["done", "error"]

    waiting = await run(client, 'look_up {"is_secret": true}', ANN, agent="screened", thread="t")
    await decide(client, await only_item(client), BOB)
    await result(client, waiting["id"])
    assert (await results())[-1] == ("done", SECRET)


async def test_a_caller_over_mcp_sees_votes_and_nothing_that_is_held_back(client, server):
    agents = server._state.agents
    mcp = AgentServer(server.runtime, list(agents.values()), lambda item: [])
    for name in ("held", "refused"):
        report = mcp._report(await server.runtime.run("Tell.", agent=name), agents[name])
        assert SECRET not in report.content[0].text
    waiting = await run(client, "wire", ANN, agent="vault")
    await decide(client, waiting["result"]["pending"][0], BOB)
    facts = mcp._report(await server.runtime.result(waiting["id"]), agents["vault"]).structured_content
    assert (facts["status"], facts["pending"][0]["votes"]) == ("waiting", ["boss-bob"])


async def test_no_id_or_envelope_holds_a_match_and_a_resent_history_is_no_edit(client):
    said, name = f"I am {NUMBER}.", f"of-{NUMBER}"
    for _ in range(2):
        await ai_sdk.post(client, ai_sdk.user(said, name), agent="private", id=name)
        await ai_sdk.post(client, ai_sdk.user(said, name), agent="private", id=name, messageId=name)
        events = await ag_ui.post(client, ag_ui.user(said, name), agent="private", threadId=f"{name}-b")
        assert events[-1]["result"] == "I am [redacted]."
    assert await ag_ui.run_count(client) == 2
    events = await ag_ui.post(client, ag_ui.user("I am not.", name), agent="private", threadId=f"{name}-b")
    assert events[-1]["result"] == "I am not."

    await run(client, said, {"Idempotency-Key": name}, agent="private", thread=name, session_id=name)
    assert len((await client.get("/v1/runs", params={"session_id": name})).json()["items"]) == 1
    assert (await client.post(f"/v1/threads/{name}/fork", json={"thread": f"{name}-c"})).status_code == 201
    async with a2a.peer_at(client.base_url, "private", "as-ann") as peer:
        task = await peer.send("wire", message_id=name, context_id=name, metadata={"about": said})
    async with a2a.peer_at(client.base_url, "private", "as-boss-bob") as peer:
        vote = a2a.data({"decisions": [{"type": "approve", "id": a2a.pending(task)[0]["id"], "by": "x"}]})
        task = await peer.send(vote, said, task_id=task.id)
    assert a2a.pending(task)[0]["votes"] == ["boss-bob"]
    assert "still needs more" in task.status.message.parts[0].text
    assert "[redacted]" in stored() and NUMBER not in stored()


async def test_a_fingerprint_is_of_the_redacted_text_and_is_never_taken_for_a_match():
    agent = Agent(shop.Parrot(), name="shop", capabilities=[Redact(r"\d\d+")])
    async with client_of(Server(agent, store="store.db", token=TOKEN)) as client:
        for said in ("I am 12.", "I am 34.", "I am not."):
            await ag_ui.post(client, ag_ui.user(said))
        assert await ag_ui.run_count(client) == 2


async def test_an_upload_that_holds_a_match_is_refused():
    agent = Agent(shop.Parrot(), name="shop", capabilities=[Redact(NUMBER), Workspace()])
    async with client_of(Server(agent, store="store.db", token=TOKEN)) as client:
        for path, content, status in (("a", NUMBER, 422), (NUMBER, "a", 422), ("a", "a", 200)):
            query = {"path": path, "agent": "shop"}
            response = await client.put("/v1/threads/t/workspace/file", params=query, content=content)
            assert response.status_code == status
        assert NUMBER not in stored()
