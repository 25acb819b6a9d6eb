"""Reads a Chat Completions stream, or a whole completion, into a reply."""

import json
from functools import partial

from stepwell.kernel.format.messages import Citation, Message, Part, Reasoning, Text
from stepwell.kernel.format.model import Finish, ModelReply, Usage
from stepwell.kernel.format.values import Json, storable
from stepwell.models.openai.chat.calls import CallCollector
from stepwell.models.openai.chat.chunks import Delta, TokenCounts, decode_chunk
from stepwell.models.openai.chat.request import REASONING_FIELDS, THINK_TAGS, THINKING_BLOCK
from stepwell.models.openai.chat.think_tags import ThinkSplitter
from stepwell.models.openai.reading import TokenDetails, citation, error_in, is_at_limit, usage
from stepwell.models.protocol import OnDelta
from stepwell.models.wire.events import Event
from stepwell.models.wire.faults import ServerError
from stepwell.models.wire.pieces import Deltas, Pieces
from stepwell.models.wire.transport import UnusableReply

_FAILED = {"error", "abort", "insufficient_system_resource", "network_error", "malformed_function_call"}
_TRUNCATED = {"length", "max_tokens", "model_length"}
_REFUSED = {"content_filter", "refusal", "safety"}
_STREAMED_DETAIL_FIELDS = ("text", "summary")


class ChatReader:
    def __init__(self, on_delta: OnDelta, origin: str, max_tokens: int | None) -> None:
        self._origin = origin
        self._max_tokens = max_tokens
        self.deltas = Deltas(on_delta)
        self._text = Pieces(self.deltas)
        self._reasoning = Pieces(self.deltas, "reasoning")
        self._reasoning_field = ""
        self._content = ThinkSplitter(partial(self._add_reasoning, THINK_TAGS), self._text.add)
        self._annotations: list[Json] = []
        self._cited_urls: list[Json] = []
        self._search_results: list[Json] = []
        self._details: list[dict[str, Json]] = []
        self._calls = CallCollector(self.deltas)
        self._usage: Usage | None = None
        self._finish_reason = ""
        self._refused = False
        self._ended = False

    def read_event(self, event: Event) -> bool:
        data = event.data.strip()
        if event.type == "error":
            raise error_in(data)
        if data == "[DONE]":
            self._ended = True
        elif data and (event.type == "message" or data.startswith("{")):
            self._read_chunk(data, streamed=True)
        return self._ended

    def read_whole(self, body: str) -> None:
        if body.startswith("["):
            raise error_in(body)
        self._read_chunk(body, streamed=False)
        self._ended = True

    def _read_chunk(self, data: str, streamed: bool) -> None:
        chunk = decode_chunk(data)
        if chunk.error or chunk.object == "error" or not (streamed or chunk.choices):
            raise error_in(data)
        if chunk.x_groq and chunk.x_groq.error:
            raise ServerError(json.dumps(chunk.x_groq.error))
        if counts := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            self._usage = _usage(counts) or self._usage
        if chunk.citations or chunk.search_results:
            self._cited_urls = _listed(chunk.citations) or self._cited_urls
            self._search_results = _listed(chunk.search_results) or self._search_results
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        reason = (choice.finish_reason or "").lower()
        if choice.error or reason in _FAILED:
            raise ServerError(json.dumps(choice.error or f"the reply ended with finish_reason {reason}"))
        if not streamed and choice.message:
            for index, call in enumerate(choice.message.tool_calls or ()):
                call.index = index
        if delta := (choice.delta if streamed else choice.message):
            self._read_delta(delta)
        # A later "stop" must not hide that the reply was cut off or refused.
        if reason and self._finish_reason not in _TRUNCATED | _REFUSED:
            self._finish_reason = reason

    def _read_delta(self, delta: Delta) -> None:
        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self._read_reasoning(delta)
        if self._reasoning_field not in ("", THINK_TAGS):
            self._content.end()  # This server separates reasoning itself, so a tag is part of the answer.
        if isinstance(delta.content, list):
            for block in delta.content:
                self._add_reasoning(THINKING_BLOCK, _text_in(block.get(THINKING_BLOCK)))
                self._content.add(_text_in([block]))
        elif delta.content:
            self._content.add(delta.content)
        if delta.annotations:
            self._annotations += _listed(delta.annotations)
        if delta.refusal:
            self._refused = True
            self._text.add(delta.refusal)
        for call in delta.tool_calls or ():
            self._calls.add(call)

    def _read_reasoning(self, delta: Delta) -> None:
        for field in REASONING_FIELDS:
            self._add_reasoning(field, getattr(delta, field))
        for detail in delta.reasoning_details or ():
            # Stream rules see only the reasoning's text, so the details' words go there unless another field
            # has supplied it.
            words = detail.get("text") or detail.get("summary")
            self._add_reasoning("reasoning_details", words if isinstance(words, str) else None)
            self._add_detail(detail)

    def _add_reasoning(self, field: str, thought: str | None) -> None:
        # Some servers send the same text under two names.
        if thought and self._reasoning_field in ("", field):
            self._reasoning_field = field
            self._reasoning.add(thought)

    def _add_detail(self, detail: dict[str, Json]) -> None:
        last = self._details[-1] if self._details else None
        # Encrypted blocks come whole, and may share an index.
        if last is None or "data" in detail or any(last.get(k) != detail.get(k) for k in ("index", "type")):
            self._details.append(detail)
            return
        for name, value in detail.items():
            if name in _STREAMED_DETAIL_FIELDS and isinstance(value, str) and isinstance(last.get(name), str):
                last[name] += value
            elif value:
                last[name] = value

    def reply(self) -> ModelReply:
        if not (self._ended or self._finish_reason):
            raise UnusableReply("a reply that stopped before its end")
        self._content.end()
        parts: list[Part] = []
        if self._reasoning or self._details:
            opaque = {"field": self._reasoning_field, "details": self._details}
            parts.append(Reasoning(self._reasoning.end(), self._origin, opaque))
        if self._text:
            parts.append(Text(self._text.end(), citations=self._citations()))
        parts += self._calls.calls(self._origin)
        if not (parts or self._finish_reason):
            raise UnusableReply("a reply with nothing in it")
        return ModelReply(storable(Message("assistant", tuple(parts))), self._usage, self._finish())

    def _citations(self) -> tuple[Citation, ...]:
        """Perplexity's answer refers to its sources by number, so those keep their order."""
        found = [each for each in map(citation, self._search_results) if each]
        by_url = {each.url: each for each in found}
        numbered = [by_url.get(url) or Citation(url=url) for url in self._cited_urls if isinstance(url, str)]
        annotated = dict.fromkeys(each for each in map(citation, self._annotations) if each)
        return tuple(numbered or annotated or found)

    def _finish(self) -> Finish:
        if self._refused or self._finish_reason in _REFUSED:
            return "refused"
        at_limit = is_at_limit(self._usage, self._max_tokens)
        if self._finish_reason in _TRUNCATED or self._calls.ends_early(at_limit):
            return "truncated"
        return "complete"


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _text_in(blocks: Json) -> str:
    found = [block for block in _listed(blocks) if isinstance(block, dict)]
    return "".join(
        block["text"] for block in found if block.get("type") == "text" and isinstance(block.get("text"), str)
    )


def _usage(counts: TokenCounts) -> Usage | None:
    prompt = counts.prompt_tokens_details or TokenDetails()
    completion = counts.completion_tokens_details or TokenDetails()
    # Gemini and xAI bill reasoning as output, but count it only in the total.
    written_tokens = counts.completion_tokens or 0
    output_tokens = max(written_tokens, (counts.total_tokens or 0) - (counts.prompt_tokens or 0))
    details = TokenDetails(
        prompt.cached_tokens
        or counts.prompt_cache_hit_tokens
        or counts.num_cached_tokens
        or counts.cached_tokens,
        prompt.cache_write_tokens,
        completion.reasoning_tokens or (written_tokens and output_tokens - written_tokens),
    )
    return usage(counts.prompt_tokens, output_tokens, details, counts.dollars)
