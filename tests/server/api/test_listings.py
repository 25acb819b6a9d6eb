"""The API ignores no query parameter, and its pages go on after what was deleted."""

import pytest

from tests.server.serving import run
from tests.server.test_access import ANN, routes


async def test_every_route_refuses_a_parameter_that_it_does_not_take(client):
    for method, path in await routes(client):
        if path.startswith("/v1"):
            response = await client.request(method, path, params={"ownr": "ann"})
            assert response.status_code == 422 and "no query parameter 'ownr'" in response.text, path


@pytest.mark.parametrize("kind", ["threads", "runs", "pending"])
async def test_a_filter_is_neither_repeated_nor_empty_nor_ignored(client, kind):
    await run(client, "refund", ANN)
    for query, words in (("agent=shop&agent=other", "given 2 times"), ("owner=", "is empty")):
        response = await client.get(f"/v1/{kind}?{query}")
        assert response.status_code == 422 and words in response.text
    for query, count in (("owner=ann&agent=shop", 1), ("owner=bob", 0), ("agent=other", 0)):
        for headers in (None, ANN):
            assert len((await client.get(f"/v1/{kind}?{query}", headers=headers)).json()["items"]) == count


async def test_pending_items_are_filtered_by_tool(client):
    await run(client, "refund")
    for name, count in (("refund", 1), ("other", 0)):
        assert len((await client.get("/v1/pending", params={"tool": name})).json()["items"]) == count


@pytest.mark.parametrize("kind", ["threads", "runs", "pending"])
async def test_paging_goes_on_after_a_thread_that_was_deleted(client, kind):
    made, seen, query = [(await run(client, "refund", ANN))["thread"] for _ in range(3)], [], {"limit": 1}
    for _ in made:
        page = (await client.get(f"/v1/{kind}", params=query, headers=ANN)).json()
        (row,) = page["items"]
        seen.append(row.get("thread", row["id"]))
        assert (await client.delete(f"/v1/threads/{seen[-1]}")).status_code == 204
        query["after"] = page["next"]
    assert (sorted(seen), page["next"]) == (sorted(made), None)
