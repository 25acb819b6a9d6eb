"""Helpers for reading a reply, shared by Chat Completions and Responses."""

import json
import sys
from collections.abc import Callable
from typing import TypeVar

import msgspec

from stepwell.kernel.format.messages import Citation
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.values import Json
from stepwell.models.wire.faults import ServerError
from stepwell.models.wire.transport import UnusableReply

T = TypeVar("T")
_ERROR_FIELDS = ("error", "message", "detail", "code", "type", "status")
_TICKS_PER_DOLLAR = 10**10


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


class TokenDetails(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Charges(msgspec.Struct):
    """What a server says that a call cost, among its counts of tokens."""

    cost: Json = None
    """OpenRouter gives a number, and Perplexity an object."""
    cost_details: Json = None
    is_byok: Json = None
    cost_in_usd_ticks: Json = None
    """This one is xAI's."""

    @property
    def dollars(self) -> float | None:
        if (ticks := _amount(self.cost_in_usd_ticks)) is not None:
            return ticks / _TICKS_PER_DOLLAR
        cost = _amount(self.cost.get("total_cost") if isinstance(self.cost, dict) else self.cost)
        if cost is None or not self.is_byok:
            return cost
        # With the user's own key for the provider, `cost` is only OpenRouter's fee.
        details = self.cost_details if isinstance(self.cost_details, dict) else {}
        upstream = _amount(details.get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream


def _amount(value: Json) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < sys.float_info.max else None


def usage(
    input_tokens: int | None, output_tokens: int | None, details: TokenDetails, cost: float | None
) -> Usage | None:
    """Returns None for zero input tokens.

    That can only be a placeholder, and the kernel should use its own estimate instead.
    """
    if not input_tokens or input_tokens < 0:
        return None
    output, cached, written, reasoning = (
        max(count or 0, 0)
        for count in (
            output_tokens,
            details.cached_tokens,
            details.cache_write_tokens,
            details.reasoning_tokens,
        )
    )
    return Usage(input_tokens, output, cached, written, cost, min(reasoning, output))


def is_at_limit(counted: Usage | None, max_tokens: int | None) -> bool:
    """Says whether a reply used up `max_tokens`, for a server that does not say when it cuts one off.

    xAI does not count reasoning towards the limit, so a complete reply may be over it.
    """
    if not (counted and max_tokens):
        return False
    return counted.output_tokens - counted.reasoning_tokens >= max_tokens


def citation(source: Json) -> Citation | None:
    """Reads an annotation of either format, or a search result. Returns None if it names no source."""
    if isinstance(source, dict) and isinstance(source.get("url_citation"), dict):
        source = source["url_citation"]
    if not isinstance(source, dict):
        return None

    def first(*names: str) -> str | None:
        return next((text for text in map(source.get, names) if text and isinstance(text, str)), None)

    url, title = first("url"), first("title", "filename", "file_id")
    return Citation(url=url, title=title, quote=first("content", "snippet")) if url or title else None
