"""1,000 streams open at once on one `stepwell serve` process, on SQLite. It reads memory from /proc.

Each client starts a run of its own and reads its events. A scripted model streams two words a second, for
long enough that the first stream is still open when the last has begun.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepwell import Agent, Message
from stepwell.kernel.format.model import ModelReply, ModelRequest
from stepwell.models.protocol import OnDelta

WORDS = 40
TOKEN = "benchmark"
REQUEST = (
    f"POST /v1/runs HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    'Accept: text/event-stream\r\nContent-Type: application/json\r\nContent-Length: 15\r\n\r\n{"input": "go"}'
).encode()


class Slow:
    name = "scripted"

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        for _ in range(WORDS):
            on_delta("word ")
            await asyncio.sleep(0.5)
        return ModelReply(Message.assistant("word " * WORDS))


agent = Agent(Slow(), name="slow")


class Clients:
    def __init__(self, port: int) -> None:
        self.port, self.open, self.most_open, self.whole = port, 0, 0, 0
        self.waits: list[float] = []

    async def one(self, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        started, events = time.perf_counter(), []
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(REQUEST)
        async for line in reader:
            if line.startswith(b"data: "):
                if not events:
                    self.waits.append(time.perf_counter() - started)
                    self.open += 1
                    self.most_open = max(self.most_open, self.open)
                events.append(json.loads(line[6:]))
        self.open -= bool(events)
        writer.close()
        text = "".join(event["text"] for event in events if event["type"] == "text_delta")
        self.whole += bool(events) and text == events[-1].get("output") == "word " * WORDS


def megabytes(pid: int, field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


async def measure(folder: str, streams: int, per_second: float) -> str:
    command = [
        sys.executable,
        "-m",
        "stepwell",
        "serve",
        f"{__file__}:agent",
        "--port",
        "0",
        "--store",
        f"{folder}/store.db",
    ]
    with subprocess.Popen(
        command, env=os.environ | {"STEPWELL_TOKEN": TOKEN}, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            clients = Clients(int(re.findall(r":(\d+)/", server.stdout.readline())[0]))
            idle = megabytes(server.pid, "VmRSS")
            await asyncio.gather(*(clients.one(number / per_second) for number in range(streams)))
            peak = megabytes(server.pid, "VmHWM")
        finally:
            server.kill()
    cuts = statistics.quantiles(clients.waits, n=100)
    figures = (clients.most_open, streams - clients.whole, cuts[49] * 1e3, cuts[98] * 1e3, idle, peak)
    return " | ".join(f"{figure:,.0f}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    streams = parser.parse_args().streams
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4 * streams + 100, most), most))
    print("| Arrivals | Open at once | Dropped | p50, ms | p99, ms | Idle, MB | Peak, MB |")
    print("|---" * 7 + "|")
    for name, per_second in (("100 a second", 100), ("All at once", float("inf"))):
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {asyncio.run(measure(folder, streams, per_second))} |", flush=True)


if __name__ == "__main__":
    main()
