"""The shape of a chunk. Every field is optional, because each is left out or null on some server."""

import msgspec

from stepwell.kernel.format.values import Json
from stepwell.models.openai.reading import Charges, TokenDetails, decoder


class Function(msgspec.Struct):
    name: str | None = None
    arguments: Json = None


class CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Json = None


class Delta(msgspec.Struct):
    content: str | list[dict[str, Json]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Json]] | None = None
    tool_calls: list[CallDelta] | None = None
    annotations: Json = None


class Choice(msgspec.Struct):
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    error: Json = None


class TokenCounts(Charges):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    # DeepSeek, Mistral and Kimi each have their own name for the count of cached tokens.
    prompt_cache_hit_tokens: int | None = None
    num_cached_tokens: int | None = None
    cached_tokens: int | None = None


class GroqExtras(msgspec.Struct):
    usage: TokenCounts | None = None
    error: Json = None


class Chunk(msgspec.Struct):
    choices: list[Choice] | None = None
    usage: TokenCounts | None = None
    error: Json = None
    object: str | None = None
    x_groq: GroqExtras | None = None
    # Perplexity repeats these two in every chunk.
    citations: Json = None
    search_results: Json = None


decode_chunk = decoder(Chunk, "a Chat Completions chunk")
