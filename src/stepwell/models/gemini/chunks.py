"""The fields that we read of a `GenerateContentResponse`. A gateway may send null for any of them."""

from typing import TypeVar

import msgspec

from stepwell.kernel.format.values import Json
from stepwell.models.wire.transport import UnusableReply

T = TypeVar("T")


class _Fields(msgspec.Struct, rename="camel"):
    pass


class FunctionCall(_Fields):
    id: str | None = None
    name: str | None = None
    args: msgspec.Raw = msgspec.Raw(b"null")
    """It stays text, since a float would not keep the digits that the model wrote."""


class Blob(_Fields):
    mime_type: str | None = None
    data: str | None = None


class Part(_Fields):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: FunctionCall | None = None
    inline_data: Blob | None = None


class Content(_Fields):
    parts: list[msgspec.Raw] | None = None


class Source(_Fields):
    uri: str | None = None
    title: str | None = None
    text: str | None = None


class GroundingChunk(_Fields):
    web: Source | None = None
    maps: Source | None = None
    retrieved_context: Source | None = None


class Segment(_Fields):
    text: str | None = None


class Support(_Fields):
    segment: Segment | None = None
    grounding_chunk_indices: list[int] | None = None


class GroundingMetadata(_Fields):
    web_search_queries: list[str] | None = None
    grounding_chunks: list[GroundingChunk] | None = None
    grounding_supports: list[Support] | None = None
    search_entry_point: dict[str, str | None] | None = None


class FetchedUrl(_Fields):
    retrieved_url: str | None = None
    url_retrieval_status: str | None = None


class UrlContextMetadata(_Fields):
    url_metadata: list[FetchedUrl] | None = None


class CitationMetadata(_Fields):
    """The sources that an answer recites. The Gemini API and Vertex each have their own name for them."""

    citation_sources: list[Source] | None = None
    citations: list[Source] | None = None


class Candidate(_Fields):
    index: int | None = None
    content: Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    grounding_metadata: GroundingMetadata | None = None
    url_context_metadata: UrlContextMetadata | None = None
    citation_metadata: CitationMetadata | None = None


class PromptFeedback(_Fields):
    block_reason: str | None = None
    block_reason_message: str | None = None


class Counts(_Fields):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class Chunk(_Fields):
    candidates: list[Candidate] | None = None
    prompt_feedback: PromptFeedback | None = None
    usage_metadata: Counts | None = None
    error: Json = None


def decode(data: str | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.ValidationError, RecursionError):
        raise UnusableReply("a reply that is not in Gemini's format") from None
    except (msgspec.DecodeError, UnicodeError):
        raise UnusableReply("something that is not JSON") from None
