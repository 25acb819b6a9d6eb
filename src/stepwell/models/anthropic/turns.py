"""Encodes one turn as a message that the API accepts, whatever it holds and whichever model wrote it."""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from stepwell.kernel.format.messages import (
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    parse_arguments,
)
from stepwell.kernel.format.values import Json, canonical, digest, storable
from stepwell.models.wire.encoding import EMPTY_MESSAGE, NO_REPLY, encode_json, sendable_call

ORIGIN = "anthropic"
"""The origin of reasoning from Anthropic's own server.

It names no model, because that server itself drops the reasoning that the requested model cannot read.
"""
THINKING_TYPES = ("thinking", "redacted_thinking")
MAX_IMAGE_BYTES = 5 * 1024 * 1024
"""The API measures an image in base64, and so does this limit."""

_DATA_URL = re.compile(r"data:([^;,]*)(?:;[^,]*)?;base64,")
# How each type's first bytes read in base64. The API refuses an image whose label is wrong.
_IMAGE_TYPES = {"image/jpeg": "/9j/", "image/png": "iVBORw0KGg", "image/gif": "R0lGOD", "image/webp": "UklGR"}
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def encode_turn(turn: Message, origin: str) -> bytes:
    """Encodes a turn for sending. An error result can hold only text, so its images go after the results."""
    results: list[Part] = []
    moved: list[Part] = []
    for result in turn.results:
        if result.is_error and result.images:
            moved += [Text(f"Images from the tool call {_call_id(result.call_id)}:"), *result.images]
            result = replace(result, images=())
        results.append(result)
    others = [part for part in turn.parts if not isinstance(part, ToolResult)]
    return encode_json(write_turn(Message(turn.role, (*results, *moved, *others)), origin))


def write_turn(turn: Message, origin: str) -> dict[str, Json]:
    content = _assistant(turn, origin) if turn.role == "assistant" else _blocks(turn.parts, origin)
    return {"role": turn.role, "content": content or [_text(EMPTY_MESSAGE)]}


def _assistant(turn: Message, origin: str) -> list[Json]:
    blocks = _blocks([Text("(an image)") if isinstance(part, Image) else part for part in turn.parts], origin)
    # Thinking cannot end a turn, and leaving a turn out would break the alternation.
    if not blocks or blocks[-1]["type"] in THINKING_TYPES:
        blocks.append(_text(NO_REPLY))
    return blocks


def _blocks(parts: Iterable[Part], origin: str) -> list[Json]:
    return [block for part in parts if (block := _block(part, origin))]


def _block(part: Part, origin: str) -> Json:
    match part:
        case Text(text) if text.strip():
            return _text(text)
        case Image(url):
            return _image(url)
        case Reasoning(opaque={"type": kind}) if part.origin == origin:
            if origin == ORIGIN and kind == "thinking" and not part.opaque.get("signature"):
                # The thinking was cut off before it was signed. Other servers never sign it, and still want
                # it back.
                return None
            # The keys are sorted in a copy, since a store may not keep their order.
            return msgspec.json.decode(canonical(storable(part.opaque)))
        case ToolCall(call_id):
            name, arguments = sendable_call(part)
            return {
                "type": "tool_use",
                "id": _call_id(call_id),
                "name": name,
                "input": parse_arguments(arguments),
            }
        case ToolResult(call_id, text, images, is_error):
            content = _blocks([Text(text), *images], origin) or [_text("(no output)")]
            flag = {"is_error": True} if is_error else {}
            return {"type": "tool_result", "tool_use_id": _call_id(call_id), "content": content, **flag}
    return None


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    head = _DATA_URL.match(url)
    label, data = (head[1], url[head.end() :]) if head else ("", "")
    media_type = next((name for name, start in _IMAGE_TYPES.items() if data.startswith(start)), label)
    if media_type not in _IMAGE_TYPES:
        return _text("(an image that is not JPEG, PNG, GIF or WebP)")
    if len(data) > MAX_IMAGE_BYTES:
        return _text("(an image that is over the limit of 5 MB)")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _call_id(call_id: str) -> str:
    return call_id if _CALL_ID.fullmatch(call_id) else f"call_{digest(storable(call_id))}"
