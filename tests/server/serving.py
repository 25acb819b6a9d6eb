"""Real servers on loopback: one in this process, and one in a process that a test can kill."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import uvicorn

from tests.support.runs import PATIENCE_SECONDS, until

TOKEN = "test-token"
SHOP = Path(__file__).with_name("shop.py")
LOOPBACK = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
"""Options for a client of plain HTTP: it takes no proxy, and loads no certificates, which is slow."""


def ledger():
    return Path("ledger.txt").read_text("utf-8").splitlines() if Path("ledger.txt").exists() else []


def release():
    Path("go").touch()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def client_of(app, token=TOKEN, prefix=""):
    """Serves an ASGI app, with its lifespan, and gives a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1))
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([listener])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        try:
            async with httpx2.AsyncClient(
                base_url=url, headers=bearer(token), timeout=PATIENCE_SECONDS, **LOOPBACK
            ) as client:
                yield client
        finally:
            await server.shutdown([listener])


async def events(response):
    """Each as its id and its data."""
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (
        200,
        "text/event-stream",
    )
    cursor = None
    async for line in response.aiter_lines():
        if line.startswith("id: "):
            cursor = line[4:]
        elif line.startswith("data: "):
            yield cursor, json.loads(line[6:])
            cursor = None


async def run(client, input, headers=None, **fields):
    """Returns the run, once it has ended or waits."""
    response = await client.post(
        "/v1/runs", json={"input": input, "wait_seconds": 30, **fields}, headers=headers
    )
    assert response.status_code == 200, response.text
    return response.json()


async def result(client, run_id, status="completed"):
    async def reached():
        found = (await client.get(f"/v1/runs/{run_id}")).json()["result"]
        return found if found and found["status"] == status else None

    return await until(reached)


class Process:
    """`stepwell serve`, in the working folder. `restart` kills it, and starts another on the same port."""

    def __init__(self, *arguments, app=f"{SHOP}:agents", token=TOKEN):
        self._command = [sys.executable, "-m", "stepwell", "serve", app, "--store", "store.db", *arguments]
        self._environment = os.environ | ({"STEPWELL_TOKEN": token} if token else {})
        self.port = 0

    def start(self):
        command = [*self._command, "--port", str(self.port)]
        self.child = subprocess.Popen(command, env=self._environment, stdout=subprocess.PIPE, text=True)
        self.banner = self.child.stdout.readline()
        self.url, port = re.search(r"(http://[\d.]+:(\d+))/", self.banner).groups()
        self.port = int(port)
        return self

    def kill(self):
        self.child.kill()
        self.child.communicate()

    def restart(self):
        self.kill()
        self.start()

    __enter__ = start

    def __exit__(self, *error):
        self.kill()
