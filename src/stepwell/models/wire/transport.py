"""Sends one request in any wire format, reads its reply, and turns every failure into a `ModelError`."""

import asyncio
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from stepwell.kernel.format.model import ModelReply
from stepwell.models.protocol import ModelError
from stepwell.models.wire.client import Client, Response
from stepwell.models.wire.events import Event, ServerSentEvents, Splitter
from stepwell.models.wire.faults import ServerError, classify, failure, quote
from stepwell.models.wire.pacing import Pacer
from stepwell.models.wire.pieces import Deltas

MAX_REPLY_BYTES = 64 * 1024 * 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
DRAIN_TIMEOUT_SECONDS = 0.5
_MAX_CAUSES = 8
_SHORTEST_SECRET = 16
_IDLE_TIMEOUTS = {"ReadTimeout", "SocketTimeoutError"}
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

    deltas: Deltas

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
    splitter: Callable[[], Splitter] = ServerSentEvents,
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
            response = await _post(client, path, body, headers or {}, idle_seconds)
            sent_keys += response.sent_keys
            try:
                await _read(client, response, reader, idle_seconds, splitter())
            finally:
                await response.close()
        return reader.reply()
    except ServerError as error:
        raise classify(error, client.endpoint.address, *sent_keys, *error.sent_keys, *client.keys) from None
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
    client: Client, path: str, body: bytes, headers: Mapping[str, str], idle_seconds: float | None
) -> Response:
    reused = client.endpoint.keep_alive and client.idle_connections > 0
    client.idle_connections -= reused
    try:
        return await client.send(path, body, headers, idle_seconds)
    except ServerError:
        client.idle_connections += 1
        raise
    except ModelError:
        raise
    except Exception as error:
        raise _no_response_error(client, error, reused, idle_seconds) from None


async def _read(
    client: Client, response: Response, reader: ReplyReader, idle_seconds: float | None, splitter: Splitter
) -> None:
    # Servers mislabel their replies, so the bytes are kept until an event shows the reply to be a stream.
    is_stream, has_ended, body, size_bytes = False, False, bytearray(), 0
    with Pacer(response.connection) as pacer:
        while not has_ended and (received := await _receive(client, response, idle_seconds)):
            size_bytes += len(received)
            if size_bytes > MAX_REPLY_BYTES:
                raise _too_large(client, "a reply", MAX_REPLY_BYTES)
            with reader.deltas as deltas:
                for event in splitter.split(received):
                    is_stream = True
                    if has_ended := reader.read_event(event):
                        break
            if splitter.unfinished_bytes > MAX_EVENT_BYTES:
                raise _too_large(client, "an event", MAX_EVENT_BYTES)
            if not is_stream:
                body += received
            pacer.after_read(deltas.count)
    if has_ended:
        await _drain(client, response)
        return
    client.idle_connections += 1
    if is_stream:
        return
    whole = body.decode("utf-8-sig", errors="replace").lstrip()
    if whole.startswith(("{", "[")):
        reader.read_whole(whole)
    elif whole.startswith("<"):
        raise failure("fatal", f"{_server(client)} sent a web page, not a model's reply. Check the base URL.")


def _too_large(client: Client, what: str, limit_bytes: int) -> ModelError:
    return failure(
        "fatal", f"{_server(client)} sent {what} of more than {limit_bytes:,} bytes. Set a lower max_tokens."
    )


async def _receive(client: Client, response: Response, idle_seconds: float | None) -> bytes:
    try:
        return await response.read()
    except Exception as error:
        if idle_seconds and _class_names(error) & _IDLE_TIMEOUTS:
            raise _idle_timeout_error(client, idle_seconds) from None
        raise failure(
            "transient", f"{_server(client)} broke off its reply: {_reason(client, error)}"
        ) from None


async def _drain(client: Client, response: Response) -> None:
    """Reads to the end of the stream, so that the connection can be reused.

    A failure here does not matter, since the reply is already whole.
    """
    with suppress(Exception):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            while await response.read():
                pass
        client.idle_connections += 1


def _no_response_error(
    client: Client, error: Exception, reused: bool, idle_seconds: float | None
) -> ModelError:
    """Explains why a request got no response at all."""
    class_names, reason = _class_names(error), _reason(client, error)
    if idle_seconds and class_names & _IDLE_TIMEOUTS:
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
    return quote(str(words), *client.keys).rstrip(".")


def _server(client: Client) -> str:
    return f"The model server at {client.endpoint.address}"
