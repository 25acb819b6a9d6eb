"""What every request passes before any route sees it: its host, its origin, its principal and its size."""

import asyncio
import ipaddress
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell.kernel.format.values import Json, digest, is_too_deep, storable
from stepwell.server import problems
from stepwell.server.caller import SLASH, Caller
from stepwell.server.limits import (
    MAX_A2A_BODY_VALUES,
    MAX_BODY_BYTES,
    MAX_BODY_SECONDS,
    MAX_BODY_VALUES,
    MAX_NESTING,
    has_more_values,
)
from stepwell.server.problems import Problem
from stepwell.server.state import ServerState

HAS_LONE_SURROGATE = "stepwell.has_lone_surrogate"
"""The gate sets this key of the scope for each request that may have a body."""
_UPLOAD = re.compile(r"/v1/threads/[^/]+/workspace/file")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Gate:
    def __init__(
        self, app: ASGIApp, state: ServerState, hosts: Sequence[str], origins: Sequence[str]
    ) -> None:
        self._app, self._state, self._origins = app, state, origins
        self._hosts = ["localhost", *(host.lower() for host in hosts)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        has_begun, scope = False, dict(scope)

        async def guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, given = True, message.get("headers", ())
                names = {name for name, _ in given}
                message["headers"] = [*given, *(header for header in _HEADERS if header[0] not in names)]
                # This header lets the console see when its user has changed.
                if caller := scope.get("stepwell.caller"):
                    message["headers"].append((b"stepwell-viewer", digest([caller.owner]).encode()))
            await send(message)

        try:
            await self._app(*await self._admit(scope, receive), guarded)
        except ClientDisconnect:
            pass
        except Exception as error:
            if has_begun:
                raise
            await problems.of(error).response()(scope, receive, guarded)
        finally:  # No route can do this, since a stream whose client has gone is never started.
            if caller := scope.get("stepwell.caller"):
                caller.leave()

    async def _admit(self, scope: Scope, receive: Receive) -> tuple[Scope, Receive]:
        _keep_slashes_in_ids(scope)
        path, request = _drop_spare_slashes(scope), Request(scope)
        if path == "/healthz":
            return scope, receive
        self._check_source(request)
        # The console's files hold no data, and a browser cannot send a token when it opens a link.
        if path in ("", "/") or path.startswith("/console/"):
            return scope, receive
        self._state.require_open()
        scope["stepwell.caller"] = Caller(self._state, await self._state.access.principal(request), receive)
        # An upload is not JSON. Its route reads it, and only once the principal is known to have the right.
        if request.method in ("GET", "HEAD") or _UPLOAD.fullmatch(path):
            return scope, receive
        most_values = MAX_A2A_BODY_VALUES if path.startswith("/a2a/") else MAX_BODY_VALUES
        body = await read_body(Request(scope, receive))
        value = _parsed(request, body, most_values) if body else None
        # A lone surrogate is not refused here: a message may hold one, and protocols refuse differently.
        scope[HAS_LONE_SURROGATE] = storable(value) is not value
        waiting: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return scope, replay

    def _check_source(self, request: Request) -> None:
        """An address needs no listing: a page that rebinds a name to this machine sends that name."""
        host, origin, name = request.headers.get("host", "").lower(), request.headers.get("origin"), ""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
        if not (_is_address(name) or any(fnmatchcase(name, pattern) for pattern in self._hosts)):
            raise Problem(421, f"This server does not answer to {name!r:.100}. Add it to `allowed_hosts`.")
        if origin is not None and origin.lower().partition("://")[2] != host and origin not in self._origins:
            raise Problem(
                403, f"A page at {origin!r:.100} may not call this server. Add it to `cors_origins`."
            )


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _keep_slashes_in_ids(scope: Scope) -> None:
    """A server decodes %2F before routing, so a thread with a slash in its id could not be named."""
    raw = (scope.get("raw_path") or b"").decode("latin-1")
    if "%2f" in raw.lower() and unquote(raw) == scope["path"]:
        scope["path"] = "/".join(unquote(part).replace("/", SLASH) for part in raw.split("/"))


def _drop_spare_slashes(scope: Scope) -> str:
    """Returns the path below the mount. A redirect would not do, since many clients follow none for a POST.

    A protocol's client adds to the agent's URL, so a slash at the end of that turns up in the middle too.
    """
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    mount = scope["path"].removesuffix(path)
    if path.startswith(("/a2a/", "/ai-sdk/")):
        path = path.replace("//", "/")
    if path != "/" and not path.startswith("/console/"):
        path = path.removesuffix("/")
    scope["path"] = mount + path
    return path


async def read_body(request: Request) -> bytes:
    too_large = Problem(413, f"A body may have {MAX_BODY_BYTES:,} bytes. Send less.", {"Connection": "close"})
    declared, body = request.headers.get("content-length", ""), bytearray()
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > MAX_BODY_BYTES):
        raise too_large
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise Problem(408, f"The body did not arrive in {MAX_BODY_SECONDS} seconds. Send it again.") from None
    return bytes(body)


def _parsed(request: Request, body: bytes, most_values: int) -> Json:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json" and not kind.endswith("+json"):
        raise Problem(415, "A body must be JSON. Send `Content-Type: application/json`.")
    if has_more_values(body, most_values):
        raise Problem(413, f"A body may have {most_values:,} JSON values. Send fewer.")
    try:
        value = json.loads(body.decode("utf-8-sig"), parse_float=_finite, parse_constant=_finite)
        is_deep = is_too_deep(value, MAX_NESTING)
    except RecursionError:
        is_deep = True
    except ValueError as error:
        raise Problem(400, f"The body is not JSON: {error!s:.200}") from None
    if is_deep:
        raise Problem(413, f"A body may be nested {MAX_NESTING} deep. Flatten it.")
    return value


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written} is not a finite number")
    return number
