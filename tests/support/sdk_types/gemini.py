"""Checks a `generateContent` request against google-genai's own types, and the API's other rules."""

import json
import warnings

import pydantic
from google.genai import types
from pydantic.alias_generators import to_camel


class _Request(pydantic.BaseModel):
    """The SDK has no type for the body itself, which it builds from its arguments."""

    model_config = pydantic.ConfigDict(alias_generator=to_camel, extra="forbid")

    contents: list[types.Content]
    system_instruction: types.Content | None = None
    tools: list[types.Tool] | None = None
    tool_config: types.ToolConfig | None = None
    generation_config: types.GenerationConfig | None = None
    safety_settings: list[types.SafetySetting] | None = None
    labels: dict[str, str] | None = None
    cached_content: str | None = None
    continuation_token: str | None = None


def check(body):
    """`body` is JSON, parsed or not. Signatures must be base64, and calls are held to Gemini 3's rules."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is not a valid ")  # The SDK only warns of an unknown enum value.
        text = body if isinstance(body, bytes | str) else json.dumps(body)
        request = _Request.model_validate_json(text, strict=True)
    assert request.contents[0].role == request.contents[-1].role == "user"
    unanswered = []
    for content in request.contents:
        assert content.role in ("user", "model")
        assert content.parts, "a content has no parts"
        for part in content.parts:
            assert len(part.model_fields_set - {"thought", "thought_signature"}) == 1, part
            assert part.text != "" or part.thought_signature, "a text is empty"
        responses = [part.function_response for part in content.parts if part.function_response]
        assert [(each.id, each.name) for each in responses] == unanswered, "results do not match their calls"
        assert len(responses) in (0, len(content.parts)), "results share a content with something else"
        calls = [part for part in content.parts if part.function_call]
        assert not calls or (content.role == "model" and calls[0].thought_signature), "a call is not signed"
        unanswered = [(part.function_call.id, part.function_call.name) for part in calls]
    if request.cached_content:
        assert not (request.system_instruction or request.tools or request.tool_config)
    if request.tool_config and request.tool_config.function_calling_config:
        assert any(tool.function_declarations for tool in request.tools or ())
