"""`stepwell mcp`: serve an app's agents to an MCP client, or log in to a server that they use."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from stepwell.api.team import roster
from stepwell.cli import app as apps
from stepwell.cli.agent_file.servers import FileServer
from stepwell.cli.invocation import Invocation
from stepwell.cli.loop import Interrupted
from stepwell.cli.options import AppArgument, Store
from stepwell.errors import UsageError
from stepwell.kernel.format.pending import Pending
from stepwell.mcp import MCPServer
from stepwell.toolsets.mcp import extra

Where = Annotated[
    str,
    Argument(metavar="URL|APP", help="The server's address, or an app or agent file that has the server."),
]
ServerName = Annotated[
    str | None,
    Argument(metavar="SERVER", help="The server's name, if the app has several that take a login."),
]
Scopes = Annotated[
    list[str] | None, Option("--scope", metavar="SCOPE", help="Ask for this too. It may be repeated.")
]
NoBrowser = Annotated[bool, Option("--no-browser", help="Print the address to open, and open nothing.")]
_LOGGED_OUT = {
    "revoked": "Logged out of {}.",
    "deleted": "Deleted the login to {}. The server did not confirm that it has revoked the tokens.",
    "absent": "There is no login to {}.",
}


class Command(TyperCommand):
    """Takes `login` or `logout` in the place of APP. A group of commands could not take an APP as well."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.epilog = "For a server that needs OAuth, see `stepwell mcp login --help`, and `logout`."

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        if not args or args[0] not in VERBS:
            return super().make_context(info_name, args, parent, **extra)
        return verb_command(args[0]).make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)


def verb_command(name: str) -> Any:
    command = Typer(add_completion=False, rich_markup_mode=None)
    command.command()(VERBS[name])
    return get_command(command)


def login(
    ctx: Context, where: Where, name: ServerName = None, scope: Scopes = None, no_browser: NoBrowser = False
) -> int:
    """Log in to an MCP server with a browser. Every run of this user then uses that login."""
    cli = Invocation(ctx, None, as_json=False, create=True)
    server = _server(cli, where, name)

    async def show(url: str) -> None:
        cli.terminal.err.line(f"Open this address to log in: {url}")

    granted = cli.loop.run(server.login(scope or (), open_url=show if no_browser else None))
    cli.terminal.out.line(f"Logged in to {server.name}{', for: ' if granted else ''}{' '.join(granted)}.")
    return 0


def logout(ctx: Context, where: Where, name: ServerName = None) -> int:
    """Delete the login to an MCP server, and ask the server to revoke its tokens."""
    cli = Invocation(ctx, None, as_json=False, create=True)
    server = _server(cli, where, name)
    cli.terminal.out.line(_LOGGED_OUT[cli.loop.run(server.logout())].format(server.name))
    return 0


VERBS: dict[str, Callable[..., int]] = {"login": login, "logout": logout}


def _server(cli: Invocation, where: str, name: str | None) -> MCPServer:
    if "://" in where:
        return MCPServer(url=where, name=name)
    toolsets = (
        toolset.server if isinstance(toolset, FileServer) else toolset
        for agent in roster(apps.load(cli, where).agents).values()
        for attached in agent.capabilities
        for toolset in (attached.capability, *attached.toolsets)
    )
    servers = {x._target: x for x in toolsets if isinstance(x, MCPServer)}.values()
    with_login = [x for x in servers if not x._why_no_login]
    found = with_login if name is None else [x for x in servers if x.name == name]
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(x.name for x in found)
        raise UsageError(f"{where} has several such servers: {names}. Name one, by a `name` of its own.")
    missing = "that takes a login" if name is None else f"named {name!r}"
    others = f" These take a login: {', '.join(x.name for x in with_login)}." if with_login else ""
    raise UsageError(
        f"{where} has no MCP server {missing}.{others} For one that a `tools` function makes, give its URL, "
        "or call `await server.login()`."
    )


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

    def tell_person(item: Pending) -> None:
        for line in (f"{item.id} waits for you. Decide it with one of:", *cli.hints.decisions(item)):
            cli.terminal.err.line(line)

    with suppress(Interrupted):
        cli.do(lambda runtime: AgentServer(runtime, agents, tell_person).serve(reading, writing), agents)
    return 0
