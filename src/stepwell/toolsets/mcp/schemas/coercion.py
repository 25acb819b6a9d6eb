"""Corrects a model's usual mistakes in the arguments of a call.

Models send nested JSON or a number as text, and null for an argument that they mean to leave out. Only a
value that the schema refuses is changed, so text that is allowed to be text stays text.
"""

from contextlib import suppress
from copy import deepcopy
from itertools import islice, pairwise
from typing import Any

from jsonschema.exceptions import ValidationError

from stepwell.kernel.format.values import Json, canonical, is_too_deep
from stepwell.toolsets.mcp.json_text import parse_if_json

MAX_CHECKS = 2000
"""The most validations for one call. Without a limit, nested `anyOf`s would multiply the work."""
_MAX_ERRORS = 1000


def corrected(validator: Any, arguments: dict[str, Json]) -> dict[str, Json]:
    """Returns a corrected copy of the arguments, which may still be invalid."""
    result: dict[str, Json] = _Corrector().correct(validator, arguments)[0]
    return arguments if is_too_deep(result) else result


class _Corrector:
    def __init__(self) -> None:
        self._checks_left = MAX_CHECKS
        self._nulls_left_out: dict[tuple[int, str], Json] = {}
        """The nulls that were removed, by their object's `id` and their key.

        The value is the object itself, which keeps its `id` from being reused.
        """

    def correct(self, validator: Any, value: Json) -> tuple[Json, bool]:
        """Returns a corrected copy, and whether it is valid.

        This takes several rounds, because JSON that was sent as text may hold more mistakes inside.
        """
        # The list gives the top value a parent, so that it can be replaced like any other.
        holder = [deepcopy(value)]
        while self._checks_left > 0:
            self._checks_left -= 1
            if not (errors := list(islice(validator.iter_errors(holder[0]), _MAX_ERRORS))):
                return holder[0], True
            if not sum(self._correct_one(validator, holder, error) for error in errors):
                break
        return holder[0], False

    def _correct_one(self, validator: Any, holder: list[Json], error: ValidationError) -> bool:
        *steps, key = (0, *error.path)
        parent: Json = holder
        try:
            for step in steps:
                parent = parent[step]
            if parent[key] is not error.instance:  # This value was already corrected for an earlier error.
                return False
        except (LookupError, TypeError):
            return False

        if error.validator == "required":
            return self._put_back_nulls(parent[key], error.validator_value)
        # In a free-form map a null may mean "delete", so only a declared property is left out.
        is_declared = ("properties", key) in pairwise(error.schema_path)
        if error.instance is None and is_declared and (id(parent), key) not in self._nulls_left_out:
            self._nulls_left_out[id(parent), str(key)] = parent
            del parent[key]
            return True
        with suppress(_NoCorrection):
            parent[key] = self._intended_value(validator, error)
            return True
        return False

    def _put_back_nulls(self, value: dict[str, Json], required: Json) -> bool:
        """Restores removed nulls that turn out to be required, so that the error is about what the model
        wrote.
        """
        keys = [key for key in required if key not in value and (id(value), key) in self._nulls_left_out]
        value.update(dict.fromkeys(keys))
        return bool(keys)

    def _intended_value(self, validator: Any, error: ValidationError) -> Json:
        value, wanted = error.instance, error.validator_value
        if error.validator in ("anyOf", "oneOf") and error.context and isinstance(wanted, list):
            for choice in wanted:
                result, is_valid = self.correct(validator.evolve(schema=choice), value)
                if is_valid and canonical(result) != canonical(value):
                    return result
        elif error.validator in ("type", "enum", "const") and isinstance(value, str):
            parsed = parse_if_json(value)
            if parsed is not value and validator.evolve(schema={error.validator: wanted}).is_valid(parsed):
                return parsed
        raise _NoCorrection


class _NoCorrection(Exception):
    pass
