"""Checks a JSON Schema that a server wrote, and checks values against it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from fractions import Fraction
from itertools import islice
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from stepwell.kernel.format.values import Json, canonical, is_too_deep, storable
from stepwell.toolsets.mcp.schemas import coercion, dialects
from stepwell.toolsets.mcp.secrets.masking import Mask

MAX_SCHEMA_BYTES = 100_000
MAX_SCHEMA_DEPTH = 50
_MAX_PROBLEMS = 8
_MAX_PROBLEM_CHARACTERS = 240
_NEVER_MASKED = dialects.SUBSCHEMA_KEYWORDS | {"type", "required", "dependentRequired", "$ref", "$schema"}
"""These keywords are the schema's structure. Masking a password such as `password` in them would break it."""
# Matches a nested character class, as in `[[:alpha:]]`, or an operation on sets. Python compiles these, but
# with another meaning.
_FOREIGN_CLASS = re.compile(r"(?<!\\)\[(?:\\.|[^\]\\])*?(?:\[:|&&|--|~~|\|\|)|(?<!\\)\[\^?[\[\]]")


class Schema:
    def __init__(self, original: dict[str, Json], mask: Mask) -> None:
        """Raises ValueError if the schema cannot be used, with the reason."""
        if is_too_deep(original, MAX_SCHEMA_DEPTH) or len(canonical(storable(original))) > MAX_SCHEMA_BYTES:
            raise ValueError(f"its schema is over {MAX_SCHEMA_BYTES:,} bytes or {MAX_SCHEMA_DEPTH} levels")
        body = dialects.upgrade(original)
        self._mask = mask
        self._validator = _compile(deepcopy(body), mask)
        self.shown: dict[str, Json] = _masked(body, mask)
        """The schema with its secrets masked, for a model or a person to read."""
        self._defaults: dict[str, Json] = {}
        for name, field in body["properties"].items():
            if isinstance(field, dict) and "default" in field:
                if mask.json(field["default"]) == field["default"]:
                    self._defaults[name] = field["default"]
                else:  # The default is a secret from `env`, and the server will fill it in itself.
                    del self.shown["properties"][name]["default"]
        # Servers often write `"default": null` for a field that cannot be null.
        for error in self._errors(self._defaults):
            if error.path:
                self._defaults.pop(str(error.path[0]), None)

    def complete(self, given: dict[str, Json]) -> dict[str, Json]:
        """Returns a corrected copy with the top-level defaults filled in.

        Raises ValueError if it is invalid.
        """
        given = self.corrected(given)
        filled = {**self._defaults, **given}
        if not (errors := self._errors(filled)):
            return deepcopy(filled)
        if not self._errors(given):  # A default clashes with what was given.
            return deepcopy(given)
        lines = [self._describe(best_match([error])) for error in errors[:_MAX_PROBLEMS]]
        raise ValueError("; ".join(lines + ["and more"] * (len(errors) > _MAX_PROBLEMS)))

    def corrected(self, given: dict[str, Json]) -> dict[str, Json]:
        """Returns a copy with a model's usual mistakes corrected, which may still be invalid.

        Raises ValueError if the schema cannot be applied.
        """
        with _as_value_error():
            return coercion.corrected(self._validator, given)

    def _errors(self, value: Json) -> list[ValidationError]:
        with _as_value_error():
            return list(islice(self._validator.iter_errors(value), 1000))

    def _describe(self, error: ValidationError) -> str:
        # The message begins with the whole value, which would crowd out the reason.
        value, message = repr(error.instance), error.message
        message = message.replace(value, "the value", 1) if len(value) > 80 else message
        place = ".".join(map(str, error.absolute_path))
        return self._mask.text(f"{place}: {message}" if place else message, _MAX_PROBLEM_CHARACTERS)


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A `$ref` to itself, for example, raises RecursionError.
        raise ValueError(f"the schema cannot be applied ({type(error).__name__})") from None


def _subschemas(schema: Json) -> Iterator[dict[str, Json]]:
    """Yields a schema and every schema inside it, the outer before the inner."""
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from _subschemas(inner)


def _masked(body: dict[str, Json], mask: Mask) -> dict[str, Json]:
    # The copy is made through JSON. With `deepcopy`, a part that appears in two places would stay one object,
    # and be masked twice.
    shown: dict[str, Json] = msgspec.json.decode(msgspec.json.encode(storable(body)))
    for schema in _subschemas(shown):
        schema.update({key: mask.json(item) for key, item in schema.items() if key not in _NEVER_MASKED})
    return shown


def _compile(body: dict[str, Json], mask: Mask) -> Any:
    # With a `$schema`, a reference to the top would be checked by the stock validator instead of ours.
    body.pop("$schema", None)
    # An empty registry fetches nothing, where the default one would download a `$ref`.
    empty_registry: Registry[Any] = Registry()
    try:
        _Validator.check_schema(body, format_checker=None)
        resource = DRAFT202012.create_resource(body)
        _follow_references(resource, empty_registry.resolver_with_root(resource))
    except SchemaError as error:
        problem = f"at {error.json_path}, {error.message}"
    except Unresolvable as error:
        problem = f"the reference {error.ref!r} is not within it, and none is fetched"
    except Exception as error:  # `referencing` can fail on a shape that `check_schema` lets through.
        problem = type(error).__name__
    else:
        kind = _LenientValidator if _drop_foreign_patterns(body) else _Validator
        return kind(body, registry=empty_registry)
    raise ValueError(f"its schema is invalid ({mask.text(problem, _MAX_PROBLEM_CHARACTERS)})")


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(reference := resource.contents.get(keyword), str):
                resolver.lookup(reference)
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))


def _drop_foreign_patterns(body: dict[str, Json]) -> bool:
    """Removes each pattern that Python cannot read, such as `\\p{L}`, and says whether there was one.

    The server still checks those patterns itself.
    """
    found = False
    for schema in _subschemas(body):
        if _is_foreign(schema.get("pattern", "")):
            del schema["pattern"]
            found = True
        if any(map(_is_foreign, schema.get("patternProperties", ()))):
            for key in ("patternProperties", "additionalProperties", "unevaluatedProperties"):
                schema.pop(key, None)
            found = True
    return found


def _is_foreign(pattern: str) -> bool:
    if _FOREIGN_CLASS.search(pattern):
        return True
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return True
    return False


def _multiple_of(validator: Any, step: float, value: Json, schema: Json) -> Iterator[ValidationError]:
    """Checks `multipleOf` on the decimal digits, because in binary 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


_extend: Any = validators.extend
_Validator = _extend(Draft202012Validator, {"multipleOf": _multiple_of})
# A subschema that has lost a pattern accepts more values. Under `oneOf`, `not` or `if` that could refuse a
# valid value, so this validator relaxes those three.
_LenientValidator = _extend(
    _Validator, {"oneOf": _Validator.VALIDATORS["anyOf"], "not": lambda *_: (), "if": lambda *_: ()}
)
