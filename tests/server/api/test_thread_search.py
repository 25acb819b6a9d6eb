"""Searching and listing threads keeps to what the caller may read."""

import pytest

from stepwell.server import Server
from stepwell.stores.protocol import Batch, NewThread, Said
from stepwell.stores.sql import said, writes
from stepwell.stores.terms import hashes_of
from tests.server import shop
from tests.server.console import desk
from tests.server.serving import TOKEN, bearer, client_of, release, result, run
from tests.support.runs import until


async def authorize(principal, right, thread):
    """The clerk may list every thread, but may read only those of ann."""
    if principal.id == "clerk":
        return right == "list" or (right == "read" and thread.owner == "ann")
    return None


@pytest.fixture
def server():
    options = {"token": TOKEN, "authenticate": shop.authenticate, "authorize": authorize}
    return Server(desk.agents, store="store.db", **options)


async def listed(client, user=None, **query):
    response = await client.get("/v1/threads", params=query, headers=user and bearer(f"as-{user}"))
    assert response.status_code == 200, response.text
    return response.json()


async def test_a_search_tells_nothing_of_threads_that_may_not_be_read(client):
    for number, user in enumerate(["bob", "ann", "ann"]):
        await run(client, f"invoice {number}", bearer(f"as-{user}"))
    assert len((await listed(client, search="invoice"))["items"]) == 3
    for user in ("ann", "clerk"):
        query = {"search": "invoice", "order": "activity", "limit": 1}
        first = await listed(client, user, **query)
        second = await listed(client, user, **query, after=first["next"])
        assert [x["title"] for x in first["items"] + second["items"]] == ["invoice 2", "invoice 1"]
        assert second["next"] is None and second["items"][0]["excerpt"] == "invoice 1"
        assert await listed(client, user, search="invoice 0") == {"items": [], "next": None}
    for wrong in ({"search": "?"}, {"since": "nan"}, {"order": "activity", "after": "t"}):
        assert (await client.get("/v1/threads", params=wrong)).status_code == 422


async def test_thousands_of_hidden_matches_cut_no_page_short(server, client):
    def add_hidden(db):
        threads = [NewThread(f"t{number}", f"n{number}", "bob") for number in range(2500)]
        writes.commit(db, Batch(new_threads=threads), 0.0, None)
        for (key,) in db.execute("SELECT key FROM threads WHERE owner = 'bob'").fetchall():
            said.add(db, key, [Said(1, 0, hashes_of(["merger", "plan"]))])

    await run(client, "my plan", bearer("as-ann"))
    await server.runtime._store._database.write(add_hidden, sync=False)
    assert await listed(client, "clerk", search="merger", limit=1) == {"items": [], "next": None}
    page = await listed(client, "clerk", search="plan", limit=1)
    assert [x["excerpt"] for x in page["items"]] == ["my plan"] and page["next"] is None


async def test_a_failure_says_as_much_as_the_caller_may_see_and_do(client):
    await run(client, "the password", bearer("as-ann"), agent="broken")
    operator, ann, clerk = [(await listed(client, x))["items"][0]["failure"] for x in (None, "ann", "clerk")]
    assert (operator["reason"], operator["remedy"]) == ("node_failed", "retry")
    assert "the password" in operator["error"] and "the password" not in ann["error"]
    assert (ann["remedy"], clerk["remedy"]) == ("retry", None)


@pytest.mark.each_store
async def test_a_root_is_listed_as_running_while_its_children_run(server):
    async with client_of(server) as client:
        await run(client, "refund", thread="asks")
        body = {"input": ["slowly does it"], "agent": "batch", "thread": "busy"}
        started = (await client.post("/v1/runs", json=body)).json()

        async def has_handed_over():
            return (await server.runtime.queries.thread("busy")).info.status == "waiting"

        await until(has_handed_over)
        for status, thread in (("waiting", "asks"), ("running", "busy")):
            assert [(x.id, x.status) for x in await server.runtime.threads(status=status)] == [
                (thread, status)
            ]
        release()
        await result(client, started["id"], "waiting")
        assert [x["id"] for x in (await listed(client, status="waiting"))["items"]] == ["busy", "asks"]
