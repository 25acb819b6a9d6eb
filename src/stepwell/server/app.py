"""`Server`: a runtime, a worker and the routes, as one ASGI app."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell.api.agent import AgentSpec
from stepwell.errors import StepwellError, UsageError
from stepwell.kernel.format.validation import check_value
from stepwell.runtime.edge import SERVICE_GRACE_SECONDS, EdgeRuntime
from stepwell.runtime.location import Location
from stepwell.runtime.maintenance.retention import Retention, seconds_of
from stepwell.server import api, metrics, problems, protocols
from stepwell.server.access import Access, Authenticate, Authorize
from stepwell.server.api.schemas import Health
from stepwell.server.caller import stored_id
from stepwell.server.gate import Gate
from stepwell.server.problems import Problem
from stepwell.server.state import ServerState
from stepwell.server.submission import GUARDED_FIELDS
from stepwell.version import __version__

_HANDLED = (HTTPException, RequestValidationError, StepwellError, Exception)
_CONSOLE = Path(__file__).with_name("console")


class Server:
    """An ASGI app that serves agents over HTTP, with the console and a worker.

    Run it with any ASGI server, or mount it and give its `lifespan` to the app around it.

    Args:
        token: Whoever sends it may do anything. By default STEPWELL_TOKEN.
        authenticate: From a request to a `Principal`, or just its id, or None to refuse it.
        authorize: `(principal, right, thread)` gives True, False, or None for the default.
            It may take the pending item too.
        client_may_set: Fields of a request that are otherwise the host's alone, such as `metadata`.
        allowed_hosts: Names that it answers to, beside `localhost` and addresses. `*` is a wildcard.
        cors_origins: Other sites whose pages may call it.
        concurrency: How many threads its worker runs at once, beside those that a client is following.
        retention: Its worker deletes the finished threads that have not changed for this long.
        grace_seconds: When it stops, running tools with effects have this long to finish.
    """

    def __init__(
        self,
        agents: AgentSpec[Any] | Iterable[AgentSpec[Any]],
        *,
        store: Location = None,
        token: str | None = None,
        authenticate: Authenticate | None = None,
        authorize: Authorize | None = None,
        client_may_set: Collection[str] = (),
        allowed_hosts: Sequence[str] = (),
        cors_origins: Sequence[str] = (),
        concurrency: int = 32,
        retention: Retention = None,
        grace_seconds: float = SERVICE_GRACE_SECONDS,
    ) -> None:
        given = list(agents) if isinstance(agents, Iterable) else [agents]
        if type(grace_seconds) not in (int, float) or not 0 <= grace_seconds < math.inf:
            raise UsageError(f"grace_seconds={grace_seconds!r} is not a time. Give 0 or more seconds.")
        self.runtime = EdgeRuntime(given, store=store, grace_seconds=grace_seconds)
        """The host's own routes can use this while the server is running."""
        _check(given, client_may_set, allowed_hosts, cors_origins, concurrency)
        access = Access(token or os.environ.get("STEPWELL_TOKEN") or None, authenticate, authorize)
        self._state = ServerState(
            self.runtime, {agent.name: agent for agent in given}, access, client_may_set
        )
        self._concurrency, self._metrics = concurrency, self.runtime.metrics_page()
        self._retention = seconds_of(retention)
        self._worker: asyncio.Task[None] | None = None
        self._app: ASGIApp = Gate(self._routes(), self._state, allowed_hosts, cors_origins)
        if cors_origins:
            self._app = CORSMiddleware(
                self._app,
                cors_origins,
                problems.METHODS,
                ["*"],
                allow_credentials=True,
                expose_headers=["Retry-After", "Location"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def thread_id(self, owner: str, chosen: str) -> str:
        """The id in the store of the thread that this owner named `chosen`, unless that name was redacted."""
        return stored_id(owner, chosen)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Open the store and run the worker. If you mount the server, use this as your app's lifespan."""
        async with self._metrics.counting(), self.runtime:
            await self.runtime.prepare_store()  # A store that cannot be made or upgraded stops the start.
            work = self.runtime.work(concurrency=self._concurrency, retention=self._retention)
            worker = self._worker = asyncio.create_task(work)
            self._state.is_open = True
            try:
                yield
            finally:
                self._state.is_open = False
                worker.cancel()
                with suppress(asyncio.CancelledError):
                    await worker

    def _routes(self) -> FastAPI:
        app = FastAPI(
            title="Stepwell",
            version=__version__,
            lifespan=self.lifespan,
            docs_url=None,  # Their pages load scripts from other hosts.
            redoc_url=None,
            redirect_slashes=False,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers=dict.fromkeys(_HANDLED, problems.handle),
        )
        app.get("/healthz", operation_id="health", responses=api.problem_responses(503))(self._health)
        api.add_to(app)
        metrics.add_to(app, self._metrics)
        protocols.add_to(app)
        app.add_route("/", lambda request: FileResponse(_CONSOLE / "index.html"), include_in_schema=False)
        app.mount("/console", StaticFiles(directory=_CONSOLE))
        return app

    async def _health(self) -> Health:
        """Whether the worker runs and the store answers. It needs no token."""
        self._state.require_open()
        if self._worker is None or self._worker.done():
            raise Problem(503, "The worker has stopped. Restart the server.")
        await self.runtime.ping_store()
        return Health(status="ok")


def _check(
    agents: list[AgentSpec[Any]],
    may_set: Collection[str],
    hosts: Sequence[str],
    origins: Sequence[str],
    concurrency: int,
) -> None:
    if not all(agent.name and "/" not in agent.name for agent in agents):
        raise UsageError("A server finds agents by name, in paths too. Give each a `name` with no slash.")
    for label, names in (("client_may_set", may_set), ("allowed_hosts", hosts), ("cors_origins", origins)):
        check_value(label, names, list[str])
    if unknown := sorted(set(may_set) - set(GUARDED_FIELDS)):
        raise UsageError(
            f"`client_may_set` has no field {unknown[0]!r}. It takes: {', '.join(GUARDED_FIELDS)}."
        )
    if bad := [x for x in origins if x.count("/") != 2 or "://" not in x or "*" in x]:
        raise UsageError(f"{bad[0]!r} is not an origin. Give each in full, as in 'https://app.example.com'.")
    if type(concurrency) is not int or concurrency < 1:
        raise UsageError(f"concurrency={concurrency!r} is not a positive whole number. Give one, or omit it.")
