"""Encodes a request in the Responses format. The server stores nothing, so each holds the whole thread."""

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
    join_texts,
    request_body,
    sendable_call,
)

Item = dict[str, Json]


def encode_request(request: ModelRequest, model: str, target: Target) -> bytes:
    settings, dialect = request.settings, target.dialect
    fields: dict[str, Json] = {
        "model": model,
        "stream": settings.stream is not False,
        "store": False,
        "include": ["reasoning.encrypted_content"] if dialect.encrypted_reasoning else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_output_tokens": settings.max_tokens,
        "tools": [msgspec.Raw(tool) for tool in _tools.encode(request.tools, dialect)] or None,
        "instructions": request.system if request.system.strip() else None,
    }
    if settings.reasoning_effort:  # A model that does not reason refuses the whole field.
        summary = {"summary": "auto"} if dialect.reasoning_summary else {}
        fields["reasoning"] = {"effort": settings.reasoning_effort, **summary}
    if request.output_schema is not None:
        fields["text"] = {"format": {"type": "json_schema", **writing.output_format(request.output_schema)}}
    return request_body(fields, b"input", _turns.encode(request.messages, target))


def _encode_tool(tool: ToolSchema, dialect: Dialect) -> bytes:
    # Unless told otherwise, OpenAI rewrites the schema to make every parameter required.
    return encode_json({"type": "function", **writing.function(tool, dialect), "strict": False})


def _encode_turn(turn: Message, target: Target) -> bytes:
    items = _assistant(turn, target) if turn.role == "assistant" else _user(turn, target.dialect)
    return encode_json(items)[1:-1]  # The brackets go, since these items join those of the other turns.


_tools = EncodedTurns(_encode_tool)
_turns = EncodedTurns(_encode_turn)


def _assistant(turn: Message, target: Target) -> list[Item]:
    """Returns the items of an assistant's turn.

    OpenAI refuses a reasoning item without the item that followed it, and refuses that item's id without the
    reasoning. So the two are sent together or not at all.
    """
    items: list[Item] = []
    unsent_reasoning: list[Item] = []
    message_data: Item | None = None
    has_reasoning = False
    for part in join_texts(turn.parts):
        if isinstance(part, Reasoning) and (opaque := _provider_data(part, target.origin)) is not None:
            if "message" in opaque:
                message_data = opaque["message"]
            elif reasoning := _reasoning(part.text, opaque):
                unsent_reasoning.append(reasoning)
            else:
                has_reasoning = False
            continue
        if isinstance(part, ToolCall):
            provider_data, item = _provider_data(part, target.origin), _call(part, target.dialect)
        elif isinstance(part, Text) and part.text.strip():
            provider_data, item = message_data, {"type": "message", "role": "assistant", "content": part.text}
        else:
            provider_data, item = None, {}
            # This part cannot be sent. It may be reasoning that a stream rule has masked.
            has_reasoning = has_reasoning and not isinstance(part, Reasoning)
        if provider_data is not None:
            has_reasoning = has_reasoning or bool(unsent_reasoning)
            items += unsent_reasoning
            item = _with_provider_data(item, provider_data, has_reasoning)
        if item:
            items.append(item)
        unsent_reasoning, message_data = [], None
    return items or [{"type": "message", "role": "assistant", "content": NO_REPLY}]


def _provider_data(part: Reasoning | ToolCall, origin: str) -> Item | None:
    """Returns the part's provider data, if it came from the model that this request goes to."""
    return part.opaque if part.origin == origin and isinstance(part.opaque, dict) else None


def _reasoning(text: str, opaque: Item) -> Item | None:
    item: Item = {"type": "reasoning", "summary": []}
    item.update({name: opaque[name] for name in ("id", "encrypted_content") if opaque.get(name)})
    if text and opaque.get("field") == "content":
        item["content"] = [{"type": "reasoning_text", "text": text}]
    elif text:
        item["summary"] = [{"type": "summary_text", "text": text}]
    # With only an id and a summary, the server would look for an item that it never stored.
    return item if "encrypted_content" in item or "content" in item else None


def _with_provider_data(item: Item, provider_data: Item, has_reasoning: bool) -> Item:
    if provider_data.get("phase"):
        item["phase"] = provider_data["phase"]
    if has_reasoning and provider_data.get("id"):
        item["id"] = provider_data["id"]
        if item["type"] == "message":
            content = [{"type": "output_text", "text": item["content"], "annotations": []}]
            item.update(status="completed", content=content)
    return item


def _call(call: ToolCall, dialect: Dialect) -> Item:
    name, arguments = sendable_call(call)
    call_id = writing.call_id(call.id, dialect)
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _user(turn: Message, dialect: Dialect) -> list[Item]:
    items = [_result(result, dialect) for result in turn.results]
    parts = [
        part
        for part in turn.parts
        if isinstance(part, Image) or (isinstance(part, Text) and part.text.strip())
    ]
    if parts or not items:
        items.append({"role": "user", "content": _content(parts) or EMPTY_MESSAGE})
    return items


def _result(result: ToolResult, dialect: Dialect) -> Item:
    output = _content(
        [Text(writing.result_text(result)), *(x for x in result.images if isinstance(x, Image))]
    )
    return {
        "type": "function_call_output",
        "call_id": writing.call_id(result.call_id, dialect),
        "output": output,
    }


def _content(parts: list[Text | Image]) -> Json:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": part.url, "detail": "auto"}
        for part in parts
    ]
