import pytest

from stepwell import Agent
from stepwell.server import Server
from tests.server import shop
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk
from tests.server.serving import TOKEN, bearer, run
from tests.support.spending import Priced

ANN, BOB, CLERK = bearer("as-ann"), bearer("as-bob"), bearer("as-clerk")
DAILY = {"cost": 1, "per": "day"}


def authorize(principal, right, thread):
    if principal.id == "bob":  # He may do anything to what is his.
        return thread is not None and thread.owner == "bob"
    return True if principal.id == "clerk" and right in ("usage", "set_budget") else None


@pytest.fixture
def server():
    agent = Agent(Priced(), name="desk")
    return Server(agent, store="store.db", token=TOKEN, authenticate=shop.authenticate, authorize=authorize)


async def get(client, path, who=None, status=200, **query):
    response = await client.get(f"/v1/{path}", params=query, headers=who)
    assert response.status_code == status, response.text
    return response.json()


async def test_an_owner_reads_only_their_own_usage(client):
    for who in (ANN, ANN, BOB, None):
        await run(client, "hi", who)
    own = await get(client, "usage", ANN, by="owner,agent")
    assert [(x["owner"], x["agent"], x["usage"]["cost"]) for x in own["items"]] == [("ann", "desk", 2)]
    assert (await get(client, "usage", ANN, since=4e9))["total"]["input_tokens"] == 0
    for query in ({"by": "model"}, {"model": "priced"}):
        await get(client, "usage", ANN, 403, **query)
    await get(client, "usage", ANN, 422, by="colour")

    first = await get(client, "usage", CLERK, by="owner,model", limit=2)
    rest = await get(client, "usage", CLERK, by="owner,model", after=first["next"])
    assert [x["owner"] for x in first["items"] + rest["items"]] == [None, "ann", "bob"]
    assert (first["total"]["cost"], rest["next"], rest["items"][0]["model"]) == (4, None, "priced")


async def test_an_owner_learns_nothing_of_others_and_changes_no_budget_or_cap(server, client):
    await client.put("/v1/budgets/eve", json=DAILY)
    await client.put("/v1/caps/eve", json={"backlog": 5})
    for path in ("usage?owner=", "budgets/", "caps/"):
        answers = [await client.get(f"/v1/{path}{name}", headers=ANN) for name in ("eve", "nobody")]
        assert (answers[0].status_code, answers[0].text) == (403, answers[1].text)
    assert (await get(client, "budgets", ANN))["items"] == []
    assert [(x["owner"], x["backlog"]) for x in (await get(client, "caps", ANN))["items"]] == [("ann", 200)]
    for name, who in (("ann", ANN), ("bob", BOB)):
        for path in (f"budgets/{name}", f"caps/{name}", "defaults/budget", "defaults/caps"):
            body = DAILY if "budget" in path else {"backlog": 9}
            assert (await client.put(f"/v1/{path}", json=body, headers=who)).status_code == 403
            assert (await client.delete(f"/v1/{path}", headers=who)).status_code == 403
    assert (await client.put("/v1/caps/ann", json={"backlog": 9}, headers=CLERK)).status_code == 403
    assert [x.owner for x in await server.runtime.budgets() + await server.runtime.caps()] == ["eve"] * 2


async def test_a_budget_stops_a_run_at_each_door_and_is_raised(client):
    await get(client, "budgets/ann", ANN, 404)
    assert (await client.put("/v1/defaults/budget", json=DAILY, headers=CLERK)).status_code == 204
    await run(client, "hi", ANN)
    stopped = await run(client, "hi", ANN)
    assert stopped["reason"] == "budget_limit" and "used up their budget" in stopped["result"]["error"]
    for door, sign in ((ag_ui, "RUN_ERROR"), (ai_sdk, "errorText"), (a2a, "TASK_STATE_FAILED")):
        path, body = door("desk", "hi", door.__name__)
        said = (await client.post(path, json=body, headers=ANN | {"A2A-Version": "1.0"})).text
        assert all(word in said for word in (sign, "budget_limit", "used up their budget"))
    (own,) = (await get(client, "budgets", ANN))["items"]
    assert (own["owner"], own["is_default"], own["spent_cost"]) == ("ann", True, 1)

    await client.put("/v1/budgets/ann", json={"cost": 5, "per": None})
    assert (await run(client, None, ANN, continue_run_id=stopped["id"]))["status"] == "completed"
    listed = (await get(client, "budgets"))["items"]
    assert [(x["owner"], x["cost"], x["spent_cost"]) for x in listed] == [(None, 1, None), ("ann", 5, 2)]
    await client.delete("/v1/budgets/ann")
    assert (await get(client, "budgets/ann", ANN))["is_default"]


async def test_no_slip_sets_a_default_and_caps_are_shown_as_they_hold(server, client):
    for path, body, status in [
        ("budgets/", DAILY, 405),
        ("budgets/ann", {"cost": 1}, 422),
        ("budgets/ann", {"per": "day"}, 422),
        ("caps/ann", {"backlog": 0}, 422),
    ]:
        assert (await client.put(f"/v1/{path}", json=body)).status_code == status
    assert await server.runtime.budgets() == []
    await client.put("/v1/defaults/caps", json={"concurrency": 2, "backlog": 7})
    await client.put("/v1/caps/a%2Fb", json={"backlog": 9})
    shown = {"owner": "a/b", "concurrency": 2, "backlog": 9, "threads_per_minute": 300}
    assert (await get(client, "caps"))["items"] == [shown | {"owner": None, "backlog": 7}, shown]
    await client.delete("/v1/caps/a%2Fb")
    assert await get(client, "caps/a%2Fb") == shown | {"backlog": 7}


async def test_only_the_token_erases_an_owner(client):
    for who in (BOB, ANN):
        await run(client, "hi", who)
    assert (await client.delete("/v1/owners/bob", headers=BOB)).status_code == 403
    erased = (await client.delete("/v1/owners/bob")).json()
    assert (len(erased["threads"]), erased["counts"]["model_calls"]) == (1, 1)
    assert [x["owner"] for x in (await get(client, "threads"))["items"]] == ["ann"]
