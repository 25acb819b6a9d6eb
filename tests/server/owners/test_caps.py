"""The caps that a server puts on each owner, at every door that starts work or makes a thread."""

import asyncio

import pytest

from stepwell import Agent, Caps
from stepwell.server import Server
from stepwell.server.limits import DEFAULT_CAPS
from stepwell.workspace import Workspace
from tests.server import shop
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk, api
from tests.server.serving import TOKEN, bearer, run

ANN, BOB = bearer("as-ann") | {"A2A-Version": "1.0"}, bearer("as-bob")
LATER = {"input": "hi", "start_at": 4e9}
NOTE = {"url": "data:text/plain;base64,aGk=", "name": "note.txt"}


@pytest.fixture
def server():
    def authorize(principal, right, thread):
        return True if right == "upload" else None

    agents = [shop.shop, Agent(shop.Parrot(), name="analyst", capabilities=[Workspace()])]
    return Server(agents, token=TOKEN, authenticate=shop.authenticate, authorize=authorize)


async def statuses_at_each_door(client, name, wait=None):
    doors = [door("shop", "hi", f"{name}-{door.__name__}") for door in (api, ag_ui, ai_sdk, a2a)]
    path, body = a2a("shop", "hi", f"{name}-streamed")
    doors.append((path, body | {"method": "SendStreamingMessage"}))
    answers = [await client.post(path, json=body, headers=ANN) for path, body in doors]
    assert [x.headers.get("retry-after") for x in answers] == [wait] * len(doors)
    return {x.status_code for x in answers}


async def test_past_the_default_caps_each_door_answers_429_until_they_are_lifted(server, client):
    runtime = server.runtime
    await asyncio.gather(*(runtime.submit(owner="ann", **LATER) for _ in range(DEFAULT_CAPS.backlog - 1)))
    assert (await client.post("/v1/runs", json=LATER, headers=ANN)).status_code == 202
    assert await statuses_at_each_door(client, "a", wait="5") == {429}

    await runtime.set_caps("ann", backlog=1000)
    left = DEFAULT_CAPS.threads_per_minute - DEFAULT_CAPS.backlog
    await asyncio.gather(*(runtime.submit(owner="ann", **LATER) for _ in range(left)))
    assert await statuses_at_each_door(client, "b", wait="30") == {429}
    assert (await run(client, "hi", BOB))["status"] == "completed"

    assert (await client.put("/v1/defaults/caps", json={"threads_per_minute": 1000})).status_code == 204
    assert await statuses_at_each_door(client, "c") == {200}


@pytest.mark.each_store
async def test_forks_uploads_and_files_make_no_thread_past_the_cap(server, client):
    server._state.caps = Caps(threads_per_minute=3)
    await run(client, "hi", ANN, thread="t")
    upload = {"params": {"path": "a.txt", "agent": "analyst"}, "content": b"a", "headers": ANN}
    assert (await client.put("/v1/threads/u/workspace/file", **upload)).status_code == 200
    await run(client, "hi", ANN, files=[NOTE])
    for refused in (
        await client.post("/v1/threads/t/fork", headers=ANN),
        await client.put("/v1/threads/v/workspace/file", **upload),
        await client.post("/v1/runs", json={"input": "hi", "files": [NOTE]}, headers=ANN),
    ):
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "30")
    assert len(await server.runtime.threads(owner="ann")) == 3
    assert (await client.put("/v1/threads/u/workspace/file", **upload)).status_code == 200

    await server.runtime.set_caps("ann", threads_per_minute=5)
    forks = await asyncio.gather(*(client.post("/v1/threads/t/fork", headers=ANN) for _ in range(4)))
    assert sorted(x.status_code for x in forks) == [201, 201, 429, 429]


async def test_an_aside_that_is_refused_leaves_no_copy(server, client):
    thread = (await run(client, "refund", ANN))["thread"]
    await server.runtime.submit(owner="ann", **LATER)
    await server.runtime.set_caps("ann", backlog=1)
    aside = {"input": "Why?", "thread": thread, "on_busy": "aside"}
    assert (await client.post("/v1/runs", json=aside, headers=ANN)).status_code == 429
    assert not await server.runtime.threads(parent=thread)
