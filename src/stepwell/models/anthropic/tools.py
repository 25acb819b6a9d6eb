"""Encodes a request's tools, and its choice among them."""

from collections.abc import Collection, Sequence
from typing import Literal

from stepwell.kernel.format.model import ModelRequest, ToolSchema
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic.schemas import strict_schemas
from stepwell.models.wire.encoding import EncodedTurns, encode_json, schema_json
from stepwell.models.wire.schemas import Schema, object_schema

MAX_DEFERRED_TOOLS = 9000
"""The API takes 10,000 tools, and the others count too."""


def _encode(tool: ToolSchema, schema: Schema, **flags: bool) -> bytes:
    described = {"description": tool.description} if tool.description else {}
    return encode_json({"name": tool.name, **described, "input_schema": schema_json(schema), **flags})


def _encode_plain(tool: ToolSchema, kind: Literal["shown", "deferred"]) -> bytes:
    flags = {"defer_loading": True} if kind == "deferred" else {}
    return _encode(tool, object_schema(tool.parameters), **flags)


_encoded = EncodedTurns(_encode_plain)


def can_defer(request: ModelRequest) -> bool:
    """The API needs at least one tool that is not deferred."""
    names = {tool.name for tool in request.searchable}
    return 0 < len(names) <= MAX_DEFERRED_TOOLS and any(tool.name not in names for tool in request.tools)


def shown_tools(request: ModelRequest, referenced: Collection[str]) -> list[ToolSchema]:
    """Returns the tools that go ahead of the conversation.

    A loaded tool stays out of them for as long as a result in the window refers to it, unless it is forced.
    """
    forced = request.settings.tool_choice
    shown = [tool for tool in request.tools if tool.name not in referenced]
    if forced and all(tool.name != forced for tool in shown):
        shown += [tool for tool in request.searchable if tool.name == forced]
    return shown


def encode_shown(request: ModelRequest, shown: Sequence[ToolSchema]) -> list[bytes]:
    encoded = _encoded.encode(shown, "shown")
    if request.settings.strict_tools:
        schemas = (object_schema(tool.parameters) for tool in shown)
        for index, schema in strict_schemas(schemas, request.output_schema).items():
            encoded[index] = _encode(shown[index], schema, strict=True)
    return encoded


def encode_deferred(request: ModelRequest, shown: Sequence[ToolSchema]) -> list[bytes]:
    names = {tool.name for tool in shown}
    return _encoded.encode((tool for tool in request.searchable if tool.name not in names), "deferred")


def tool_choice(request: ModelRequest, shown: Sequence[ToolSchema]) -> dict[str, Json] | None:
    if not (shown or request.provider_tools):
        return None
    wanted = request.settings.tool_choice
    if wanted == "none":
        return {"type": "none"}
    choice: dict[str, Json] = {"type": "auto"}
    # A paused turn has made its call already.
    if request.settings._forces_a_call and request.messages[-1].role == "user":
        if wanted == "required":
            choice = {"type": "any"}
        elif any(tool.name == wanted for tool in shown):
            choice = {"type": "tool", "name": wanted}
    if request.settings.parallel_tool_calls is False:
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice
