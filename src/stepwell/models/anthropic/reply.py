"""Reads a Messages API reply, streamed or whole."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from stepwell.kernel.format.messages import (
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
from stepwell.models.anthropic import server_tools
from stepwell.models.anthropic.citations import Sources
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
    "refusal": "refused",
    "pause_turn": "paused",
}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# For each type of block that we know, the field of its deltas that adds to it.
_STREAMED_FIELD = {"text": "text", "thinking": "thinking", "tool_use": "partial_json"}
_MAX_BLOCK_DEPTH = 64


@dataclass
class _Block:
    kind: str
    fields: dict[str, Json]
    pieces: Pieces
    citations: list[Json] = field(default_factory=list)


class MessagesReader:
    def __init__(self, on_delta: OnDelta, origin: str, max_tokens: int, sources: Sources) -> None:
        """`sources` has those of the request, and gains those of the reply."""
        self.deltas = Deltas(on_delta)
        self._sources = sources
        self._origin = origin
        self._max_tokens = max_tokens
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._call_count = 0
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._reasoning_tokens = 0
        self._stop_reason = ""
        self._explanation = ""
        self._container: Json = None
        self._ended = False

    def read_event(self, event: Event) -> bool:
        data = event.data.strip()
        if event.type == "error":
            raise ServerError(data)
        is_ours = data.startswith("{") or event.type.startswith(("message", "content_block"))
        if data in ("", "[DONE]") or not is_ours:
            return False
        match decode_exactly(data):
            case {"type": "content_block_delta", "delta": dict(delta)} as whole:
                self._add(self._block_at(whole.get("index")), delta)
            case {"type": "content_block_start", "content_block": block} as whole:
                started = self._start(block)
                if isinstance(index := whole.get("index"), int):
                    self._by_index[index] = started
            case {"type": "content_block_stop"} as whole if self._blocks:
                self._stop(self._block_at(whole.get("index")))
            case {"type": "message_start", "message": dict(message)}:
                self._read_message(message)
            case {"type": "message_delta"} as whole:
                self._read_ending(whole.get("delta"), whole.get("usage"))
            case {"type": "message_stop"}:
                self._ended = True
            case {"error": error} if error:
                raise ServerError(json.dumps(error, default=float))
            case {"type": "error"}:
                raise ServerError(data)
        return self._ended

    def read_whole(self, body: str) -> None:
        match decode_exactly(body):
            case {"error": error} | [{"error": error}, *_] if error:
                raise ServerError(json.dumps(error, default=float))
            case {"content": list()} as message:
                self._read_message(message)
                self._ended = True
            case _:
                raise UnusableReply("a reply that is not in the format of the Messages API")

    def _read_message(self, message: dict[str, Json]) -> None:
        if isinstance(content := message.get("content"), list):
            for block in content:
                self._stop(self._start(block))
        self._read_ending(message, message.get("usage"))

    def _read_ending(self, ending: Json, usage: Json) -> None:
        match ending:
            case {"stop_reason": str(reason)} if reason:
                self._stop_reason = reason
        match ending:
            case {"stop_details": {"explanation": str(explanation)}} if explanation:
                self._explanation = explanation
            case {"stop_details": {"category": str(category)}}:
                self._explanation = f"The category of the refusal is {category}."
        match ending:
            case {"container": {"id": str(name)} as container}:
                self._container = {"id": name, "expires_at": str(container.get("expires_at"))}
        match usage:
            case {"output_tokens_details": {"thinking_tokens": int(tokens)}} if tokens > 0:
                self._reasoning_tokens = tokens
        for name in _COUNTS if isinstance(usage, dict) else ():
            # The counts are totals so far. Gateways fill in a zero for one that has not changed.
            if type(count := usage.get(name)) is int and count > 0:
                self._counts[name] = count

    def _start(self, fields: Json) -> _Block:
        match fields:
            case {"type": "text"}:
                pieces = Pieces(self.deltas)
            case {"type": "thinking"}:
                pieces = Pieces(self.deltas, "reasoning")
            case {"type": "tool_use"}:
                pieces = Pieces(self.deltas, "arguments", self._call_count, str(fields.get("name") or ""))
                self._call_count += 1
            case {"type": str()}:
                pieces = Pieces(None)
            case _:
                raise UnusableReply("a content block with no type")
        block = _Block(fields["type"], fields, pieces)
        if block.kind in ("text", "thinking") and isinstance(text := fields.get(block.kind), str):
            pieces.add(text)
        if block.kind == "text" and isinstance(citations := fields.get("citations"), list):
            block.citations += citations
        self._blocks.append(block)
        return block

    def _block_at(self, index: Json) -> _Block:
        if isinstance(index, int) and index in self._by_index:
            return self._by_index[index]
        if not self._blocks or (index is not None and self._by_index):
            raise UnusableReply("part of a content block that it had not begun")
        return self._blocks[-1]

    def _add(self, block: _Block, delta: dict[str, Json]) -> None:
        if isinstance(piece := delta.get(_STREAMED_FIELD.get(block.kind, "partial_json")), str):
            block.pieces.add(piece)
        elif block.kind == "text":
            block.citations.append(delta.get("citation"))
        elif block.kind == "thinking":
            if signature := delta.get("signature"):
                block.fields["signature"] = signature
        elif block.kind not in _STREAMED_FIELD:
            for name, value in delta.items():
                if name != "type":
                    before = block.fields.get(name)
                    grows = isinstance(before, str) and isinstance(value, str)
                    block.fields[name] = before + value if grows else value

    def _stop(self, block: _Block) -> None:
        """Takes a call's input from the block itself, if none was streamed."""
        if block.kind == "tool_use" and not block.pieces and (given := block.fields.get("input")):
            if is_too_deep(given, 2 * MAX_JSON_DEPTH):
                raise UnusableReply(f"a tool call nested more than {2 * MAX_JSON_DEPTH} deep")
            block.pieces.add(given if isinstance(given, str) else _as_written(given))

    def reply(self) -> ModelReply:
        if not (self._ended or self._stop_reason):
            raise UnusableReply("a reply that stopped before its end")
        if self._stop_reason == "schema_enforcement_failed":
            raise UnusableReply("a reply that it could not hold to the schema")
        for block in self._blocks:
            self._stop(block)
        finish = self._finish()
        if finish == "refused" and self._explanation:
            gap = "\n\n" if any(block.kind == "text" and block.pieces for block in self._blocks) else ""
            self._start({"type": "text", "text": gap + self._explanation})
        parts = _joined(filter(None, map(self._part, self._blocks)))
        self._keep_container(parts)
        if self._stop_reason == _WINDOW_EXCEEDED and all(isinstance(part, Reasoning) for part in parts):
            raise failure("overflow", "The context window filled before the model could answer. Send less.")
        if not (parts or self._stop_reason):
            raise UnusableReply("a reply with nothing in it")
        return ModelReply(storable(Message("assistant", tuple(parts))), self._usage(), finish)

    def _keep_container(self, parts: list[Part]) -> None:
        """The container belongs to the whole reply, which has no place for it, so its last block keeps it."""
        blocks = [part for part in parts if isinstance(part, ProviderBlock)]
        if blocks and self._container:
            blocks[-1].opaque[server_tools.CONTAINER] = self._container

    def _finish(self) -> Finish:
        if finish := _FINISHES.get(self._stop_reason):
            return finish
        at_limit = self._counts["output_tokens"] >= self._max_tokens
        calls = [block for block in self._blocks if block.kind == "tool_use"]
        return "truncated" if calls and ends_early(calls[-1].pieces.so_far, at_limit) else "complete"

    def _part(self, block: _Block) -> Part | None:
        text, fields = block.pieces.end(), block.fields
        if block.kind == "text":
            cited = [_as_stored(each) for each in block.citations if isinstance(each, dict)]
            citations = tuple(self._sources.read(each, self._origin) for each in cited)
            return Text(text, citations=citations) if text or citations else None
        if block.kind == "tool_use":
            return ToolCall(str(fields.get("id") or ""), block.pieces.tool, text)
        if block.kind == "thinking":
            fields["thinking"] = text
        elif text:
            try:
                fields["input"] = parse_arguments(text)
            except ValueError:
                return None  # It was cut off, and half a block cannot be sent back.
        opaque = _as_stored(fields)
        if server_tools.is_call(opaque) or server_tools.is_result(opaque):
            self._sources.note_result(opaque)
            return server_tools.provider_block(opaque, self._origin)
        return Reasoning(text if block.kind == "thinking" else "", self._origin, opaque)

    def _usage(self) -> Usage | None:
        """Returns None for zero input tokens.

        That can only be a placeholder, and the kernel should use its own estimate instead.
        """
        uncached, output, read, written = self._counts.values()
        total = uncached + read + written
        return Usage(total, output, read, written, reasoning_tokens=self._reasoning_tokens) if total else None


def _joined(parts: Iterable[Part]) -> list[Part]:
    """Joins neighbouring texts, but keeps a cited one apart, so that its citations say what they support.

    White space joins any text before it, since the API refuses a block of nothing else.
    """
    joined: list[Part] = []
    for part in parts:
        last = joined[-1] if joined else None
        if (
            isinstance(part, Text)
            and isinstance(last, Text)
            and (not part.text.strip() or not (part.citations or last.citations))
        ):
            joined[-1] = replace(last, text=last.text + part.text, citations=last.citations + part.citations)
        else:
            joined.append(part)
    return joined


def _as_stored(fields: dict[str, Json]) -> dict[str, Json]:
    if is_too_deep(fields, _MAX_BLOCK_DEPTH):
        raise UnusableReply(f"a content block nested more than {_MAX_BLOCK_DEPTH} deep")
    stored: dict[str, Json] = json.loads(json.dumps(fields, default=float))
    return stored


def _as_written(given: Json) -> str:
    text = encode_exactly(cleaned(given)).decode()
    try:
        return msgspec.json.format(text, indent=0)
    except msgspec.DecodeError:  # The arguments hold NaN. The model is told so when they are checked.
        return text
