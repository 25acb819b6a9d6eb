"""Encodes a request in the Chat Completions format."""

import re

import msgspec

from stepwell.kernel.format.messages import File, Image, Message, Reasoning, Text, ToolCall, ToolResult
from stepwell.kernel.format.model import ModelRequest, ProviderTool, ToolSchema
from stepwell.kernel.format.values import Json
from stepwell.models.openai import writing
from stepwell.models.openai.chat import think_tags
from stepwell.models.openai.presets import AUDIO_FORMATS, Dialect
from stepwell.models.openai.writing import OWN_CALL_ID, Target
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    NO_REPLY,
    EncodedTurns,
    encode_json,
    readable_blocks,
    request_body,
    sendable_call,
    sorted_json,
)

REASONING_FIELDS = ("reasoning_content", "reasoning")
THINKING_BLOCK = "thinking"
"""Mistral sends reasoning as a content block of this type, and not in a field."""
THINK_TAGS = "think_tags"
_CACHE_MARKER = {"type": "ephemeral"}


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
        dialect.seed_field: settings.seed,
        "stop": settings.stop or None,
        "prompt_cache_key": writing.cache_key(settings.cache_key),
        **_tool_fields(request, dialect),
    }
    if schema is not None:
        fields["response_format"] = {"type": "json_schema", "json_schema": writing.output_format(schema)}
    system: Json = request.system
    # Writing to the cache costs extra, and nothing would read what a summary or a verdict wrote.
    if (marked := dialect.cache_marked_models) and re.match(marked, model) and request.purpose == "turn":
        # The first marker moves with the conversation. The second lets threads share their instructions.
        fields["cache_control"] = _CACHE_MARKER
        system = [{"type": "text", "text": system, "cache_control": _CACHE_MARKER}]
    messages = [_turns.encode_one(*each) for each in writing.with_targets(request.messages, target)]
    if request.system.strip():
        messages.insert(0, encode_json({"role": "system", "content": system}))
    return request_body(fields, b"messages", messages, extra=settings.extra_body)


def _tool_fields(request: ModelRequest, dialect: Dialect) -> dict[str, Json]:
    settings = request.settings
    functions = _tools.encode(writing.offered_tools(request), (dialect, bool(settings.strict_tools)))
    hosted = [tool for tool in request.provider_tools if tool.name in dialect.openrouter_tools]
    if not (functions or hosted):
        return {}  # Servers refuse the settings about tools when there are none.
    choice: Json = settings.tool_choice
    if settings._forces_a_call and choice != "required":
        choice = {"type": "function", "function": {"name": choice}}
    return {
        "tools": [*map(msgspec.Raw, functions), *map(_openrouter_tool, hosted)],
        "tool_choice": choice,
        "parallel_tool_calls": settings.parallel_tool_calls,
    }


def _openrouter_tool(tool: ProviderTool) -> msgspec.Raw:
    return sorted_json({"type": f"openrouter:{tool.name}", **tool.options})


def _encode_tool(tool: ToolSchema, form: tuple[Dialect, bool]) -> bytes:
    return encode_json({"type": "function", "function": writing.function(tool, *form)})


def _encode_turn(turn: Message, target: Target) -> bytes:
    if len(turn.parts) != 1 or type(turn.parts[0]) is not Text:  # Most turns are only a text.
        turn = writing.with_sendable_files(turn, target.dialect.chat_files)
        turn = Message(turn.role, tuple(readable_blocks(turn.parts, target.origin)))
    messages = [_assistant(turn, target)] if turn.role == "assistant" else _user(turn, target)
    return encode_json(messages)[1:-1]  # The brackets go, since these join the other turns' messages.


_tools = EncodedTurns(_encode_tool)
_turns = EncodedTurns(_encode_turn)


def _assistant(turn: Message, target: Target) -> Json:
    origin, dialect = target.origin, target.dialect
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
            elif part.opaque.get("field") == THINK_TAGS:
                message["content"] = f"{think_tags.OPEN}{part.text}{think_tags.CLOSE}\n\n{text}"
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
    opaque = call.opaque if call.origin == target.origin and isinstance(call.opaque, dict) else {}
    extra = {key: value for key, value in opaque.items() if key != OWN_CALL_ID}
    signed = {"extra_content": sorted_json(extra)} if extra else {}
    return {"id": writing.call_id(call.id, target), "type": "function", "function": function, **signed}


def _user(turn: Message, target: Target) -> list[Json]:
    dialect = target.dialect
    messages: list[Json] = []
    parts: list[Text | Image | File] = []
    for part in turn.parts:
        if isinstance(part, ToolResult):
            call_id = writing.call_id(part.call_id, target)
            messages.append({"role": "tool", "tool_call_id": call_id, "content": writing.result_text(part)})
            if part.images:  # A `tool` message can hold only text.
                what = writing.attachments_word(part).capitalize()
                parts += [Text(f"{what} from the tool call {call_id}:"), *part.images]
        elif isinstance(part, Image | File) or (isinstance(part, Text) and part.text.strip()):
            parts.append(part)
    if parts and messages and dialect.bridge:
        messages.append({"role": "assistant", "content": dialect.bridge})
    if parts or not messages:
        # One message for them all, since many chat templates refuse two user messages in a row.
        messages.append({"role": "user", "content": _content(parts, dialect) or EMPTY_MESSAGE})
    return messages


def _content(parts: list[Text | Image | File], dialect: Dialect) -> Json:
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(parts) else [_block(part, dialect) for part in parts]


def _block(part: Text | Image | File, dialect: Dialect) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url}}
    if sound_format := AUDIO_FORMATS.get(part.media_type):
        return {"type": "input_audio", "input_audio": {"data": part.base64, "format": sound_format}}
    name = writing.file_name(part)
    if dialect.document_urls:
        return {"type": "document_url", "document_url": part.data_url, "document_name": name}
    return {"type": "file", "file": {"filename": name, "file_data": part.data_url}}
