"""Reads a reply of Converse or ConverseStream."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass, field

from stepwell.kernel.format.messages import (
    Citation,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    parse_arguments,
)
from stepwell.kernel.format.model import Finish, ModelReply, Usage
from stepwell.kernel.format.values import MAX_JSON_DEPTH, Json, cleaned, is_too_deep, storable
from stepwell.models.bedrock.faults import stream_error
from stepwell.models.bedrock.traits import SYSTEM_TOOLS
from stepwell.models.protocol import OnDelta
from stepwell.models.wire.decoding import decode_exactly, encode_exactly
from stepwell.models.wire.events import Event
from stepwell.models.wire.faults import ServerError, failure
from stepwell.models.wire.pieces import Deltas, Pieces, ends_early
from stepwell.models.wire.transport import UnusableReply

_WINDOW_EXCEEDED = "model_context_window_exceeded"
_FINISHES: dict[str, Finish] = {
    "max_tokens": "truncated",
    _WINDOW_EXCEEDED: "truncated",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "refusal": "refused",
}
_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_PROVIDER_TOOLS = {theirs: ours for ours, theirs in SYSTEM_TOOLS.items()}
_MAX_RESULT_DEPTH = 64


@dataclass
class _Words:
    pieces: Pieces
    citations: list[Citation] = field(default_factory=list)


@dataclass
class _Thought:
    pieces: Pieces
    signature: str = ""
    redacted: bytes = b""


@dataclass
class _Call:
    pieces: Pieces
    id: str
    is_providers: bool


@dataclass
class _Result:
    """The result of a tool that Bedrock ran."""

    fields: dict[str, Json]
    content: list[Json] = field(default_factory=list)


class ConverseReader:
    """A whole reply is read as if each of its blocks had been streamed."""

    def __init__(
        self, on_delta: OnDelta, origin: str, max_tokens: int | None, file_names: dict[str, str]
    ) -> None:
        self.deltas = Deltas(on_delta)
        self._origin = origin
        self._max_tokens = max_tokens
        self._file_names = file_names
        self._blocks: list[_Words | _Thought | _Call | _Result] = []
        self._index: Json = None
        """The index of the last block. Text and reasoning have no event that starts them."""
        self._tool_blocks: dict[str, _Call | _Result] = {}
        self._call_count = 0
        self._usage: Usage | None = None
        self._stop_reason = ""

    def read_event(self, event: Event) -> bool:
        if event.type.endswith("Exception"):
            raise stream_error(event.type, event.data, has_begun=bool(self._blocks))
        match event.type, decode_exactly(event.data):
            case "contentBlockStart", {"start": start} as data:
                self._start(data.get("contentBlockIndex"), start)
            case "contentBlockDelta", {"delta": delta} as data:
                self._add(data.get("contentBlockIndex"), delta)
            case "messageStop", {"stopReason": str(reason)}:
                self._stop_reason = reason
            case "metadata", {"usage": usage}:
                self._usage = _usage(usage)
                return bool(self._stop_reason)
        return False

    def read_whole(self, body: str) -> None:
        match decode_exactly(body):
            case {"output": {"message": {"content": list(content)}}, "stopReason": str(reason)} as whole:
                for index, block in enumerate(content):
                    self._start(index, block)
                    for delta in _as_deltas(block):
                        self._add(index, delta)
                self._stop_reason, self._usage = reason, _usage(whole.get("usage"))
            case {"Output": {"__type": str()}}:  # AWS answers an unknown path with this, and with status 200.
                raise failure("fatal", "The server has no Converse API. Use a `bedrock-runtime` address.")
            case {"message": str()} | {"error": _}:
                raise ServerError(body)
            case _:
                raise UnusableReply("a reply that is not in the format of the Converse API")

    def _start(self, index: Json, start: Json) -> None:
        block: _Call | _Result
        match start:
            case {"toolUse": dict(use)}:
                is_providers = use.get("type") == "server_tool_use"
                deltas = None if is_providers else self.deltas
                pieces = Pieces(deltas, "arguments", self._call_count, str(use.get("name") or ""))
                block = _Call(pieces, str(use.get("toolUseId") or ""), is_providers)
                self._call_count += not is_providers
            case {"toolResult": dict(result)}:
                names = ("toolUseId", "type", "status")
                block = _Result({name: result[name] for name in names if isinstance(result.get(name), str)})
            case _:
                return
        self._blocks.append(block)
        self._tool_blocks[str(index)] = block

    def _add(self, index: Json, delta: Json) -> None:
        match delta, self._tool_blocks.get(str(index)):
            case {"text": str(text)}, _:
                self._words(index).pieces.add(text)
            case {"citation": dict(citation)}, _:
                self._words(index).citations.append(self._citation(citation))
            case {"reasoningContent": dict(reasoning)}, _:
                self._think(index, reasoning)
            case {"toolUse": {"input": str(piece)}}, _Call() as call:
                call.pieces.add(piece)
            case {"toolResult": list(content)}, _Result() as result:
                result.content += content
            case {"toolUse": _}, _:
                raise UnusableReply("part of a tool call that it had not begun")

    def _words(self, index: Json) -> _Words:
        if not (index == self._index and self._blocks and isinstance(words := self._blocks[-1], _Words)):
            self._blocks.append(words := _Words(Pieces(self.deltas)))
        self._index = index
        return words

    def _think(self, index: Json, delta: dict[str, Json]) -> None:
        if not (index == self._index and self._blocks and isinstance(thought := self._blocks[-1], _Thought)):
            self._blocks.append(thought := _Thought(Pieces(self.deltas, "reasoning")))
        self._index = index
        if isinstance(text := delta.get("text"), str):
            thought.pieces.add(text)
        if isinstance(signature := delta.get("signature"), str):
            thought.signature += signature
        try:  # Each piece is encoded by itself, so their base64 cannot simply be joined.
            thought.redacted += b64decode(delta.get("redactedContent") or "")
        except (ValueError, TypeError):
            raise UnusableReply("redacted reasoning that is not base64") from None

    def _citation(self, given: dict[str, Json]) -> Citation:
        title, source = _string(given.get("title")), _string(given.get("source"))
        url = source if source.startswith(("https://", "http://")) else ""
        match given.get("location"):
            case {"web": dict(web)}:
                url, title = _string(web.get("url")) or url, title or _string(web.get("domain"))
            case _:
                title = self._file_names.get(title, title)
        quote = "".join(_texts(given.get("sourceContent")))
        return Citation(url=url or None, title=title or None, quote=quote or None)

    def reply(self) -> ModelReply:
        if not self._stop_reason:
            raise UnusableReply("a reply that stopped before its end")
        if self._stop_reason.startswith("malformed_"):
            raise UnusableReply("word that the model wrote a tool call or an answer that cannot be parsed")
        finish = self._finish()
        parts = self._parts()
        if self._stop_reason == _WINDOW_EXCEEDED and all(isinstance(part, Reasoning) for part in parts):
            raise failure("overflow", "The context window filled before the model could answer. Send less.")
        return ModelReply(storable(Message("assistant", tuple(parts))), self._usage, finish)

    def _finish(self) -> Finish:
        if finish := _FINISHES.get(self._stop_reason):
            return finish
        at_limit = bool(self._usage and self._max_tokens and self._usage.output_tokens >= self._max_tokens)
        calls = [block for block in self._blocks if isinstance(block, _Call) and not block.is_providers]
        return "truncated" if calls and ends_early(calls[-1].pieces.so_far, at_limit) else "complete"

    def _parts(self) -> list[Part]:
        results = {each.fields.get("toolUseId"): each for each in self._blocks if isinstance(each, _Result)}
        parts: list[Part] = []
        for block in self._blocks:
            match block:
                case _Words(pieces, citations):
                    text, cited = pieces.end(), tuple(citations)
                    # Nova puts the sources of a text in blocks of their own, which follow it.
                    if not text and parts and isinstance(last := parts[-1], Text):
                        parts[-1] = Text(last.text, citations=tuple(dict.fromkeys(last.citations + cited)))
                    elif text or cited:
                        parts.append(Text(text, citations=cited))
                case _Thought():
                    if (reasoning := self._reasoning(block)).text or reasoning.opaque:
                        parts.append(reasoning)
                case _Call(is_providers=True):
                    parts.append(self._provider_block(block, results.get(block.id)))
                case _Call(pieces, call_id):
                    parts.append(ToolCall(call_id, pieces.tool, pieces.end()))
        return parts

    def _reasoning(self, thought: _Thought) -> Reasoning:
        """Reasoning with no signature has no `opaque`, because models refuse to have that sent back."""
        text = thought.pieces.end()
        if thought.redacted:
            return Reasoning(text, self._origin, {"redactedContent": b64encode(thought.redacted).decode()})
        signed = {"reasoningText": {"text": text, "signature": thought.signature}}
        return Reasoning(text, self._origin, signed if thought.signature else None)

    def _provider_block(self, call: _Call, result: _Result | None) -> ProviderBlock:
        """A call and its result are one part, since neither can be sent back without the other."""
        name, arguments = call.pieces.tool, call.pieces.end()
        tool = _PROVIDER_TOOLS.get(name, name)
        if result is None or is_too_deep(result.content, _MAX_RESULT_DEPTH):
            return ProviderBlock(tool, arguments)
        content = json.loads(json.dumps(result.content, default=float))
        text = f"{arguments} gave {json.dumps(content, ensure_ascii=False)}"
        try:
            use = {"toolUseId": call.id, "name": name, "input": parse_arguments(arguments)}
        except ValueError:
            return ProviderBlock(tool, text)
        blocks = [
            {"toolUse": {**use, "type": "server_tool_use"}},
            {"toolResult": {**result.fields, "content": content}},
        ]
        return ProviderBlock(tool, text, self._origin, blocks)


def _as_deltas(block: Json) -> list[Json]:
    match block:
        case {"toolUse": dict(use)}:
            if is_too_deep(given := use.get("input") or {}, 2 * MAX_JSON_DEPTH):
                raise UnusableReply(f"a tool call nested more than {2 * MAX_JSON_DEPTH} deep")
            written = given if isinstance(given, str) else encode_exactly(cleaned(given)).decode()
            return [{"toolUse": {"input": written}}]
        case {"toolResult": {"content": content}}:
            return [{"toolResult": content}]
        case {"reasoningContent": {"reasoningText": reasoning}}:
            return [{"reasoningContent": reasoning}]
        case {"citationsContent": dict(cited)}:
            citations = cited["citations"] if isinstance(cited.get("citations"), list) else []
            return [{"text": "".join(_texts(cited.get("content")))}, *({"citation": x} for x in citations)]
    return [block]


def _usage(counts: Json) -> Usage | None:
    """Bedrock's `inputTokens` leaves out the tokens that were read from the cache or written to it."""
    if not isinstance(counts, dict):
        return None
    uncached, output, read, written = (
        count if type(count := counts.get(name)) is int and count > 0 else 0 for name in _COUNTS
    )
    # A guardrail that blocks the input reports zero, which says nothing of the conversation's size.
    total = uncached + read + written
    return Usage(total, output, read, written) if total else None


def _string(value: Json) -> str:
    return value if isinstance(value, str) else ""


def _texts(blocks: Json) -> list[str]:
    given = blocks if isinstance(blocks, list) else []
    return [_string(block.get("text")) for block in given if isinstance(block, dict)]
