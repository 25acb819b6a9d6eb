"""Finds dates such as "20240301" and 2024, which pydantic takes for seconds since 1970."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic_core import SchemaValidator, ValidationError, core_schema

from stepwell.api.functions.restoring import JsonPath, value_at
from stepwell.kernel.format.values import Json

_NUMBER = re.compile(r"([0-9]+)(?:\.[0-9]*)?")
_TIMESTAMP_DIGITS = (9, 10, 13)
"""Unix time has this many digits: in seconds since 1973, and in milliseconds since 2001."""
_as_datetime = SchemaValidator(core_schema.datetime_schema()).validate_python


def misread_dates(given: Json, shown: Json, path: JsonPath = ()) -> Iterator[JsonPath]:
    """Compare with what validation gave, since a user's validator may have read such a date correctly."""
    if isinstance(given, dict | list):
        for key, item in given.items() if isinstance(given, dict) else enumerate(given):
            yield from misread_dates(item, value_at(shown, (key,)), (*path, key))
    elif (number := _NUMBER.fullmatch(str(given))) and len(number[1]) not in _TIMESTAMP_DIGITS:
        with suppress(ValidationError):
            year = _as_datetime(given).year
            # A validator may have moved it to a time zone in which it is still the year before.
            if str(shown).startswith((f"{year}-", f"{year - 1}-12-31")):
                yield path
