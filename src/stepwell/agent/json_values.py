"""Python values as plain JSON."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from enum import Enum
from pathlib import PurePath
from typing import Any

import msgspec
import pydantic_core
from pydantic import BaseModel

from stepwell.kernel.values import Json, canonical, clean

_MAX_DEPTH = 100
_MAX_INTEGER_BITS = 14_000  # Python refuses to print an integer of more than 4,300 digits.


def to_json(value: Any) -> Json:
    """A tool's result as fresh, plain JSON. Raises ValueError, naming the type that has no such form."""
    return clean(value) if type(value) is str else RESULTS.convert(value)


class NotFinite(ValueError):
    path: tuple[int | str, ...] = ()


class Results:
    """Values as their types choose to be seen: a model's serializers apply, and secrets stay masked."""

    def convert(self, value: Any, depth: int = 0) -> Json:
        if type(value) is str:
            return clean(value)
        if isinstance(value, Enum):
            return self.convert(value.value, depth)
        if isinstance(value, str):
            return clean(str.__str__(value))
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise ValueError("an int of thousands of digits is not JSON")
            return int(value)
        if isinstance(value, float):
            return self.number(float(value))
        if depth >= _MAX_DEPTH:
            raise ValueError(f"a {_kind(value)} contains itself, or is nested more than {_MAX_DEPTH} deep")
        if isinstance(value, (bytes, bytearray, memoryview)):
            try:
                return bytes(value).decode()
            except UnicodeDecodeError:
                raise ValueError("bytes that are not UTF-8 are not JSON; encode them as base64") from None
        if isinstance(value, (dict, Mapping)):
            members = {self._key(key, depth): self._member(key, item, depth) for key, item in value.items()}
            if len(members) < len(value):
                raise ValueError(f"a {_kind(value)} has two keys that are the same as JSON text")
            return members
        if isinstance(value, Sequence | Set | ValuesView):
            items = [self._member(index, item, depth) for index, item in enumerate(value)]
            return _sorted(items) if isinstance(value, set | frozenset) else items
        try:
            opened = self.open(value)
        except Exception as error:
            raise ValueError(f"a value of type {_kind(value)} is not JSON ({error})") from None
        # An object and its members are one level, but an object that opens to another must not loop.
        return self.convert(opened, depth if isinstance(opened, dict | list) else depth + 1)

    def _member(self, place: Any, item: Any, depth: int) -> Json:
        try:
            return self.convert(item, depth + 1)
        except NotFinite as error:
            error.path = (place, *error.path)
            raise

    def _key(self, key: Any, depth: int) -> str:
        plain = self._member(key, key, depth)
        return plain if isinstance(plain, str) else canonical(plain).decode()

    def number(self, value: float) -> Json:
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"

    def open(self, value: Any) -> Any:
        """An object as something simpler, which may hold more objects."""
        if isinstance(value, BaseModel):
            try:
                return value.model_dump(mode="json", warnings=False)
            except Exception:  # It may hold what only we convert, such as a Struct or a lone surrogate.
                return value.model_dump(warnings=False)
        if isinstance(value, msgspec.Struct):
            return msgspec.to_builtins(value, builtin_types=(bytes, bytearray), enc_hook=self.convert)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            if serializer := getattr(value, "__pydantic_serializer__", None):
                return serializer.to_python(value, warnings=False)
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Iterator):
            raise ValueError("make it a list")
        if isinstance(value, PurePath):
            return str(value)
        return pydantic_core.to_jsonable_python(value)


RESULTS = Results()


def _kind(value: Any) -> str:
    return type(value).__name__


def _sorted(items: list[Json]) -> list[Json]:
    """A set's own order changes from process to process."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=canonical)
