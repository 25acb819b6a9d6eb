"""A JSON Schema that a server wrote: checking it, and checking values against it."""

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
_NEVER_MASKED = dialects.SUBSCHEMA_KEYWORDS | {"type", "required", "dependentRequired", "$ref"}
"""Their words are the schema's structure, which a password such as `password` must not break."""
# A class within a class, as in `[[:alpha:]]`, or an operation on sets. Python would read another pattern.
_FOREIGN_CLASS = re.compile(r"(?<!\\)\[(?:\\.|[^\]\\])*?(?:\[:|&&|--|~~|\|\|)|(?<!\\)\[\^?[\[\]]")


class Schema:
    def __init__(self, original: dict[str, Json], mask: Mask) -> None:
        """Raises ValueError, saying what is wrong with it."""
        if is_too_deep(original, MAX_SCHEMA_DEPTH) or len(canonical(storable(original))) > MAX_SCHEMA_BYTES:
            raise ValueError(f"its schema is over {MAX_SCHEMA_BYTES:,} bytes or {MAX_SCHEMA_DEPTH} levels")
        body = dialects.upgrade(original)
        self._mask = mask
        self._validator = _compile(deepcopy(body), mask)
        self.shown: dict[str, Json] = _masked(body, mask)
        """For a model or a person."""
        self._defaults: dict[str, Json] = {}
        for name, field in body["properties"].items():
            if isinstance(field, dict) and "default" in field:
                if mask.json(field["default"]) == field["default"]:
                    self._defaults[name] = field["default"]
                else:  # It comes from `env`, and the server will fill it in.
                    del self.shown["properties"][name]["default"]
        # Servers often write `"default": null` for a field that cannot be null.
        for error in self._errors(self._defaults):
            if error.path:
                self._defaults.pop(str(error.path[0]), None)

    def complete(self, given: dict[str, Json]) -> dict[str, Json]:
        """A valid copy, with top-level defaults filled in. Raises ValueError."""
        given = self.corrected(given)
        filled = {**self._defaults, **given}
        if not (errors := self._errors(filled)):
            return deepcopy(filled)
        if not self._errors(given):  # A default clashes with what was given.
            return deepcopy(given)
        lines = [self._describe(best_match([error])) for error in errors[:_MAX_PROBLEMS]]
        raise ValueError("; ".join(lines + ["and more"] * (len(errors) > _MAX_PROBLEMS)))

    def corrected(self, given: dict[str, Json]) -> dict[str, Json]:
        """With a model's usual slips put right. It may still be invalid. Raises ValueError."""
        with _applying():
            return coercion.corrected(self._validator, given)

    def _errors(self, value: Json) -> list[ValidationError]:
        with _applying():
            return list(islice(self._validator.iter_errors(value), 1000))

    def _describe(self, error: ValidationError) -> str:
        # The message begins with the whole value, which would crowd out the reason.
        value, message = repr(error.instance), error.message
        message = message.replace(value, "the value", 1) if len(value) > 80 else message
        place = ".".join(map(str, error.absolute_path))
        return self._mask.text(f"{place}: {message}" if place else message, _MAX_PROBLEM_CHARACTERS)


@contextmanager
def _applying() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Such as a `$ref` to itself.
        raise ValueError(f"the schema cannot be applied ({type(error).__name__})") from None


def _masked(body: dict[str, Json], mask: Mask) -> dict[str, Json]:
    # Through JSON, since `deepcopy` would keep a part that is in two places as one, to be masked twice.
    shown: dict[str, Json] = msgspec.json.decode(msgspec.json.encode(storable(body)))
    for schema in dialects.subschemas(shown):
        schema.update({key: mask.json(item) for key, item in schema.items() if key not in _NEVER_MASKED})
    return shown


def _compile(body: dict[str, Json], mask: Mask) -> Any:
    # An empty registry fetches nothing, where the default one would download a `$ref`.
    nothing: Registry[Any] = Registry()
    try:
        _Validator.check_schema(body, format_checker=None)
        resource = DRAFT202012.create_resource(body)
        _follow_references(resource, nothing.resolver_with_root(resource))
    except SchemaError as error:
        problem = f"at {error.json_path}, {error.message}"
    except Unresolvable as error:
        problem = f"the reference {error.ref!r} is not within it, and none is fetched"
    except Exception as error:  # `referencing` trusts a schema's shape further than the check above does.
        problem = type(error).__name__
    else:
        kind = _PartialValidator if _drop_foreign_patterns(body) else _Validator
        return kind(body, registry=nothing)
    raise ValueError(f"its schema is invalid ({mask.text(problem, _MAX_PROBLEM_CHARACTERS)})")


def _follow_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(reference := resource.contents.get(keyword), str):
                resolver.lookup(reference)
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))


def _drop_foreign_patterns(body: dict[str, Json]) -> bool:
    """A pattern that Python cannot read, such as `\\p{L}`, is left to the server. Says if there was one."""
    found = False
    for schema in dialects.subschemas(body):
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
    """By the digits that were written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


_extend: Any = validators.extend
_Validator = _extend(Draft202012Validator, {"multipleOf": _multiple_of})
# Without one of its patterns a subschema accepts more, and these three would then refuse more.
_PartialValidator = _extend(
    _Validator, {"oneOf": _Validator.VALIDATORS["anyOf"], "not": lambda *_: (), "if": lambda *_: ()}
)
