"""Converts a schema in an older or looser dialect to one that means the same in JSON Schema 2020-12.

A user cannot edit a server's schema, and both our validator and the providers expect the current dialect.
Keywords and properties keep their order, and a schema that is already current comes back as it was.
"""

import math
import re
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote, unquote

import msgspec
from jsonschema import Draft202012Validator

from stepwell.kernel.format.values import Json

Node = dict[str, Json]
Place = tuple[str, ...]
"""A position in a schema, as the steps of a JSON pointer."""
CURRENT_DIALECT = "https://json-schema.org/draft/2020-12/schema"

_ONE_SCHEMA = (
    *("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties", "contentSchema"),
)
_LIST_OF_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
SUBSCHEMA_KEYWORDS = frozenset((*_ONE_SCHEMA, *_LIST_OF_SCHEMAS, *_SCHEMAS_BY_NAME))

_LIMIT_SUFFIXES = ("Length", "Items", "Properties", "Contains")
_VALUE_TYPES: dict[str, Any] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), int | float),
    **{end + what: Annotated[int, msgspec.Meta(ge=0)] for end in ("min", "max") for what in _LIMIT_SUFFIXES},
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), bool),
    **dict.fromkeys(("title", "description", "format", "pattern", "$comment"), str),
    "multipleOf": Annotated[int, msgspec.Meta(gt=0)] | Annotated[float, msgspec.Meta(gt=0)],
    "enum": Annotated[list[Any], msgspec.Meta(min_length=1)],
    "examples": list[Any],
}
_TYPE_NAMES = {
    **dict.fromkeys(("str", "file"), "string"),
    **dict.fromkeys(("int", "long"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "none": "null",
}
_DROPPED = ("$schema", "$recursiveAnchor", "additionalItems", "nullable", "x-nullable")
_CAN_REFUSE_NULL = ("$ref", "const", "allOf", "anyOf", "oneOf", "not")
_STAYS_OUTSIDE = ("title", "description", "default", "$id", "$anchor", "$defs", "definitions")
_ANCHOR = re.compile(r"#[A-Za-z_][\w.-]*", re.A)


def upgrade(schema: Node) -> Node:
    """Returns a converted copy of a tool's or a form's schema.

    It may still be invalid, for example if it names an unknown type.
    """
    draft = re.search(r"draft-0(\d)", str(schema.get("$schema")))
    top = {key: item for key, item in schema.items() if key not in ("nullable", "x-nullable")}
    upgrader = _Upgrader(int(draft[1]) if draft else None)
    upgraded: Node = upgrader.schema(top, (), (), ())
    upgrader.update_references()

    # Generators often put the whole object in a definition, and a model looks for `properties` at the top.
    steps = _pointer_steps(upgraded.get("$ref"))
    if len(steps) == 2 and steps[0] in ("$defs", "definitions") and not upgraded.get("properties"):
        target = upgraded.get(steps[0], {}).get(steps[1])
        if isinstance(target, dict) and "$id" not in target:
            upgraded = {
                **target,
                **{key: upgraded[key] for key in upgraded if key not in ("$ref", "properties")},
            }
    kind = upgraded.get("type", "object")
    if kind == "object" or (isinstance(kind, list) and "object" in kind):
        upgraded["type"] = "object"
    upgraded.setdefault("properties", {})
    return {"$schema": CURRENT_DIALECT, **upgraded} if "$schema" in schema else upgraded


class _Upgrader:
    """Converts one schema.

    That moves some subschemas, so it notes where each went and then corrects the references to them.
    """

    def __init__(self, draft: int | None) -> None:
        self._draft = draft
        self._moves: dict[Place, Place] = {}
        self._references: list[tuple[Node, Place, Place]] = []
        """For each `$ref`: the schema that holds it, that schema's old place, and the place that `#` means
        there.
        """

    def schema(self, given: Json, old: Place, new: Place, document: Place) -> Json:
        """Converts the subschema that moves from `old` to `new`. In its references, `#` means `document`."""
        self._moves[old] = new
        if given is None or given == []:  # PHP writes an empty object as a list.
            return {}
        if isinstance(given, str):
            flags = {"true": True, "false": False}
            return flags[given] if given in flags else self.schema({"type": given}, old, new, document)
        if not isinstance(given, dict):
            return given
        node = {key: item for key, item in given.items() if item is not None or key in ("const", "default")}
        if self._draft and old and "$ref" in node:  # Up to draft 7, the keywords beside a `$ref` are ignored.
            checks = Draft202012Validator.VALIDATORS.keys() - {"$ref"}
            node = {key: item for key, item in node.items() if key not in checks or key == "required"}
        self._upgrade_ids(node)
        document = old if "$id" in node else document
        sources = _move_subschemas(node)
        _gather_required(node)
        _standardize_types(node)
        _convert_values(node)

        outer = _allow_null(node) if True in (given.get("nullable"), given.get("x-nullable")) else node
        for part in (node,) if outer is node else (node, outer):
            place = new if part is outer else (*new, "anyOf", "0")
            for key in [key for key in part if key in SUBSCHEMA_KEYWORDS]:
                if part is node or key != "anyOf":
                    self._descend(part, key, (*old, *sources.get(key, (key,))), (*place, key), document)
        if "$ref" in node:
            self._references.append((node, old, document))
        return outer

    def _upgrade_ids(self, node: Node) -> None:
        if self._draft in (3, 4) and isinstance(node.get("id"), str):
            node["$id"] = node.pop("id")
        if "$recursiveRef" in node:
            node["$ref"] = node.pop("$recursiveRef")
        if isinstance(name := node.get("$id"), str) and "#" in name.rstrip("#"):
            del node["$id"]
            if _ANCHOR.fullmatch(name):
                node["$anchor"] = name[1:]

    def _descend(self, node: Node, key: str, old: Place, new: Place, document: Place) -> None:
        item = node[key]

        def inner(given: Json, *step: str) -> Json:
            return self.schema(given, (*old, *step), (*new, *step), document)

        if key in _ONE_SCHEMA:
            node[key] = inner(item)
        elif key in _SCHEMAS_BY_NAME and isinstance(item, dict):
            node[key] = {name: inner(each, name) for name, each in item.items()}
        elif key in _LIST_OF_SCHEMAS and isinstance(item, list) and item:
            node[key] = [inner(each, str(index)) for index, each in enumerate(item)]
        else:
            del node[key]

    def update_references(self) -> None:
        for node, old, document in self._references:
            if not (steps := _pointer_steps(node["$ref"])):
                continue
            # A schema that was pasted into another still looks for its definitions at its own top.
            tops = [document, *(old[:length] for length in range(len(old), len(document), -1))]
            other = {"$defs": "definitions", "definitions": "$defs"}.get(steps[0], steps[0])
            tried = ((*top, first, *steps[1:]) for top in tops for first in (steps[0], other))
            if found := next((self._moves[place] for place in tried if place in self._moves), None):
                moved = found[len(self._moves[document]) :]
                if moved != steps:
                    escaped = (step.replace("~", "~0").replace("/", "~1") for step in moved)
                    node["$ref"] = "#/" + quote("/".join(escaped), safe="/$")


def _pointer_steps(reference: Json) -> Place:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return ()
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in unquote(reference[2:]).split("/"))


def _move_subschemas(node: Node) -> dict[str, Place]:
    """Replaces old keywords with current ones, and returns where each new keyword's subschemas used to be."""
    sources: dict[str, Place] = {}

    def put(key: str, item: Json, *source: str) -> None:
        if item not in ({}, []) and key not in node:
            node[key], sources[key] = item, source

    if isinstance(node.get("items"), list):
        put("prefixItems", node.pop("items"), "items")
        if "prefixItems" in node and "additionalItems" in node:
            put("items", node["additionalItems"], "additionalItems")
    if isinstance(needs := node.pop("dependencies", None), dict):
        needs = {name: [item] if isinstance(item, str) else item for name, item in needs.items()}
        lists = {name: item for name, item in needs.items() if isinstance(item, list)}
        put("dependentRequired", lists)
        put("dependentSchemas", {name: needs[name] for name in needs if name not in lists}, "dependencies")
    # OpenAPI keeps its definitions here.
    if isinstance(node.get("components"), dict) and "$defs" not in node:
        put("$defs", node.pop("components").get("schemas"), "components", "schemas")
    # The next three forms come from draft 3.
    if isinstance(node.get("extends"), dict | list):
        put("allOf", _as_list(node.pop("extends")), "extends")
    if node.get("disallow"):
        put("not", {"type": node.pop("disallow")}, "disallow")
    if isinstance(kinds := node.get("type"), dict | list) and any(
        isinstance(x, dict) for x in _as_list(kinds)
    ):
        put("anyOf", _as_list(node.pop("type")), "type")
    for key in _DROPPED:
        node.pop(key, None)
    return sources


def _gather_required(node: Node) -> None:
    """Collects each property's own `required: true` into the `required` list of its object."""
    listed, fields = node.get("required"), node.get("properties")
    names = [name for name in _as_list(listed) if isinstance(name, str) and name not in ("true", "false")]
    if isinstance(listed, list):
        names = [name for name in listed if isinstance(name, str)]
    for name, field in fields.items() if isinstance(fields, dict) else ():
        if isinstance(field, dict) and field.get("required") in (True, "true"):
            names.append(name)
    if names or listed == []:
        node["required"] = list(dict.fromkeys(names))
    else:
        node.pop("required", None)


def _standardize_types(node: Node) -> None:
    if "type" not in node:
        return
    written = [str(kind).lower() for kind in _as_list(node["type"])]
    kinds = list(dict.fromkeys(_TYPE_NAMES.get(kind, kind) for kind in written))
    if not kinds or "any" in kinds or "" in kinds:
        del node["type"]
    else:
        node["type"] = kinds if isinstance(node["type"], list) else kinds[0]


def _convert_values(node: Node) -> None:
    """Converts numbers and flags that are in quotes.

    A keyword whose value makes no sense is dropped, which leaves that check to the server.
    """
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    for key, item in list(node.items()):
        if key in _VALUE_TYPES:
            item = None
            with suppress(msgspec.ValidationError):
                item = node[key] = msgspec.convert(node[key], _VALUE_TYPES[key], strict=False)
        if (key in _VALUE_TYPES and item is None) or (isinstance(item, float) and not math.isfinite(item)):
            del node[key]


def _allow_null(node: Node) -> Node:
    """Makes a schema accept null, either in place or by returning an `anyOf` with it as first choice."""
    if any(key in node for key in _CAN_REFUSE_NULL):
        outside = {key: node.pop(key) for key in _STAYS_OUTSIDE if key in node}
        return {**outside, "anyOf": [node, {"type": "null"}]}
    if "type" in node and "null" not in _as_list(node["type"]):
        node["type"] = [*_as_list(node["type"]), "null"]
    if "enum" in node and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]
