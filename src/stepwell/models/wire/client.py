"""What the transport needs from an HTTP client, whether that is ours or a user's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from socket import socket
from typing import NamedTuple

from stepwell.models.wire.endpoint import Endpoint

CONNECT_TIMEOUT_SECONDS = 15.0
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret", re.I)


class Response(NamedTuple):
    """A reply that began with a successful status. Its body has not been read."""

    read: Callable[[], Awaitable[bytes]]
    """Returns all that has arrived since the last call, and nothing only at the end."""
    close: Callable[[], Awaitable[None]]
    sent_keys: list[str]
    """The credentials in the request's headers."""
    connection: socket | None = None


class Client(ABC):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.idle_connections = 0
        """This is an upper estimate, since no client says whether a request reused a connection."""

    @abstractmethod
    async def send(
        self, path: str, body: bytes | None, headers: Mapping[str, str], idle_seconds: float | None
    ) -> Response:
        """Posts `body` as JSON, or makes a GET if there is none. `path` may also be a whole URL.

        An error's status raises `ServerError`. Any other failure raises the HTTP library's own exception.
        """

    @property
    @abstractmethod
    def keys(self) -> list[str]:
        """The credentials that this client adds to a request, which no message may show."""


def credentials_in(headers: Mapping[str, str]) -> list[str]:
    return [value.rpartition(" ")[2] for name, value in headers.items() if _CREDENTIAL_HEADER.search(name)]
