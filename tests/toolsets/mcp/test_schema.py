import json

import pytest
from jsonschema import Draft202012Validator

from stepwell.toolsets.mcp.schemas import dialects
from stepwell.toolsets.mcp.schemas.schema import MAX_SCHEMA_BYTES, Schema
from stepwell.toolsets.mcp.secrets.masking import Mask


def schema(secret="", **body):
    return Schema({"type": "object", **body}, Mask([("KEY", secret)]))


def test_a_default_that_breaks_the_schema_is_not_filled_in():
    fields = {"a": {"type": "string", "default": None}, "b": {"default": [1]}, "c": {}}
    assert schema(properties=fields).complete({}) == {"b": [1]}
    assert schema(properties=fields, maxProperties=1).complete({"c": 1}) == {"c": 1}


def test_a_default_from_the_environment_is_neither_shown_nor_sent():
    made = schema("sk-0123456789", properties={"key": {"default": "sk-0123456789"}})
    assert made.shown["properties"] == {"key": {}} and made.complete({}) == {}


def test_the_declared_dialect_and_local_references_apply():
    pair = {"type": "array", "items": [{"$ref": "#/definitions/n"}]}
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"n": {"type": "number"}}}
    with pytest.raises(ValueError, match=r"pair\.0: 'x' is not of type 'number'"):
        schema(properties={"pair": pair}, **draft_7).complete({"pair": ["x"]})


def test_only_a_pattern_that_python_cannot_read_is_left_to_the_server():
    made = schema(properties={"a": {"pattern": r"^\p{L}+$"}, "b": {"pattern": "^x"}})
    assert made.complete({"a": "é"}) == {"a": "é"}
    with pytest.raises(ValueError, match="b: the value does not match"):
        made.complete({"b": "y" * 10_000})


def test_a_huge_schema_is_refused():
    with pytest.raises(ValueError, match="over"):
        schema(description="x" * MAX_SCHEMA_BYTES)


def accepts(made, **arguments):
    try:
        return made.complete(arguments) == arguments
    except ValueError:
        return False


NUMBER, TEXT = {"type": "number"}, {"type": "string"}
POINT = {"type": "object", "properties": {"x": NUMBER, "label": TEXT}, "required": ["x"]}
DRAFTS = [{}, *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (3, 4, 6, 7))]


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"multipleOf": 0.01}, [19.99, 0.07, 3, 1e300], [19.999]),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "multipleOf": 0.1}, [0.3], [0.35]),
        ({"divisibleBy": 0.05}, [4.35], [4.36]),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False}, [1, 5], [0, 6]),
        ({"exclusiveMinimum": 0, "exclusiveMaximum": True}, [1], [0]),
        ({"minimum": "1", "maximum": float("inf"), "maxLength": -1, "multipleOf": 0}, [1, "long"], [0]),
        ({**TEXT, "nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        ({"allOf": [POINT], "nullable": True}, [None, {"x": 1}], [{}]),
        ({"anyOf": [{"type": "INTEGER"}], "x-nullable": True}, [None, 1], [1.5]),
        ({"items": [TEXT, {"type": "int"}], "additionalItems": False}, [["a", 1]], [[1], ["a", 1, 2]]),
        ({"items": [], "type": "list"}, [[1]], [1]),
        ({**TEXT, **dict.fromkeys(["enum", "items", "format", "anyOf", "$ref", "title"])}, ["a"], [1]),
        ({"const": None}, [None], [1]),
        ({"type": "any", "examples": "one", "description": 7}, [1, None], []),
        ({"type": ["string", POINT]}, ["a", {"x": 1}], [1, {}]),
        ({"extends": POINT, "disallow": "string"}, [{"x": 1}], [{}, "a"]),
        ({"properties": {"x": {"required": True}, "y": {"required": False}}}, [{"x": 1}], [{"y": 1}]),
        ({"properties": [], "required": "x"}, [{"x": 1}], [{}]),
        ({"properties": {"nullable": TEXT, "required": TEXT, "id": TEXT}}, [{}], [{"nullable": 1}]),
        ({"dependencies": {"label": ["x"], "y": POINT}}, [{"x": 1, "y": 1}], [{"label": ""}, {"y": 1}]),
        ({"$id": "#/properties/a", **TEXT}, ["a"], [1]),
        ({"$defs": {"p": POINT}, "items": {"$ref": "#/$defs/p"}}, [[{"x": 1}]], [[{}]]),
        ({"items": [TEXT, {"$ref": "#/properties/a/items/0"}]}, [["a", "b"]], [["a", 1]]),
        ({"pattern": "^[[:alpha:]]+$"}, ["abc"], []),
        ({"pattern": "^[^]*(?<name>x)$"}, ["x"], []),
        ({"patternProperties": {r"^\p{L}+$": TEXT}, "additionalProperties": False}, [{"é": "a"}], []),
        ({"oneOf": [{**TEXT, "pattern": r"^\p{L}$"}, {**TEXT, "pattern": r"^\p{N}$"}]}, ["a"], [1]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_older_and_looser_forms_keep_their_meaning(field, good, bad):
    for draft in DRAFTS:
        made = schema(properties={"a": field}, required=None, **draft)
        assert [accepts(made, a=value) for value in good + bad] == [True] * len(good) + [False] * len(bad)
    Draft202012Validator.check_schema(made.shown, format_checker=None)
    assert dialects.upgrade(made.shown) == made.shown


@pytest.mark.parametrize(
    "body",
    [
        {"$ref": "#/definitions/p", "definitions": {"p": POINT}},
        {"$ref": "#/components/schemas/p", "components": {"schemas": {"p": POINT}}},
        {"$ref": "#/definitions/p", "$defs": {"p": POINT}},
        {**POINT, "type": ["object", "null"], "nullable": True},
    ],
)
def test_the_top_of_a_schema_is_an_object_with_properties(body):
    made = Schema(body, Mask(()))
    assert made.shown["type"] == "object" and list(made.shown["properties"]) == ["x", "label"]
    assert accepts(made, x=1) and not accepts(made)


def test_a_current_schema_is_shown_as_it_is_written():
    fields = {"z": {"default": {"nullable": True, "type": None}}, "a": {"$ref": "#/$defs/p"}, "m": True}
    body = {
        "required": [],
        "properties": fields,
        "$defs": {"p": POINT},
        "type": "object",
        "x-own": {"a": None},
    }
    assert json.dumps(Schema(body, Mask(())).shown) == json.dumps(body)


def test_a_password_that_is_a_word_of_the_schema_does_not_break_it():
    body = {"properties": {"password": {"description": "Not password."}}, "required": ["password"]}
    shown = schema("password", **body).shown
    assert shown["required"] == ["password"]
    assert shown["properties"] == {"password": {"description": "Not [KEY hidden]."}}


SLIPPERY = {
    "point": {"$ref": "#/$defs/point"},
    "points": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/point"}}, {"type": "null"}]},
    "either": {"type": ["string", "object"]},
    "map": {"additionalProperties": TEXT},
    "size": {"type": "integer", "default": 10},
    "flag": {"type": "boolean"},
    "level": {"enum": [1, 2]},
}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"point": '{"x": 1, "label": "[1]"}'}, {"point": {"x": 1, "label": "[1]"}}),
        ({"points": json.dumps(['{"x": "1.5", "label": null}'])}, {"points": [{"x": 1.5}]}),
        ({"either": '{"x": 1}', "points": None}, {"either": '{"x": 1}', "points": None}),
        ({"size": None, "point": None, "level": None}, {}),
        ({"size": "3", "flag": "false", "level": "2"}, {"size": 3, "flag": False, "level": 2}),
    ],
)
def test_a_models_slips_are_read_and_valid_values_are_left_alone(given, sent):
    made, before = schema(properties=SLIPPERY, **{"$defs": {"point": POINT}}), json.dumps(given)
    assert made.complete(given) == made.complete(sent) == {"size": 10, **sent}
    assert json.dumps(given) == before


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"point": {"x": None}}, "point.x: None is not of type 'number'"),
        ({"point": '{"label": "a"}'}, "point: 'x' is a required property"),
        ({"point": '{"x": 1'}, "is not of type 'object'"),
        ({"map": {"a": None}}, "map.a: None is not of type 'string'"),
        ({"size": "1.5"}, "'1.5' is not of type 'integer'"),
    ],
)
def test_what_has_no_plain_reading_is_refused(given, words):
    with pytest.raises(ValueError, match=words):
        schema(properties=SLIPPERY, **{"$defs": {"point": POINT}}).complete(given)


@pytest.mark.parametrize("dialect", ["https://json-schema.org/draft/2020-12/schema", DRAFTS[-1]["$schema"]])
def test_a_schema_that_names_its_dialect_is_shown_with_the_current_one(dialect):
    properties = {"price": {"multipleOf": 0.01}, "part": {"$ref": "#"}}
    named = schema(**{"$schema": dialect}, properties=properties)
    assert named.shown["$schema"] == "https://json-schema.org/draft/2020-12/schema"
    assert named.complete({"part": {"price": 19.99}}) == {"part": {"price": 19.99}}
    assert "$schema" not in schema(properties=properties).shown
