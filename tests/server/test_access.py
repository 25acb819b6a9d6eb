import pytest
from starlette.exceptions import HTTPException

from stepwell import Agent, Limits, Milestone, RunRequest, StreamRule, Workflow, tool
from stepwell.errors import UsageError
from stepwell.server import Principal, Server
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.server import shop
from tests.server.serving import TOKEN, bearer, client_of, ledger, result, run

ANN, BOB, MANAGER = bearer("as-ann"), bearer("as-bob"), bearer("as-manager")
BODIES = {"decision": {"type": "deny"}, "signals": {"event": "paid"}}
QUERIES = {"request": {"at": "1-1"}, "file": {"path": "a.txt"}}


async def routes(client):
    paths = (await client.get("/openapi.json")).json()["paths"]
    return [
        (method.upper(), path) for path, methods in paths.items() for method in methods if path != "/healthz"
    ]


async def test_every_route_but_health_and_the_consoles_files_needs_a_token(client):
    others = [
        ("GET", "/openapi.json"),
        ("POST", "/a2a/shop"),
        ("GET", "/a2a/shop/.well-known/agent-card.json"),
    ]
    for method, path in [*await routes(client), *others, ("GET", "/console%2F../v1/threads")]:
        for wrong in ("", "Bearer wrong", f"Basic {TOKEN}", "Bearer é".encode()):
            response = await client.request(method, path, headers={"Authorization": wrong})
            assert response.status_code == 401, (method, path)
    del client.headers["Authorization"]
    assert [(await client.get(path)).status_code for path in ("/healthz", "/")] == [200, 200]
    assert "default-src 'none'" in (await client.get("/")).headers["content-security-policy"]


async def test_nothing_of_anothers_thread_can_be_read_changed_or_found(client):
    waiting = await run(client, "refund", ANN, thread="t")
    ids = {"thread": waiting["thread"], "run": waiting["id"], "item": waiting["result"]["pending"][0]["id"]}
    for method, path in await routes(client):
        if path.startswith("/v1") and any(f"{{{name}}}" in path for name in ids):
            body = BODIES.get(path.rpartition("/")[2])
            query = QUERIES.get(path.rpartition("/")[2])
            response = await client.request(
                method, path.format(**ids, ref="file-0"), json=body, params=query, headers=BOB
            )
            assert response.status_code == 404, (method, path)
    for kind in ("threads", "runs", "pending"):
        assert (await client.get(f"/v1/{kind}", params={"owner": "ann"}, headers=BOB)).json()["items"] == []
        assert len((await client.get(f"/v1/{kind}", headers=ANN)).json()["items"]) == 1
    assert (
        await client.post("/v1/runs", json={"continue_run_id": ids["run"]}, headers=BOB)
    ).status_code == 404
    assert (await run(client, "hi", BOB, thread=ids["thread"]))["thread"] != ids["thread"]
    assert (await client.get("/v1/threads/t", headers=ANN)).json()["pending"] == 1


async def test_ids_and_keys_that_clients_choose_are_their_own(client):
    ann, bob = [await run(client, "hi", who | {"Idempotency-Key": "k"}, thread="t") for who in (ANN, BOB)]
    assert (ann["id"] != bob["id"], ann["thread"] != bob["thread"]) == (True, True)
    for name in ("t", ann["thread"]):
        assert (await run(client, "again", ANN, thread=name))["thread"] == ann["thread"]


@pytest.mark.parametrize(
    ("message", "decision"), [("refund", {"type": "approve"}), ("charge", {"type": "retry"})]
)
async def test_a_manager_and_not_the_customer_approves(client, message, decision):
    await run(client, message, ANN)
    (item,) = (await client.get("/v1/pending", headers=ANN)).json()["items"]
    path, before = f"/v1/pending/{item['id']}/decision", ledger()
    refused = await client.post(path, json=decision, headers=ANN)
    assert (item["decisions"], refused.status_code, ledger()) == ([], 403, before)
    assert [x["owner"] for x in (await client.get("/v1/pending", headers=MANAGER)).json()["items"]] == ["ann"]
    assert (await client.post(path, json=decision | {"by": "x"}, headers=MANAGER)).status_code == 422
    assert (await client.post(path, json=decision, headers=MANAGER)).json()["closed"]["decision"][
        "by"
    ] == "manager"


async def test_the_owner_answers_questions_but_has_only_some_rights(client):
    waiting = await run(client, "ship", ANN, thread="t")
    item = waiting["result"]["pending"][0]["id"]
    await client.post(f"/v1/pending/{item}/decision", json={"type": "answer", "value": "Oslo"}, headers=ANN)
    assert (await result(client, waiting["id"]))["output"] == "Done: shipped to Oslo"
    assert (await client.get("/v1/threads/t", headers=ANN)).json()["rights"] == [
        "read",
        "run",
        "answer",
        "cancel",
        "fork",
        "rewind",
        "revoke",
    ]
    assert (
        await client.post("/v1/threads/t/signals", json={"event": "paid"}, headers=ANN)
    ).status_code == 403
    theirs = {"input": "hi", "thread": waiting["thread"]}
    assert (await client.post("/v1/runs", json=theirs, headers=MANAGER)).status_code == 403


async def test_the_owner_is_shown_no_instructions_metadata_or_traceback(client):
    done = await run(client, "crash", ANN, thread="t")
    secrets = ("secret instructions", "Traceback", '"user":"ann"')
    for path in ("records", "events", "export", "messages"):
        text = (await client.get(f"/v1/threads/t/{path}", headers=ANN)).text
        assert not any(secret in text for secret in secrets), path
    whole = (await client.get(f"/v1/threads/{done['thread']}/records")).text
    assert all(secret in whole for secret in secrets)


async def test_a_paused_reply_and_a_providers_error_are_kept_from_the_owner():
    paused = Agent(
        ScriptedModel(["The code is 1234."]), name="paused", stream_rules=[StreamRule("1234", "pause")]
    )
    broken = Agent(FunctionModel(lambda request: {}["http://10.0.0.7"]), name="broken")
    async with client_of(
        Server([paused, broken], store=":memory:", authenticate=shop.authenticate), "as-ann"
    ) as client:
        for agent, secret in (("paused", "1234"), ("broken", "10.0.0.7")):
            said = str(await run(client, "hi", agent=agent, thread=agent))
            for path in (f"/v1/threads/{agent}", f"/v1/threads/{agent}/events", "/v1/pending"):
                said += (await client.get(path)).text
            assert secret not in said


@pytest.mark.parametrize(
    "field",
    [
        {"metadata": {"user": "bob"}},
        {"overrides": {"model": "openai:x"}},
        {"limits": {"steps": 9}},
        {"origin": "internal"},
        {"run_mode": "resume"},
        {"parent_thread_id": "p"},
        {"parent_run_id": "r"},
    ],
    ids=str,
)
async def test_a_client_cannot_set_what_is_the_hosts(client, field):
    for who in (ANN, None):
        assert (await client.post("/v1/runs", json={"input": "hi", **field}, headers=who)).status_code == 403


async def test_the_host_can_allow_fields_and_its_own_metadata_wins():
    allowed = ["metadata", "limits", "parent_thread_id"]
    server = Server(
        shop.agents, store=":memory:", token=TOKEN, authenticate=shop.authenticate, client_may_set=allowed
    )
    async with client_of(server) as client:
        mine = await run(client, "whoami", ANN, metadata={"user": "bob", "page": 1})
        told = '{"owner":"ann","metadata":{"user":"ann","page":1},"adapter":"http","origin":"user"}'
        assert told in mine["result"]["output"]
        assert told in (await run(client, "whoami", thread=mine["thread"]))["result"]["output"]
        assert (await run(client, "whoami", ANN, limits={"steps": 1}))["reason"] == "step_limit"
        for bad, status in (
            ({"limits": {"steps": 0}}, 422),
            ({"limits": {"x": 1}}, 422),
            ({"parent_thread_id": mine["thread"]}, 404),
        ):
            assert (
                await client.post("/v1/runs", json={"input": "hi", **bad}, headers=BOB)
            ).status_code == status


async def test_authorize_can_hide_rows_and_keep_an_agent_from_a_user():
    async def authorize(principal, action, thread):
        if principal.id == "lead":
            return action == "list" or thread.owner == "ann"
        return False if thread and thread.agent == "batch" else None

    async with client_of(
        Server(shop.agents, store=":memory:", authenticate=shop.authenticate, authorize=authorize), "as-lead"
    ) as client:
        for who in (ANN, BOB, BOB, BOB, ANN):
            await run(client, "hi", who)
        first = (await client.get("/v1/threads?limit=1")).json()
        second = (await client.get("/v1/threads", params={"limit": 1, "after": first["next"]})).json()
        assert [x["owner"] for x in first["items"] + second["items"]] == ["ann", "ann"]
        assert (
            await client.post("/v1/runs", json={"agent": "batch", "input": []}, headers=ANN)
        ).status_code == 403


@pytest.mark.parametrize(
    ("authenticate", "status"),
    [
        (lambda request: 1 / 0, 500),
        (lambda request: True, 500),
        (lambda request: False, 401),
        (lambda request: Principal("token"), 404),
    ],
)
async def test_a_broken_or_odd_authenticate_lets_nobody_in(authenticate, status):
    async with client_of(
        Server(shop.agents, store=":memory:", token=TOKEN, authenticate=authenticate)
    ) as client:
        await run(client, "hi", thread="t")
        response = await client.get("/v1/threads/t", headers=ANN)
        assert (response.status_code, "division" in response.text) == (status, False)


async def test_authenticate_may_raise_an_http_error():
    def authenticate(request):
        raise HTTPException(402, "Pay first.")

    async with client_of(Server(shop.agents, store=":memory:", authenticate=authenticate)) as client:
        assert (await client.get("/v1/agents")).json()["detail"] == "Pay first."


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.test"}, 421),
        ({"Host": "localhost.rebound.test"}, 421),
        ({"Host": "["}, 421),
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
    ids=str,
)
async def test_host_and_origin_are_checked_and_cors_is_off(client, headers, status):
    response = await client.get("/v1/agents", headers=headers)
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (status, None)


async def test_a_form_cannot_post(client):
    response = await client.post(
        "/v1/runs", content=b'{"input": "hi"}', headers={"Content-Type": "text/plain"}
    )
    assert response.status_code == 415


async def test_hosts_and_origins_can_be_allowed():
    origin = "https://app.example.test"
    async with client_of(
        Server(
            shop.agents,
            store=":memory:",
            token=TOKEN,
            allowed_hosts=["*.example.test"],
            cors_origins=[origin],
        )
    ) as client:
        headers = {"Host": "api.example.test", "Origin": origin}
        asked = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
            "Authorization": "",
        }
        for response in (
            await client.options("/v1/runs", headers=headers | asked),
            await client.get("/v1/agents", headers=headers),
        ):
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, origin)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"token": None}, "needs a `token`"),
        ({"token": "a b"}, "printable ASCII"),
        ({"authorize": shop.authorize}, "needs `authenticate`"),
        ({"cors_origins": ["*"]}, "not an origin"),
        ({"allowed_hosts": "example.test"}, "`allowed_hosts` must be"),
        ({"client_may_set": ["owner"]}, "no field 'owner'"),
        ({"agents": Agent()}, "Give each a `name`"),
    ],
)
def test_a_server_that_would_be_open_or_useless_is_refused(options, error):
    with pytest.raises(UsageError, match=error):
        Server(**{"agents": shop.agents, "token": TOKEN} | options)


async def test_no_fault_or_notice_reaches_the_owner_through_a_child_a_node_or_a_fork():
    broken = Agent(FunctionModel(lambda request: {}["secret"]), name="broken")
    boss = Agent(ScriptedModel([call("broken", task="x"), "Sorry."]), name="boss", subagents=[broken])
    phase = Milestone("m", "A secret.", lambda ctx, answer: {}["secret"], attempts=1)
    flow = Workflow("flow")
    flow.agent(broken, "x")
    agents = [boss, flow, Agent(ScriptedModel(["Done."]), name="checked", milestones=[phase])]
    async with client_of(
        Server(agents, store=":memory:", authenticate=shop.authenticate), "as-ann"
    ) as client:
        for name in ("boss", "flow", "checked"):
            said = str(await run(client, "hi", agent=name, thread=name))
            said += (await client.post(f"/v1/threads/{name}/fork", json={"thread": f"{name}2"})).text
            for path in (f"{name}/events?children=true", f"{name}/nodes", f"{name}2/records"):
                said += (await client.get(f"/v1/threads/{path}")).raise_for_status().text
            assert "secret" not in said, name


async def test_the_owner_puts_no_words_into_a_run_of_the_hosts_or_into_a_child(client, server):
    hosts = {"owner": "ann", "metadata": {"role": "admin"}, "origin": "internal"}
    waiting = await server.runtime.run(RunRequest("t", 'clerk {"task": "refund"}', **hosts))
    steering = [
        await run(client, "whoami", ANN, thread="t", on_busy="steer"),
        await run(client, "whoami", ANN, continue_run_id=waiting.run_id),
    ]
    child = {"thread": waiting.pending[0].thread, "frontend_tools": [{"name": "x"}]}
    assert (await client.post("/v1/runs", json=child, headers=ANN)).status_code == 422
    await client.post(f"/v1/pending/{waiting.pending[0].id}/decision", json={"type": "deny"})
    for each in steering:
        assert '"metadata":{"user":"ann"}' in (await result(client, each["id"]))["output"]
    failed = await server.runtime.run(RunRequest("t", "whoami", limits=Limits(steps=1), **hosts))
    assert (
        await client.post("/v1/runs", json={"continue_run_id": failed.run_id, "input": "whoami"}, headers=ANN)
    ).status_code == 403


async def test_a_client_steers_its_own_run(client):
    first = await run(client, "ship", ANN, thread="t")
    assert (await run(client, "Soon, please.", ANN, thread="t", on_busy="steer"))["joined"] == first["id"]


async def test_a_cursor_tells_nothing_of_anothers_things(client):
    theirs, ours = await run(client, "refund", BOB, thread="t"), await run(client, "hi", ANN, thread="t")
    cursors = {
        "threads": theirs["thread"],
        "runs": theirs["id"],
        "pending": theirs["result"]["pending"][0]["id"],
    }
    for kind, after in cursors.items():
        query = {"parent" if kind == "threads" else "thread": ours["thread"], "after": after}
        assert (await client.get(f"/v1/{kind}", params=query, headers=ANN)).status_code == 404


async def test_authorize_sees_the_item_as_it_would_run_and_editing_is_a_right_of_its_own():
    def authorize(principal, right, thread, item):
        if right == "approve":
            return item is None or item.arguments.get("amount", 0) <= 500
        return right == "read" or principal.id == "senior" or None

    @tool(requires_approval=True)
    def pay(amount: int = 900):
        return amount

    agent = Agent(ScriptedModel([call("pay", amount=9), "Paid."]), name="shop", tools=[pay])
    server = Server(agent, store=":memory:", authenticate=shop.authenticate, authorize=authorize)
    async with client_of(server, "as-ann") as client:
        (item,) = (await run(client, "pay", thread="t"))["result"]["pending"]
        assert [x.id for x in await server.runtime.pending(server.thread_id("ann", "t"))] == [item["id"]]

        async def edit(who, **arguments):
            path, body = f"/v1/pending/{item['id']}", {"type": "approve", "arguments": arguments}
            may_edit = (await client.get(path, headers=bearer(who))).json()["may_edit"]
            return may_edit, (
                await client.post(f"{path}/decision", json=body, headers=bearer(who))
            ).status_code

        assert await edit("as-junior", amount=10) == (False, 403)
        assert await edit("as-senior", amount=9000) == (True, 403)
        assert await edit("as-senior") == (True, 200)  # Its default is over the limit, so it is asked again.
        item = (await server.runtime.result(item["run_id"])).pending[0].to_dict()
        assert item["arguments"] == {"amount": 900}
        assert await edit("as-senior", amount=10) == (False, 200)
        assert (await server.runtime.result(item["run_id"])).output == "Paid."


async def test_a_fault_in_authenticate_is_not_blamed_on_the_client():
    def authenticate(request):
        return Principal(7) if request.headers["authorization"] == "Bearer seven" else None

    async with client_of(Server(shop.agents, store=":memory:", authenticate=authenticate), "x") as client:
        assert (await client.get("/v1/threads")).json()["detail"] == "Sign in first."
        assert (await client.get("/v1/threads", headers=bearer("seven"))).status_code == 500
