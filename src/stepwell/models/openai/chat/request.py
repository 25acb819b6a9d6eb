"""Encodes a request in the Chat Completions format."""

import msgspec

from stepwell.kernel.format.messages import Image, Message, Reasoning, Text, ToolCall, ToolResult
from stepwell.kernel.format.model import ModelRequest, ToolSchema
from stepwell.kernel.format.values import Json
from stepwell.models.openai import writing
from stepwell.models.openai.presets import Dialect
from stepwell.models.openai.writing import Target
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    NO_REPLY,
    EncodedTurns,
    encode_json,
    request_body,
    sendable_call,
    sorted_json,
)

REASONING_FIELDS = ("reasoning_content", "reasoning")
THINKING_BLOCK = "thinking"
"""Mistral sends reasoning as a content block of this type, and not in a field."""


def encode_request(request: ModelRequest, model: str, target: Target) -> bytes:
    settings, dialect, schema = request.settings, target.dialect, request.output_schema
    streamed = settings.stream is not False
    fields = {
        "model": model,
        "stream": streamed,
        "stream_options": {"include_usage": True} if streamed and dialect.stream_options else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "reasoning_effort": settings.reasoning_effort,
        dialect.max_tokens_field: settings.max_tokens,
        "tools": [msgspec.Raw(tool) for tool in _tools.encode(request.tools, dialect)] or None,
    }
    if schema is not None:
        fields["response_format"] = {"type": "json_schema", "json_schema": writing.output_format(schema)}
    messages = _turns.encode(request.messages, target)
    if request.system.strip():
        messages.insert(0, encode_json({"role": "system", "content": request.system}))
    return request_body(fields, b"messages", messages)


def _encode_tool(tool: ToolSchema, dialect: Dialect) -> bytes:
    return encode_json({"type": "function", "function": writing.function(tool, dialect)})


def _encode_turn(turn: Message, target: Target) -> bytes:
    messages = [_assistant(turn, target)] if turn.role == "assistant" else _user(turn, target.dialect)
    return encode_json(messages)[1:-1]  # The brackets go, since these join the other turns' messages.


_tools = EncodedTurns(_encode_tool)
_turns = EncodedTurns(_encode_turn)


def _assistant(turn: Message, target: Target) -> Json:
    origin, dialect = target
    message: dict[str, Json] = {"role": "assistant"}
    text = turn.text if turn.text.strip() else "" if turn.calls else NO_REPLY
    if text:
        message["content"] = text
    for part in turn.parts if dialect.takes_reasoning else ():
        if isinstance(part, Reasoning) and part.origin == origin and isinstance(part.opaque, dict):
            if part.opaque.get("field") in REASONING_FIELDS:
                message[part.opaque["field"]] = part.text
            elif part.opaque.get("field") == THINKING_BLOCK:
                thinking = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
                message["content"] = [thinking, {"type": "text", "text": text}] if text else [thinking]
            if part.opaque.get("details"):
                message["reasoning_details"] = sorted_json(part.opaque["details"])
    if dialect.required_reasoning_field:
        # The server treats an empty string as missing.
        message.setdefault(dialect.required_reasoning_field, " ")
    if turn.calls:
        calls = message["tool_calls"] = [_call(call, target) for call in turn.calls]
        if dialect.unsigned_call:  # Only the first of parallel calls is ever signed.
            calls[0].setdefault("extra_content", dialect.unsigned_call)
    return message


def _call(call: ToolCall, target: Target) -> dict[str, Json]:
    name, arguments = sendable_call(call)
    function = {"name": name, "arguments": arguments}
    signed = (
        {"extra_content": sorted_json(call.opaque)} if call.origin == target.origin and call.opaque else {}
    )
    return {
        "id": writing.call_id(call.id, target.dialect),
        "type": "function",
        "function": function,
        **signed,
    }


def _user(turn: Message, dialect: Dialect) -> list[Json]:
    messages: list[Json] = []
    parts: list[Text | Image] = []
    for part in turn.parts:
        if isinstance(part, ToolResult):
            call_id = writing.call_id(part.call_id, dialect)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": writing.result_text(part)})
            if part.images:  # A `tool` message can hold only text.
                parts += [
                    Text(f"Images from the tool call {call_id}:"),
                    *(x for x in part.images if isinstance(x, Image)),
                ]
        elif isinstance(part, Image) or (isinstance(part, Text) and part.text.strip()):
            parts.append(part)
    if parts and messages and dialect.bridge:
        messages.append({"role": "assistant", "content": dialect.bridge})
    if parts or not messages:
        # One message for them all, since many chat templates refuse two user messages in a row.
        messages.append({"role": "user", "content": _content(parts) or EMPTY_MESSAGE})
    return messages


def _content(parts: list[Text | Image]) -> Json:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in parts
    ]
