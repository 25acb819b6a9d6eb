"""Sends one request in any wire format, reads its reply, and turns every failure into a `ModelError`."""

import asyncio
import re
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from stepwell.kernel.format.model import ModelReply
from stepwell.models.protocol import ModelError
from stepwell.models.wire.clients import Client
from stepwell.models.wire.faults import ServerError, classify, failure, quote

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 64 * 1024 * 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
CONNECT_TIMEOUT_SECONDS = 15.0
DRAIN_TIMEOUT_SECONDS = 0.5
_MAX_CAUSES = 8
_SHORTEST_SECRET = 16
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret")
_DISCONNECTS = {
    "BrokenPipeError",
    "ConnectionAbortedError",
    "ConnectionResetError",
    "ClientOSError",
    "ServerDisconnectedError",
    "ReadError",
    "RemoteProtocolError",
}


class Timeouts(NamedTuple):
    idle_seconds: float = 300.0
    overall_seconds: float = 1800.0


class Event(NamedTuple):
    """A server-sent event."""

    type: str
    data: str


Framing = Callable[[AsyncIterator[bytes]], AsyncIterator[Event]]
"""Splits a stream that is not made of server-sent events. It reads a whole reply too, and finds no event."""


class ReplyReader(Protocol):
    """Builds a reply from one wire format. Any method may raise `ServerError` or `UnusableReply`."""

    def read_event(self, event: Event) -> bool:
        """Reads one event, and returns whether it ends the stream."""

    def read_whole(self, body: str) -> None:
        """Reads the JSON reply of a server that did not stream."""

    def reply(self) -> ModelReply: ...


class UnusableReply(Exception):
    """A reply that cannot be used, though a retry may work.

    The message completes the sentence "The model server sent …", and never quotes the reply.
    """


async def exchange(
    client: Client,
    path: str,
    body: bytes,
    reader: ReplyReader,
    timeouts: Timeouts,
    *,
    streamed: bool = True,
    headers: Mapping[str, str] | None = None,
    framing: Framing | None = None,
) -> ModelReply:
    """Posts `body` and returns the reply.

    `streamed` says whether `body` asks for a stream, but either kind of reply is read.
    """
    # Errors are raised `from None`, because the originals may hold the key and tracebacks get logged.
    deadline = asyncio.timeout(timeouts.overall_seconds)
    # A server that does not stream is silent until it has finished.
    idle_seconds = timeouts.idle_seconds if streamed else None
    # Any long value of a user's own header may be a credential, whatever the header is called.
    sent_keys = [
        value.rpartition(" ")[2] for value in (headers or {}).values() if len(value) >= _SHORTEST_SECRET
    ]
    try:
        async with deadline:
            response = await _post(client, path, body, headers or {}, idle_seconds, sent_keys)
            try:
                await _read(client, response, reader, idle_seconds, framing)
            finally:
                await response.aclose()
        return reader.reply()
    except ServerError as error:
        raise classify(error, client.endpoint.address, *sent_keys, *_keys(client)) from None
    except UnusableReply as error:
        raise failure("transient", f"{_server(client)} sent {_quote(client, error)}.") from None
    except TimeoutError:
        if not deadline.expired():
            raise
        raise failure(
            "transient",
            f"{_server(client)} did not finish within {timeouts.overall_seconds:g} seconds. "
            "Set a lower max_tokens, or a higher timeout_seconds.",
        ) from None


async def _post(
    client: Client,
    path: str,
    body: bytes,
    headers: Mapping[str, str],
    idle_seconds: float | None,
    sent_keys: list[str],
) -> "httpx2.Response":
    """Sends the request, and adds its credentials to `sent_keys` so that errors can hide them."""
    import httpx2

    reused = client.endpoint.keep_alive and client.idle_connections > 0
    client.idle_connections -= reused
    timeout = httpx2.Timeout(idle_seconds, connect=CONNECT_TIMEOUT_SECONDS, pool=None)
    # The limits on size count bytes as they arrive, so those must not be compressed.
    headers = {**headers, "Accept-Encoding": "identity"}
    if not client.endpoint.keep_alive:
        headers["Connection"] = "close"
    options = {"max_retries": 0, "timeout": timeout, "headers": headers}
    if key_header := client.endpoint.provider.key_header:
        key = {key_header: client.endpoint.api_key} if client.endpoint.api_key else {}
        options["headers"] = {
            "Authorization": sys.modules[client.endpoint.provider.sdk].omit,
            **key,
            **headers,
        }
        options["follow_redirects"] = False  # A redirect would take this header along to any host.
    try:
        # `create()` would check and encode the whole history again, and build an object for each chunk.
        response: httpx2.Response = await client.sdk.post(
            path, content=body, cast_to=httpx2.Response, stream=True, options=options
        )
    except sys.modules[client.endpoint.provider.sdk].APIStatusError as error:
        client.idle_connections += 1
        sent_keys += _credentials(error.response)
        raise ServerError(error.response.text, error.status_code, error.response.headers) from None
    except Exception as error:
        raise _no_response_error(client, error, reused, idle_seconds) from None
    sent_keys += _credentials(response)
    return response


def _credentials(response: "httpx2.Response") -> list[str]:
    sent = response.request.headers.items()
    return [value.rpartition(" ")[2] for name, value in sent if _CREDENTIAL_HEADER.search(name)]


async def _read(
    client: Client,
    response: "httpx2.Response",
    reader: ReplyReader,
    idle_seconds: float | None,
    framing: Framing | None,
) -> None:
    # Servers mislabel their replies, so the bytes are kept until an event shows the reply to be a stream.
    is_stream, body = False, bytearray()

    async def limited_chunks() -> AsyncIterator[bytes]:
        chunks, size_bytes = response.aiter_bytes(), 0
        while (received := await _receive(client, chunks, idle_seconds)) is not None:
            size_bytes += len(received)
            if size_bytes > MAX_REPLY_BYTES:
                raise _too_large(client, "a reply", MAX_REPLY_BYTES)
            if not is_stream:
                body.extend(received)
            yield received

    events = framing(limited_chunks()) if framing else _events(client, response.request, limited_chunks())
    async for event in events:
        is_stream = True
        if reader.read_event(event):
            await _drain(client, events)
            return
    client.idle_connections += 1
    if is_stream:
        return
    whole = body.decode("utf-8-sig", errors="replace").lstrip()
    if whole.startswith(("{", "[")):
        reader.read_whole(whole)
    elif whole.startswith("<"):
        raise failure("fatal", f"{_server(client)} sent a web page, not a model's reply. Check the base URL.")


async def _events(
    client: Client, request: "httpx2.Request", chunks: AsyncIterator[bytes]
) -> AsyncIterator[Event]:
    import httpx2

    # `EventSource` refuses any other content type. This charset drops a byte order mark.
    headers = {"content-type": "text/event-stream; charset=utf-8-sig"}
    stream = httpx2.Response(200, headers=headers, content=chunks, request=request)
    try:
        async for event in httpx2.EventSource(stream, max_event_size=MAX_EVENT_BYTES):
            yield Event(event.event, event.data)
    except httpx2.SSEError:
        raise _too_large(client, "an event", MAX_EVENT_BYTES) from None


def _too_large(client: Client, what: str, limit_bytes: int) -> ModelError:
    return failure(
        "fatal", f"{_server(client)} sent {what} of more than {limit_bytes:,} bytes. Set a lower max_tokens."
    )


async def _receive(client: Client, chunks: AsyncIterator[bytes], idle_seconds: float | None) -> bytes | None:
    try:
        return await anext(chunks, None)
    except Exception as error:
        if idle_seconds and "ReadTimeout" in _class_names(error):
            raise _idle_timeout_error(client, idle_seconds) from None
        raise failure(
            "transient", f"{_server(client)} broke off its reply: {_reason(client, error)}"
        ) from None


async def _drain(client: Client, events: AsyncIterator[Event]) -> None:
    """Reads to the end of the stream, so that the connection can be reused.

    A failure here does not matter, since the reply is already whole.
    """
    with suppress(Exception):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            async for _ in events:
                pass
        client.idle_connections += 1


def _no_response_error(
    client: Client, error: Exception, reused: bool, idle_seconds: float | None
) -> ModelError:
    """Explains why a request got no response at all."""
    class_names, reason = _class_names(error), _reason(client, error)
    if idle_seconds and "ReadTimeout" in class_names:
        return _idle_timeout_error(client, idle_seconds)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
        remedy = "If it has a private authority, name that authority's file in SSL_CERT_FILE."
        return failure(
            "fatal", f"{_server(client)} has a certificate that is not trusted: {reason}. {remedy}"
        )
    if "RuntimeError" in class_names and "loop" in reason:
        # Only a user's own client can hold a connection from another loop. The failure drops that connection,
        # so a retry may work.
        remedy = "Use a client of your own on one event loop only, or pass base_url and api_key instead."
        return failure("stale" if reused else "fatal", f"The SDK client cannot be used: {reason}. {remedy}")
    # Anthropic's aiohttp transport calls every lost connection a `ConnectError`, so with aiohttp only its own
    # error shows whether we ever connected.
    never_connected = (
        "ClientConnectorError" if "ClientError" in class_names else "ConnectError"
    ) in class_names
    if class_names & _DISCONNECTS and not never_connected:
        return failure("stale" if reused else "transient", f"{_server(client)} hung up without answering.")
    if class_names & {"APIConnectionError", "HTTPError", "ClientError", "OSError"}:
        return failure(
            "transient",
            f"{_server(client)} cannot be reached: {reason}. Check that it is running, "
            f"and that the base URL ({client.endpoint.provider.url_variable}) and any proxy are right.",
        )
    return failure("fatal", f"The request to {client.endpoint.address} could not be made: {reason}")


def _idle_timeout_error(client: Client, idle_seconds: float) -> ModelError:
    return failure(
        "transient",
        f"{_server(client)} sent nothing for {idle_seconds:g} seconds. "
        "If it is only slow, set a higher idle_timeout_seconds.",
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__


def _class_names(error: Exception) -> set[str]:
    """Returns the class names of an error and of its causes.

    Names are used because a user's client may be built on any of three HTTP libraries. The causes matter
    because the SDK's aiohttp transport reports a dropped connection as a timeout.
    """
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def _reason(client: Client, error: Exception) -> str:
    causes = list(_causes(error))
    if isinstance(causes[-1], ConnectionRefusedError):
        return "connection refused"
    return _quote(client, next((cause for cause in reversed(causes) if str(cause)), type(error).__name__))


def _quote(client: Client, words: object) -> str:
    return quote(str(words), *_keys(client)).rstrip(".")


def _keys(client: Client) -> list[str]:
    # An SDK client can renew its key, so ask it for the current one.
    return [getattr(client.sdk, name, None) or "" for name in ("api_key", "auth_token")]


def _server(client: Client) -> str:
    return f"The model server at {client.endpoint.address}"
