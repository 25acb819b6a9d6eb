"""`stepwell mcp`: serve an app's agents to an MCP client."""

import io
import os
from contextlib import suppress
from pathlib import Path

from typer import Context

from stepwell.cli import app as apps
from stepwell.cli.invocation import Invocation
from stepwell.cli.loop import Interrupted
from stepwell.cli.options import AppArgument, Store
from stepwell.toolsets.mcp import extra


def mcp(ctx: Context, app: AppArgument, store: Store = None) -> int:
    """Serve each agent as an MCP tool, over standard input and output."""
    extra.require()
    from stepwell.mcp.serving import AgentServer

    cli = Invocation(ctx, store, as_json=False, create=True)
    # Standard input is taken before the app loads, so that no tool or child process can eat a request.
    reading = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    agents = apps.load(cli, app).agents
    writing = cli.terminal.out.file
    if isinstance(writing, io.TextIOWrapper):
        writing.reconfigure(encoding="utf-8", newline="\n")
    # The client chose this folder, and the person who decides is in another.
    location = cli.location
    cli.hints.store = (
        str(location.path.absolute()) if location.path else location.name if location.is_url else None
    )
    cli.hints.app = str(Path(app).absolute()) if Path(app.split(":")[0]).is_file() else app
    with suppress(Interrupted):
        cli.do(
            lambda runtime: AgentServer(runtime, agents, cli.hints.decisions).serve(reading, writing),
            agents,
        )
    return 0
