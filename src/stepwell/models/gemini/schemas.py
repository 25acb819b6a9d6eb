"""Mends the few shapes of JSON Schema that Gemini refuses. Replies are still checked against the original."""

from collections.abc import Callable, Iterator

from stepwell.kernel.format.values import Json
from stepwell.models.wire.schemas import Schema, referred_to

# Titles make Gemini 2.5 write malformed calls, and the others say nothing to a model.
_LEFT_OUT = ("$schema", "$comment", "discriminator", "title")
_DEFINITIONS = ("$defs", "definitions")
_NAMED = ("properties", "patternProperties")
_NESTED = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "not")


def gemini_schema(schema: Schema) -> Schema:
    references = _References(schema, only_required=True)

    def mended(node: Schema, owner: str | None) -> Schema:
        """`owner` is the definition that always holds this node. It is None below an optional part."""
        node = _with_children(
            _in_current_draft(node), lambda child, is_required: mended(child, owner if is_required else None)
        )
        for keyword in _DEFINITIONS:
            if isinstance(named := node.get(keyword), dict):
                node[keyword] = {
                    name: mended(each, f"#/{keyword}/{name}") if isinstance(each, dict) else each
                    for name, each in named.items()
                }
        if not isinstance(reference := node.get("$ref"), str):
            return node
        del node["$ref"]
        if owner and owner in references.reached_from(reference):
            # Gemini takes recursion only through an optional property or a list that may be empty.
            note = f"It follows the schema {reference}."
            return {**node, "description": f"{node.get('description', '')} {note}".lstrip()}
        # Nothing may stand beside a reference.
        return {**node, "anyOf": [{"$ref": reference}]} if node else {"$ref": reference}

    return mended(schema, "#")


def is_recursive(schema: Schema) -> bool:
    references = _References(schema, only_required=False)
    return any(
        each in references.reached_from(inner)
        for each in references.reached_from("#")
        for inner in references.inside(each)
    )


def _in_current_draft(original: Schema) -> Schema:
    node = {keyword: value for keyword, value in original.items() if keyword not in _LEFT_OUT}
    if type(node.get("const")) in (str, int, float):
        node["enum"] = [node.pop("const")]
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    required, properties = node.pop("required", None), node.get("properties")
    if isinstance(required, list | tuple) and isinstance(properties, dict):
        node["required"] = [name for name in required if isinstance(name, str) and name in properties]
    return node


def _with_children(node: Schema, change: Callable[[Schema, bool], Schema]) -> Schema:
    """Copies a node. `change` gets each schema directly in it, and whether Gemini counts that as required."""

    def changed(value: Json, is_required: bool) -> Json:
        if isinstance(value, list | tuple):
            return [changed(each, is_required) for each in value]
        return change(value, is_required) if isinstance(value, dict) else value

    required = node["required"] if isinstance(node.get("required"), list | tuple) else ()
    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _NAMED and isinstance(value, dict):
            copy[keyword] = {name: changed(each, name in required) for name, each in value.items()}
        elif keyword in _NESTED:
            copy[keyword] = changed(value, keyword != "items" or bool(node.get("minItems")))
    return copy


class _References:
    """The graph of which definitions refer to which."""

    def __init__(self, root: Schema, *, only_required: bool) -> None:
        self._root = root
        self._only_required = only_required
        self._inside: dict[str, set[str]] = {}
        self._reached: dict[str, set[str]] = {}

    def inside(self, reference: str) -> set[str]:
        if reference not in self._inside:
            self._inside[reference] = set(self._in_node(referred_to(reference, self._root) or {}))
        return self._inside[reference]

    def reached_from(self, reference: str) -> set[str]:
        """The result includes the reference itself."""
        if reference not in self._reached:
            reached, waiting = {reference}, [reference]
            while waiting:
                new = self.inside(waiting.pop()) - reached
                reached |= new
                waiting += new
            self._reached[reference] = reached
        return self._reached[reference]

    def _in_node(self, node: Schema) -> Iterator[str]:
        children: list[Schema] = []

        def collect(child: Schema, is_required: bool) -> Schema:
            if is_required or not self._only_required:
                children.append(child)
            return child

        _with_children(_in_current_draft(node), collect)
        if isinstance(reference := node.get("$ref"), str):
            yield reference
        for child in children:
            yield from self._in_node(child)
