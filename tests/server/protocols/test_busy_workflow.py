"""Words to a workflow that has not finished are refused, and never run it again."""

from dataclasses import dataclass

import pytest

from stepwell import Workflow
from stepwell.server import Server
from tests.cli.helpers import stepwell
from tests.server import node, shop
from tests.server.protocols import test_ag_ui, test_ai_sdk
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk, api, send
from tests.server.serving import TOKEN, ledger, result

ONCE = ["pay", "refund A77 500"]
REFUSAL = "workflow has not finished"


@dataclass
class Payout:
    euros: int


def pay():
    shop.note("pay")


def payout(name, input_type=None):
    flow = Workflow(name, input_type=input_type)
    flow.tool(shop.refund, after=flow.tool(pay))
    return flow


agents = [payout("payout"), payout("typed", Payout)]


@pytest.fixture
def server():
    return Server(agents, store="store.db", token=TOKEN)


async def approve_elsewhere(client):
    (item,) = (await client.get("/v1/pending")).json()["items"]
    await client.post(f"/v1/pending/{item['id']}/decision", json={"type": "approve"})
    (run,) = (await client.get("/v1/runs")).json()["items"]
    await result(client, run["id"])


def on_thread_t(door):
    def sent(*case):
        path, body = door(*case)
        if "params" in body:
            body["params"]["message"]["contextId"] = "t"
            return path, body
        return path, body | {{ag_ui: "threadId", ai_sdk: "id"}.get(door, "thread"): "t"}

    return sent


@pytest.mark.parametrize("agent", ["payout", "typed"])
@pytest.mark.parametrize("door", [api, ag_ui, ai_sdk, a2a])
async def test_each_door_refuses_in_a_way_that_no_client_retries(client, door, agent):
    assert (await send(client, on_thread_t(door), agent, '{"euros": 100}', "m0")).status_code == 200
    for text in ("Any news?", "42", '{"euros": 100}'):
        response = await send(client, on_thread_t(door), agent, text, text)
        assert REFUSAL in response.text and "retry-after" not in response.headers
        assert response.json()["error"]["code"] == -32004 if door is a2a else response.status_code == 409
    await approve_elsewhere(client)
    assert (ledger(), (await client.get("/v1/threads/t")).json()["status"]) == (ONCE, "completed")


@node.needs_node
async def test_ag_uis_client_gets_past_its_refused_message(script, client):
    chat = await test_ag_ui.Chat(script, client.base_url, "payout").run("Go.")
    entry = {"interruptId": chat.interrupts[0]["id"], "status": "resolved", "payload": {"approved": True}}
    await chat.run("Any news?", resume=[entry])
    await chat.run()
    assert (chat.said, ledger()) == (["Go.", "Any news?", "refunded A77"], ONCE)
    await chat.run("Again.")
    assert ledger() == [*ONCE, "pay"]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_ag_uis_history_that_is_resent_after_the_end_gets_the_end(client, is_cancelled):
    history = [test_ag_ui.user("Go.", "u1"), test_ag_ui.user("Any news?", "u2")]
    await test_ag_ui.post(client, history[0], agent="payout")
    assert await test_ag_ui.post(client, *history, agent="payout") == 409
    await (client.post("/v1/threads/t/cancel") if is_cancelled else approve_elsewhere(client))
    told = await test_ag_ui.post(client, *history, agent="payout")
    end = "The workflow has ended as cancelled." if is_cancelled else "refunded A77"
    assert ([x["delta"] for x in told if "delta" in x], ledger().count("pay")) == ([end], 1)


@pytest.mark.parametrize("again", ["regenerate", "sendMessage"])
@pytest.mark.parametrize("is_decided_here", [False, True])
async def test_the_ai_sdks_client_does_not_run_it_again(sdk, client, again, is_decided_here):
    chat = test_ai_sdk.Chat(sdk, client.base_url)
    await chat.open("payout", body={"input": {"euros": 100}, "onBusy": "interrupt"})
    await chat.say("Go.")
    (asked,) = chat.parts("tool-")
    await chat.say("Any news?")
    assert REFUSAL in chat.error
    if is_decided_here:
        await chat.approve(asked)
        await chat.do("sendMessage")
    else:
        await approve_elsewhere(client)
    await chat.do(again)
    assert "started no run" in chat.error if is_decided_here else chat.run["status"] == "completed"
    assert ledger() == ONCE
    await chat.say("Again.")
    assert ledger() == [*ONCE, "pay"]


def test_the_command_refuses_but_resumes_a_run_that_it_names():
    start = ("run", f"{__name__}:agents", "Go.", "--thread", "t", "--run-id", "r1")
    assert stepwell(*start).status == 3
    for more in (["Any news?"], ["[1]"], ["Any news?", "--run-id", "r2"]):
        refused = stepwell("run", f"{__name__}:agents", *more, "--thread", "t")
        assert (refused.status, REFUSAL in refused.err) == (1, True)
    assert (stepwell(*start).status, ledger()) == (3, ["pay"])
