"""Reads JSON that arrives as text, which servers, models and people all send."""

import msgspec

from stepwell.kernel.format.values import Json


def parse_if_json(value: Json) -> Json:
    """Returns the value that a string of JSON spells. Anything else is returned as it is."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return value
