"""Rewrites a tool's schema in a form that a provider takes. Calls are still checked against the original."""

import json
from collections.abc import Callable

from stepwell.kernel.format.values import Json

Schema = dict[str, Json]

MAX_INLINED_REFERENCES = 1000
MAX_INLINED_DEPTH = 32
_COMBINATORS = ("allOf", "anyOf", "oneOf")
NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_NESTED_SCHEMAS = ("items", "prefixItems", "additionalProperties", *_COMBINATORS)
_SIMPLE_KEYWORDS = {"type", "description", "nullable", "minimum", "maximum", "minItems", "maxItems"}
_KEYWORDS_MOVED_TO_DESCRIPTION = (
    *("default", "enum", "exclusiveMaximum", "exclusiveMinimum", "format"),
    *("maxLength", "minLength", "multipleOf", "pattern", "uniqueItems"),
)


def referred_to(reference: Json, root: Schema) -> Schema | None:
    """Returns what a `$ref` points at, or None if that is not a schema in the same document."""
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    found: Json = root
    for step in reference.split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None


def with_note(description: Json, name: str, value: Json) -> str:
    """Adds to a description a keyword that the provider does not take, so that the model still reads it."""
    return f"{description or ''} ({name}: {json.dumps(value, ensure_ascii=False, sort_keys=True)})".lstrip()


def object_schema(schema: Schema) -> Schema:
    """Makes the root a plain object and gives every array `items`, as providers demand."""
    flat = {**(referred_to(schema.get("$ref"), schema) or {}), **schema}
    flat.pop("$ref", None)
    flat.pop("$schema", None)  # No provider needs it, and Gemini and Amazon's Nova do not take it.
    for combinator in _COMBINATORS:
        if isinstance(given := flat.pop(combinator, None), list):
            found = [
                referred_to(each.get("$ref"), schema) or each for each in given if isinstance(each, dict)
            ]
            _merge(flat, found, set.union if combinator == "allOf" else set.intersection)
    return _with_items({"type": "object", "properties": {}, **flat})


def _merge(flat: Schema, branches: list[Schema], combine: Callable[..., set[str]]) -> None:
    """Adds the properties of `branches` to `flat`. `combine` works out which of them are required."""
    choices: dict[str, list[Json]] = {}
    for branch in (flat, *branches):
        for name, schema in _properties(branch).items():
            if schema not in choices.setdefault(name, []):
                choices[name].append(schema)
    flat["properties"] = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()
    }
    if branches and (required := _required(flat) | combine(*map(_required, branches))):
        flat["required"] = [*(name for name in choices if name in required), *sorted(required - set(choices))]


def _properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(schema: Schema) -> set[str]:
    names = schema.get("required")
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()


def _with_items(schema: Schema) -> Schema:
    def visit(value: Json) -> Json:
        if isinstance(value, list):
            return [visit(each) for each in value]
        return _with_items(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: visit(each) for name, each in value.items()}
        elif keyword in _NESTED_SCHEMAS:
            copy[keyword] = visit(value)
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        copy.setdefault("items", {})
    return copy


def simple_schema(schema: Schema) -> Schema:
    """Reduces a schema to the subset that Gemini has always taken: no references, and few keywords."""
    return _Simplifier(schema).simplify(schema, ("#",))


class _Simplifier:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._inlined = 0

    def simplify(self, schema: Json, within: tuple[str, ...]) -> Schema:
        """`within` lists the references that are being inlined, so that a cycle is noticed."""
        if not isinstance(schema, dict):
            return {}
        schema = dict(schema)
        if reference := schema.pop("$ref", None):
            self._inlined += 1
            too_many = self._inlined > MAX_INLINED_REFERENCES or len(within) > MAX_INLINED_DEPTH
            found = None if too_many or reference in within else referred_to(reference, self._root)
            return self.simplify({**(found or {"type": "object"}), **schema}, (*within, reference))
        if isinstance(parts := schema.pop("allOf", None), list):
            simple_parts = [self.simplify(part, within) for part in parts]
            _merge(schema, simple_parts, set.union)
            schema = {name: value for part in (*simple_parts, schema) for name, value in part.items()}
        if isinstance(kinds := schema.get("type"), list):
            schema["anyOf"] = [{"type": kind} for kind in kinds]
            del schema["type"]
        choices = schema.pop("anyOf", None) or schema.pop("oneOf", None)
        if not isinstance(choices, list):
            return self._plain(schema, within)
        others = [each for each in choices if isinstance(each, dict) and each.get("type") != "null"]
        if len(others) < len(choices):
            schema["nullable"] = True
        if len(others) == 1:
            return self.simplify({**others[0], **schema}, within)
        branches = [self.simplify(each, within) for each in others]
        return {**self._plain(schema, within, is_union=True), "anyOf": branches}

    def _plain(self, schema: Schema, within: tuple[str, ...], *, is_union: bool = False) -> Schema:
        simple = {name: value for name, value in schema.items() if name in _SIMPLE_KEYWORDS}
        if "const" in schema:
            schema["enum"] = [schema["const"]]
        values = schema.get("enum")
        # Only a string may have an enum. Any other type stays as it is, and its choices are described.
        may_be_string = not is_union and schema.get("type", "string") == "string"
        if may_be_string and isinstance(values, list) and values and all(isinstance(x, str) for x in values):
            simple.update(type="string", enum=schema.pop("enum"))
        for name in _KEYWORDS_MOVED_TO_DESCRIPTION:
            if schema.get(name) is not None:
                simple["description"] = with_note(simple.get("description"), name, schema[name])
        if properties := _properties(schema):
            simple["properties"] = {name: self.simplify(properties[name], within) for name in properties}
            if required := _required(schema) & set(properties):
                simple["required"] = [name for name in properties if name in required]
        if simple.get("type") == "array":
            items = schema.get("prefixItems") or schema.get("items")
            items = {"anyOf": items} if isinstance(items, list) else items
            simple["items"] = self.simplify(items, within) or {"type": "string"}
        return simple
