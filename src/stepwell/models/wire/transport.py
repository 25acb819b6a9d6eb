"""Sends one request in any wire format, reads its reply, and turns every failure into a `ModelError`."""

import asyncio
import re
import ssl
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from stepwell.kernel.format.model import ModelReply
from stepwell.models.protocol import ModelError
from stepwell.models.wire.clients import Client
from stepwell.models.wire.faults import ServerError, classify, failure, quote
from stepwell.models.wire.sse import Event, EventParser, EventTooLarge

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 64 * 1024 * 1024
CONNECT_TIMEOUT_SECONDS = 15.0
DRAIN_TIMEOUT_SECONDS = 0.5
_MAX_CAUSES = 8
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
) -> ModelReply:
    """Posts `body` and returns the reply.

    `streamed` says whether `body` asks for a stream, but either kind of reply is read.
    """
    # Errors are raised `from None`, because the originals may hold the key and tracebacks get logged.
    deadline = asyncio.timeout(timeouts.overall_seconds)
    # A server that does not stream is silent until it has finished.
    idle_seconds = timeouts.idle_seconds if streamed else None
    sent_keys: list[str] = []
    try:
        async with deadline:
            response = await _post(client, path, body, headers or {}, idle_seconds, sent_keys)
            try:
                await _read(client, response, reader, idle_seconds)
            finally:
                await response.aclose()
        return reader.reply()
    except ServerError as error:
        raise classify(error, client.endpoint.address, *sent_keys, *_keys(client)) from None
    except UnusableReply as error:
        raise failure("transient", f"{_server(client)} sent {_quote(client, error)}.") from None
    except EventTooLarge as error:
        raise failure("fatal", f"{_server(client)} sent {error}. Set a lower max_tokens.") from None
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
        raise _unanswered(client, error, reused, idle_seconds) from None
    sent_keys += _credentials(response)
    return response


def _credentials(response: "httpx2.Response") -> list[str]:
    sent = response.request.headers.items()
    return [value.rpartition(" ")[2] for name, value in sent if _CREDENTIAL_HEADER.search(name)]


async def _read(
    client: Client, response: "httpx2.Response", reader: ReplyReader, idle_seconds: float | None
) -> None:
    parser = EventParser()
    chunks = response.aiter_bytes()
    size_bytes = 0
    # Servers mislabel their replies, so it is the first event that shows one to be a stream.
    unparsed: bytearray | None = bytearray()
    while (received := await _receive(client, chunks, idle_seconds)) is not None:
        size_bytes += len(received)
        if size_bytes > MAX_REPLY_BYTES:
            raise failure(
                "fatal",
                f"{_server(client)} sent a reply of more than {MAX_REPLY_BYTES:,} bytes. "
                "Set a lower max_tokens.",
            )
        if unparsed is not None:
            unparsed += received
        for event in parser.feed(received):
            unparsed = None
            if reader.read_event(event):
                await _drain(client, chunks)
                return
    client.idle_connections += 1
    if unparsed is None:
        return
    whole = unparsed.decode("utf-8-sig", errors="replace").lstrip()
    if whole.startswith(("{", "[")):
        reader.read_whole(whole)
    elif whole.startswith("<"):
        raise failure(
            "fatal",
            f"{_server(client)} sent a web page, not a model's reply. Check the base URL.",
        )


async def _receive(client: Client, chunks: AsyncIterator[bytes], idle_seconds: float | None) -> bytes | None:
    try:
        return await anext(chunks, None)
    except Exception as error:
        if idle_seconds and "ReadTimeout" in _kinds(error):
            raise _silent(client, idle_seconds) from None
        raise failure("transient", f"{_server(client)} broke off its reply: {_why(client, error)}") from None


async def _drain(client: Client, chunks: AsyncIterator[bytes]) -> None:
    """Reads to the end of the stream, so that the connection can be reused.

    A failure here does not matter, since the reply is already whole.
    """
    with suppress(Exception):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            async for _ in chunks:
                pass
        client.idle_connections += 1


def _unanswered(client: Client, error: Exception, reused: bool, idle_seconds: float | None) -> ModelError:
    """Explains why a request got no response at all."""
    kinds, why = _kinds(error), _why(client, error)
    if idle_seconds and "ReadTimeout" in kinds:
        return _silent(client, idle_seconds)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
        remedy = "If it has a private authority, name that authority's file in SSL_CERT_FILE."
        return failure("fatal", f"{_server(client)} has a certificate that is not trusted: {why}. {remedy}")
    if "RuntimeError" in kinds and "loop" in why:
        # Only a user's own client can hold a connection from another loop. The failure drops that connection,
        # so a retry may work.
        remedy = "Use a client of your own on one event loop only, or pass base_url and api_key instead."
        return failure("stale" if reused else "fatal", f"The SDK client cannot be used: {why}. {remedy}")
    # Anthropic's aiohttp transport calls every lost connection a `ConnectError`, so with aiohttp only its own
    # error shows whether we ever connected.
    never_connected = ("ClientConnectorError" if "ClientError" in kinds else "ConnectError") in kinds
    if kinds & _DISCONNECTS and not never_connected:
        return failure("stale" if reused else "transient", f"{_server(client)} hung up without answering.")
    if kinds & {"APIConnectionError", "HTTPError", "ClientError", "OSError"}:
        return failure(
            "transient",
            f"{_server(client)} cannot be reached: {why}. Check that it is running, "
            f"and that the base URL ({client.endpoint.provider.url_variable}) and any proxy are right.",
        )
    return failure("fatal", f"The request to {client.endpoint.address} could not be made: {why}")


def _silent(client: Client, idle_seconds: float) -> ModelError:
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


def _kinds(error: Exception) -> set[str]:
    """Returns the class names of an error and of its causes.

    Names are used because a user's client may be built on any of three HTTP libraries. The causes matter
    because the SDK's aiohttp transport reports a dropped connection as a timeout.
    """
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def _why(client: Client, error: Exception) -> str:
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
