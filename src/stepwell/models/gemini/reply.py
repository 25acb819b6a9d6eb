"""Reads a `generateContent` reply, streamed or whole."""

import json
from dataclasses import dataclass

import msgspec

from stepwell.kernel.format.messages import Image, Message, Part, ProviderBlock, Reasoning, Text, ToolCall
from stepwell.kernel.format.model import Finish, ModelReply, ModelRequest, Usage
from stepwell.kernel.format.values import Json
from stepwell.models.gemini import chunks
from stepwell.models.gemini.grounding import Grounding, block_of
from stepwell.models.gemini.turns import function_name
from stepwell.models.protocol import OnDelta
from stepwell.models.wire.events import Event
from stepwell.models.wire.faults import ServerError
from stepwell.models.wire.pieces import Deltas, Pieces
from stepwell.models.wire.transport import UnusableReply

_FINISHES: dict[str, Finish] = {"STOP": "complete", "MAX_TOKENS": "truncated", "CONTINUATION": "truncated"}
_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION", "PUP_LIMITED_DISABLED"),
)


@dataclass
class _Run:
    """Neighbouring pieces of the answer or of the thoughts, which a whole reply would hold as one part."""

    is_thought: bool
    pieces: Pieces
    signature: str | None = None


class GeminiReader:
    """One reader takes every request of a reply that Gemini continues with a token."""

    def __init__(self, on_delta: OnDelta, origin: str, request: ModelRequest) -> None:
        self.deltas = Deltas(on_delta)
        self._origin = origin
        self._tools_by_function = {function_name(tool.name): tool.name for tool in request.tools}
        self._takes_one_call = request.settings.parallel_tool_calls is False
        self._items: list[_Run | Part] = []
        self._called: list[str] = []
        self._grounding = Grounding()
        self._usage: Usage | None = None
        self._earlier_usage = Usage()
        self._reason = ""
        self._token = ""
        self.refusal = ""
        """Gemini's name for why it refused, if it did."""
        self._explanation = ""

    def resume(self) -> str:
        """Returns the token with which to ask for the rest, and gets ready for it. Blank means no more."""
        if self._reason != "CONTINUATION" or not self._token:
            return ""
        token, self._token, self._reason = self._token, "", ""
        self._earlier_usage, self._usage = self._earlier_usage + (self._usage or Usage()), None
        return token

    def read_event(self, event: Event) -> bool:
        """No event ends the stream, since more may follow a finish reason after one of Google's tools."""
        if event.type == "error":
            raise ServerError(event.data)
        if (data := event.data.strip()).startswith("{"):
            self._read_chunk(chunks.decode(data, chunks.Chunk))
        return False

    def read_whole(self, body: str) -> None:
        # A gateway that drops `alt=sse` gets the chunks as one array.
        for chunk in chunks.decode(body if body.startswith("[") else f"[{body}]", list[chunks.Chunk]):
            self._read_chunk(chunk)

    def _read_chunk(self, chunk: chunks.Chunk) -> None:
        if chunk.error:
            raise ServerError(json.dumps(chunk.error))
        if (feedback := chunk.prompt_feedback) and feedback.block_reason:
            self.refusal = feedback.block_reason
            self._explanation = feedback.block_reason_message or f"The prompt was blocked ({self.refusal})."
        if chunk.usage_metadata:
            self._read_counts(chunk.usage_metadata)
        if candidate := next((each for each in chunk.candidates or () if not each.index), None):
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part)
            self._grounding.add(candidate)
            self._reason = candidate.finish_reason or self._reason
            self._token = candidate.continuation_token or self._token
            if candidate.finish_reason in _REFUSALS:
                self.refusal, self._explanation = self._reason, candidate.finish_message or ""

    def _read_counts(self, counts: chunks.Counts) -> None:
        """The counts are totals so far. Vertex sends none before the last chunk."""
        if not counts.prompt_token_count:
            return
        thought_tokens = counts.thoughts_token_count or 0
        self._usage = Usage(
            input_tokens=counts.prompt_token_count + (counts.tool_use_prompt_token_count or 0),
            output_tokens=(counts.candidates_token_count or 0) + thought_tokens,
            cached_tokens=counts.cached_content_token_count or (self._usage or Usage()).cached_tokens,
            reasoning_tokens=thought_tokens,
        )

    def _read_part(self, raw: msgspec.Raw) -> None:
        part = chunks.decode(raw, chunks.Part)
        if part.function_call:
            self._read_call(part.function_call, part.thought_signature)
        elif part.inline_data:
            self._read_file(part.inline_data, part)
        elif not part.text and (block := block_of(chunks.decode(raw, dict[str, Json]), self._origin)):
            self._items.append(block)
        elif part.text or part.thought_signature:
            self._read_text(part)

    def _read_text(self, part: chunks.Part) -> None:
        is_thought, run = bool(part.thought), self._items[-1] if self._items else None
        # Two signatures may never share a part.
        if (
            not isinstance(run, _Run)
            or run.is_thought != is_thought
            or (run.signature and part.thought_signature)
        ):
            run = _Run(is_thought, Pieces(self.deltas, "reasoning" if is_thought else "text"))
            self._items.append(run)
        run.signature = run.signature or part.thought_signature
        run.pieces.add(part.text or "")

    def _read_call(self, call: chunks.FunctionCall, signature: str | None) -> None:
        if self._called and self._takes_one_call:
            return  # Gemini has no setting for this. It asks again for the calls that it still needs.
        name = self._tools_by_function.get(call.name or "", call.name or "")
        arguments = Pieces(self.deltas, "arguments", len(self._called), name)
        if (written := msgspec.json.format(bytes(call.args), indent=0)) != b"null":
            arguments.add(written.decode())
        opaque = {key: value for key, value in (("id", call.id), ("signature", signature)) if value}
        self._items.append(ToolCall(call.id or "", name, arguments.end(), self._origin, opaque or None))
        self._called.append(name)

    def _read_file(self, blob: chunks.Blob, part: chunks.Part) -> None:
        media_type = blob.mime_type or "unknown"
        if part.thought:  # It is a draft of a picture that follows.
            return
        if media_type.startswith("image/"):
            self._items += self._signature(part.thought_signature)
            self._items.append(Image(f"data:{media_type};base64,{blob.data or ''}"))
        else:
            note = f"Made a file of the type {media_type}, which was not kept."
            self._items.append(ProviderBlock("code_execution", note))

    def _signature(self, signature: str | None) -> list[Part]:
        """Holds the signature of the text or the picture that comes next."""
        return [Reasoning("", self._origin, {"signature": signature})] if signature else []

    def reply(self) -> ModelReply:
        finish = self._finish()
        parts = [part for item in self._items for part in self._parts(item)]
        parts = self._grounding.applied_to(parts, self._origin)
        if self._explanation and not any(isinstance(part, Text) for part in parts):
            Pieces(self.deltas).add(self._explanation)
            parts.append(Text(self._explanation))
        usage = self._usage and self._earlier_usage + self._usage
        return ModelReply(Message("assistant", tuple(parts)), usage, finish)

    def _parts(self, item: _Run | Part) -> list[Part]:
        if not isinstance(item, _Run):
            return [item]
        text = item.pieces.end()
        if item.is_thought:
            return [Reasoning(text, self._origin, {"signature": item.signature} if item.signature else None)]
        return [*self._signature(item.signature), *([Text(text)] if text else [])]

    def _finish(self) -> Finish:
        if self.refusal:
            return "refused"
        if finish := _FINISHES.get(self._reason):
            return finish
        if not self._reason:
            raise UnusableReply("a reply that stopped before its end")
        if self._reason == "MISSING_THOUGHT_SIGNATURE":
            raise ServerError("The request lacks a thought signature.", 400)
        is_unknown = self._called and set(self._called).isdisjoint(self._tools_by_function.values())
        if self._reason == "UNEXPECTED_TOOL_CALL" and is_unknown:
            return "complete"  # The model is told that there is no such tool, which a retry would not do.
        # The finish message is left out, since it quotes the model and a stream rule may mask that.
        raise UnusableReply(f"a reply that it gave up on ({self._reason:.60})")
