import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from stepwell.server import Server
from tests.server import shop
from tests.server.protocols.test_text_as_input import a2a, ag_ui, ai_sdk, api
from tests.server.serving import (
    LOOPBACK,
    SHOP,
    TOKEN,
    Process,
    bearer,
    client_of,
    events,
    ledger,
    release,
    result,
    run,
)
from tests.support.runs import until


def client_at(url, token=TOKEN):
    """It keeps no connection, so that requests spread over workers, and outlive a restart."""
    limits = httpx2.Limits(max_keepalive_connections=0)
    return httpx2.AsyncClient(base_url=url, headers=bearer(token), limits=limits, timeout=30, **LOOPBACK)


async def test_serve_makes_a_token_and_prints_it_as_a_link():
    with Process(token=None) as process:
        token = re.fullmatch(r"Console: http://127\.0\.0\.1:\d+/#token=(\S{32})\n", process.banner)[1]
        async with client_at(process.url, token) as client:
            assert (await run(client, "hello"))["result"]["output"] == "hello"
        taken = [sys.executable, "-m", "stepwell", "serve", f"{SHOP}:agents", "--port", str(process.port)]
        assert "Give another --host or --port" in subprocess.run(taken, capture_output=True, text=True).stderr


async def test_a_killed_server_loses_no_approval_run_or_event(process):
    assert TOKEN not in process.banner
    async with client_at(process.url) as client:
        waiting = await run(client, "refund")
        running = (await client.post("/v1/runs", json={"input": "slowly a b c"})).json()
        async with client.stream("GET", f"/v1/runs/{running['id']}/events") as response:
            async for cursor, event in events(response):
                if event["type"] == "model_requested":
                    last = {"Last-Event-ID": cursor}
                    break
        process.restart()
        release()
        await client.post(
            f"/v1/pending/{waiting['result']['pending'][0]['id']}/decision", json={"type": "approve"}
        )
        assert ((await result(client, waiting["id"]))["output"], ledger()) == (
            "Done: refunded A77",
            ["refund A77 500"],
        )
        async with client.stream("GET", f"/v1/runs/{running['id']}/events", headers=last) as response:
            rest = [event async for _, event in events(response)]
        assert (rest[0]["type"], rest[-1]["output"]) == ("recovered", "slowly a b c")


async def test_sigterm_ends_open_streams_and_leaves_the_run_for_the_next_server(process):
    async with client_at(process.url) as client:
        running = (await client.post("/v1/runs", json={"input": "slowly a b c"})).json()
        async with client.stream("GET", f"/v1/runs/{running['id']}/events") as response:
            async for _, event in events(response):
                if event.get("text") == "slowly":
                    process.child.terminate()
        assert await asyncio.to_thread(process.child.wait, 30) == 0
        release()
        process.restart()
        assert (await result(client, running["id"]))["output"] == "slowly a b c"


async def test_it_mounts_in_a_starlette_app_under_a_prefix(server):
    app = Starlette(routes=[Mount("/a/b", server)], lifespan=server.lifespan)
    async with client_of(app, prefix="/a/b") as client:
        await run(client, "hello", thread="x/y")
        assert (await client.get("/v1/threads/x%2Fy")).json()["title"] == "hello"
        assert (await client.get("/openapi.json")).json()["servers"] == [{"url": "/a/b"}]
        assert [
            (await client.get(path, headers=bearer("no"))).status_code
            for path in ("/", "/healthz", "/v1/agents")
        ] == [200, 200, 401]


async def test_without_its_lifespan_it_says_so(server):
    async with client_of(Starlette(routes=[Mount("/a", server)]), prefix="/a") as client:
        for path in ("/healthz", "/v1/agents"):
            response = await client.get(path)
            assert (response.status_code, "lifespan" in response.json()["detail"]) == (503, True)


async def test_the_worker_has_room_however_many_runs_clients_follow():
    slow = {"json": {"input": "slowly a b"}, "headers": {"Accept": "text/event-stream"}}
    server = Server(shop.agents, store=":memory:", token=TOKEN, concurrency=1)
    async with client_of(server) as client, client.stream("POST", "/v1/runs", **slow) as response:
        async for _, event in events(response):
            if event.get("text") == "slowly":
                assert (await run(client, 'clerk {"task": "hello"}'))["result"]["output"] == "Done: hello"
                release()
    assert event["output"] == "slowly a b"


@pytest.fixture
def workers():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "tests.server.mounted:app",
            "--workers",
            "3",
            "--fd",
            str(listener.fileno()),
        ]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
        }
        child = subprocess.Popen(
            [*command, "--log-level", "warning"],
            env=environment,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/deep/agents"
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


async def test_several_uvicorn_workers_share_the_work_and_pay_once(workers):
    async with client_at(workers, "as-ann") as client:
        served = set()

        async def all_have_answered():
            served.update(
                x.headers["x-worker"]
                for x in await asyncio.gather(*(client.get("/healthz") for _ in range(12)))
            )
            return len(served) > 1

        await until(all_have_answered)
        orders = [f"A{n}" for n in range(6)]
        sent = [run(client, f'refund {{"order": "{x}"}}', {"Idempotency-Key": x}) for x in orders * 3]
        runs = {each["id"]: each["result"]["pending"][0]["id"] for each in await asyncio.gather(*sent)}
        manager = {"json": {"type": "approve"}, "headers": bearer("as-manager")}
        decided = await asyncio.gather(
            *(client.post(f"/v1/pending/{x}/decision", **manager) for x in [*runs.values()] * 3)
        )
        assert {response.status_code for response in decided} == {200}
        for run_id in runs:
            await result(client, run_id)
        assert sorted(ledger()) == [f"refund {order} 500" for order in orders]


async def test_at_sigterm_a_request_that_waits_gets_its_runs_id(process):
    async with client_at(process.url) as client:
        waiting = asyncio.create_task(client.post("/v1/runs", json={"input": "hold", "wait_seconds": 30}))
        await until(ledger)
        process.child.terminate()
        assert ((await waiting).status_code, (await waiting).json()["status"]) == (202, "running")


def test_starlettes_test_client_works(server):
    with TestClient(
        Starlette(routes=[Mount("/a", server)], lifespan=server.lifespan), "http://localhost"
    ) as client:
        answer = client.post("/a/v1/runs", json={"input": "hi", "wait_seconds": 30}, headers=bearer(TOKEN))
    assert answer.json()["result"]["output"] == "hi"


async def test_an_address_may_end_with_a_slash_also_under_a_mount(server):
    app = Starlette(routes=[Mount("/deep/agents", server)], lifespan=server.lifespan)
    async with client_of(app, prefix="/deep/agents") as client:
        for door in (api, ag_ui, ai_sdk, a2a):
            path, body = door("shop", "Hello.", f"{door.__name__}/")
            response = await client.post(f"{path}/", json=body, headers={"a2a-version": "1.0"})
            assert (response.status_code, "Hello." in response.text) == (200, True)
        card = "/.well-known/agent-card.json"
        for path in (f"/a2a/shop/{card}", f"/a2a/shop{card}/", "/healthz/", "/v1/threads/", "/"):
            assert (await client.get(path)).status_code == 200, path
        assert (await client.get("/ai-sdk/shop//ai_sdk%2F/stream")).status_code == 204
        assert (await client.get("/v1/threads/api%2F/")).json()["id"] == "api/"
        assert (await client.get("/v1/threads/", headers=bearer("wrong"))).status_code == 401
