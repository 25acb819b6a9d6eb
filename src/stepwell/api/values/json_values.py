"""Walks a Python value and converts it to plain JSON."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
import pydantic_core

from stepwell.api.values import object_values, table_values
from stepwell.kernel.format.messages import File, Image
from stepwell.kernel.format.values import MAX_JSON_DEPTH, Json, canonical, clean

_MAX_INTEGER_BITS = 14_000  # Python refuses to print an integer of more than 4,300 digits.
_AS_TEXT = frozenset({date, datetime, time, timedelta, Decimal, UUID})


def to_json(value: Any) -> Json:
    """Return a new copy of the value as plain JSON. Raise ValueError, naming the type, if it has none."""
    return clean(value) if type(value) is str else CONVERTER.convert(value)


class NotJson(ValueError):
    """One value has no JSON form, though the values beside it may have one."""

    def __init__(self, value: Any, message: str) -> None:
        super().__init__(message)
        self.kind = _kind(value)


class TooDeep(ValueError):
    """A value contains itself, or is nested too deep."""


class NotFinite(ValueError):
    path: tuple[int | str, ...] = ()


class Converter:
    """Converts values as their types choose to be seen: serializers apply, and secrets stay masked."""

    def convert(self, value: Any, depth: int = 0) -> Json:
        kind = type(value)
        if kind is str:
            return clean(value)
        if kind is float:
            return self.number(value)
        if kind is dict and depth < MAX_JSON_DEPTH:
            return self._object(value, depth)
        if kind is list and depth < MAX_JSON_DEPTH:
            return self._array(value, depth)
        if kind in _AS_TEXT:
            return self._convert_simplified(value, depth)
        if isinstance(value, Enum):
            return self.convert(value.value, depth)
        if isinstance(value, str):
            return clean(str.__str__(value))
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise NotJson(value, "an int of thousands of digits is not JSON")
            return int(value)
        if isinstance(value, float):
            return self.number(float(value))
        if depth >= MAX_JSON_DEPTH:
            raise _too_deep(value)
        if isinstance(value, (bytes, bytearray, memoryview)):
            try:
                return bytes(value).decode()
            except UnicodeDecodeError:
                raise NotJson(value, "bytes that are not UTF-8 are not JSON; encode them as base64") from None
        if isinstance(value, Mapping):
            return self._object(value, depth)
        if (row := self.row(value)) is not None:
            return self._object(row, depth)
        if isinstance(value, Sequence | Set | ValuesView):
            items = self._array(value, depth)
            return _sorted(items) if isinstance(value, set | frozenset) else items
        return self._convert_simplified(value, depth)

    def _convert_simplified(self, value: Any, depth: int) -> Json:
        try:
            simpler = self.simplify(value)
        except (NotJson, TooDeep):
            raise
        except RecursionError:
            raise _too_deep(value) from None
        except Exception as error:
            raise NotJson(value, f"a value of type {_kind(value)} is not JSON ({error})") from None
        # An object and its members count as one level. An object that simplifies to another object counts as
        # one more, so that it cannot loop.
        return self.convert(simpler, depth if isinstance(simpler, dict | list) else depth + 1)

    def _object(self, value: Mapping[Any, Any], depth: int) -> dict[str, Json]:
        members = value.copy() if type(value) is dict else table_values.with_unique_keys(value.items())
        self._convert_members(members, members.items(), depth)
        for key in members:
            if type(key) is not str or not key.isascii():
                members = {self._key(key, depth): item for key, item in members.items()}
                break
        if len(members) < len(value):
            raise NotJson(value, f"a {_kind(value)} has two keys that are the same as JSON text")
        return members

    def _array(self, value: Any, depth: int) -> list[Json]:
        items = list(value)
        self._convert_members(items, enumerate(items), depth)
        return items

    def _convert_members(self, members: Any, places: Any, depth: int) -> None:
        """Convert the members in place. Most cells of a large table are JSON already, and skip the call."""
        failed = 0
        for place, item in places:
            kind = type(item)
            if item.isascii() if kind is str else item.bit_length() < 65 if kind is int else item is None:
                continue
            try:
                members[place] = self.convert(item, depth + 1)
            except NotFinite as error:
                error.path = (place, *error.path)
                raise
            except NotJson as error:
                # If no member is JSON, nothing is left that is worth showing.
                if (failed := failed + 1) == len(members):
                    raise
                members[place] = self.placeholder(error)

    def _key(self, key: Any, depth: int) -> str:
        try:
            plain = self.convert(key, depth + 1)
        except NotFinite as error:
            error.path = (key, *error.path)
            raise
        return plain if isinstance(plain, str) else canonical(plain).decode()

    def number(self, value: float) -> Json:
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"

    def row(self, value: Any) -> dict[Any, Any] | None:
        """Return the value as a dict by column name, or None to treat it as usual.

        The default is None, because a schema describes a named tuple as an array.
        """
        return None

    def placeholder(self, error: NotJson) -> Json:
        """Return what takes the place of a member that is not JSON. By default nothing may."""
        raise error

    def simplify(self, value: Any) -> Any:
        """Turn an object into something simpler, which may still hold more objects."""
        if type(value) in _AS_TEXT:
            return pydantic_core.to_jsonable_python(value)
        if isinstance(value, Image | File):
            raise NotJson(
                value,
                f"{'an Image' if isinstance(value, Image) else 'a File'} is not JSON; only a message or "
                "a tool's output to a model can hold one",
            )
        if isinstance(value, msgspec.Struct):
            return object_values.of_struct(value)
        if object_values.is_declared(value):
            if hasattr(value, "__pydantic_serializer__"):
                return object_values.of_model(value, self._foreign)
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Iterator):
            raise ValueError("make it a list")
        if isinstance(value, PurePath):
            return str(value)
        return pydantic_core.to_jsonable_python(value)

    def _foreign(self, value: Any) -> Json:
        """Convert a member of a model that pydantic cannot serialize."""
        try:
            return self.convert(value)
        except NotJson as error:
            return self.placeholder(error)


class DataConverter(Converter):
    """Also converts arrays, tables and attrs classes.

    These have no schema, so their JSON may not validate again.
    """

    def simplify(self, value: Any) -> Any:
        if type(value) not in _AS_TEXT and not object_values.is_declared(value):
            if attributes := getattr(type(value), "__attrs_attrs__", None):
                return {x.name: getattr(value, x.name) for x in attributes if not x.name.startswith("_")}
            if (simpler := table_values.to_plain(value)) is not NotImplemented:
                return simpler
        return super().simplify(value)


CONVERTER = DataConverter()


def _kind(value: Any) -> str:
    return type(value).__name__


def _too_deep(value: Any) -> TooDeep:
    return TooDeep(f"a {_kind(value)} contains itself, or is nested more than {MAX_JSON_DEPTH} deep")


def _sorted(items: list[Json]) -> list[Json]:
    """Sort the items of a set, whose own order changes from process to process."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=canonical)
