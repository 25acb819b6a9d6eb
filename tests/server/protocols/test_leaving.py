"""When a client leaves without its result, its next message is read before an unstarted write runs."""

import asyncio
from contextlib import suppress

import pytest

from stepwell import Agent
from stepwell.kernel import records as r
from stepwell.server import Server
from stepwell.testing import FunctionModel, call
from tests.server import shop
from tests.server.protocols.test_busy_workflow import on_thread_t
from tests.server.protocols.test_rejected_answers import a2a_stream
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk, api, send
from tests.server.serving import TOKEN, bearer, ledger, release, result
from tests.support.runs import records, until


async def pay():
    shop.note("pay")


async def reply(request):
    if request.messages[-1].text.endswith("Never mind."):
        return "Dropped."
    if request.messages[-1].results:
        return "Paid."
    shop.note("thinking")
    await shop.released()
    return call("pay")


@pytest.fixture
def server():
    agents = [Agent(FunctionModel(reply), name="payer", tools=[pay]), shop.shop]
    return Server(
        agents, store="store.db", token=TOKEN, authenticate=shop.authenticate, authorize=shop.authorize
    )


def api_stream(*case):
    """The same request as `api`. It asks for events with a header."""
    return api(*case)


def ask(client, door, text):
    path, body = on_thread_t(door)("payer", text, text)
    headers = {"a2a-version": "1.0"} | ({"accept": "text/event-stream"} if door is api_stream else {})
    return asyncio.create_task(client.post(path, json=body, headers=headers))


async def hang_up(request):
    request.cancel()
    with suppress(asyncio.CancelledError):
        await request


async def take_back(server, request):
    """The model asks for the payment only once the next message is queued."""

    async def is_queued():
        return len(await records(server.runtime, "t", r.RequestAccepted)) == 2

    await until(is_queued)
    release()
    return (await request).text


DOORS = [api, api_stream, ag_ui, ai_sdk, a2a, a2a_stream]


@pytest.mark.parametrize("door", DOORS)
async def test_a_client_that_hung_up_can_take_its_request_back(server, client, door):
    first = ask(client, door, "Pay.")
    await until(ledger)
    await hang_up(first)
    await until(lambda: records(server.runtime, "t", r.RunAbandoned))
    assert "Dropped." in await take_back(server, ask(client, door, "Never mind."))
    assert ledger() == ["thinking"]


async def test_so_can_one_whose_wait_seconds_ran_out(server, client):
    answer = await client.post("/v1/runs", json={"input": "Pay.", "thread": "t", "wait_seconds": 0.01})
    assert answer.status_code == 202
    await until(ledger)
    assert "Dropped." in await take_back(server, ask(client, api, "Never mind."))
    assert ledger() == ["thinking"]


@pytest.mark.parametrize("door", DOORS)
async def test_with_no_further_message_the_run_goes_on(server, client, door):
    first = ask(client, door, "Pay.")
    await until(ledger)
    await hang_up(first)
    (left,) = await until(lambda: records(server.runtime, "t", r.RunAbandoned))
    release()
    assert ((await result(client, left.run_id))["output"], ledger()) == ("Paid.", ["thinking", "pay"])


@pytest.mark.parametrize("door", DOORS)
async def test_a_client_that_stays_has_its_messages_taken_in_turn(server, client, door):
    first = ask(client, door, "Pay.")
    await until(ledger)
    await take_back(server, ask(client, api, "Never mind."))
    assert ("Paid." in (await first).text, ledger()) == (True, ["thinking", "pay"])
    assert not await records(server.runtime, "t", r.RunAbandoned)


@pytest.mark.parametrize("door", [api, ag_ui, ai_sdk, a2a, a2a_stream])
async def test_a_client_that_was_told_of_a_wait_has_not_left(server, client, door):
    await send(client, door, "shop", "refund", "t")
    (item,) = (await client.get("/v1/pending")).json()["items"]
    await client.post(f"/v1/pending/{item['id']}/decision", json={"type": "approve"})
    await result(client, item["run_id"])
    assert not await records(server.runtime, "t", r.RunAbandoned)


@pytest.mark.parametrize(
    ("path", "token"),
    [
        ("/v1/runs/{}/events", TOKEN),
        ("/v1/threads/t/events", TOKEN),
        ("/ai-sdk/payer/t/stream", "as-manager"),
    ],
)
async def test_one_who_only_watches_changes_nothing_by_leaving(server, client, path, token):
    started = (await client.post("/v1/runs", json={"input": "Pay.", "thread": "t"})).json()
    await until(ledger)
    async with client.stream("GET", path.format(started["id"]), headers=bearer(token)) as response:
        assert response.status_code == 200
        await until(lambda: server._state.open_streams)
    await until(lambda: not server._state.open_streams)
    await take_back(server, ask(client, api, "Never mind."))
    assert ledger() == ["thinking", "pay"]
