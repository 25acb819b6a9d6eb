"""`stepwell serve`, with a client that reads each run's events. Only the server's CPU is counted."""

import asyncio
import json
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from benchmarks.harness.processes import cpu_seconds
from benchmarks.subjects.chat.script import Chat, Deliver

_APP, _TOKEN = "benchmarks.subjects.chat.served_agent:agent", "benchmark"
# An answer to HTTP/1.0 is not chunked, so the client needs no parser.
_HEAD = (
    f"POST /v1/runs HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {_TOKEN}\r\n"
    "Accept: text/event-stream\r\nContent-Type: application/json\r\n"
)


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        body = json.dumps({"thread": thread, "input": prompt})
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(f"{_HEAD}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            async for line in reader:
                if line.startswith(b"data: ") and (event := json.loads(line[6:]))["type"] == "text_delta":
                    deliver(event["text"])

    command = [sys.executable, "-m", "stepwell", "serve", _APP, "--port", "0", "--store", path]
    variables = os.environ | {"STEPWELL_TOKEN": _TOKEN, "BENCHMARK_URL": url, "BENCHMARK_MODEL": model}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r":(\d+)/", server.stdout.readline())[0])
            yield Chat(turn, cpu_seconds=lambda: cpu_seconds(server.pid))
        finally:
            server.kill()
