"""Reads messages from Chat Completions, the Responses API, Anthropic's Messages API or Pydantic AI.

No two of these give the same structure different meanings, so each item is recognised by its structure alone.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from stepwell.kernel.errors import UsageError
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
from stepwell.kernel.format.values import Json, is_too_deep, storable
from stepwell.models.anthropic import server_tools
from stepwell.models.anthropic.citations import Sources
from stepwell.models.anthropic.turns import ORIGIN as ANTHROPIC
from stepwell.models.openai.chat.request import REASONING_FIELDS
from stepwell.runtime.formats.files import read_file
from stepwell.runtime.formats.pydantic_ai import to_chat_messages

logger = logging.getLogger("stepwell")

# The OpenAI Agents SDK gives this id to every item from a Chat Completions model.
_PLACEHOLDER_ID = "__fake_id__"

_SIDES = {ToolCall: "assistant", Reasoning: "assistant", ProviderBlock: "assistant", ToolResult: "user"}

_ASSISTANT_FIELDS = {"content", "tool_calls", "function_call", "refusal", "audio"}

_REQUIRED = {
    "text": "`text`",
    "input_text": "`text`",
    "output_text": "`text`",
    "refusal": "`refusal`",
    "image_url": "an `image_url` with a `url`",
    "input_image": "an `image_url`, not a file id",
    "image": "a `source` that is a URL or base64 text, not a file",
    "file": "a `file` with `file_data`, not a file id",
    "input_file": "`file_data` or a `file_url`, not a file id",
    "input_audio": "an `input_audio` with `data` and a `format`",
    "document": "a `source` that is a URL, base64 or text, not a file",
    "thinking": "`thinking`",
    "redacted_thinking": "`data`",
    "tool_use": "`id`, `name` and an object as `input`",
    "tool_result": "`tool_use_id`",
    "server_tool_use": "`id`, `name` and an object as `input`",
    "function_call": "`call_id`, `name` and `arguments`",
    "function_call_output": "`call_id` and `output`",
}


class _Unreadable(Exception):
    """The message gives the cause and the remedy. `read_messages` adds which item it was."""


def read_messages(items: Iterable[Any]) -> list[Message]:
    """Return one message for each item, or Pydantic AI part, that has content. None is paired or merged.

    An item is a `Message`, an SDK's object, or a mapping in our own format or any of those that this module
    reads.
    """
    if isinstance(items, str | Mapping | Message) or hasattr(items, "model_dump"):
        raise UsageError(f"Messages must be a list, not one {type(items).__name__}. Put it in a list.")
    messages = []
    instructions = 0
    for index, item in enumerate(items):
        try:
            read = (
                [item]
                if isinstance(item, Message)
                else [_read(one) for one in to_chat_messages(_plain(item))]
            )
        except _Unreadable as problem:
            raise UsageError(f"The message at index {index} cannot be read: {problem}") from None
        instructions += sum(message is None for message in read)
        messages += [storable(message) for message in read if message and message.parts]
    if instructions:
        logger.warning(
            "Left out %d system or developer message(s). Give that text to the agent as `instructions`.",
            instructions,
        )
    return messages


def _plain(item: Any) -> Json:
    """Return a copy with no SDK objects in it.

    They turn up at any depth, as in `{"content": reply.content}`.
    """
    try:
        return msgspec.to_builtins(item, enc_hook=_dump)
    except (TypeError, ValueError, RecursionError) as error:
        raise _Unreadable(f"it is not JSON ({error}). Give a Message, a dict or an SDK's message.") from None


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _read(item: Json) -> Message | None:
    """Read one item. Return None for a system or developer message."""
    match item:
        case {"role": "system" | "developer"}:
            return None
        case {"parts": _}:
            try:
                return msgspec.convert(item, Message)
            except msgspec.ValidationError as error:
                raise _Unreadable(
                    f"its `parts` are not a Stepwell message's ({error}). Correct them."
                ) from None
        case {"type": "function_call", "call_id": str(call_id), "name": str(name), "arguments": arguments}:
            message = Message.assistant(_call(call_id, name, arguments))
        case {"type": "function_call_output", "call_id": str(call_id), "output": output}:
            message = Message.user(_result(call_id, output))
        case {"type": "reasoning"}:
            message = Message.assistant(_reasoning(item))
        case {"role": "tool", "tool_call_id": str(call_id), "content": output}:
            message = Message.user(_result(call_id, output, item.get("is_error")))
        # Before calls had ids, a result was matched to its call by name.
        case {"role": "function", "name": str(name), "content": output}:
            message = Message.user(_result(name, output))
        case {"role": "user", "content": content}:
            message = Message.user(*_parts(content))
        case {"role": "assistant"} if item.keys() & _ASSISTANT_FIELDS:
            message = Message.assistant(*_assistant_parts(item))
        case {"role": "user" | "assistant" | "tool" | "function" as role}:
            also = {"tool": " and `tool_call_id`", "function": " and `name`"}.get(role, "")
            raise _Unreadable(f"the role {role!r} needs `content`{also}. Add what is missing.")
        case {"role": role}:
            raise _Unreadable(f"the role {role!r:.40} is unknown. Use 'user', 'assistant' or 'tool'.")
        case {"type": "human" | "ai" | "system" | "tool" | "constructor"}:
            raise _Unreadable(
                "it is LangChain's. Pass the messages through `langchain_core.messages."
                "convert_to_openai_messages` first."
            )
        case {"type": str(kind)}:
            raise _refusal(kind)
        case _:
            raise _Unreadable('it has no `role` or `type`. Write it as {"role": "user", "content": "…"}.')
    for part in message.parts:
        if (side := _SIDES.get(type(part), message.role)) != message.role:
            raise _Unreadable(
                f"it holds a {type(part).__name__}. Move that to a message of the role {side!r}."
            )
    own_id = item.get("id")
    if own_id in (None, "", _PLACEHOLDER_ID):
        return message
    return Message(message.role, message.parts, str(own_id))


def _assistant_parts(item: dict[str, Json]) -> list[Part]:
    if item.get("audio"):
        raise _refusal("audio")
    # Servers other than OpenAI's add these fields. Reasoning with no origin is kept, but sent to no model.
    thoughts = [text for text in map(item.get, REASONING_FIELDS) if text and isinstance(text, str)]
    parts: list[Part] = [Reasoning(text) for text in thoughts[:1]]
    calls = _listed(item.get("tool_calls"))
    for block in _listed(item.get("content")):
        match block:  # LangChain's converter leaves these in the content.
            case {"type": "reasoning"}:
                pass
            case {"type": "function_call" | "tool_call"} if calls:
                pass
            case _:
                parts += _parts([block])
    parts += _parts(item.get("refusal"))
    if legacy := item.get("function_call"):
        calls.append({"function": legacy, "id": legacy.get("name") if isinstance(legacy, dict) else None})
    for call in calls:
        match call:
            case {"id": str(call_id), "function": {"name": str(name)} as function}:
                parts.append(_call(call_id, name, function.get("arguments")))
            case {"type": "custom"}:
                raise _refusal("custom tool call")
            case _:
                raise _Unreadable(
                    "a tool call needs an `id` and a `function` with a `name`. Add what is missing."
                )
    return parts


def _listed(value: Json) -> list[Json]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _parts(content: Json) -> list[Part]:
    return [part for part in map(_part, _listed(content)) if part != Text("")]


def _part(block: Json) -> Part:
    match block:
        case {"type": "text", "text": str(text), "citations": list(cited)} if not is_too_deep(cited):
            own = [each for each in cited if isinstance(each, dict) and "cited_text" in each]
            return Text(text, citations=tuple(Sources().read(each, ANTHROPIC) for each in own))
        case (
            str(text)
            | {"type": "text" | "input_text" | "output_text", "text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
        ):
            return Text(text)
        case {"type": "image_url" | "input_image", "image_url": str(url) | {"url": str(url)}} | {
            "type": "image",
            "source": {"type": "url", "url": str(url)},
        } if url:
            return Image(url)
        case {"type": "image", "source": {"type": "base64", "media_type": str(media), "data": str(data)}}:
            return Image(f"data:{media};base64,{data}")
        case {"type": "thinking", "thinking": str(text)}:
            return Reasoning(text, ANTHROPIC, _without_nulls(block))
        case {"type": "redacted_thinking", "data": str()}:
            return Reasoning("", ANTHROPIC, _without_nulls(block))
        case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": dict(arguments)}:
            return _call(call_id, name, arguments)
        case {"type": "tool_result", "tool_use_id": str(call_id)}:
            return _result(call_id, block.get("content"), block.get("is_error"))
        case {"type": str()} if _is_of_a_server_tool(block) and not is_too_deep(block):
            return server_tools.provider_block(_without_nulls(block), ANTHROPIC)
        case {"type": str(kind)}:
            try:
                file = read_file(block)
            except UsageError as error:
                raise _Unreadable(f"its file is not valid. {error}") from None
            if file is None:
                raise _refusal(kind)
            return file
    raise _Unreadable("its content is not text or a list of parts that each have a `type`. Make it text.")


def _is_of_a_server_tool(block: dict[str, Json]) -> bool:
    match block:
        case {"id": str(), "name": str(), "input": dict()}:
            return server_tools.is_call(block)
        case {"tool_use_id": str(), "content": _}:
            return server_tools.is_result(block)
    return False


def _call(call_id: str, name: str, arguments: Json) -> ToolCall:
    if not isinstance(arguments, str):
        arguments = msgspec.json.encode(storable({} if arguments is None else arguments)).decode()
    return ToolCall(call_id, name, arguments)


def _result(call_id: str, content: Json, is_error: Json = False) -> ToolResult:
    parts = _parts(content)
    texts = [part.text for part in parts if isinstance(part, Text)]
    images = tuple(part for part in parts if isinstance(part, Image | File))
    if len(texts) + len(images) < len(parts):
        raise _Unreadable("a tool's result can hold only text, images and files. Remove the rest.")
    return ToolResult(call_id, "\n".join(texts), images, bool(is_error))


def _reasoning(item: dict[str, Json]) -> Reasoning:
    texts = []
    for block in _listed(item.get("content") or item.get("summary")):
        match block:
            case {"text": str(text)}:
                texts.append(text)
            case _:
                raise _Unreadable("each part of its reasoning needs `text`. Add that, or leave the item out.")
    return Reasoning("\n\n".join(texts), "openai", _without_nulls(item))


def _without_nulls(block: dict[str, Json]) -> dict[str, Json]:
    """An SDK dumps unset fields as null, which its API may refuse when the block goes back."""
    return {key: value for key, value in block.items() if value is not None}


def _refusal(kind: str) -> _Unreadable:
    if kind in _REQUIRED:
        return _Unreadable(
            f"its {kind!r} is misplaced, or lacks {_REQUIRED[kind]}. Correct it or leave it out."
        )
    return _Unreadable(
        f"a thread holds text, images, files, reasoning and function calls, but not {kind!r:.60}. "
        "Replace that with text, or leave it out."
    )
