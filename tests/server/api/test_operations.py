"""The routes for workers, for a principal's rights, and for the steps that changed a workspace."""

import socket

import pytest

from stepwell.runtime.queries import file_steps
from stepwell.server import Server
from tests.server import shop
from tests.server.serving import TOKEN, bearer, client_of, run
from tests.support.workspaces import coder, script, worker, write

ANN, MANAGER = bearer("as-ann"), bearer("as-manager")


async def test_workers_need_the_right_to_metrics_and_a_principal_can_learn_its_rights(client):
    await run(client, "refund", ANN)
    found = (await client.get("/v1/workers")).json()
    workers = [(x["host"], x["is_alive"], x["is_this_server"]) for x in found["workers"]]
    assert workers == [(socket.gethostname(), True, True)]
    assert found["pending"]["approval"]["number"] == 1
    assert (await client.get("/v1/workers", headers=MANAGER)).status_code == 403
    rights = (await client.get("/v1/rights", headers=MANAGER)).json()
    assert rights == {"over_all": ["list"], "over_own": ["read", "usage"]}


async def test_a_right_that_the_policy_fails_on_is_not_offered():
    def authorize(principal, right, thread):
        return right == "list" or thread.owner == principal.id

    server = Server(shop.agents, store=":memory:", authenticate=shop.authenticate, authorize=authorize)
    async with client_of(server, "as-ann") as client:
        assert (await client.get("/v1/rights")).json()["over_all"] == ["list"]


async def test_a_principal_is_told_of_no_right_on_a_schedule_that_it_cannot_name():
    options = {"token": TOKEN, "authenticate": shop.authenticate, "authorize": lambda *asked: True}
    async with client_of(Server(shop.agents, store="store.db", **options)) as client:
        for who in (None, ANN):
            await client.put("/v1/schedules/s", json={"every": 3600, "input": "hi"}, headers=who)
        listed = (await client.get("/v1/schedules", headers=ANN)).json()["items"]
    assert {x["owner"]: x["rights"] for x in listed} == {None: [], "ann": ["schedule", "run", "unschedule"]}


@pytest.mark.parametrize(("limit", "scanned"), [(50, 10_000), (2, 3)])
async def test_each_step_has_its_own_diff_and_a_fork_with_its_files(monkeypatch, limit, scanned):
    monkeypatch.setattr(file_steps, "MOST_SCANNED_RECORDS", scanned)
    monkeypatch.setattr(file_steps, "_READ_AT_ONCE_RECORDS", 4)
    server = Server(coder(subagents=[worker()]), store="store.db", token=TOKEN)
    async with client_of(server) as client:

        async def get(thread, route, **query):
            return (await client.get(f"/v1/threads/{thread}/workspace/{route}", params=query)).json()

        async def paths(thread, **query):
            return "".join(x["path"] for x in (await get(thread, "files", changed=True, **query))["items"])

        await client.put("/v1/threads/t/workspace/file", params={"path": "a", "agent": "coder"})
        both, child = [write("b", "1"), write("c", "1")], ["worker", {"task": script(write("d", "1"))}]
        await run(client, script(both, child), thread="t")
        steps = (page := await get("t", "steps", limit=limit))["items"]
        while page["next"]:
            steps += (page := await get("t", "steps", limit=limit, after=page["next"]))["items"]
        found = []
        for step in steps:
            fork = step["fork_at"] and await client.post("/v1/threads/t/fork", json={"at": step["fork_at"]})
            changed = await paths("t", at=step["at"], since=step["since"])
            found.append((step["cause"], step["tool"], changed, fork and await paths(fork.json()["id"])))
    assert found == [
        ("child", None, "d", "abcd"),
        ("call", "write_file", "c", "abc"),
        ("call", "write_file", "b", None),
        ("upload", None, "a", "a"),
    ]
