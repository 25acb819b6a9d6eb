from typing import Literal

from pydantic import BaseModel, Field

from stepwell.models.gemini.schemas import gemini_schema, is_recursive


class Address(BaseModel):
    title: Literal["home"]


class Person(BaseModel):
    address: Address = Field(description="Where they live.")
    other: Address


class Tree(BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


def test_titles_go_and_nothing_stands_beside_a_reference():
    original = Person.model_json_schema()
    schema, reference = gemini_schema(original), {"$ref": "#/$defs/Address"}
    assert schema["$defs"]["Address"]["properties"] == {"title": {"type": "string", "enum": ["home"]}}
    described = {"description": "Where they live.", "anyOf": [reference]}
    assert schema["properties"] == {"address": described, "other": reference}
    assert original == Person.model_json_schema()
    assert not is_recursive(original)


def test_only_recursion_that_cannot_be_left_out_is_cut():
    properties = gemini_schema(Tree.model_json_schema())["$defs"]["Tree"]["properties"]
    assert properties["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert properties["parent"]["anyOf"][0] == {"description": "It follows the schema #/$defs/Tree."}
    assert is_recursive(Tree.model_json_schema())


def test_recursion_through_two_definitions_is_cut():
    def holding(name):
        return {"properties": {"next": {"$ref": f"#/$defs/{name}"}}, "required": ["next"]}

    schema = gemini_schema({**holding("a"), "$defs": {"a": holding("b"), "b": holding("a")}})
    assert schema["properties"]["next"] == {"$ref": "#/$defs/a"}
    assert "$ref" not in str(schema["$defs"])


def test_older_drafts_are_brought_up_to_date():
    pair = {"type": "array", "items": [{"minimum": 0, "exclusiveMinimum": True}], "additionalItems": False}
    schema = gemini_schema(
        {"$schema": "draft-04", "properties": {"pair": pair}, "required": ["pair", "gone"]}
    )
    mended = {"type": "array", "prefixItems": [{"exclusiveMinimum": 0}], "items": False}
    assert schema == {"properties": {"pair": mended}, "required": ["pair"]}
