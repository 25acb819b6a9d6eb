"""Grants, votes and asides through the API."""

import pytest
from pydantic import BaseModel

from stepwell.server import Server
from tests.server.policy import bank
from tests.server.policy.bank import ANN, BOB, EVE, TELLER, decide, only_item
from tests.server.serving import TOKEN, bearer, client_of, events, ledger, result, run


async def grants(client, headers=None, **query):
    return (await client.get("/v1/grants", params=query, headers=headers)).json()


async def test_a_grant_needs_its_own_right_and_is_listed_and_revoked_within_rights(client):
    first = await run(client, "wire", ANN, thread="t")
    item = await only_item(client)
    assert "`matching`" in (await decide(client, item, TELLER, 403, always=True))["detail"]
    await decide(client, item, ANN, 403, always=True)
    await decide(client, item, BOB, 403, always=True, scope="owner")
    await decide(client, item, BOB, 422, matching={"euros": 5})
    await decide(client, item, BOB, 422, always=True, by="boss-eve")
    await decide(client, item, TELLER, always=True, matching={"euros": 5}, expires_in=600)
    await result(client, first["id"])
    assert (await run(client, 'wire {"to": "sam"}', ANN, thread="t"))["status"] == "completed"
    assert (await run(client, 'wire {"euros": 900}', ANN, thread="t"))["status"] == "waiting"
    await decide(client, wide := await only_item(client), None, always=True, scope="owner")

    page = await grants(client, ANN, limit=1)
    (grant,), path = page["items"], f"/v1/grants/{item['id']}"
    assert (grant["by"], grant["matching"], grant["may_revoke"]) == ("teller", {"euros": 5}, True)
    assert [x["id"] for x in (await grants(client, BOB, thread=first["thread"]))["items"]] == [
        item["id"],
        wide["id"],
    ]
    assert (await grants(client, bearer("as-joe")))["items"] == []
    for headers, status in ((bearer("as-joe"), 404), (BOB, 403), (TELLER, 204), (ANN, 404)):
        assert (await client.delete(path, headers=headers)).status_code == status
    assert [x["id"] for x in (await grants(client, ANN, after=page["next"]))["items"]] == [wide["id"]]
    assert (await client.delete(f"/v1/grants/{wide['id']}", headers=ANN)).status_code == 204
    assert (await run(client, "wire", ANN, thread="u"))["status"] == "waiting"


class Wire(BaseModel):
    euros: int = 0


@pytest.mark.parametrize(
    "is_small",
    [
        lambda given: given.get("euros", 0) < 100 and given.get("of_another_tool", 0) < 100,
        lambda given: given.get("euros") < 100,
        lambda given: "euros" not in given or given["euros"] < 100,
        lambda given: all(x < 100 for x in given.values() if isinstance(x, int)),
        lambda given: Wire(**given).euros < 100,
        lambda given: Wire.model_validate(given).euros < 100,
    ],
)
async def test_a_grant_must_fix_what_the_policy_looks_at_however_it_looks(is_small):
    def authorize(principal, right, thread, item):
        return item is None or is_small(item.arguments)

    options = {"token": TOKEN, "authenticate": bank.shop.authenticate, "authorize": authorize}
    async with client_of(Server(bank.agents()[0], store=":memory:", **options)) as client:
        await run(client, "wire", ANN)
        item = await only_item(client)
        assert "'euros'" in (await decide(client, item, BOB, 403, always=True))["detail"]
        await decide(client, item, BOB, always=True, matching=item["arguments"])


async def test_a_vote_leaves_the_item_open_and_whoever_sent_the_request_has_none(client):
    thread = (await run(client, "Hello", ANN, agent="vault"))["thread"]
    waiting = await run(client, "wire", BOB, thread=thread)
    item = await only_item(client)
    assert item["quorums"] == [{"count": 2, "who": [], "excluded": ["ann", "boss-bob"]}]
    assert (await client.get(f"/v1/pending/{item['id']}", headers=BOB)).json()["decisions"] == ["deny"]
    await decide(client, item, BOB, 422)
    assert "is no person" in (await decide(client, item, None, 422))["detail"]  # Eve may have the token too.
    assert (await client.get(f"/v1/pending/{item['id']}")).json()["decisions"] == ["deny"]
    for _ in range(2):
        voted = await decide(client, item, TELLER)
        assert (voted["closed"], voted["votes"], voted["decisions"]) == (None, ["teller"], ["deny"])
    assert ledger() == []
    assert (await decide(client, item, EVE))["closed"]["decision"]["by"] == "boss-eve"
    await result(client, waiting["id"])

    await run(client, "wire", agent="vault")
    await decide(client, await only_item(client), None, 422)


async def test_an_aside_is_read_and_followed_under_the_rights_on_its_thread(client, server, monkeypatch):
    thread = (await run(client, "wire", ANN, thread="t"))["thread"]
    access = server._state.access
    monkeypatch.setattr(
        access, "_authorize", lambda who, right, info, item: None if info.id == thread else False
    )
    aside = await run(client, "Why?", ANN, thread="t", on_busy="aside")
    assert (aside["thread"], aside["result"]["output"]) == (thread, "Why?") and aside["aside_thread"]
    path = f"/v1/runs/{aside['id']}/events"
    said = [event async for _, event in events(await client.get(path, headers=ANN))]
    assert (said[-1]["text"], said[-1]["thread"]) == ("Why?", thread)
    assert (await client.get(path, headers=bearer("as-joe"))).status_code == 404

    await decide(client, await only_item(client), None)
    said = [event async for _, event in events(await client.get("/v1/threads/t/events", headers=ANN))]
    assert [(x["question"], x["answer"]) for x in said if x["type"] == "aside_heard"] == [("Why?", "Why?")]
