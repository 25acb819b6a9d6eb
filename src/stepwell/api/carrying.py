"""Writes a value in the form from which the nodes that use it get the same value back.

Values travel as JSON, and a node that takes a model validates that JSON again. In the model's usual JSON,
an unset None would count as set, excluded fields would be lost, and validators would convert a second time.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter

from stepwell.api.functions.arguments import SECRETS, DefaultConverter, field_names
from stepwell.api.functions.restoring import JsonPath, differences, value_at, with_missing_keys
from stepwell.api.values.json_values import to_json
from stepwell.api.values.use import Use, within
from stepwell.kernel.format.values import Json, canonical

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
    """Return whether whatever uses the whole value reads it as its own class, and not as JSON or another."""
    whole = [use for use in uses if not use.path]
    return bool(whole) and all(use.classes[:1] == (type(value),) for use in whole)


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
    """Only a None is left out. Any other default may be what tells the members of a union apart."""
    return (
        isinstance(value, BaseModel) and name not in value.model_fields_set and getattr(value, name) is None
    )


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
    read = partial(adapter.validate_json, by_name=True)
    with suppress(Exception):  # A node that cannot read the value fails by itself, and says why.
        if (again := read(canonical(candidate))) == value:
            return None
        # A clock or a random value differs at each reading, so no JSON could keep it.
        drawn = _changes(again, read(canonical(candidate)))
        changes = [x for x in _changes(value, again) if x not in drawn]
        if not isinstance(value, BaseModel):  # Its fields were never checked, so one conversion is due.
            further = _changes(again, read(canonical(to_json(again))))
            changes = [x for x in changes if x in further]
        return next(iter(changes), None)
    return None


def _changes(old: Any, new: Any) -> list[JsonPath]:
    after = _COMPARED.convert(new)
    return list(differences(_aligned(_COMPARED.convert(old), after), after))


def _aligned(before: Json, after: Json) -> Json:
    """Take out what is no change: a subclass's own fields, and the order of a list that was a set."""
    if isinstance(before, dict) and isinstance(after, dict):
        return {key: _aligned(item, after[key]) for key, item in before.items() if key in after}
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        is_reordered = sorted(map(canonical, before)) == sorted(map(canonical, after))
        return after if is_reordered else list(map(_aligned, before, after))
    return before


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
