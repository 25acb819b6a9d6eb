"""The HTTP client of one connection. It adds the login's token, and keeps the reason for a refusal."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from stepwell.models.wire.endpoint import is_loopback
from stepwell.toolsets.mcp.failures import LoginNeeded, MCPFailure, NotSent, Refused
from stepwell.toolsets.mcp.json_text import parse_if_json
from stepwell.toolsets.mcp.oauth import logins
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire import decoding

MAX_HTTP_MESSAGE_BYTES = 32_000_000
MAX_RETRY_AFTER_SECONDS = 60
_CONNECT_SECONDS = 15
_END_SESSION_SECONDS = 2


class Explained(httpx2.RequestError):
    """Carries a failure through the SDK, which gives it to the request's caller as the cause of its error."""

    def __init__(self, failure: MCPFailure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class HTTPClient(httpx2.AsyncClient):
    def __init__(self, target: Target) -> None:
        super().__init__(
            # The size limit counts bytes as they arrive, so they must not be compressed.
            headers=[("accept-encoding", "identity"), *target.headers],
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),  # The tool's own timeout bounds a call.
            limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=20),
            trust_env=not is_loopback(target.url),  # A proxy cannot reach this machine's loopback.
            verify=httpx2.create_ssl_context(),
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
        )
        self._target = target
        self._authorizer: httpx2.Auth | None = None

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # The login is looked for each time, since a person may log in or out while the connection is open.
        if self._uses_oauth():
            response = await self._send_with_token(request, options)
        else:
            response = await super().send(request, **options)
        if request.method == "POST" and response.status_code in (401, 403, 429):
            await response.aclose()
            raise Explained(_refusal(self._target, response))  # The SDK would drop the status.
        return response

    def _uses_oauth(self) -> bool:
        target = self._target
        if target.oauth and target.oauth.grant == "client_credentials":
            return True
        return not target.has_own_authorization and logins.exists(target)

    async def _send_with_token(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        from mcp.client.oauth import OAuthError

        from stepwell.toolsets.mcp.oauth import flows

        try:
            if self._authorizer is None:
                self._authorizer = await asyncio.to_thread(flows.authorizer, self._target)
            return await super().send(request, **{**options, "auth": self._authorizer})
        except Refused as failure:
            raise Explained(failure) from None
        except OAuthError as error:
            if not _starts_a_request(request):
                raise  # It follows up a call that has arrived, so that call may have had its effect.
            raise Explained(flows.explain(self._target, error, MAX_RETRY_AFTER_SECONDS)) from None

    async def _on_request(self, request: httpx2.Request) -> None:
        if request.method == "DELETE":  # Ending the session must not hold up the end of the process.
            request.extensions["timeout"] = httpx2.Timeout(_END_SESSION_SECONDS).as_dict()
        if self._authorizer and (header := request.headers.get("authorization")):
            self._target.mask.add_token(header.removeprefix("Bearer "))

    async def _on_response(self, response: httpx2.Response) -> None:
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _CheckedBody(self._target, response.stream, response.headers)


def _starts_a_request(request: httpx2.Request) -> bool:
    message = parse_if_json(request.content.decode()) if request.method == "POST" else None
    return isinstance(message, dict) and "method" in message and "id" in message


def _refusal(target: Target, response: httpx2.Response) -> MCPFailure:
    label, status = target.label, response.status_code
    if status == 429:
        wait = response.headers.get("retry-after", "")
        seconds = min(float(wait), MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else None
        return NotSent(f"{label} is getting too many requests (HTTP 429).", seconds)
    problem = f"{label} refused the request (HTTP {status}). Check its `headers`."
    if status == 403 or target.has_own_authorization:
        return Refused(problem)
    if target.oauth or "resource_metadata" in response.headers.get("www-authenticate", ""):
        return LoginNeeded(f"{label} needs a login. {logins.remedy(target)}")
    return Refused(f"{problem} Or it may need a login. {logins.remedy(target)}")


class _CheckedBody(httpx2.AsyncByteStream):
    """A reply's body, limited in size, and with what the SDK could not decode repaired."""

    def __init__(self, target: Target, body: httpx2.AsyncByteStream, headers: httpx2.Headers) -> None:
        self._label, self._body = target.label, body
        self._is_event_stream = headers.get("content-type", "").lower().startswith("text/event-stream")
        self._is_compressed = headers.get("content-encoding", "identity").lower() != "identity"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder, size_bytes = decoding.Decoder(), 0
        async for received in self._body:
            size_bytes += len(received)
            # In a stream of events the SDK limits each event instead.
            if size_bytes > MAX_HTTP_MESSAGE_BYTES and not self._is_event_stream:
                problem = f"{self._label} sent a reply of more than {MAX_HTTP_MESSAGE_BYTES:,} bytes."
                raise Explained(MCPFailure(problem))
            yield received if self._is_compressed else decoder.decode(received).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._body.aclose()
