"""The HTTP client under the SDK. It keeps credentials to one origin, and bounds what it reads."""

import asyncio
import re
import ssl
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any

import httpx2

from stepwell.credentials import HIDDEN
from stepwell.errors import StepwellError, UsageError

MAX_RESPONSE_BYTES = 70_000_000
"""This leaves room for the largest `File`, in base64."""
CONNECT_SECONDS = 15
RESPONSE_SECONDS = 120
_SHORTEST_SECRET = 8
"""A shorter value could be an ordinary word of an answer."""
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password|signature|credential|session", re.I)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class RemoteError(StepwellError):
    """A request failed. Unless this is one of the subclasses, the remote agent may have acted on it."""


class Unreached(RemoteError):
    """The request had no effect, and may succeed later."""


class Refused(RemoteError):
    """The request had no effect, and would be refused again."""


def origin(url: str | httpx2.URL) -> tuple[str, str, int | None] | None:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        return None
    return parsed.scheme, parsed.host, parsed.port


def check_url(url: object) -> None:
    """No error quotes the address, since it may hold a password."""
    if not (isinstance(url, str) and (found := origin(url)) and found[0] in ("http", "https") and found[1]):
        raise UsageError("A remote agent's `url` must be an http or https address.")
    if (parsed := httpx2.URL(url)).userinfo or parsed.query or parsed.fragment:
        raise UsageError("A remote agent's `url` takes no user, query or fragment. Put a key in `headers`.")


def checked_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise UsageError("`headers` must be a dict, or a function of the context that returns one.")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError("A name in `headers` is not valid. Write them as {'Authorization': ...}.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise UsageError(f"The header {name} must be printable ASCII, with no space at either end.")
    return dict(headers)


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them is slow, and every step of a task makes a client."""
    return httpx2.create_ssl_context()


class GuardedClient(httpx2.AsyncClient):
    """Every request of the SDK passes through `send`, which follows no redirect."""

    def __init__(self, url: str, make_headers: Callable[[], Awaitable[dict[str, str]]]) -> None:
        super().__init__(verify=_certificates(), timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS))
        self._origin, self._make_headers = origin(url), make_headers

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if origin(request.url) != self._origin:
            raise Refused("A request to another origin was not sent.")
        headers = await self._make_headers()
        # A compressed body could grow far beyond the limit within one chunk.
        request.headers.update({**headers, "Accept-Encoding": "identity"})
        try:
            async with asyncio.timeout(RESPONSE_SECONDS):
                response = await super().send(request, stream=True, follow_redirects=False)
                body = await _read(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Unreached(f"It could not be reached: {error!r}") from None
        except (httpx2.RequestError, TimeoutError) as error:
            # The error's own text may quote what the server sent, which may quote a header.
            raise RemoteError(f"Its reply did not arrive whole ({type(error).__name__}).") from None
        for secret in _secrets(headers):
            body = body.replace(secret.encode(), HIDDEN.encode())
        return httpx2.Response(response.status_code, content=body, request=request)


async def _read(response: httpx2.Response) -> bytes:
    body = bytearray()
    try:
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES:
                raise RemoteError(f"Its reply has more than {MAX_RESPONSE_BYTES:,} bytes.")
    finally:
        await response.aclose()
    return bytes(body)


def _secrets(headers: Mapping[str, str]) -> list[str]:
    """What a server that echoes a credential would send: the whole value, or the part after its scheme."""
    values = [value for name, value in headers.items() if _SECRET_HEADER.search(name)]
    forms = [form for value in values for form in (value, value.rpartition(" ")[2])]
    return [form for form in forms if len(form) >= _SHORTEST_SECRET]
