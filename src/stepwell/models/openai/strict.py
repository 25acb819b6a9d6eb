"""Rewrites an output schema for OpenAI's strict mode.

The result only ever narrows the original. A field with a default becomes required, and does not become
nullable. If the schema has a constraint that strict mode lacks, there is no result at all.
"""

import re

from stepwell.kernel.format.values import Json
from stepwell.models.wire.schemas import Schema, referred_to, with_note

# These limits are OpenAI's.
MAX_PROPERTIES = 5000
MAX_DEPTH = 10
MAX_ENUM_VALUES = 1000
MAX_NAME_CHARACTERS = 120_000
LONG_ENUM_VALUES = 250
MAX_LONG_ENUM_CHARACTERS = 15_000

_IGNORED = {"$defs", "$schema", "default", "deprecated", "discriminator", "examples", "readOnly", "writeOnly"}
_ANNOTATIONS = {"title", "description"}
_CONSTRAINTS = {
    *("type", "enum", "const", "pattern", "format", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
# Matches what strict mode may refuse in a pattern: lookaround, flags, named groups, back references and
# Unicode classes.
_UNUSUAL_PATTERN = re.compile(r"\(\?[^:]|\\[1-9pPbBAzZ]")


class _Inexpressible(Exception):
    pass


def strict_schema(schema: Schema, *, for_tool: bool = False) -> Schema | None:
    """Returns None if strict mode cannot express the schema.

    The order of the keys does not affect the result, except within `properties`. `for_tool` also rules out
    an optional property with no stated default, since the model would have to invent a value for it.
    """
    try:
        return _Converter(schema, for_tool).convert()
    except (_Inexpressible, RecursionError, TypeError, AttributeError):
        # The last two come from a toolset's schema that is malformed.
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Inexpressible


class _Converter:
    def __init__(self, root: Schema, for_tool: bool) -> None:
        self._root = root
        self._for_tool = for_tool
        self._definitions: dict[str, Schema] = {}
        self._depths: dict[str, int] = {}
        self._properties = self._enum_values = self._characters = 0

    def convert(self) -> Schema:
        # Pydantic writes a recursive type as a reference, but OpenAI does not allow one at the root.
        top = self._target(self._root) if "$ref" in self._root else self._root
        _require(top.get("type") == "object")
        strict, depth = self._convert(top)
        _require(depth <= MAX_DEPTH and self._properties <= MAX_PROPERTIES)
        _require(self._enum_values <= MAX_ENUM_VALUES and self._characters <= MAX_NAME_CHARACTERS)
        return {**strict, "$defs": self._definitions} if self._definitions else strict

    def _target(self, schema: Schema) -> Schema:
        found = referred_to(schema["$ref"], self._root)
        if found is None or not re.fullmatch(r"#/\$defs/[^/~]+", schema["$ref"]):
            raise _Inexpressible
        return found

    def _convert(self, schema: Json) -> tuple[Schema, int]:
        """Returns the strict schema, and how deeply its objects and arrays nest."""
        _require(isinstance(schema, dict))
        rest = {name: schema[name] for name in sorted(schema) if name not in _IGNORED | _ANNOTATIONS}
        annotations = {name: schema[name] for name in sorted(_ANNOTATIONS) if name in schema}
        if "default" in schema:
            annotations["description"] = with_note(
                annotations.get("description"), "default", schema["default"]
            )
        if set(rest) == {"$ref"}:
            # OpenAI allows no other keyword beside a reference.
            return ({"anyOf": [rest], **annotations} if annotations else rest), self._define(rest)
        # With a discriminator no value fits two choices, so the two keywords mean the same.
        if set(rest) == {"anyOf"} or (set(rest) == {"oneOf"} and "discriminator" in schema):
            strict, depth = self._union(*rest.values())
        elif rest.get("type") == "object":
            strict, depth = self._object(rest)
        elif rest.get("type") == "array":
            items, depth = self._convert(rest.pop("items", None))
            strict, depth = {**self._checked_constraints(rest), "items": items}, depth + 1
        else:
            strict, depth = self._checked_constraints(rest), 0
        return {**strict, **annotations}, depth

    def _define(self, reference: Schema) -> int:
        target, name = self._target(reference), reference["$ref"].rpartition("/")[2]
        if name not in self._depths:
            # This placeholder stops a definition that refers to itself from being converted again.
            self._depths[name] = 0
            self._characters += len(name)
            self._definitions[name], self._depths[name] = self._convert(target)
        return self._depths[name]

    def _union(self, choices: list[Json]) -> tuple[Schema, int]:
        converted = [self._convert(choice) for choice in choices]
        targets = [self._target(choice) if "$ref" in choice else choice for choice in choices]
        first_keys = [name for target in targets for name in list(target.get("properties", ()))[:1]]
        # OpenAI refuses choices that start with the same key.
        _require(choices and len(set(first_keys)) == len(first_keys))
        return {"anyOf": [strict for strict, _ in converted]}, max(depth for _, depth in converted)

    def _object(self, schema: Schema) -> tuple[Schema, int]:
        _require(set(schema) <= {"type", "properties", "required", "additionalProperties"})
        _require("properties" in schema and schema.get("additionalProperties", False) is False)
        _require(set(schema.get("required", ())) <= set(schema["properties"]))
        converted = {name: self._convert(each) for name, each in schema["properties"].items()}
        optional = set(converted).difference(schema.get("required", ())) if self._for_tool else ()
        _require(all("default" in schema["properties"][name] for name in optional))
        self._properties += len(converted)
        self._characters += sum(map(len, converted))
        strict = {
            "type": "object",
            "properties": {name: each for name, (each, _) in converted.items()},
            "required": list(converted),
            "additionalProperties": False,
        }
        return strict, 1 + max((depth for _, depth in converted.values()), default=0)

    def _checked_constraints(self, schema: Schema) -> Schema:
        _require(isinstance(schema.get("type"), str) and set(schema) <= _CONSTRAINTS)
        _require("format" not in schema or schema["format"] in _FORMATS)
        _require(not _UNUSUAL_PATTERN.search(schema.get("pattern", "")))
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        characters = sum(len(str(value)) for value in values)
        _require(len(values) <= LONG_ENUM_VALUES or characters <= MAX_LONG_ENUM_CHARACTERS)
        self._enum_values += len(values)
        self._characters += characters
        return schema
