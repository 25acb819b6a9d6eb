"""Writes a value in the form from which the nodes that use it get the same value back.

Values travel as JSON, and a node that takes a model validates that JSON again. In the model's usual JSON,
defaults would count as set, excluded fields would be lost, and validators would convert a second time.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError

from stepwell.api.functions.arguments import SECRETS, DefaultConverter, field_names
from stepwell.api.functions.restoring import JsonPath, differences, value_at, with_missing_keys
from stepwell.api.values.use import Use, within
from stepwell.kernel.format.values import Json, as_text, canonical

_MASK = "**********"


class WouldChange(ValueError):
    """No JSON gives every use of the value what it should get."""


def carried(value: Any, plain: Json, uses: Sequence[Use], written: Json = None, name: str = "") -> Json:
    """Return `plain`, the value's usual JSON, adjusted for its uses. Raise WouldChange if it cannot be.

    `written` is the JSON that the value was validated from, if that is known.
    """
    if not uses or value is plain:
        return plain
    if plain == _MASK and isinstance(value, SECRETS) and any(use.is_for_code for use in uses):
        raise WouldChange(
            f"{f'`{name}`' if name else 'it'} is a secret, which is not stored, so a node would get "
            "asterisks. Give secrets to tools through `deps`"
        )
    if isinstance(value, RootModel):
        made = carried(value.root, plain, uses, written, name)
    elif isinstance(plain, list) and isinstance(value, list | tuple) and len(value) == len(plain):
        given = written if isinstance(written, list) and len(written) == len(plain) else [None] * len(plain)
        return [carried(x, y, uses, z, name) for x, y, z in zip(value, plain, given, strict=True)]
    elif isinstance(plain, dict) and isinstance(value, Mapping) and len(value) == len(plain):
        return {
            key: carried(item, plain[key], within(uses, key), value_at(written, (key,)), key)
            for key, item in zip(plain, value.values(), strict=True)
        }
    elif isinstance(plain, dict) and field_names(value) is not None:
        made = _with_carried_fields(value, plain, uses, written)
    else:
        made = plain
    is_validated = any(not use.path and isinstance(value, use.classes) for use in uses)
    return _that_validates_back(value, made, uses, written) if is_validated else made


def _is_only_validated(value: Any, uses: Sequence[Use]) -> bool:
    """Return whether whatever uses the whole value validates it, so that nothing reads the JSON itself."""
    whole = [use for use in uses if not use.path]
    return bool(whole) and all(isinstance(value, use.classes) for use in whole)


def _with_carried_fields(value: Any, plain: dict[str, Json], uses: Sequence[Use], written: Json) -> Json:
    made, is_only_validated = dict(plain), _is_only_validated(value, uses)
    for alias, name in (field_names(value) or {}).items():
        key, item = alias if alias in made else name, getattr(value, name, None)
        if is_only_validated and _is_unset(value, name) and all(use.path[:1] != (key,) for use in uses):
            made.pop(key, None)
            continue
        if key in made:
            made[key] = carried(item, made[key], within(uses, key), value_at(written, (key,)), key)
    return made


def _is_unset(value: Any, name: str) -> bool:
    """A default that was generated, or changed in place, counts as set, since it would not come again."""
    if not isinstance(value, BaseModel) or name in value.model_fields_set:
        return False
    field, item = type(value).model_fields[name], getattr(value, name, None)
    with suppress(Exception):  # An array cannot be compared, and a factory may need the other fields.
        is_empty = isinstance(item, list | dict | set) and not item
        return bool(
            (is_empty or not field.default_factory) and item == field.get_default(call_default_factory=True)
        )
    return False


def _that_validates_back(value: Any, made: Json, uses: Sequence[Use], written: Json) -> Json:
    if (changed := _changed_field(value, made)) is None:
        return made
    if isinstance(written, dict | list) and _is_only_validated(value, uses):
        written = with_missing_keys(written, made)
        paths = [tuple(x for x in path if isinstance(x, str)) for path in differences(written, made)]
        bound = [use.path for use in uses if use.path]
        is_read = any(x[: len(y)] == y[: len(x)] for x in paths for y in bound)
        if not is_read and _changed_field(value, written) is None:
            return written
    field = ".".join([type(value).__name__, *map(str, changed)])
    raise WouldChange(
        f"`{field}` would change when it is validated again from its JSON. Pass the fields one by one, or "
        "let the type read back what it writes: no validator that converts twice, no mask and no `exclude`"
    )


def _changed_field(value: Any, candidate: Json) -> JsonPath | None:
    """Return where the candidate validates to something other than the value, or None if it does not."""
    if (adapter := _adapter_of(cast("type", type(value)))) is None:
        return None
    try:
        again = adapter.validate_json(canonical(candidate), by_name=True)
    except Exception as error:  # A user's validator may raise anything.
        return tuple(error.errors()[0]["loc"]) if isinstance(error, ValidationError) else ()
    with suppress(Exception):
        if again == value:
            return None
    try:
        before, after = _COMPARED.convert(value), _COMPARED.convert(again)
    except ValueError:
        return ()
    # A dataclass does not check its fields, so it may hold 1.5 where validation gives Decimal("1.5").
    changes = differences(before, after)
    return next((x for x in changes if as_text(value_at(before, x)) != as_text(value_at(after, x))), None)


@lru_cache(maxsize=256)
def _adapter_of(kind: type) -> TypeAdapter[Any] | None:
    """Return None for a dataclass whose annotations only the tool that takes it can resolve."""
    with suppress(PydanticUserError):
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        if adapter.pydantic_complete:
            return adapter
    return None


class _ComparedConverter(DefaultConverter):
    """Secrets are not compared, since one is refused only where code would get it."""

    def simplify(self, value: Any) -> Any:
        return _MASK if isinstance(value, SECRETS) else super().simplify(value)


_COMPARED = _ComparedConverter()
