"""Reads a person's edit of a call as a change to what the model wrote.

A person edits the arguments as they were shown: with defaults filled in, and after any conversion. If all of
that were taken as new input, the defaults would count as set, and the values would be converted again. So
only what the person changed is new input.
"""

from collections.abc import Sequence
from contextlib import suppress

from stepwell.api.functions.digits import read_json
from stepwell.api.functions.restoring import ABSENT, Validate, differences, is_same, with_missing_keys
from stepwell.kernel.format.values import Json

Arguments = dict[str, Json]
BeforeEdit = tuple[Arguments, Arguments]
"""The arguments as they had been written, and as they were shown to the person who edited them."""


def read_edit(
    validate: Validate, edit: Arguments, history: Sequence[BeforeEdit]
) -> tuple[Arguments, Arguments | None]:
    """Return the arguments to validate, and the values that they should give, if any must be preserved."""
    arguments, expected = history[0][0], None
    edits = [*(written for written, _ in history[1:]), edit]
    for (_, shown), edited in zip(history, edits, strict=True):
        arguments, expected = _read_one(validate, arguments, shown, edited)
    return arguments, expected


def _read_one(
    validate: Validate, written: Arguments, shown: Arguments, edit: Arguments
) -> tuple[Arguments, Arguments | None]:
    merged = _merged(written, shown, edit)
    try:
        found, volatile = validate(merged).json, _fields_that_differ(validate(written).json, shown)
    except ValueError:
        return edit, None
    expected = _expected_values(shown, edit, found)
    # A validator may have moved values, as by sorting, so that the merge took them from the wrong places.
    if _fields_that_differ(found, expected) - volatile:
        with suppress(ValueError):
            if is_same(whole := validate(edit).json, with_missing_keys(edit, whole)):
                return edit, None
    return merged, expected


def _fields_that_differ(one: Json, other: Json) -> set[tuple[str, ...]]:
    return {tuple(step for step in path if isinstance(step, str)) for path in differences(one, other)}


def _merged(written: Json, shown: Json, edit: Json) -> Json:
    """Apply the person's changes to what was written. Return `ABSENT` if neither gave this value."""
    if is_same(shown, edit):
        return written
    written = read_json(written) if isinstance(written, str) else written
    if isinstance(shown, dict) and isinstance(edit, dict):
        written = {} if written is ABSENT or written is None else written
        # A written key that was not shown is an alias, or is read by a validator, and nothing tells which
        # field it stands for.
        if isinstance(written, dict) and written.keys() <= shown.keys():
            members = {k: _merged(written.get(k, ABSENT), shown.get(k, ABSENT), x) for k, x in edit.items()}
            return {key: item for key, item in members.items() if item is not ABSENT}
    if all(isinstance(x, list) for x in (written, shown, edit)) and len(written) == len(shown):
        pairs = zip(_origins(shown, edit), edit, strict=True)
        return [item if at is None else _merged(written[at], shown[at], item) for at, item in pairs]
    return edit


def _expected_values(shown: Json, edit: Json, found: Json) -> Json:
    """Keep each value that the person left as it was shown. Elsewhere, take what validation found."""
    if is_same(shown, edit):
        return edit
    if all(isinstance(x, dict) for x in (shown, edit, found)):
        members = {
            k: _expected_values(shown.get(k, ABSENT), x, found.get(k, ABSENT)) for k, x in edit.items()
        }
        return found | {key: item for key, item in members.items() if item is not ABSENT}
    if all(isinstance(x, list) for x in (shown, edit, found)) and len(edit) == len(found):
        triples = zip(_origins(shown, edit), edit, found, strict=True)
        return [now if at is None else _expected_values(shown[at], item, now) for at, item, now in triples]
    return found


def _origins(shown: list[Json], edit: list[Json]) -> list[int | None]:
    """Return the index that each item had before the edit, or None if it is not known.

    The index of a changed item is known only if every other item is still in its place.
    """
    unused = dict(enumerate(shown))
    origins: list[int | None] = []
    for item in edit:
        origins.append(at := next((n for n, old in unused.items() if is_same(old, item)), None))
        if at is not None:
            del unused[at]
    if len(shown) == len(edit) and all(at in (None, n) for n, at in enumerate(origins)):
        return list(range(len(edit)))
    return origins
