import json
from typing import Literal

from pydantic import BaseModel

from stepwell.models.wire.schemas import object_schema, simple_schema

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


class Node(BaseModel):
    title: str | None
    level: Literal[1, 2]
    kind: Literal["node"]
    pair: tuple[int, str]
    counts: dict[str, int]
    children: list["Node"]


def test_a_union_at_the_root_becomes_one_object():
    first = {"properties": {"id": TEXT, "a": TEXT}, "required": ["id", "a"]}
    second = {"properties": {"id": NUMBER}, "required": ["id"]}
    flat = object_schema({"oneOf": [first, {"$ref": "#/$defs/second"}], "$defs": {"second": second}})
    assert (flat["type"], flat["required"], "oneOf" in flat) == ("object", ["id"], False)
    assert flat["properties"] == {"id": {"anyOf": [TEXT, NUMBER]}, "a": TEXT}
    assert object_schema({"allOf": [first, second]})["required"] == ["id", "a"]


def test_every_array_has_items_and_the_original_is_untouched():
    original = Node.model_json_schema()
    assert object_schema(original)["properties"]["pair"]["items"] == {}
    assert original == Node.model_json_schema()


def test_a_simple_schema_has_no_reference_and_few_keywords():
    simple = simple_schema(object_schema(Node.model_json_schema()))["properties"]
    assert simple["title"] == {"type": "string", "nullable": True}
    assert simple["level"] == {"type": "integer", "description": "(enum: [1, 2])"}
    assert simple["kind"] == {"type": "string", "enum": ["node"]}
    assert simple["pair"]["items"] == {"anyOf": [NUMBER, TEXT]}
    assert simple["counts"] == {"type": "object"}
    assert simple["children"]["items"]["properties"]["children"]["items"] == {"type": "object"}


def test_an_enum_never_changes_the_type_beside_it():
    assert simple_schema({"enum": ["a"]}) == {"type": "string", "enum": ["a"]}
    assert simple_schema({**NUMBER, "enum": ["1"]}) == {**NUMBER, "description": '(enum: ["1"])'}
    assert simple_schema({**NUMBER, "enum": []})["type"] == "integer"
    assert "type" not in simple_schema({"type": ["string", "integer"], "enum": ["1"]})


def test_references_that_double_at_each_level_stay_small():
    definitions = {
        str(level): {
            "type": "object",
            "properties": {name: {"$ref": f"#/$defs/{level + 1}"} for name in "ab"},
        }
        for level in range(60)
    }
    assert len(json.dumps(simple_schema({"$ref": "#/$defs/0", "$defs": definitions}))) < 100_000
