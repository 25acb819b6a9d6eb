"""Puts a tool's result in the form that the SDK demands.

By now the tool has run. If the SDK refused the result for one missing field, the model would not hear what
the server said, and the outcome would count as unknown.
"""

import mcp_types as types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from stepwell.kernel.format.values import Json, as_text
from stepwell.toolsets.mcp.content import without_unused_fields
from stepwell.toolsets.mcp.json_text import parse_if_json

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_KNOWN_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")
_MAX_KIND_CHARACTERS = 40


def well_formed(result: dict[str, Json], version: str) -> dict[str, Json]:
    if result.get("resultType") not in (None, "complete"):
        return result
    content, structured = result.get("content"), result.get("structuredContent")
    if content is None and structured is None:  # The server put its answer in fields of its own.
        structured = {key: item for key, item in result.items() if key not in _KNOWN_FIELDS} or None
    if not isinstance(structured, dict | None) and version not in MODERN_PROTOCOL_VERSIONS:
        structured = {"result": structured}
    blocks = content if isinstance(content, list) else [content]
    return {
        "resultType": "complete",
        "content": [_block(block) for block in blocks if block is not None],
        "structuredContent": structured,
        "isError": bool(parse_if_json(result.get("isError"))),
    }


def _block(given: Json) -> dict[str, Json]:
    if not isinstance(given, dict):
        return _text(given)
    block = without_unused_fields(given)
    match block:
        case {"type": "text"} if block.keys() == {"type"}:
            return _text("")
        case {"type": "text", "text": text}:
            return _text(text)
        case {"text": str(text)} if len(block) == 1:
            return _text(text)
        case {"type": "image" | "audio"}:
            block.setdefault("mimeType", "unknown")
        case {"type": "resource_link"}:
            block.setdefault("name", "")
        case {"type": "resource", "resource": dict(resource)}:
            resource.setdefault("uri", "")
    try:
        valid: dict[str, Json] = _BLOCK.validate_python(block, by_name=False).model_dump(
            by_alias=True, mode="json", exclude_none=True
        )
    except ValidationError:
        kind = block.get("type")
        if kind in ("image", "audio") or ("mimeType" in block and ("data" in block or "blob" in block)):
            return _text(f"[Content of the type {kind!s:.{_MAX_KIND_CHARACTERS}} was left out.]")
        return _text(given)
    return valid


def _text(value: Json) -> dict[str, Json]:
    return {"type": "text", "text": as_text(value)}
