"""Converts a Pydantic AI message to Chat Completions messages, one for each part."""

import msgspec

from stepwell.kernel.format.values import Json, storable


def to_chat_messages(item: Json) -> list[Json]:
    """Convert a Pydantic AI message, and pass any other item through unchanged.

    A part with no counterpart becomes an item with an unknown `type`, which the reader then refuses.
    """
    match item:
        case {"kind": "request" | "response", "parts": list(parts)}:
            return [_message(part) for part in parts]
    return [item]


def _message(part: Json) -> Json:
    match part:
        case {"part_kind": "text", "content": text}:
            return {"role": "assistant", "content": text}
        case {"part_kind": "file", "content": file}:
            return {"role": "assistant", "content": [_block(file)]}
        case {"part_kind": "thinking", "content": text}:
            return {"role": "assistant", "content": None, "reasoning_content": text}
        case {"part_kind": "tool-call", "tool_call_id": call_id, "tool_name": name}:
            call = {"id": call_id, "function": {"name": name, "arguments": part.get("args")}}
            return {"role": "assistant", "tool_calls": [call]}
        # Older releases store a failed call as a `retry-prompt` that names its tool.
        case {"part_kind": "tool-return" | "retry-prompt" as kind, "tool_name": str(), "content": content}:
            failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
            result = {"tool_call_id": part.get("tool_call_id"), "is_error": failed}
            return {"role": "tool", "content": _content(content), **result}
        case {"part_kind": "user-prompt", "content": list(items)}:
            return {"role": "user", "content": [_block(item) or _text(item) for item in items]}
        case {"part_kind": "user-prompt" | "retry-prompt" | "retry-feedback", "content": content}:
            return {"role": "user", "content": _text(content)}
        case {"part_kind": str(kind)}:
            sets_up = kind.startswith(("system-", "instruction")) or kind.endswith("-delta")
            return {"role": "system"} if sets_up else {"type": kind}
    return part


def _content(content: Json) -> Json:
    """A tool's result is one JSON value, unless it holds files."""
    items = content if isinstance(content, list) else [content]
    return [_block(item) or _text(item) for item in items] if any(map(_block, items)) else _text(content)


def _block(item: Json) -> Json:
    match item:
        case {"kind": "image-url", "url": url}:
            return {"type": "image_url", "image_url": url}
        case {"kind": "binary", "media_type": str(media), "data": str(data)}:
            # Pydantic AI stores the data in the URL-safe alphabet of base64.
            url = f"data:{media};base64,{data.replace('-', '+').replace('_', '/')}"
            if media.startswith("image/"):
                return {"type": "image_url", "image_url": url}
            return {"type": "input_file", "file_data": url}
        case {"kind": "audio-url" | "video-url" | "document-url", "url": url}:
            return {"type": "input_file", "file_url": url, "media_type": item.get("media_type")}
        case {"kind": "audio-url" | "video-url" | "document-url" | "uploaded-file" as kind}:
            return {"type": kind}
        case {"kind": "text-content" | "cache-point"}:
            return {"type": "text", "text": item.get("content", "")}
    return None


def _text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(storable(value)).decode()
