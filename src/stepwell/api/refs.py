"""A `Ref` stands for a value that a workflow will have, and becomes a binding in its graph."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, Generic, NoReturn, TypeVar

from stepwell.api.carrying import WouldChange, carried
from stepwell.api.values.json_values import NotJson, to_json
from stepwell.api.values.use import Use, within
from stepwell.errors import UsageError
from stepwell.kernel.features.workflows import bindings
from stepwell.kernel.format.values import Json, as_text

T_co = TypeVar("T_co", covariant=True)
# A `Ref` in an f-string is marked with these two noncharacters, which no text should hold. That way a `${`
# that the developer wrote stays text.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_MARKED = re.compile(f"{_OPEN}([0-9]+) ([^{_CLOSE}]*){_CLOSE}")


class Ref(Generic[T_co]):
    """Stands for the result that a workflow's node will have.

    Pass it as an input, put it in an f-string, or take a part of it: `order["id"]`, `order.id`, `items[0]`.
    """

    def __init__(self, graph: object, name: str) -> None:
        self._graph, self._name = graph, name

    def __getitem__(self, key: str | int) -> "Ref[Any]":
        if not isinstance(key, str | int) or not re.fullmatch(r"[^.{}]+", str(key)):
            raise UsageError(f"{key!r} cannot be bound: a key has no `.`, `{{` or `}}`. Use a reduce node.")
        return Ref(self._graph, f"{self._name}.{key}")

    def __getattr__(self, key: str) -> "Ref[Any]":
        if key.startswith("_"):
            raise AttributeError(key)
        return self[key]

    def __str__(self) -> str:
        return f"{_OPEN}{id(self._graph)} {self._name}{_CLOSE}"

    def __format__(self, spec: str) -> str:
        return self._too_early() if spec else str(self)

    def __repr__(self) -> str:
        return f"Ref({self._name})"

    def _too_early(self, *others: object) -> NoReturn:
        raise UsageError(
            f"{self!r} has no value until the workflow runs. Use `branch` to choose, `map` to go through a "
            "list, an f-string to join text, and `reduce` to compute."
        )

    __bool__ = __iter__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _too_early
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __len__ = _too_early
    __hash__ = object.__hash__


def node_of(ref: Ref[Any], graph: object) -> str:
    if not isinstance(ref, Ref) or ref._graph is not graph:
        raise UsageError(f"{ref!r:.80} is not a node of this workflow. Use what one of its methods returned.")
    return bindings.head(ref._name)


def template(value: object, graph: object, uses: Sequence[Use] = ()) -> Json:
    """Return the value as JSON, with each `Ref` in it written as a `${...}` binding."""
    if isinstance(value, Ref):
        node_of(value, graph)
        return f"${{{value._name}}}"
    if is_dataclass(value) and not isinstance(value, type):
        with suppress(NotJson):  # It holds a `Ref`, so it is only the outline of a value.
            _carried(value, uses)
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {
            _unmarked(str(key)): template(item, graph, within(uses, str(key))) for key, item in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [template(item, graph, uses) for item in value]
    try:
        plain = _carried(value, uses)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"A node's input must be JSON or a `Ref`, but {error}.") from None
    if isinstance(plain, dict | list):
        return template(plain, graph)
    if not isinstance(plain, str):
        return plain

    def bind(found: re.Match[str]) -> str:
        if found[1] != str(id(graph)):
            raise UsageError(f"Ref({found[2]}) is not a node of this workflow. Pass it on as an input.")
        return f"${{{found[2]}}}"

    return _unmarked(_MARKED.sub(bind, bindings.literal(plain)))


def _carried(value: object, uses: Sequence[Use]) -> Json:
    plain = to_json(value)
    if _OPEN in as_text(plain):  # Its text is not known yet, so it cannot be validated.
        return plain
    try:
        return carried(value, plain, uses)
    except WouldChange as error:
        raise UsageError(f"A node's input cannot be passed as it is: {error}.") from None


def _unmarked(text: str) -> str:
    if _OPEN in text or _CLOSE in text or ascii(_OPEN)[1:-1] in text:
        raise UsageError("A `Ref` was used as a key, or its text was cut or encoded. Use a reduce node.")
    return text
