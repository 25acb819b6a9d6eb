"""A notice is known by its flag, which no client can set, and never by its words."""

import pytest

from stepwell.server import Server
from tests.server import shop
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk, api, send
from tests.server.serving import TOKEN, bearer, run


@pytest.fixture
def server():
    options = {"token": TOKEN, "authenticate": shop.authenticate, "client_may_set": ["run_mode"]}
    return Server(shop.agents, store="store.db", **options)


@pytest.mark.parametrize("door", [api, ag_ui, ai_sdk, a2a])
@pytest.mark.parametrize("text", ["[Notice of termination] It ends.", "[Notice from the bank] It is paid."])
async def test_a_user_is_shown_their_own_words_whole_and_no_more(client, door, text):
    client.headers.update(bearer("as-ann"))
    await send(client, door, "shop", text, "t")
    (request, *_) = (await client.get("/v1/threads/t/records")).json()["items"]
    assert request["request"]["messages"][0]["parts"] == [
        {"type": "text", "text": text, "notice": False, "citations": []}
    ]
    assert (await client.get("/v1/threads/t")).json()["title"] == text


async def test_no_client_may_wake_a_thread_as_the_runtime_does(client):
    refused = await client.post("/v1/runs", json={"input": "It is paid.", "run_mode": "internal_wake"})
    assert (refused.status_code, "the runtime's own" in refused.text) == (403, True)
    assert (await run(client, "Hello.", run_mode="scheduled"))["status"] == "completed"
