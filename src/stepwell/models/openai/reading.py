"""What Chat Completions and Responses read alike."""

import json
from collections.abc import Callable
from typing import TypeVar

import msgspec

from stepwell.kernel.format.model import Usage
from stepwell.models.wire.faults import ServerError
from stepwell.models.wire.transport import UnusableReply

T = TypeVar("T")
_ERROR_FIELDS = ("error", "message", "detail", "code", "type", "status")


def decoder(shape: type[T], what: str) -> Callable[[str], T]:
    quick = msgspec.json.Decoder(shape, strict=False)

    def decode(data: str) -> T:
        try:
            return quick.decode(data)
        except (ValueError, RecursionError):
            pass
        try:
            # The standard library accepts half of a surrogate pair, whose other half may come next.
            return msgspec.convert(json.loads(data), shape, strict=False)
        except (ValueError, RecursionError) as error:
            raise UnusableReply(f"something that is not {what} ({error})") from None

    return decode


def error_in(data: str) -> ServerError:
    """The error in a reply that began well, without any of the model's words that came with it."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return ServerError(data)
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, dict):
        return ServerError(data)
    error = {name: value[name] for name in _ERROR_FIELDS if value.get(name)}
    if isinstance(message := error.get("message"), dict) and "content" in message:
        del error["message"]  # A reply in some other format.
    return ServerError(json.dumps(error or "the reply is not in the expected format"))


def usage(
    input_tokens: int | None, output_tokens: int | None, cached_tokens: int | None, written_tokens: int | None
) -> Usage | None:
    """No request has no tokens, so zero is a placeholder, which must not stop the kernel's estimate."""
    if not input_tokens or input_tokens < 0:
        return None
    return Usage(
        input_tokens, max(output_tokens or 0, 0), max(cached_tokens or 0, 0), max(written_tokens or 0, 0)
    )
