"""Encodes a conversation as `contents` that Gemini accepts, whichever models wrote it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stepwell.kernel.format.messages import (
    File,
    Image,
    Message,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from stepwell.kernel.format.values import Json, clean
from stepwell.models.gemini.media import fits_in_result, media_parts
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    GO_ON,
    NO_OUTPUT,
    NO_REPLY,
    EncodedTurns,
    encode_json,
    readable_blocks,
    sendable_call,
    sorted_json,
)

UNSIGNED = "skip_thought_signature_validator"
"""Google's placeholder for the signature of a call that Gemini did not write."""

Parts = list[dict[str, Json]]


class Target(NamedTuple):
    """Everything that a turn's bytes depend on, apart from the conversation."""

    origin: str
    chat_origin: str
    """The origin of calls that the same model wrote over Chat Completions, whose signatures still hold."""
    is_3_or_later: bool
    has_provider_tools: bool


def function_name(name: str) -> str:
    """Gemini refuses a name that starts with a digit or a dash."""
    return name if name[:1].isalpha() or name.startswith("_") else f"_{name}"


def encode_contents(messages: Sequence[Message], target: Target) -> list[bytes]:
    contents, calls_before = [], b"{}"
    for turn, calls in zip(messages, _calls.encode(messages, target), strict=True):
        contents += _turns.encode([turn], (target, calls_before))
        calls_before = calls
    # Gemini wants the user to speak first and last, but another provider may have paused in mid-turn.
    if not messages or messages[0].role == "assistant":
        contents.insert(0, _content("user", [{"text": EMPTY_MESSAGE}]))
    if messages and messages[-1].role == "assistant":
        contents.append(_content("user", [{"text": GO_ON}]))
    return contents


def _encode_calls(turn: Message, target: Target) -> bytes:
    """A result must repeat its call's name and id, so those are part of the next turn's key in the cache."""
    return encode_json({call.id: _naming(call, target) for call in turn.calls})


def _encode_turn(turn: Message, context: tuple[Target, bytes]) -> bytes:
    target, calls_before = context
    if turn.role == "assistant":
        return _content("model", _model_parts(turn, target))
    results, others = _user_parts(turn, target, msgspec.json.decode(calls_before))
    # Vertex refuses a content that holds anything beside the results of calls.
    contents = [_content("user", parts) for parts in (results, others) if parts]
    return b",".join(contents) or _content("user", [{"text": EMPTY_MESSAGE}])


_calls = EncodedTurns(_encode_calls, max_bytes=32_000_000)
_turns = EncodedTurns(_encode_turn)


def _content(role: str, parts: Sequence[Json]) -> bytes:
    return encode_json({"role": role, "parts": parts})


def _own(part: ToolCall | Reasoning, target: Target) -> dict[str, Json]:
    return part.opaque if part.origin == target.origin and isinstance(part.opaque, dict) else {}


def _signed(signature: Json) -> dict[str, Json]:
    return {"thoughtSignature": signature} if signature else {}


def _naming(call: ToolCall, target: Target) -> dict[str, Json]:
    """Gemini gets back the id that it gave a call, if it gave one. Gemini 3 gets ours for another's call."""
    if call.origin == target.origin:
        call_id = _own(call, target).get("id")
    else:
        call_id = call.id if target.is_3_or_later else None
    return {**({"id": call_id} if call_id else {}), "name": function_name(sendable_call(call)[0])}


def _call_signature(call: ToolCall, target: Target) -> Json:
    match call.opaque:
        case {"google": {"thought_signature": str(signature)}} if call.origin == target.chat_origin:
            return signature
    return _own(call, target).get("signature")


def _model_parts(turn: Message, target: Target) -> list[Json]:
    parts: list[Json] = []
    # A `Text` or an `Image` has no room for its signature, so an empty `Reasoning` before it holds that.
    held: dict[str, Json] = {}
    is_first_call = True
    is_own_turn = any(getattr(part, "origin", "") == target.origin for part in turn.parts)
    # A request that offers none of Google's tools cannot hold their blocks.
    for part in readable_blocks(turn.parts, target.origin if target.has_provider_tools else "nobody"):
        if held and not isinstance(part, Text | Image):
            parts.append({"text": "", **held})
        signed, held = held, {}
        match part:
            case Reasoning("") if part.origin == target.origin:
                held = _signed(_own(part, target).get("signature"))
            case Reasoning(text) if part.origin == target.origin:
                parts.append({"text": text, "thought": True, **_signed(_own(part, target).get("signature"))})
            case Text(text) if text.strip() or signed:
                parts.append({"text": text, **signed})
            case Image():
                parts.append({**media_parts(part)[-1], **signed} if is_own_turn else {"text": "(an image)"})
            case File():
                parts.append({"text": part.as_text()})
            case ProviderBlock(opaque={"part": dict(block)}):
                parts.append(sorted_json(block))
            case ToolCall():
                # Only the first of parallel calls is ever signed.
                signature = _call_signature(part, target) or (UNSIGNED if is_first_call else None)
                arguments = msgspec.Raw(clean(sendable_call(part)[1]).encode())
                call = {**_naming(part, target), "args": arguments}
                parts.append({"functionCall": call, **_signed(signature)})
                is_first_call = False
    if held:
        parts.append({"text": "", **held})
    if all(isinstance(part, dict) and (part.get("thought") or part.get("text") == "") for part in parts):
        parts.append({"text": NO_REPLY})
    return parts


def _user_parts(turn: Message, target: Target, calls: dict[str, Json]) -> tuple[Parts, Parts]:
    """Returns the results of calls, and everything else."""
    responses: Parts = []
    others: Parts = []
    # A call with no id is matched with its result by position.
    positions = {call_id: position for position, call_id in enumerate(calls)}
    for result in sorted(turn.results, key=lambda result: positions.get(result.call_id, len(calls))):
        response, moved = _response(result, target)
        if naming := calls.get(result.call_id):
            responses.append({"functionResponse": {**naming, **response}})
            others += [{"text": f"From the result of {naming['name']}:"}, *moved] if moved else []
        else:
            others.append({"text": f"The result of an earlier tool call: {result.text}"})
    for part in turn.parts:
        if isinstance(part, Text) and part.text.strip():
            others.append({"text": part.text})
        elif isinstance(part, Image | File):
            others += media_parts(part)
    return responses, others


def _response(result: ToolResult, target: Target) -> tuple[dict[str, Json], Parts]:
    """Returns a result's fields, and the parts of the files that must follow it since it cannot hold them."""
    lines = [result.text] if result.text.strip() else []
    inside: Parts = []
    moved: Parts = []
    for attachment in result.images:
        *label, part = media_parts(attachment)
        if "text" in part:
            lines.append(part["text"])
        elif target.is_3_or_later and fits_in_result(part):
            lines += [f"{each['text']} attached." for each in label]
            inside.append(part)
        else:
            moved += [*label, part]
    text = "\n".join(lines) or ("(see the attachments)" if result.images else NO_OUTPUT)
    response = {"error" if result.is_error else "output": text}
    return {"response": response, **({"parts": inside} if inside else {})}, moved
