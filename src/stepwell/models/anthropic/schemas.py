"""Cuts a strict schema down to what Anthropic takes. Replies are still checked against the original."""

from collections.abc import Iterable
from contextlib import suppress

from stepwell.kernel.format.values import Json, canonical, storable
from stepwell.models.wire.schemas import Schema, referred_to

MAX_DEPTH = 32
MAX_OUTPUT_NODES = 1000
MAX_OPTIONAL_PROPERTIES = 24
MAX_UNIONS = 16
MAX_STRICT_TOOLS = 20

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_SCALARS = ("string", "integer", "number", "boolean", "null")
_LEFT_OUT = ("$defs", "definitions", "$schema", "$id", "discriminator", "title")
# Dropping one of these keywords could leave a schema that rules out a valid answer.
_INEXPRESSIBLE = ("allOf", "if", "patternProperties", "prefixItems", "$dynamicRef")


def _as_list(value: Json) -> list[Json]:
    return list(value) if isinstance(value, list | tuple) else []


def _states_a_default(schema: Json) -> bool:
    return isinstance(schema, dict) and "default" in schema


def output_schema(schema: Schema) -> Schema | None:
    """Returns the schema for structured output, or None if the API cannot express it."""
    try:
        strict = _Converter(schema).convert(schema, 0)
    except _Inexpressible:
        return None
    return strict if strict.get("type") == "object" else None


def strict_schemas(schemas: Iterable[Schema], output: Schema | None) -> dict[int, Schema]:
    """Returns the strict form of as many tools' schemas as the API allows, by their positions.

    Its limits on optional properties and unions are for all of them and the output schema together.
    """
    spent = _Converter(output or {})
    with suppress(_Inexpressible):
        spent.convert(output, 0)
    strict: dict[int, Schema] = {}
    for index, schema in enumerate(schemas):
        if len(strict) == MAX_STRICT_TOOLS:
            break
        with suppress(_Inexpressible):
            converter = _Converter(schema, after=spent)
            strict[index] = converter.convert(schema, 0)
            spent = converter
    return strict


class _Inexpressible(Exception):
    pass


class _Converter:
    """Converts one schema, inlining its references.

    The API refuses a recursive schema, and inlining one runs into the limits on depth and size.
    """

    def __init__(self, root: Schema, after: "_Converter | None" = None) -> None:
        self._root = root
        self._nodes = 0
        self._optional: int = after._optional if after else 0
        self._unions: int = after._unions if after else 0

    def convert(self, node: Json, depth: int) -> Schema:
        self._nodes += 1
        if not isinstance(node, dict) or depth > MAX_DEPTH or self._nodes > MAX_OUTPUT_NODES:
            raise _Inexpressible
        if any(key in node for key in _INEXPRESSIBLE):
            raise _Inexpressible
        rest = {key: value for key, value in node.items() if key not in _LEFT_OUT}
        if "$ref" in rest:
            target = referred_to(rest.pop("$ref"), self._root)
            return self.convert({**target, **rest} if target else None, depth + 1)
        description = str(rest.pop("description", ""))
        strict = self._shape(rest, depth + 1)
        if self._optional > MAX_OPTIONAL_PROPERTIES or self._unions > MAX_UNIONS:
            raise _Inexpressible
        if rest:  # Bounds, patterns and the like are not enforced, but the model can still read them.
            description = f"{description}\n\n{canonical(storable(rest)).decode()}".strip()
        return {**strict, "description": description} if description else strict

    def _shape(self, rest: Schema, depth: int) -> Schema:
        """Converts the keywords that the API can express, and removes them from `rest`."""
        kind = rest.pop("type", None)
        if "enum" in rest or "const" in rest:
            values = _as_list(rest.pop("enum")) if "enum" in rest else [rest.pop("const")]
            if not values or any(isinstance(value, dict | list | tuple) for value in values):
                raise _Inexpressible
            return {"enum": values}
        branches = _as_list(rest.pop("anyOf", None) or rest.pop("oneOf", None))
        if branches and (kind or "properties" in rest):
            raise _Inexpressible
        if isinstance(kind, list | tuple):
            branches = [{**rest, "type": one} if one != "null" else {"type": one} for one in kind]
            rest.clear()
        if branches:
            self._unions += 1
            return {"anyOf": [self.convert(branch, depth) for branch in branches]}
        if kind == "object":
            return self._object(rest, depth)
        if kind == "array":
            return {"type": kind, "items": self.convert(rest.pop("items", None), depth)}
        if kind not in _SCALARS:
            raise _Inexpressible
        is_known_format = kind == "string" and rest.get("format") in _FORMATS
        return {"type": kind, "format": rest.pop("format")} if is_known_format else {"type": kind}

    def _object(self, rest: Schema, depth: int) -> Schema:
        properties, required = rest.pop("properties", None), _as_list(rest.pop("required", None))
        # An object with arbitrary keys cannot be expressed, since the model could then write only `{}`.
        if not isinstance(properties, dict) or rest.pop("additionalProperties", False) is not False:
            raise _Inexpressible
        if any(name not in properties for name in required):
            raise _Inexpressible
        # Claude may skip an optional property that comes before a required one, as a field for reasoning
        # often does, so such a property is made required. That is done only if its default is stated, or
        # Claude would have to make up a value such as a random id.
        names = list(properties)
        leading = names[: max(map(names.index, required), default=-1) + 1]
        required = [name for name in leading if name in required or _states_a_default(properties[name])]
        self._optional += sum(name not in required for name in properties)
        shapes = {name: self.convert(shape, depth) for name, shape in properties.items()}
        return {"type": "object", "properties": shapes, "required": required, "additionalProperties": False}
