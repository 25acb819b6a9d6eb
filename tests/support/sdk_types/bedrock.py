"""Checks the body of a Converse request against botocore's model of the service, and the rules beside it."""

import re
from base64 import b64decode
from functools import cache
from typing import Any

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator


@cache
def _request_shape() -> Any:
    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("ConverseStream").input_shape


def check(body: dict[str, Any]) -> None:
    """`body` is the parsed JSON. Raises AssertionError if Bedrock would refuse it."""
    report = ParamValidator().validate({"modelId": "model", **body}, _request_shape())
    assert not report.has_errors(), report.generate_report()
    _check_values(body, _request_shape())
    _check_conversation(body)


def _check_values(value: Any, shape: Any) -> None:
    """The validator leaves enums, patterns and upper bounds to the server, and takes any text for bytes."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            _check_values(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            _check_values(item, shape.member)
    elif shape.type_name == "blob":
        assert b64decode(value, validate=True)
    elif shape.type_name == "string":
        assert value in (shape.enum or [value]), f"{value!r} is not a {shape.name}"
        assert re.fullmatch(shape.metadata.get("pattern", "(?s).*"), value), f"{value!r}: {shape.name}"
    if "max" in shape.metadata:
        assert (value if isinstance(value, int | float) else len(value)) <= shape.metadata["max"], shape.name


def _of(kind: str, blocks: list[Any]) -> list[Any]:
    return [block[kind] for block in blocks if kind in block]


def _check_conversation(body: dict[str, Any]) -> None:
    messages = body["messages"]
    assert [each["role"] for each in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    unanswered: list[str] = []
    for message in messages:
        content = message["content"]
        assert content and "reasoningContent" not in content[-1]
        if message["role"] == "assistant":
            assert not (_of("image", content) or _of("document", content))
            unanswered = [x["toolUseId"] for x in _of("toolUse", content) if "type" not in x]
        else:
            assert [x["toolUseId"] for x in _of("toolResult", content)] == unanswered
            assert _of("text", content) or not _of("document", content), "a document needs a text"
    blocks = [block for message in messages for block in message["content"]]
    blocks += [block for result in _of("toolResult", blocks) for block in result["content"]]
    assert all(text.strip() for text in _of("text", blocks)), "a text is blank"
    assert "toolConfig" in body or not _of("toolUse", blocks), "a call needs a toolConfig"
    names = [document["name"] for document in _of("document", blocks)]
    assert len(set(names)) == len(names) <= 5 and len(_of("image", blocks)) <= 20
    assert all(re.fullmatch(r"[a-zA-Z0-9()\[\]-]+( [a-zA-Z0-9()\[\]-]+)*", name) for name in names), names
    tools = body.get("toolConfig", {}).get("tools", [])
    assert len(_of("cachePoint", [*tools, *body.get("system", []), *blocks])) <= 4
