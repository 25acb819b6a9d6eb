"""`stepwell serve`: the API, the console and a worker in one process."""

import os
import secrets
import socket
import sys
from contextlib import closing, suppress
from typing import Annotated
from urllib.parse import quote

from typer import Context, Option

from stepwell.cli import app as apps
from stepwell.cli.invocation import Invocation
from stepwell.cli.loop import Interrupted
from stepwell.cli.options import AppArgument, Grace, Retention, Store, age_seconds
from stepwell.errors import StepwellError
from stepwell.runtime.edge import SERVICE_GRACE_SECONDS

_BACKLOG = 4096
_OPEN_FILES = 32_768
_SHUTDOWN_SECONDS = 5


def serve(
    ctx: Context,
    app: AppArgument,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8321,
    allowed_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A host name to accept, besides localhost. Repeat it for more."),
    ] = None,
    cors_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A site whose pages may call it.")
    ] = None,
    client_may_set: Annotated[
        list[str] | None,
        Option(metavar="FIELD", help="A request field that clients may set, such as metadata or limits."),
    ] = None,
    concurrency: Annotated[
        int, Option(min=1, metavar="N", help="Threads that the worker runs at once.")
    ] = 32,
    retention: Retention = None,
    grace: Grace = SERVICE_GRACE_SECONDS,
    store: Store = None,
) -> int:
    """Serve the HTTP API and the console, and run a worker."""
    from stepwell.server import Server  # This comes first, since it says if the extra is missing.

    import uvicorn  # isort: skip

    cli = Invocation(ctx, store, as_json=False, create=True)
    given = os.environ.get("STEPWELL_TOKEN")
    token = given or secrets.token_urlsafe(24)
    server = Server(
        apps.load(cli, app, log_times=True).agents,
        store=cli.location.address,
        token=token,
        client_may_set=client_may_set or (),
        allowed_hosts=[host, *(allowed_host or ())],
        cors_origins=cors_origin or (),
        concurrency=concurrency,
        retention=None if retention is None else age_seconds(retention),
    )
    config = uvicorn.Config(
        server,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )

    async def run(listener: socket.socket) -> None:
        async with server.lifespan():
            await server.runtime.require_store_in_service()
            shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}/"
            # A browser sends no server what follows the #. A token that was given is kept out of logs.
            link = f"{url} (the token is STEPWELL_TOKEN)" if given else f"{url}#token={quote(token)}"
            cli.terminal.out.line(f"Console: {link}")
            if not listener.getsockname()[0].startswith(("127.", "::1")):
                cli.terminal.err.line(
                    ("This is plain HTTP, open to the network. Put TLS in front of it.", "yellow")
                )
            with cli.grace(server.runtime, grace):
                await uvicorn.Server(config).serve([listener])

    _allow_more_connections()
    with closing(_listen(host, port)) as listener, suppress(Interrupted):
        cli.loop.run(run(listener))
    return 0


def _allow_more_connections() -> None:
    """A process usually starts with a limit of 1,024 open files, and may raise that itself."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if 0 <= soft < wanted else soft, hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StepwellError(
            f"Cannot listen on {host}:{port}: {error}. Give another --host or --port."
        ) from None
    # asyncio does this only for a socket of its own making. Without it, a small write waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
