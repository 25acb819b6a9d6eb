"""Reads arguments as the model meant them, guided by the types of the parameters.

A model may send JSON as text, and null for what it means to leave out. Arguments that are valid as they
stand are never coerced. The types are read from pydantic's core schema, because the JSON
Schema does not tell a `Decimal` from a `float | str`, and may hide that None is accepted.
"""

from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from stepwell.api.functions.digits import Digits, has_digits, read_json
from stepwell.kernel.format.values import Json, canonical

Node = Mapping[str, Any]

_LISTS = {"list", "tuple", "set", "frozenset", "deque", "generator", "named-tuple"}
_MAPPINGS = {"dict", "frozendict", "ordered-dict", "counter"}
_RECORDS = {"typed-dict", "model-fields", "dataclass-args", "named-tuple"}
_ANYTHING = {"any", "function-plain"}
_TEXTS = {"str", "bytes", "json", *_ANYTHING}
_WRAPPERS = {"default", "model", "dataclass", "custom-error", "function-after"}
_ANY: Node = {"type": "any"}
_NONE: Node = {"type": "none"}


class Candidate(NamedTuple):
    """One way to read the arguments, which has not been validated yet."""

    json: dict[str, Json]
    exact: dict[str, Json] | None = None
    """The same arguments with `Digits` in them.

    It is set only if a `Decimal` can get its digits no other way.
    """


class _Choice(NamedTuple):
    """A type that a value may have."""

    node: Node
    is_intercepted: bool = False
    """Whether a user's validator gets the value before the type does."""


class Coercer:
    def __init__(self, schema: Node) -> None:
        self._definitions = {node["ref"]: node for node in schema.get("definitions", ())}
        self._root = [_Choice(schema["schema"] if schema["type"] == "definitions" else schema)]
        self.has_dates = any(node["type"] in ("date", "datetime") for node in self._nodes_in(schema))

    def classes(self, key: str) -> tuple[type, ...]:
        """Return the models and dataclasses that an argument may hold, at any depth."""
        nodes = self._nodes_in([x.node for x in _members(self._unwrap(self._root, None), key)])
        return tuple(node["cls"] for node in nodes if node["type"] in ("model", "dataclass"))

    def _nodes_in(self, schema: object) -> Iterator[Node]:
        queue, seen = [schema], set()
        for item in queue:
            if isinstance(item, list | tuple):
                queue += item
            elif isinstance(item, dict) and id(item) not in seen:
                seen.add(id(item))
                queue += item.values() if item.get("type") != "default" else [item["schema"]]
                if isinstance(item.get("type"), str):
                    queue.append(self._definitions.get(item.get("schema_ref")))
                    yield item

    def candidates(self, arguments: dict[str, Json]) -> Iterator[Candidate]:
        """Yield the ways to read the arguments, the most literal first."""
        yield self._candidate(last := arguments)
        # A validator that runs before its type may itself expect the text or the null, so such values are
        # coerced only as a last resort.
        for intercepted_too in (False, True):
            if (coerced := self._coerce(arguments, self._root, intercepted_too)) != last:
                yield self._candidate(last := coerced)

    def _candidate(self, arguments: dict[str, Json]) -> Candidate:
        if not has_digits(arguments):
            return Candidate(arguments)
        exact = self._numbers(arguments, self._root, lambda number: number)
        if not has_digits(exact):
            return Candidate(exact)
        return Candidate(self._numbers(arguments, self._root, float), exact)

    def _coerce(self, value: Json, given: list[_Choice], intercepted_too: bool) -> Json:
        choices = self._unwrap(given, value)
        kinds = {choice.node["type"] for choice in choices}
        if not intercepted_too and any(choice.is_intercepted for choice in choices):
            return value
        if isinstance(value, str) and not kinds & _TEXTS:
            read = read_json(value)
            if read is not value and kinds & (_LISTS if isinstance(read, list) else _RECORDS | _MAPPINGS):
                value, choices = read, self._unwrap(given, read)
        if isinstance(value, str):
            return _respelled(value, choices)
        if isinstance(value, list):
            return [self._coerce(x, _items(choices, i), intercepted_too) for i, x in enumerate(value)]
        if isinstance(value, dict):
            return {
                key: self._coerce(item, _members(choices, key), intercepted_too)
                for key, item in value.items()
                if item is not None or not self._null_means_default(choices, key, intercepted_too)
            }
        return value

    def _null_means_default(self, choices: list[_Choice], key: str, intercepted_too: bool) -> bool:
        fields = [field for choice in choices if (field := _field(choice.node, key))]
        if not any(x["schema"]["type"] == "default" or x.get("required") is False for x in fields):
            return False
        return not any(
            _takes_null(node) or (is_intercepted and not intercepted_too)
            for node, is_intercepted in self._unwrap(_members(choices, key), None)
        )

    def _numbers(self, value: Json, given: list[_Choice], otherwise: Callable[[Digits], float]) -> Json:
        """Replace each `Digits` with the form from which its type gets the exact number."""
        if not isinstance(value, list | dict | Digits):
            return value
        choices = self._unwrap(given, value)
        if isinstance(value, list):
            return [self._numbers(x, _items(choices, i), otherwise) for i, x in enumerate(value)]
        if isinstance(value, dict):
            return {key: self._numbers(x, _members(choices, key), otherwise) for key, x in value.items()}
        kinds = {choice.node["type"] for choice in choices} - {"none"}
        if "decimal" in kinds:
            # Text is safe only for a lone `Decimal`. In a union a `str` would take it, and a validator may
            # expect a number.
            is_alone = kinds == {"decimal"} and not any(choice.is_intercepted for choice in choices)
            return str(value) if is_alone else otherwise(value)
        if kinds == {"int"} and 2**53 <= abs(value) < float("inf"):
            exact = Decimal(str(value))
            return int(exact) if exact == int(exact) else str(value)
        return float(value)

    def _unwrap(self, choices: list[_Choice], value: Json) -> list[_Choice]:
        """Return the types themselves, without the unions, references and validators around them."""
        unwrapped, queue, seen = [], list(choices), set()
        for node, is_intercepted in queue:
            if (id(node), is_intercepted) in seen:
                continue
            seen.add((id(node), is_intercepted))
            inner = self._wrapped_types(node, value)
            if inner is None:
                unwrapped.append(_Choice(node, is_intercepted))
            else:
                intercepts = node["type"] in ("function-before", "function-wrap") or node.get("custom_init")
                queue += [_Choice(x, is_intercepted or bool(intercepts)) for x in inner]
        return unwrapped

    def _wrapped_types(self, node: Node, value: Json) -> list[Node] | None:
        match node["type"]:
            case kind if kind in _WRAPPERS or kind in ("function-before", "function-wrap"):
                return [node["schema"]]
            case "nullable":
                return [node["schema"], _NONE]
            case "definition-ref":
                return [self._definitions.get(node["schema_ref"], _ANY)]
            case "union":
                return [x[0] if isinstance(x, tuple) else x for x in node["choices"]]
            case "tagged-union":
                key = node["discriminator"]
                tag = value.get(key) if isinstance(value, dict) and isinstance(key, str) else None
                tagged = [x for name, x in node["choices"].items() if name == tag]
                return tagged or list(node["choices"].values())
            case "json-or-python":
                return [node["json_schema"]]
            case "lax-or-strict":
                return [node["lax_schema"]]
            case "chain":
                return [node["steps"][0]]
        return None


def _listed(node: Node) -> list[Any]:
    """Return the values of a literal or an enum."""
    members = node.get("expected", ()) if node["type"] == "literal" else node.get("members", ())
    return [getattr(x, "value", x) for x in members]


def _takes_null(node: Node) -> bool:
    return node["type"] in ("none", *_ANYTHING) or any(x is None for x in _listed(node))


def _respelled(value: str, choices: list[_Choice]) -> Json:
    """Swap text for the constant that it spells, if only that is allowed."""
    kinds = {node["type"] for node, _ in choices}
    listed = [x for node, _ in choices for x in _listed(node)] + ([None] if "none" in kinds else [])
    if value in listed or kinds & _TEXTS:
        return value
    constants = (x for x in listed if isinstance(x, int | float | None))
    return next((x for x in constants if canonical(x).decode() == value), value)


def _items(choices: list[_Choice], index: int) -> list[_Choice]:
    found = []
    for node, is_intercepted in choices:
        if node["type"] == "named-tuple":
            nodes = [field["schema"] for field in node["fields"][index : index + 1]]
        elif node["type"] == "tuple":
            place = min(index, node.get("variadic_item_index", index))
            nodes = node["items_schema"][place : place + 1]
        else:
            nodes = [node.get("items_schema", _ANY)] if node["type"] in _LISTS | _ANYTHING else []
        found += [_Choice(x, is_intercepted) for x in nodes]
    return found


def _members(choices: list[_Choice], key: str) -> list[_Choice]:
    found = []
    for node, is_intercepted in choices:
        if field := _field(node, key):
            found.append(_Choice(field["schema"], is_intercepted))
        elif node["type"] in _MAPPINGS | _ANYTHING:
            found.append(_Choice(node.get("values_schema", _ANY), is_intercepted))
        elif "extras_schema" in node:
            found.append(_Choice(node["extras_schema"], is_intercepted))
    return found


def _field(node: Node, key: str) -> Node | None:
    if node["type"] not in _RECORDS:
        return None
    fields = node["fields"]
    named: dict[str, Node] = fields if isinstance(fields, dict) else {x["name"]: x for x in fields}
    for field in named.values():
        alias = field.get("validation_alias")
        if alias == key or (isinstance(alias, list) and (alias == [key] or [key] in alias)):
            return field
    return named.get(key)
