import asyncio

import pytest

from stepwell import Agent, Caps
from stepwell.guards import Redact
from stepwell.server import Server
from stepwell.server.limits import MAX_SCHEDULES
from tests.server import shop
from tests.server.serving import TOKEN, bearer, result, run
from tests.support.runs import until

ANN, PRO, BOSS = bearer("as-ann"), bearer("as-pro"), bearer("as-boss")
NUMBER = "123456789"


def authorize(principal, right, thread):
    if right == "run" and thread.agent == "batch":
        return False
    if right == "schedule":
        return principal.id == thread.owner == "pro"
    return True if principal.id == "boss" and right in ("list", "read") else None


@pytest.fixture
def server():
    agents = [*shop.agents, Agent(shop.Parrot(), name="private", capabilities=[Redact(NUMBER)])]
    return Server(agents, store="store.db", token=TOKEN, authenticate=shop.authenticate, authorize=authorize)


def put(client, name="daily", who=PRO, **fields):
    return client.put(f"/v1/schedules/{name}", json={"every": 3600, "input": "hi"} | fields, headers=who)


async def test_a_schedule_passes_the_checks_of_a_run_and_needs_a_right_of_its_own(server, client):
    assert (await put(client, who=ANN)).status_code == 403
    for fields, status in [
        ({"metadata": {"user": "ann"}}, 403),
        ({"limits": {"steps": 900}}, 403),
        ({"agent": "batch"}, 403),
        ({"agent": "clerk"}, 404),
        ({"every": 59}, 422),
        ({"every": None, "cron": "* * * * * *"}, 422),
        ({"overlap": "allow"}, 422),
        ({"input": None}, 422),
    ]:
        assert (await put(client, **fields)).status_code == status, fields
    assert await server.runtime.schedules() == []

    hers = (await run(client, "hi", ANN))["thread"]
    assert (await put(client, thread=hers)).json()["thread"] == server.thread_id("pro", hers)
    (request,) = [x.request for x in await server.runtime.schedules()]
    assert (request.owner, request.metadata, request._senders) == ("pro", {"user": "pro"}, ("pro",))
    assert (request.adapter, request.run_mode) == ("http", "scheduled")


async def test_it_keeps_its_threads_agent_and_stores_nothing_that_is_redacted(server, client):
    await run(client, "hi", PRO, thread="t", agent="private")
    assert (await put(client, NUMBER, thread="t", input=NUMBER)).json()["agent"] == "private"
    assert NUMBER not in repr(await server.runtime.schedules())
    assert (await client.delete(f"/v1/schedules/{NUMBER}", headers=PRO)).status_code == 204


async def test_an_owner_has_only_so_many_and_running_one_now_is_capped(server, client):
    made = await asyncio.gather(*(put(client, f"s{n:02}") for n in range(MAX_SCHEDULES + 2)))
    assert sorted(x.status_code for x in made) == [200] * MAX_SCHEDULES + [409] * 2
    first = (await client.get("/v1/schedules?limit=15", headers=PRO)).json()
    rest = (await client.get("/v1/schedules", params={"after": first["next"]}, headers=PRO)).json()
    assert len({x["name"] for x in first["items"] + rest["items"]}) == MAX_SCHEDULES
    name = first["items"][0]["name"]
    assert (await put(client, name, input="again")).status_code == 200

    server._state.caps = Caps(threads_per_minute=1)
    started = await client.post(f"/v1/schedules/{name}/run", headers=PRO)
    assert "again" in (await result(client, started.json()["id"]))["text"]
    assert (await client.post(f"/v1/schedules/{name}/run", headers=PRO)).headers["retry-after"] == "30"


async def test_the_server_fires_one_that_only_its_owner_may_pause_and_delete(server, client):
    await server.runtime.schedule("poll", every=0.1, input="hi", owner="ann", metadata={"key": "secret"})
    await until(lambda: server.runtime.runs(owner="ann", status="completed"))
    listed = await client.get("/v1/schedules", headers=ANN)
    assert listed.json()["items"][0]["last_run_id"] and "secret" not in listed.text
    for query in ("", "?owner=ann"):
        assert (await client.get(f"/v1/schedules{query}", headers=PRO)).json()["items"] == []
    assert len((await client.get("/v1/schedules", headers=BOSS)).json()["items"]) == 1
    for method, verb in (("DELETE", ""), ("POST", "/pause"), ("POST", "/resume"), ("POST", "/run")):
        for who, status in ((PRO, 404), (BOSS, 403)):
            response = await client.request(method, f"/v1/schedules/poll{verb}?owner=ann", headers=who)
            assert response.status_code == status

    paused = (await client.post("/v1/schedules/poll/pause", headers=ANN)).json()
    assert (paused["is_paused"], paused["next_at"]) == (True, None)
    for verb in ("resume", "run"):
        assert (await client.post(f"/v1/schedules/poll/{verb}", headers=ANN)).status_code == 403
    assert (await client.post("/v1/schedules/poll/resume?owner=ann")).json()["next_at"]
    assert (await client.delete("/v1/schedules/poll", headers=ANN)).status_code == 204
    assert await server.runtime.schedules() == []
