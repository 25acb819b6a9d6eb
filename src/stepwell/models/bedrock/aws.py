"""What botocore does for us: finding the address and credentials, signing, and framing a stream.

This module is slow to import, and `Account` blocks, so both happen in a thread.
"""

import os
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from botocore import UNSIGNED, exceptions
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.eventstream import EventStreamBuffer, ParserError
from botocore.session import Session

from stepwell.models.protocol import ModelError
from stepwell.models.wire.events import Event
from stepwell.models.wire.faults import failure, quote
from stepwell.models.wire.transport import UnusableReply

_PASSING_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.MetadataRetrievalError)


class Account:
    """A region, its address, and the credentials of the user's session or else of the usual chain."""

    def __init__(self, session: Any, region: str) -> None:
        self._is_ours = session is None
        self._lock = threading.Lock()  # A session is not safe to share between threads.
        with _explained():
            self._session = session or Session()
            # boto3 calls this method `client`. Such a client looks for no credentials, and is never called.
            create = getattr(self._session, "create_client", None) or self._session.client
            # Unlike AWS's other SDKs, botocore does not read AWS_REGION.
            own_region = None if self._is_ours else _region_of(session)
            region_name = region or own_region or os.environ.get("AWS_REGION") or None
            client = create("bedrock-runtime", region_name, config=Config(signature_version=UNSIGNED))
        self.region: str = client.meta.region_name
        self.url: str = client.meta.endpoint_url
        client.close()

    def signed(self, url: str, body: bytes, headers: Mapping[str, str]) -> dict[str, str]:
        """Returns the headers with a signature among them."""
        request = AWSRequest("POST", url, headers, body)
        SigV4Auth(self._credentials(), "bedrock", self.region).add_auth(request)
        return dict(request.headers)

    def renew(self, refused_headers: Mapping[str, str]) -> bool:
        """Looks for credentials again, and says whether they differ from those that were refused.

        botocore renews those that state when they expire, but reads a file or the environment only once.
        """
        if self._is_ours:
            self._session = Session()
            self._session.set_config_variable("region", self.region)
        return bool(self._credentials().token != refused_headers.get("X-Amz-Security-Token"))

    def _credentials(self) -> Any:
        with _explained():
            with self._lock:
                credentials = self._session.get_credentials()
            if credentials is None:
                raise failure(
                    "fatal",
                    "There are no credentials for Amazon Bedrock. Set AWS_BEARER_TOKEN_BEDROCK to an API "
                    "key, or set up AWS credentials, as with `aws configure` or AWS_PROFILE.",
                )
            frozen = credentials.get_frozen_credentials()
        # An HTTP library would quote such a header in its error.
        if not all(text.isascii() and text.isprintable() for text in (frozen.access_key, frozen.token or "")):
            raise failure("fatal", "The AWS credentials have a character that none has. Copy them again.")
        return frozen


def _region_of(session: Any) -> Any:
    return session.region_name if hasattr(session, "region_name") else session.get_config_variable("region")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except exceptions.NoRegionError:
        raise failure("fatal", "There is no region for Amazon Bedrock. Set AWS_REGION.") from None
    except Exception as error:  # botocore lets through the errors of files, programs and other services.
        reason = quote(str(error)).rstrip(".") or type(error).__name__
        raise failure(
            "transient" if isinstance(error, _PASSING_ERRORS) else "fatal",
            f"The AWS settings or credentials cannot be loaded: {reason}. Check them with "
            "`aws sts get-caller-identity`.",
        ) from None


class BinaryEvents:
    """Splits AWS's binary event stream."""

    def __init__(self) -> None:
        self.unfinished_bytes = 0
        self._buffer = EventStreamBuffer()
        self._is_stream: bool | None = None

    def split(self, received: bytes) -> Iterator[Event]:
        if self._is_stream is None:
            self._is_stream = received[0] <= 1  # A frame starts with its length, which is under 32 MiB.
        if not self._is_stream:
            return
        self._buffer.add_data(received)
        self.unfinished_bytes += len(received)
        while (message := _next_message(self._buffer)) is not None:
            self.unfinished_bytes -= message.prelude.total_length
            yield _event(message.headers, message.payload.decode(errors="replace"))


def _next_message(buffer: Any) -> Any:
    try:
        return next(buffer, None)
    except (ParserError, struct.error, KeyError, ValueError):
        raise UnusableReply("a damaged event stream") from None


def _event(headers: dict[str, Any], payload: str) -> Event:
    """The type of any failure ends in `Exception`."""
    if headers.get(":message-type") not in ("exception", "error"):
        return Event(str(headers.get(":event-type", "")), payload)
    name = str(headers.get(":exception-type") or headers.get(":error-code"))
    return Event(f"{name.removesuffix('Exception')}Exception", str(headers.get(":error-message") or payload))
