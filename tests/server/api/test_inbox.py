"""The totals, the history and the context of pending items, and what a refused edit is told."""

import pytest

from stepwell.server.api import inbox
from tests.server.policy import bank
from tests.server.policy.bank import ANN, BOB, TELLER
from tests.server.serving import bearer, client_of, result, run

CY = bearer("as-cy")


async def waiting_item(client, text, headers, **fields):
    (item,) = (await run(client, text, headers, **fields))["result"]["pending"]
    return item


@pytest.mark.each_store
async def test_totals_and_history_follow_the_filters_and_keep_to_the_callers_rights(monkeypatch):
    def authorize(principal, right, thread, item):
        if principal.id == "auditor":
            return right == "list" or (right == "read" and thread.agent == "vault")
        return bank.authorize(principal, right, thread, item)

    options = {"token": bank.TOKEN, "authenticate": bank.shop.authenticate, "authorize": authorize}
    async with client_of(bank.Server(bank.agents(), store="store.db", **options)) as client:

        async def get(path, headers=None, **query):
            return (await client.get(f"/v1/{path}", params=query, headers=headers)).json()

        senders = [(ANN, "bank"), (ANN, "vault"), (CY, "bank")]
        items = [await waiting_item(client, "wire", who, agent=agent) for who, agent in senders]
        cases = [
            (None, {}, 3),
            (None, {"agent": "bank", "owner": "ann", "tool": "wire", "kind": "approval"}, 1),
            (None, {"kind": "question"}, 0),
            (None, {"older_than": 3600}, 0),
            (ANN, {}, 2),
            (ANN, {"owner": "cy"}, 0),
            (bearer("as-auditor"), {}, 1),
        ]
        for headers, query, count in cases:
            listed, totals = await get("pending", headers, **query), await get("inbox", headers, **query)
            assert (len(listed["items"]), totals["total"], totals["is_complete"]) == (count, count, True)
        assert (await get("inbox", bearer("as-auditor")))["owner"] == [{"name": "ann", "count": 1}]

        items.reverse()  # The history is in the order of deciding.
        for item in items:
            await bank.decide(client, item, BOB, type="deny")
        for headers, query, count in cases:
            assert len((await get("decisions", headers, **query))["items"]) == count
        first = await get("decisions", limit=2)
        rest = await get("decisions", after=first["next"])
        assert [x["id"] for x in first["items"] + rest["items"]] == [x["id"] for x in reversed(items)]
        assert (rest["items"][0]["closed"]["decision"]["by"], rest["next"]) == ("boss-bob", None)

        monkeypatch.setattr(inbox, "MAX_ITEMS_SCANNED", 1)
        cut = await get("decisions", agent="vault")
        assert cut["items"] == []
        assert len((await get("decisions", agent="vault", after=cut["next"]))["items"]) == 1
        for _ in range(2):
            await run(client, "wire")
        assert (await get("inbox"))["is_complete"] is False


async def test_an_edit_that_the_policy_refuses_or_cannot_read_decides_nothing_and_says_why():
    async with client_of(bank.server()) as client:
        item = await waiting_item(client, "wire", ANN)
        for arguments in ({"euros": "lots"}, {}):
            refusal = await bank.decide(client, item, TELLER, 422, arguments=arguments)
            assert "cannot read the edited arguments" in refusal["detail"]
        refusal = await bank.decide(client, item, TELLER, 403, arguments={"euros": 11})
        assert "for these arguments" in refusal["detail"]
        await bank.decide(client, item, TELLER, arguments={"euros": 9, "to": "joe"})
        await result(client, item["run_id"])
        path = f"/v1/pending/{item['id']}/context"
        assert (await client.get(path)).json()["edit"]["status"] == "accepted"
        assert (await client.get(path, headers=CY)).status_code == 404
