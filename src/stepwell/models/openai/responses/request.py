"""Encodes a request in the Responses format. The server stores nothing, so each holds the whole thread."""

import msgspec

from stepwell.kernel.format.messages import (
    File,
    Image,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from stepwell.kernel.format.model import ModelRequest, ProviderTool, ToolSchema
from stepwell.kernel.format.values import Json
from stepwell.models.openai import writing
from stepwell.models.openai.presets import Dialect
from stepwell.models.openai.responses import provider_tools
from stepwell.models.openai.writing import Target
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    NO_REPLY,
    EncodedTurns,
    encode_json,
    join_texts,
    readable_blocks,
    request_body,
    sendable_call,
    sorted_json,
)

Item = dict[str, Json]


def encode_request(request: ModelRequest, model: str, target: Target) -> bytes:
    settings, dialect = request.settings, target.dialect
    hosted = [tool for tool in request.provider_tools if tool.name in dialect.provider_tools]
    include: list[str | None] = ["reasoning.encrypted_content"] if dialect.encrypted_reasoning else []
    if dialect.provider_tool_results:
        include += [provider_tools.KINDS[tool.name].include for tool in hosted]
    turns, functions = _with_tools_placed(request, target)
    fields: dict[str, Json] = {
        "model": model,
        "stream": settings.stream is not False,
        "store": False,
        "include": list(filter(None, include)) or None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "max_output_tokens": settings.max_tokens,
        "prompt_cache_key": writing.cache_key(settings.cache_key),
        **_tool_fields(request, functions, hosted),
        "instructions": request.system if request.system.strip() else None,
    }
    if settings.reasoning_effort:  # A model that does not reason refuses the whole field.
        summary = {"summary": "auto"} if dialect.reasoning_summary else {}
        fields["reasoning"] = {"effort": settings.reasoning_effort, **summary}
    if request.output_schema is not None:
        fields["text"] = {"format": {"type": "json_schema", **writing.output_format(request.output_schema)}}
    items = [_turns.encode_one(*each) for each in turns]
    return request_body(fields, b"input", items, extra=settings.extra_body)


def _with_tools_placed(
    request: ModelRequest, target: Target
) -> tuple[list[tuple[Message, Target]], list[bytes]]:
    """Returns each turn with its target, and the encoded functions that go at the head of the request.

    Where the server allows it, a tool that a search found is declared after that search's result, so that the
    head does not change. It moves to the head once that result has left the window, or if it must be called.
    """
    tools, settings = writing.offered_tools(request), request.settings
    encoded = _tools.encode(tools, (target.dialect, bool(settings.strict_tools)))
    turns = list(writing.with_targets(request.messages, target))
    if not (target.dialect.additional_tools and request.searchable):
        return turns, encoded
    at_head = {tool.name: each for tool, each in zip(tools, encoded, strict=True)}
    movable = {tool.name for tool in request.searchable}.intersection(at_head) - {settings.tool_choice or ""}
    for index, (turn, own) in enumerate(turns):
        found = [name for result in turn.results for name in result.loaded if name in movable]
        added = tuple(at_head.pop(name) for name in found if name in at_head)
        called = tuple(call.name for call in turn.calls if call.name in movable and call.name not in at_head)
        if added or called:
            turns[index] = turn, own._replace(added_tools=added, namespaced=called)
    return turns, list(at_head.values())


def _tool_fields(request: ModelRequest, functions: list[bytes], hosted: list[ProviderTool]) -> Item:
    if not (functions or hosted):
        return {}  # Servers refuse the settings about tools when there are none.
    settings = request.settings
    choice: Json = settings.tool_choice
    if settings._forces_a_call and choice != "required":
        choice = {"type": "function", "name": choice}
    return {
        "tools": [*map(msgspec.Raw, functions), *map(provider_tools.entry, hosted)],
        "tool_choice": choice,
        "parallel_tool_calls": settings.parallel_tool_calls,
    }


def _encode_tool(tool: ToolSchema, form: tuple[Dialect, bool]) -> bytes:
    function = writing.function(tool, *form)
    # Unless told otherwise, OpenAI rewrites the schema to make every parameter required.
    return encode_json({"type": "function", **function, "strict": "strict" in function})


def _encode_turn(turn: Message, target: Target) -> bytes:
    turn = writing.with_sendable_files(turn, target.dialect.responses_files)
    items = _assistant(turn, target) if turn.role == "assistant" else _user(turn, target)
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
    for part in join_texts(_with_sendable_blocks(turn, target.origin)):
        if isinstance(part, Reasoning) and (opaque := _provider_data(part, target.origin)) is not None:
            if "message" in opaque:
                message_data = opaque["message"]
            elif reasoning := _reasoning(part.text, opaque):
                unsent_reasoning.append(reasoning)
            else:
                has_reasoning = False
            continue
        if isinstance(part, ToolCall):
            provider_data, item = _provider_data(part, target.origin), _call(part, target)
        elif isinstance(part, ProviderBlock):
            provider_data, item = {}, msgspec.json.decode(sorted_json(part.opaque))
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
            if isinstance(part, Text) and "id" in item:
                item.update(status="completed", content=[_output_text(part, target.origin)])
        elif unsent_reasoning:
            has_reasoning = False
        if item:
            items.append(item)
        unsent_reasoning, message_data = [], None
    return items or [{"type": "message", "role": "assistant", "content": NO_REPLY}]


def _with_sendable_blocks(turn: Message, origin: str) -> list[Part]:
    """A provider's call always has its id, so it becomes text if the reasoning before it cannot be sent."""
    parts: list[Part] = []
    has_lost_reasoning = False
    for part in readable_blocks(turn.parts, origin):
        if isinstance(part, Reasoning) and "message" not in (opaque := _provider_data(part, origin) or {}):
            has_lost_reasoning = _reasoning(part.text, opaque) is None
        parts.append(Text(part.as_text()) if has_lost_reasoning and isinstance(part, ProviderBlock) else part)
    return parts


def _output_text(text: Text, origin: str) -> Item:
    annotations = [each.opaque for each in text.citations if each.origin == origin and each.opaque]
    return {"type": "output_text", "text": text.text, "annotations": sorted_json(annotations)}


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
    return item


def _call(call: ToolCall, target: Target) -> Item:
    name, arguments = sendable_call(call)
    call_id = writing.call_id(call.id, target)
    item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    if call.name in target.namespaced:
        # OpenAI puts a tool that was declared in the conversation in a namespace of the same name.
        item["namespace"] = (_provider_data(call, target.origin) or {}).get("namespace", name)
    return item


def _user(turn: Message, target: Target) -> list[Item]:
    items = [_result(result, target) for result in turn.results]
    if target.added_tools:
        tools = list(map(msgspec.Raw, target.added_tools))
        items.append({"type": "additional_tools", "role": "developer", "tools": tools})
    parts = [
        part
        for part in turn.parts
        if isinstance(part, Image | File) or (isinstance(part, Text) and part.text.strip())
    ]
    if parts or not items:
        items.append({"role": "user", "content": _content(parts) or EMPTY_MESSAGE})
    return items


def _result(result: ToolResult, target: Target) -> Item:
    return {
        "type": "function_call_output",
        "call_id": writing.call_id(result.call_id, target),
        "output": _content([Text(writing.result_text(result)), *result.images]),
    }


def _content(parts: list[Text | Image | File]) -> Json:
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(parts) else list(map(_block, parts))


def _block(part: Text | Image | File) -> Item:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": writing.file_name(part), "file_data": part.data_url}
