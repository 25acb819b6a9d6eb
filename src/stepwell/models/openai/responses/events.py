"""The shape of an event. Every field is optional, because each is left out or null on some server."""

import msgspec

from stepwell.kernel.format.values import Json
from stepwell.models.openai.reading import Charges, TokenDetails


class Content(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None


class Item(msgspec.Struct):
    type: str | None = None
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: str | list[Content] | None = None
    summary: list[Content] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Json = None
    # These belong to calls of the provider's own tools.
    action: Json = None
    code: Json = None
    container_id: Json = None
    outputs: Json = None
    queries: Json = None
    results: Json = None


class TokenCounts(Charges):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class IncompleteDetails(msgspec.Struct):
    reason: str | None = None


class Response(msgspec.Struct):
    status: str | int | None = None
    output: list[Item] | None = None
    usage: TokenCounts | None = None
    incomplete_details: IncompleteDetails | None = None
    error: Json = None


class StreamEvent(msgspec.Struct):
    type: str | None = None
    delta: Json = None
    item_id: str | None = None
    output_index: int | None = None
    summary_index: int | None = None
    item: Item | None = None
    response: Response | None = None
    error: Json = None
