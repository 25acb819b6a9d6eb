import datetime
import enum
import json
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from msgspec.structs import replace
from pydantic import BaseModel, Field, create_model

from stepwell.models import ChatCompletionsModel, ResponsesModel, resolve
from stepwell.models.openai.strict import strict_schema
from tests.models.helpers import request


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    bark: bool
    kind: Literal["dog"]


class Lion(BaseModel):
    kind: Literal["lion"]


class Tree(BaseModel):
    why: str
    age: int = Field(3, ge=0)
    answer: datetime.date | None
    colour: Colour = Colour.RED
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    children: list["Tree"] = []


TREE = Tree.model_json_schema()
GOOD = {"why": "", "age": 1, "answer": None, "colour": "red", "pet": {"kind": "cat"}, "children": []}


def holding(kind):
    return create_model("Holder", value=(kind, ...)).model_json_schema()


def nested(depth):
    return int if depth == 0 else list[nested(depth - 1)]


def test_what_the_strict_schema_allows_the_type_allows():
    validator = jsonschema.Draft202012Validator(strict_schema(TREE))
    value = {**GOOD, "children": [GOOD]}
    validator.validate(value)
    Tree.model_validate(value)
    for change in ({"age": None}, {"age": -1}, {"colour": None}, {"children": [{}]}, {"other": 1}):
        assert not validator.is_valid({**GOOD, **change})


def test_the_schema_keeps_strict_modes_rules():
    def check(node):
        assert not {"default", "oneOf", "discriminator"} & set(node)
        assert "$ref" not in node or len(node) == 1
        if "properties" in node:
            assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)
        return node

    strict = json.loads(json.dumps(strict_schema(TREE)), object_hook=check)
    assert strict["type"] == "object"
    assert strict["properties"]["age"]["description"] == "(default: 3)"


def test_fields_keep_their_order():
    declared = TREE["$defs"][TREE["$ref"].rpartition("/")[2]]["properties"]
    assert list(strict_schema(TREE)["properties"]) == strict_schema(TREE)["required"] == list(declared)


@pytest.mark.parametrize(
    "kind",
    [
        Any,
        dict[str, int],
        set[int],
        tuple[int, str],
        bytes,
        Cat | Lion,
        Annotated[str, Field(min_length=1)],
        Annotated[str, Field(json_schema_extra={"pattern": "(?=a)"})],
        Literal[tuple(range(1001))],
        nested(10),
    ],
    ids=range(10),
)
def test_what_strict_mode_cannot_say_is_not_loosened(kind):
    assert strict_schema(holding(kind)) is None
    assert strict_schema(holding(nested(9))) is not None


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        *((f"openai:{name}", True) for name in ("gpt-4o-mini", "gpt-4.1", "gpt-5", "o3")),
        *((f"openai:{name}", False) for name in ("gpt-4", "gpt-4o-2024-05-13", "o1-mini", "ft:gpt-4o:a")),
        ("openai-chat:gpt-5", True),
        ("azure:gpt-5", True),
        *((spec, False) for spec in ("azure:mine", "groq:gpt-5", "gemini:a", "ollama:a", "local")),
    ],
)
def test_where_output_is_native(spec, expected):
    assert resolve(spec).supports_output(TREE) is expected
    assert not resolve(spec).supports_output(holding(Any))


@pytest.mark.parametrize("kind", [ChatCompletionsModel, ResponsesModel])
def test_an_unknown_server_has_native_output_only_if_it_is_said_to(server, kind):
    assert not kind("gpt-5", base_url=server.url).supports_output(TREE)
    assert kind("a", base_url=server.url, native_output=True).supports_output(TREE)
    assert not kind("gpt-5", native_output=False).supports_output(TREE)


async def test_the_schema_is_sent(server, either_model):
    await either_model.respond(replace(request(), output_schema=TREE), lambda _: None)
    sent, wanted = server.requests[0].json, {"name": "output", "strict": True, "schema": strict_schema(TREE)}
    if isinstance(either_model, ResponsesModel):
        assert sent["text"] == {"format": {"type": "json_schema", **wanted}}
    else:
        assert sent["response_format"] == {"type": "json_schema", "json_schema": wanted}
