"""Rebuilds the same values from the same arguments, after a wait, a retry or a restart.

Only JSON is stored, and validating it again may not give the values that it came from: a default may be
generated anew, and a validator may convert what it has converted already. So the arguments are validated as
they were first written, and only the values that come out differently are corrected.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter

from stepwell.api.functions.arguments import ARGUMENTS, SECRETS, Bound, field_names
from stepwell.api.functions.digits import read_json
from stepwell.kernel.format.values import Json, canonical

JsonPath = tuple[str | int, ...]
Validate = Callable[[dict[str, Json]], Bound]

_SAMPLES = 4
ABSENT: Any = object()


def restore(
    validate: Validate,
    arguments: dict[str, Json],
    expected: dict[str, Json],
    keys: Mapping[str, str],
    superseded: Sequence[dict[str, Json]] = (),
) -> Bound:
    """Validate the arguments so that they give the values in `expected`.

    If a validator insists on other values, return those instead. A key that `expected` lacks gets the value
    that validation gives now. `keys` maps each parameter's name to its JSON key. `superseded` holds values
    that were approved earlier, and had changed by the time that they were checked.
    """
    first = validate(arguments)
    if is_same(first.json, expected):
        return first
    expected = with_missing_keys(expected, first.json)
    if not (paths := list(differences(first.json, expected))):
        return first
    # The second attempt replaces whole parameters, for values such as sets whose parts have no fixed
    # position.
    parameters = list(dict.fromkeys(path[:1] for path in paths))
    volatile = {path for earlier in superseded for path in differences(earlier, expected)}
    for attempt in [paths] if paths == parameters else [paths, parameters]:
        with suppress(ValueError):
            again = _validate_with_expected(validate, arguments, expected, attempt, keys, volatile)
            _leave_unset(again.values, first.values)
            return again
    return first


def with_missing_keys(expected: Json, found: Json) -> Json:
    """Return `expected`, with the keys that it lacks filled in from `found`."""
    if isinstance(expected, dict) and isinstance(found, dict) and set(expected) <= set(found):
        return {
            key: with_missing_keys(expected[key], x) if key in expected else x for key, x in found.items()
        }
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(with_missing_keys, expected, found))
    return expected


def _validate_with_expected(
    validate: Validate,
    arguments: dict[str, Json],
    expected: dict[str, Json],
    paths: list[JsonPath],
    keys: Mapping[str, str],
    volatile: set[JsonPath],
) -> Bound:
    """Pass the expected values as arguments, so that validators see them. Raise ValueError if that fails."""
    taken = []
    with suppress(ValueError):
        trial = validate(_put(arguments, expected, paths))
        if not (refused := list(differences(trial.json, expected))):
            return trial
        around = {path[:length] for path in refused for length in range(len(path) + 1)}
        taken = [path for path in paths if path not in around]
    given = _put(arguments, expected, taken)
    bound = validate(given)
    # A differing value that comes out the same each time is what the code now wants, so it is not
    # overwritten. The exception is one that changes with every wait, such as a time in minutes, because a
    # person would be asked about it for ever.
    steady = [
        path
        for path in differences(bound.json, expected)
        if not any(path[:length] in volatile for length in range(len(path) + 1))
        and not _is_the_time(found := value_at(bound.json, path))
        and not _lost_digits(found, value_at(expected, path))
    ]
    for _ in range(_SAMPLES):
        if steady:
            sample = validate(given).json
            steady = [x for x in steady if is_same(value_at(sample, x), value_at(bound.json, x))]
    if steady:
        raise ValueError("a validator gives another value now")
    return _overwritten(bound, expected, keys)


def differences(found: Json, expected: Json, path: JsonPath = ()) -> Iterator[JsonPath]:
    if is_same(found, expected):
        return
    if isinstance(found, dict) and isinstance(expected, dict) and set(found) == set(expected):
        for key, item in expected.items():
            yield from differences(found[key], item, (*path, key))
    elif isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        for index, item in enumerate(expected):
            yield from differences(found[index], item, (*path, index))
    else:
        yield path


def is_same(one: Json, other: Json) -> bool:
    return bool(one == other) and (one is ABSENT or canonical(one) == canonical(other))


def _is_the_time(value: Json) -> bool:
    """Return whether the value is the current time.

    Sampling cannot show this, because a clock may not tick between two validations, above all if it is cut to
    whole seconds.
    """
    try:
        time = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return False
    return abs(datetime.now(time.tzinfo) - time) < timedelta(seconds=2)


def _lost_digits(found: Json, expected: Json) -> bool:
    """Return whether two numbers in text differ only by the rounding of a float.

    A `Decimal` is shown as text with all its digits, but what the model wrote is stored as a float.
    """
    with suppress(ValueError):
        if isinstance(found, str) and isinstance(expected, str):
            return math.isclose(float(found), float(expected), rel_tol=1e-14)
    return False


def value_at(value: Json, path: JsonPath) -> Json:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return ABSENT
    return value


def _put(written: Json, expected: Json, paths: list[JsonPath]) -> Json:
    """Return a copy of what was written, with the expected values at these paths."""
    if not paths:
        return written
    parsed = read_json(written) if isinstance(written, str) else written
    if () in paths or type(parsed) is not type(expected):
        return expected
    if isinstance(parsed, list) and len(parsed) != len(expected):
        return expected
    below: dict[str | int, list[JsonPath]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    result = copy(parsed)
    for step, inner in below.items():
        result[step] = _put(value_at(parsed, (step,)), expected[step], inner)
    return result


def _overwritten(bound: Bound, expected: dict[str, Json], keys: Mapping[str, str]) -> Bound:
    values, shown = dict(bound.values), dict(bound.json)
    names = {key: name for name, key in keys.items()}
    try:
        for key in {str(path[0]) for path in differences(shown, expected)}:
            name = names.get(key, key)
            values[name] = _rebuilt(values[name], expected[key])
            shown[key] = ARGUMENTS.convert(values[name])
    except Exception as error:  # A user's type may raise anything.
        raise ValueError("a value cannot be made from its JSON") from error
    if not is_same(shown, expected):
        raise ValueError("a value is not the same when it is made from its JSON")
    return Bound(values, shown)


def _rebuilt(value: Any, wanted: Json) -> Any:
    """Return a value of the same type whose JSON is `wanted`, without running its fields' validators."""
    shown = ARGUMENTS.convert(value)
    if is_same(shown, wanted):
        return value
    if wanted is None:
        return None
    if isinstance(value, SECRETS):
        return type(value)(_rebuilt(value.get_secret_value(), wanted))
    if isinstance(value, RootModel):
        return _with_fields(value, {"root": wanted})
    if (names := field_names(value)) is not None:
        return _with_fields(value, {names.get(key, key): item for key, item in wanted.items()})
    if isinstance(value, dict):
        made, own_keys = copy(value), dict(zip(shown, value, strict=True))
        made.clear()
        for key, item in wanted.items():
            nearest = own_keys.get(key, next(iter(value)))
            made[nearest if key in own_keys else _rebuilt(nearest, key)] = _rebuilt(value[nearest], item)
        return made
    if isinstance(value, list | tuple | set | frozenset | deque):
        old, items = list(value), wanted.values() if isinstance(wanted, dict) else wanted
        new = [_rebuilt(old[min(index, len(old) - 1)], item) for index, item in enumerate(items)]
        return getattr(value, "_make", type(value))(new)
    return TypeAdapter(type(value)).validate_json(canonical(wanted))


def _with_fields(value: Any, wanted: dict[str, Json]) -> Any:
    made = copy(value)  # A validator may have returned an object that others share.
    extra = getattr(made, "__pydantic_extra__", None) or {}
    for name, item in wanted.items():
        if name in extra:
            extra[name] = _rebuilt(extra[name], item)
        else:
            object.__setattr__(made, name, _rebuilt(getattr(made, name), item))
    return made


def _leave_unset(value: Any, first: Any) -> None:
    """Copy from `first` which fields count as set. A field that was given only to restore it does not."""
    if value is first or type(value) is not type(first):
        return
    if isinstance(value, BaseModel):
        object.__setattr__(value, "__pydantic_fields_set__", set(first.model_fields_set))
    if (names := field_names(value)) is not None:
        for name in names.values():
            _leave_unset(getattr(value, name), getattr(first, name))
    elif isinstance(value, Mapping):
        for key in value.keys() & first.keys():
            _leave_unset(value[key], first[key])
    elif isinstance(value, list | tuple | deque):
        for item, first_item in zip(value, first, strict=False):
            _leave_unset(item, first_item)
