"""Encodes a request for Converse. From one request to the next, only the cache points move."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ModelRequest, ModelSettings, ToolSchema
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic import claude
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.bedrock.attachments import Share, allot
from stepwell.models.bedrock.effort import effort_fields
from stepwell.models.bedrock.traits import SYSTEM_TOOLS, Traits
from stepwell.models.bedrock.turns import Target, encode_turn, goes_back, text_message
from stepwell.models.wire.encoding import (
    EMPTY_MESSAGE,
    GO_ON,
    EncodedTurns,
    encode_json,
    request_body,
    schema_json,
    sorted_json,
)
from stepwell.models.wire.faults import failure
from stepwell.models.wire.schemas import object_schema

MAX_STRICT_TOOLS = 20
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_END_OF_TURN = b"]}"
_FIRST_WITH_SINGLE_CALLS = (4, 5)


class Encoded(NamedTuple):
    body: bytes
    streamed: bool
    max_tokens: int | None
    file_names: dict[str, str]
    """By the name that each document is sent under."""
    unsent: list[str]
    """The settings that were left out, because the model does not take them."""


def encode_request(request: ModelRequest, traits: Traits, origin: str) -> Encoded:
    settings = request.settings
    unsent = [name for name in ("seed", "cache_key") if getattr(settings, name) is not None]
    if request.output_schema is not None:  # Claude cannot both cite and keep to a schema.
        traits = traits._replace(citations=False)
    # Converse cannot forbid the tools that it offers, so for `none` it is offered none.
    provider_tools = () if settings.tool_choice == "none" else request.provider_tools
    provider_tools = tuple(tool for tool in provider_tools if tool.name in traits.provider_tools)
    tools = [] if settings.tool_choice == "none" else _encode_tools(request, traits)
    tools += [
        {"systemTool": sorted_json({"name": SYSTEM_TOOLS[tool.name], **tool.options})}
        for tool in provider_tools
    ]
    calls_as_text = not tools and any(turn.calls for turn in request.messages)
    target = Target(traits, origin, tuple(tool.name for tool in provider_tools), calls_as_text)

    is_forced = bool(tools) and settings._forces_a_call and traits.forced_calls
    if tools and settings._forces_a_call and not traits.forced_calls:
        unsent.append("tool_choice")
    if tools and settings.strict_tools and not traits.strict_tools:
        unsent.append("strict_tools")
    choice, model_fields = _tool_choice(settings, traits, is_forced, unsent) if tools else (None, {})
    max_tokens = _max_tokens(settings, traits)
    if settings.reasoning_effort is not None and traits.effort is None:
        unsent.append("reasoning_effort")
    elif settings.reasoning_effort is not None and _may_think(request.messages, target, is_forced):
        model_fields |= effort_fields(settings.reasoning_effort, traits, max_tokens or 0)
    inference = _inference(settings, traits, max_tokens, model_fields, unsent)

    system = [{"text": request.system}, *([_CACHE_POINT] if traits.cache_points else [])]
    fields = {
        "inferenceConfig": inference or None,
        "additionalModelRequestFields": model_fields or None,
        "outputConfig": _output_config(request.output_schema),
        "toolConfig": {"tools": tools, **({"toolChoice": choice} if choice else {})} if tools else None,
        "system": system if request.system.strip() else None,
    }
    shares, file_names = allot(request.messages, traits)
    body = request_body(fields, b"messages", _messages(request.messages, target, shares), settings.extra_body)
    streamed = settings.stream is not False and (traits.streamed_tools or not tools)
    return Encoded(body, streamed, inference.get("maxTokens"), file_names, unsent)


def _encode_tools(request: ModelRequest, traits: Traits) -> list[Json]:
    tools = request.tools
    strict_count = MAX_STRICT_TOOLS if request.settings.strict_tools and traits.strict_tools else 0
    encoded = _tools.encode(tools[:strict_count], True) + _tools.encode(tools[strict_count:], False)
    # Only Claude takes a cache point among the tools.
    is_cached = bool(tools) and traits.cache_points and any(traits.claude)
    return [*map(msgspec.Raw, encoded), *([_CACHE_POINT] if is_cached else [])]


def _encode_tool(tool: ToolSchema, wants_strict: bool) -> bytes:
    schema = object_schema(tool.parameters)
    strict = output_schema(schema) if wants_strict else None
    spec = {
        "name": tool.name,
        **({"description": tool.description} if tool.description.strip() else {}),
        "inputSchema": {"json": schema_json(strict or schema)},
        **({"strict": True} if strict else {}),
    }
    return encode_json({"toolSpec": spec})


_tools = EncodedTurns(_encode_tool)
_turns = EncodedTurns(encode_turn)


def _tool_choice(
    settings: ModelSettings, traits: Traits, is_forced: bool, unsent: list[str]
) -> tuple[Json, dict[str, Json]]:
    """Returns Converse's `toolChoice`, and the model's own fields. A request may have only one of them."""
    kind = "auto" if not is_forced else "any" if settings.tool_choice == "required" else "tool"
    named = {"name": settings.tool_choice} if kind == "tool" else {}
    if settings.parallel_tool_calls is False:
        if traits.claude >= _FIRST_WITH_SINGLE_CALLS:
            return None, {"tool_choice": {"type": kind, **named, "disable_parallel_tool_use": True}}
        unsent.append("parallel_tool_calls")
    return {kind: named} if is_forced else None, {}


def _max_tokens(settings: ModelSettings, traits: Traits) -> int | None:
    """Claude gets the limit that `anthropic:` gives it, since a budget for thinking has to fit within one."""
    if settings.max_tokens is not None or traits.claude < claude.FIRST_WITH_THINKING:
        return settings.max_tokens
    return claude.default_max_tokens(settings)


def _may_think(turns: Sequence[Message], target: Target, is_forced: bool) -> bool:
    """Claude cannot think before a forced call, or start on a budget in the middle of a tool loop."""
    if is_forced and any(target.traits.claude):
        return False
    if target.traits.effort != "budget" or target.calls_as_text:
        return True
    first_of_loop = None
    for turn in reversed(turns):
        if turn.role == "assistant":
            first_of_loop = turn
        elif not turn.results:
            break
    return first_of_loop is None or any(goes_back(part, target) for part in first_of_loop.parts[:1])


def _inference(
    settings: ModelSettings,
    traits: Traits,
    max_tokens: int | None,
    model_fields: dict[str, Json],
    unsent: list[str],
) -> dict[str, Json]:
    # At its highest effort, Nova refuses a limit on the reply as well.
    is_nova_at_most = model_fields.get("reasoningConfig", {}).get("maxReasoningEffort") == "high"
    samples = traits.sampling and "thinking" not in model_fields and not is_nova_at_most
    takes_both = traits.claude < (4, 1)
    inference = {}
    for setting, field, value, is_taken in (
        ("max_tokens", "maxTokens", max_tokens, not is_nova_at_most),
        ("temperature", "temperature", settings.temperature, samples),
        ("top_p", "topP", settings.top_p, samples and (takes_both or settings.temperature is None)),
        ("stop", "stopSequences", settings.stop or None, traits.stop_sequences),
    ):
        if value is not None and is_taken:
            inference[field] = value
        elif value is not None:
            unsent.append(setting)
    return inference


def _output_config(schema: dict[str, Json] | None) -> Json:
    if schema is None:
        return None
    if (strict := output_schema(schema)) is None:
        raise failure("fatal", "Bedrock cannot hold a reply to this schema. Ask `supports_output` first.")
    definition = {"name": "output", "schema": bytes(schema_json(strict)).decode()}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}}


def _messages(turns: Sequence[Message], target: Target, shares: dict[int, Share]) -> list[bytes]:
    encoded = [
        _turns.encode([turn], target._replace(share=shares[index]) if index in shares else target)[0]
        for index, turn in enumerate(turns)
    ]
    # The last point writes the cache, and the one before reads what the last request wrote. Only Claude takes
    # a point after a tool's result.
    markable = (
        index
        for index in reversed(range(len(turns)))
        if turns[index].role == "user" and (any(target.traits.claude) or not turns[index].results)
    )
    for index in islice(markable, 2 if target.traits.cache_points else 0):
        opening = encoded[index].removesuffix(_END_OF_TURN)
        encoded[index] = b"".join((opening, b",", encode_json(_CACHE_POINT), _END_OF_TURN))
    # Most models refuse a conversation that starts or ends with a turn of their own.
    if not turns or turns[0].role == "assistant":
        encoded.insert(0, text_message("user", EMPTY_MESSAGE))
    if turns and turns[-1].role == "assistant":
        encoded.append(text_message("user", GO_ON))
    return encoded
