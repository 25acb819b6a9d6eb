"""Encodes a `generateContent` request. Each starts with the bytes of the last, so implicit caching holds."""

import msgspec

from stepwell.kernel.format.model import ModelRequest, ProviderTool, ToolSchema
from stepwell.kernel.format.values import Json
from stepwell.models.gemini.families import thinking_config
from stepwell.models.gemini.schemas import gemini_schema
from stepwell.models.gemini.turns import Target, encode_contents, function_name
from stepwell.models.wire.encoding import EncodedTurns, encode_json, request_body, schema_json, sorted_json
from stepwell.models.wire.schemas import object_schema

_PROVIDER_TOOLS = {
    "web_search": "googleSearch",
    "web_fetch": "urlContext",
    "code_execution": "codeExecution",
    "file_search": "fileSearch",
}


def offered_provider_tools(request: ModelRequest) -> tuple[ProviderTool, ...]:
    """Gemini's mode `NONE` holds only for functions, so its own tools are left out instead."""
    return () if request.settings.tool_choice == "none" else request.provider_tools


def names_a_cache(request: ModelRequest) -> bool:
    extra = request.settings.extra_body or {}
    return bool(extra.get("cachedContent") or extra.get("cached_content"))


def unsent_settings(request: ModelRequest, model: str) -> list[str]:
    """Returns the names of the settings that are set, and that `encode_request` has to leave out."""
    settings, calling = request.settings, _calling_config(request)
    has_tools, is_forced = request.tools or request.provider_tools, calling and calling["mode"] == "ANY"
    is_unsent = {
        "cache_key": settings.cache_key is not None,
        "reasoning_effort": settings.reasoning_effort
        and not thinking_config(model, settings.reasoning_effort),
        "tool_choice": has_tools and settings._forces_a_call and (names_a_cache(request) or not is_forced),
    }
    return [name for name, unsent in is_unsent.items() if unsent]


def encode_request(
    request: ModelRequest, model: str, target: Target, *, is_vertex: bool, continuation: str = ""
) -> bytes:
    calling = _calling_config(request)
    # Gemini refuses a schema beside a forced call, whose reply is not the answer anyway.
    schema = None if calling and calling["mode"] == "ANY" else request.output_schema
    fields = {
        "generationConfig": _generation_config(request, model, schema),
        "continuationToken": continuation or None,
    }
    if not names_a_cache(request):  # A cache holds these itself, and Gemini refuses them beside one.
        # Without this, Gemini 3 refuses its own tools beside functions. Vertex needs no such flag.
        shows_own_calls = target.has_provider_tools and target.is_3_or_later and not is_vertex
        fields["systemInstruction"] = (
            {"parts": [{"text": request.system}]} if request.system.strip() else None
        )
        fields["tools"] = _tools(request) or None
        fields["toolConfig"] = _without_none(
            functionCallingConfig=calling, includeServerSideToolInvocations=shows_own_calls or None
        )
    contents = encode_contents(request.messages, target)
    return request_body(fields, b"contents", contents, extra=request.settings.extra_body)


def _without_none(**fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None} or None


def _generation_config(request: ModelRequest, model: str, schema: dict[str, Json] | None) -> Json:
    settings = request.settings
    return _without_none(
        temperature=settings.temperature,
        topP=settings.top_p,
        maxOutputTokens=settings.max_tokens,
        stopSequences=settings.stop or None,
        seed=settings.seed,
        thinkingConfig=thinking_config(model, settings.reasoning_effort),
        responseMimeType=None if schema is None else "application/json",
        responseJsonSchema=None if schema is None else schema_json(gemini_schema(schema)),
    )


def _calling_config(request: ModelRequest) -> dict[str, Json] | None:
    """`AUTO` is never sent. It is the default, and Gemini refuses it beside its own tools."""
    choice = request.settings.tool_choice
    if not request.tools:
        return None
    if choice in ("none", "required"):
        return {"mode": "NONE" if choice == "none" else "ANY"}
    # Gemini cannot be made to use one of its own tools.
    if choice and choice != "auto" and all(choice != tool.name for tool in request.provider_tools):
        return {"mode": "ANY", "allowedFunctionNames": [function_name(choice)]}
    return {"mode": "VALIDATED"} if request.settings.strict_tools else None


def _tools(request: ModelRequest) -> list[Json]:
    own = [{_PROVIDER_TOOLS[x.name]: sorted_json(x.options)} for x in offered_provider_tools(request)]
    functions = [msgspec.Raw(each) for each in _declarations.encode(request.tools, None)]
    return [*own, {"functionDeclarations": functions}] if functions else own


def _encode_declaration(tool: ToolSchema, _: None) -> bytes:
    described = {"description": tool.description} if tool.description else {}
    schema = schema_json(gemini_schema(object_schema(tool.parameters)))
    return encode_json({"name": function_name(tool.name), **described, "parametersJsonSchema": schema})


_declarations = EncodedTurns(_encode_declaration)
