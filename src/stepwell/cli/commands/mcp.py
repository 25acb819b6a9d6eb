"""`stepwell mcp`: serve an app's agents to an MCP client."""

import io
import os
from contextlib import suppress
from pathlib import Path

from typer import Context

from stepwell.cli import app as apps
from stepwell.cli.loop import Interrupted
from stepwell.cli.options import AppArgument, Store
from stepwell.cli.store_location import StoreLocation
from stepwell.toolsets.mcp import extra


def mcp(ctx: Context, app: AppArgument, store: Store = None) -> int:
    """Serve each agent as an MCP tool, over standard input and output."""
    extra.require()
    from stepwell.mcp.serving import AgentServer

    place = StoreLocation(ctx, store, as_json=False, create=True)
    # Before the app loads: neither it nor a tool's child process may eat a request.
    reading = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    agents = apps.load(place, app).agents
    writing = place.terminal.out.file
    if isinstance(writing, io.TextIOWrapper):
        writing.reconfigure(encoding="utf-8", newline="\n")
    # The client chose this folder, and the person who decides is in another.
    place.hints.store = str(place.path.absolute()) if place.path else place.name if place.is_durable else None
    place.hints.app = str(Path(app).absolute()) if Path(app.split(":")[0]).is_file() else app
    with suppress(Interrupted):
        place.do(
            lambda runtime: AgentServer(runtime, agents, place.hints.decisions).serve(reading, writing),
            agents,
        )
    return 0
