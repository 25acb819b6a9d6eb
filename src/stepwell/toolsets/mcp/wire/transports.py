"""Sets up the SDK's two transports so that we can tell whether a failed request reached the server."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import INVALID_PARAMS, JSONRPCError
from pydantic import ValidationError

from stepwell.toolsets.mcp.failures import InvalidParameters, MCPFailure, NotSent
from stepwell.toolsets.mcp.logs import StandardError
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire import decoding, noise
from stepwell.toolsets.mcp.wire.http_client import MAX_HTTP_MESSAGE_BYTES, Explained, HTTPClient

_MAX_ERROR_CHARACTERS = 1500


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
            http = await stack.enter_async_context(await asyncio.to_thread(HTTPClient, target))
            reading, writing = await stack.enter_async_context(
                streamable_http_client(
                    target.url,
                    http_client=http,
                    max_sse_event_size=MAX_HTTP_MESSAGE_BYTES,
                    # Otherwise one failed request would cut off all the others.
                    keep_open_on_network_error=True,
                )
            )
        yield _WatchedStream(reading, target, on_end), writing


class _WatchedStream:
    """A read stream that reports when it ends, and masks the server's errors, which the SDK puts in spans.

    At its end the SDK would only fail the next request, which would then look as if it had been sent.
    """

    def __init__(self, stream: Any, target: Target, on_end: Callable[[], None]) -> None:
        self._stream, self._target, self._on_end = stream, target, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        if isinstance(reply := getattr(item, "message", None), JSONRPCError):
            masked = self._target.for_logs(reply.error.message)
            if masked != reply.error.message:  # An error that the SDK made itself must keep its cause.
                reply.error.message = masked
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._on_end()
        await self._stream.aclose()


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
    if isinstance(cause, Explained):
        return cause.failure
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
