"""Sets up the SDK's two transports so that we can tell whether a failed request reached the server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import INVALID_PARAMS
from pydantic import ValidationError

from stepwell.models.wire.endpoint import is_loopback
from stepwell.toolsets.mcp.failures import InvalidParameters, MCPFailure, NotSent, Refused
from stepwell.toolsets.mcp.logs import StandardError
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire import decoding, noise

MAX_HTTP_MESSAGE_BYTES = 32_000_000
MAX_RETRY_AFTER_SECONDS = 60
_MAX_ERROR_CHARACTERS = 1500
_CONNECT_SECONDS = 15
_END_SESSION_SECONDS = 2


@asynccontextmanager
async def connect(
    target: Target, stderr: StandardError | None, on_end: Callable[[], None]
) -> AsyncIterator[tuple[Any, Any]]:
    async with AsyncExitStack() as stack:
        if stderr:
            child = StdioServerParameters(
                command=target.command,
                args=list(target.args),
                env=dict(target.env),
                cwd=target.cwd,
                encoding=decoding.CODEC,
            )
            with stderr.file:
                reading, writing = await stack.enter_async_context(stdio_client(child, stderr.file))
            reading = await stack.enter_async_context(noise.with_recovered_answers(reading))
        else:
            http = await stack.enter_async_context(await asyncio.to_thread(_http_client, target))
            reading, writing = await stack.enter_async_context(
                streamable_http_client(
                    target.url,
                    http_client=http,
                    max_sse_event_size=MAX_HTTP_MESSAGE_BYTES,
                    # Otherwise one failed request would cut off all the others.
                    keep_open_on_network_error=True,
                )
            )
        yield _EndReportingStream(reading, on_end), writing


class _EndReportingStream:
    """A read stream that reports when it ends.

    The SDK would only fail the next request, which would then look as if it had been sent and lost.
    """

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return self._stream.__aiter__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._on_end()
        await self._stream.aclose()


def _http_client(target: Target) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        # The size limit counts bytes as they arrive, so they must not be compressed.
        headers=[("accept-encoding", "identity"), *target.headers],
        timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),  # The tool's own timeout bounds a call.
        limits=httpx2.Limits(max_connections=1000, max_keepalive_connections=20),
        trust_env=not is_loopback(target.url),  # A proxy cannot reach this machine's loopback.
        verify=httpx2.create_ssl_context(),
        event_hooks={"request": [_on_request], "response": [_on_response]},
    )


async def _on_request(request: httpx2.Request) -> None:
    if request.method == "DELETE":  # Ending the session must not hold up the end of the process.
        request.extensions["timeout"] = httpx2.Timeout(_END_SESSION_SECONDS).as_dict()


class _RefusedStatus(httpx2.RequestError):
    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}", request=response.request)
        wait = response.headers.get("retry-after", "")
        self.status = response.status_code
        self.wait_seconds = min(float(wait), MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else None


class _TooLarge(httpx2.RequestError):
    pass


async def _on_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and response.status_code in (401, 403, 429):
        raise _RefusedStatus(response)  # The SDK would drop the status.
    if isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _CheckedBody(response.stream, response.headers)


class _CheckedBody(httpx2.AsyncByteStream):
    """A reply's body, limited in size, and with what the SDK could not decode repaired."""

    def __init__(self, body: httpx2.AsyncByteStream, headers: httpx2.Headers) -> None:
        self._body = body
        self._is_event_stream = headers.get("content-type", "").lower().startswith("text/event-stream")
        self._is_compressed = headers.get("content-encoding", "identity").lower() != "identity"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder, size_bytes = decoding.Decoder(), 0
        async for received in self._body:
            size_bytes += len(received)
            # In a stream of events the SDK limits each event instead.
            if size_bytes > MAX_HTTP_MESSAGE_BYTES and not self._is_event_stream:
                raise _TooLarge("too large")
            yield received if self._is_compressed else decoder.decode(received).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._body.aclose()


def explain(target: Target, error: BaseException) -> MCPFailure:
    """Turns an error of the SDK into an `MCPFailure`.

    Raise the result `from None`, because the SDK's error may quote a secret.
    """
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    label, cause = target.label, error.__cause__
    if isinstance(error, MCPFailure):
        return error
    if isinstance(error, SessionNotFoundError):
        return NotSent(f"{label} has forgotten its session.")
    if isinstance(cause, _RefusedStatus) and cause.status == 429:
        return NotSent(f"{label} is getting too many requests (HTTP 429).", cause.wait_seconds)
    if isinstance(cause, _RefusedStatus):
        return Refused(f"{label} refused the request (HTTP {cause.status}). Check its `headers`.")
    if isinstance(cause, _TooLarge):
        return MCPFailure(f"{label} sent a reply of more than {MAX_HTTP_MESSAGE_BYTES:,} bytes.")
    is_unreached = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
    # Only a POST that failed to connect was never sent. A GET was trying to pick up the reply to a request
    # that had already arrived.
    if is_unreached and isinstance(cause, httpx2.RequestError) and cause.request.method == "POST":
        why = target.mask.text(str(cause), _MAX_ERROR_CHARACTERS) or type(cause).__name__
        return NotSent(f"{label} cannot be reached ({why}). Check its `url`, and that it is running.")
    if isinstance(error, ConnectionClosedError):
        return MCPFailure(f"The connection to {label} was lost before it answered.")
    if isinstance(error, ValidationError):
        return MCPFailure(f"{label} sent a reply that is not valid MCP.")
    words = target.mask.text(str(error) or type(error).__name__, _MAX_ERROR_CHARACTERS)
    if isinstance(error, MCPError):
        kind = InvalidParameters if error.code == INVALID_PARAMS else MCPFailure
        return kind(f"{label} reported an error: {words}")
    if isinstance(error, OSError) and target.command:
        return NotSent(f"{label} cannot be started ({words}). Check its `command` and `cwd`.")
    return MCPFailure(f"{label} failed: {words}")
