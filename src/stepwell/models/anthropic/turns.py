"""Encodes one turn as a message that the API accepts, whatever it holds and whichever model wrote it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from stepwell.kernel.format.messages import (
    Citation,
    File,
    Image,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    parse_arguments,
)
from stepwell.kernel.format.values import Json, canonical, storable
from stepwell.models.anthropic import documents, server_tools
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    NO_OUTPUT,
    NO_REPLY,
    encode_json,
    sendable_call,
    sendable_id,
)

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


class Form(NamedTuple):
    """What, besides the turn itself, decides how a turn is written."""

    origin: str
    cites: bool = False
    """Whether documents may be cited. The API wants the same for all of them."""
    references: bool = False
    """Whether a search for tools is answered with references to deferred tools."""


def has_only_results(turn: Message) -> bool:
    """Says whether `encode_turn` writes nothing but results for this turn."""
    return all(isinstance(part, ToolResult) and not (part.is_error and part.images) for part in turn.parts)


def encode_turn(turn: Message, form: Form) -> bytes:
    """Encodes a turn for sending. An error result can hold only text, so its images go after the results."""
    results: list[Part] = []
    moved: list[Part] = []
    for result in turn.results:
        if result.is_error and result.images:
            what = "Images" if all(isinstance(each, Image) for each in result.images) else "Files"
            moved += [Text(f"{what} from the tool call {sendable_id(result.call_id)}:"), *result.images]
            result = replace(result, images=())
        results.append(result)
    others = [part for part in turn.parts if not isinstance(part, ToolResult)]
    return encode_json(write_turn(Message(turn.role, (*results, *moved, *others)), form))


def write_turn(turn: Message, form: Form) -> dict[str, Json]:
    content = _assistant(turn, form) if turn.role == "assistant" else _blocks(map(_heard, turn.parts), form)
    return {"role": turn.role, "content": content or [_text(EMPTY_MESSAGE)]}


def _heard(part: Part) -> Part:
    """Only an assistant's turn may hold a server tool's block."""
    return Text(part.as_text()) if isinstance(part, ProviderBlock) else part


def _spoken(part: Part) -> Part:
    """Only a user's turn may hold an image or a document."""
    if isinstance(part, File):
        return Text(part.as_text())
    return Text("(an image)") if isinstance(part, Image) else part


def _assistant(turn: Message, form: Form) -> list[Json]:
    blocks = _blocks(map(_spoken, turn.parts), form)
    # Thinking cannot end a turn, and leaving a turn out would break the alternation.
    if not blocks or blocks[-1]["type"] in THINKING_TYPES:
        blocks.append(_text(NO_REPLY))
    return blocks


def _blocks(parts: Iterable[Part], form: Form) -> list[Json]:
    return [block for part in parts if (block := _block(part, form))]


def _block(part: Part, form: Form) -> Json:
    origin = form.origin
    match part:
        case Text(text) if text.strip():
            cited = _citations(part.citations, origin)
            return {**_text(text), "citations": cited} if cited else _text(text)
        case Image(url):
            return _image(url)
        case File() if documents.is_picture(part) and (part.data or part.url):
            return _image(part.data_url)
        case File():
            return documents.document_block(part, cites=form.cites) or _text(part.as_text())
        case ProviderBlock():
            own = server_tools.own_block(part, origin)
            return _copy(own, without=server_tools.CONTAINER) if own else _text(part.as_text())
        case Reasoning(opaque={"type": kind}) if part.origin == origin:
            if origin == ORIGIN and kind == "thinking" and not part.opaque.get("signature"):
                # The thinking was cut off before it was signed. Other servers never sign it, and still want
                # it back.
                return None
            return _copy(part.opaque)
        case ToolCall(call_id):
            name, arguments = sendable_call(part)
            return {
                "type": "tool_use",
                "id": sendable_id(call_id),
                "name": name,
                "input": parse_arguments(arguments),
            }
        case ToolResult(call_id, text, images, is_error):
            if form.references and part.loaded:
                content = [{"type": "tool_reference", "tool_name": name} for name in part.loaded]
            else:
                content = _blocks([Text(text), *images], form) or [_text(NO_OUTPUT)]
            flag = {"is_error": True} if is_error else {}
            return {"type": "tool_result", "tool_use_id": sendable_id(call_id), "content": content, **flag}
    return None


def _copy(block: dict[str, Json], without: str = "") -> Json:
    """The keys are sorted in the copy, since a store may not keep their order."""
    return msgspec.json.decode(canonical(storable({k: v for k, v in block.items() if k != without})))


def _citations(citations: Iterable[Citation], origin: str) -> list[Json]:
    """A reply's citation may have a `file_id`, which a request's may not."""
    own = [each.opaque for each in citations if each.origin == origin and isinstance(each.opaque, dict)]
    return [_copy(cited, without="file_id") for cited in own]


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
