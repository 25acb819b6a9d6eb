"""Numbers that remember how they were written, since a float keeps neither 20 digits nor a trailing zero."""

from contextlib import suppress

import msgspec

from stepwell.kernel.format.values import Json, is_too_deep


class Digits(float):
    """A float whose `str` is the text that it was read from. Pydantic makes a `Decimal` from that `str`."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return str(self._text)


_decode = msgspec.json.Decoder(float_hook=Digits).decode


def read_json(text: str) -> Json:
    """Parse the text if it is a JSON list or object. Otherwise return it unchanged."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            if not is_too_deep(value := _decode(text)):
                return value
    return text


def with_digits(arguments: dict[str, Json], text: str) -> dict[str, Json]:
    """Return the arguments with `Digits` from their JSON text, provided that the text agrees with them."""
    exact = read_json(text)
    return exact if isinstance(exact, dict) and exact == arguments else arguments


def has_digits(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_digits, value.values() if isinstance(value, dict) else value))
    return type(value) is Digits
