import json
import os
import subprocess
import sys
from pathlib import Path

from stepwell import Agent
from stepwell.mcp import MCPServer
from tests.support.agents import Script

ROOT = Path(__file__).parents[3]
NAMES = ["echo", "die", "hang", "change", "fail", "leak", "environment", "flood", "ask"]


def offer(name, schema=None, **hints):
    return {"name": name, "inputSchema": {"type": "object", **(schema or {})}, "annotations": hints}


def raw_server(*tools, cursor=None, flags=(), **options):
    page = json.dumps({"tools": tools, **({"nextCursor": cursor} if cursor is not None else {})})
    return MCPServer(
        sys.executable, ["-I", Path(__file__).with_name("raw_server.py"), page, *flags], **options
    )


async def run(server, *calls, thread=None, **options):
    """One model turn for each call. Returns the result and the scripted model."""
    model = Script(*calls, "done")
    return await Agent(model, tools=[server], **options).run("go", thread=thread), model


def is_alive(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


class Site:
    """The folder of one `server.py`."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.mkdir()
        (folder / "ledger").touch()
        self.offer(*map(offer, NAMES))

    def offer(self, *tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def arguments(self, *words):
        return ["-m", "tests.toolsets.mcp.server", str(self.folder), *words]

    def server(self, kind="stdio", **options):
        """`kind` is a transport and flags, such as "http old"."""
        if kind.startswith("stdio"):
            return MCPServer(sys.executable, self.arguments(*kind.split()), cwd=ROOT, **options)
        self.start(kind)
        return MCPServer(url=f"http://127.0.0.1:{(self.folder / 'port').read_text()}/mcp", **options)

    def start(self, kind):
        command = [sys.executable, *self.arguments(*kind.split())]
        self.processes.append(process := subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
        assert process.stdout.readline().strip() == b"ready"

    def stop(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        self.processes.clear()

    @property
    def ledger(self):
        return (self.folder / "ledger").read_text().splitlines()

    @property
    def process_ids(self):
        return [int(line.split()[1]) for line in self.ledger if line.startswith("started")]
