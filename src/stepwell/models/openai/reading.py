"""Helpers for reading a reply, shared by Chat Completions and Responses."""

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
            # Unlike msgspec, the standard library accepts half of a surrogate pair, whose other half may come
            # in the next chunk.
            return msgspec.convert(json.loads(data), shape, strict=False)
        except (ValueError, RecursionError) as error:
            raise UnusableReply(f"something that is not {what} ({error})") from None

    return decode


def error_in(data: str) -> ServerError:
    """Extracts the error from a reply that began well, leaving out any of the model's words around it."""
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
        del error["message"]  # This `message` is a model's reply in some other format, and not an error.
    return ServerError(json.dumps(error or "the reply is not in the expected format"))


def usage(
    input_tokens: int | None, output_tokens: int | None, cached_tokens: int | None, written_tokens: int | None
) -> Usage | None:
    """Returns None for zero input tokens.

    That can only be a placeholder, and the kernel should use its own estimate instead.
    """
    if not input_tokens or input_tokens < 0:
        return None
    return Usage(
        input_tokens, max(output_tokens or 0, 0), max(cached_tokens or 0, 0), max(written_tokens or 0, 0)
    )
