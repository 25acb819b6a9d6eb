"""Converts a tool's output to JSON. Rows keep their column names, and images are taken out for a model."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from math import prod
from typing import Any

from stepwell.api.values import object_values, table_values
from stepwell.api.values.json_values import DataConverter, NotJson, to_json
from stepwell.files.storing import needs_storing
from stepwell.kernel.format.messages import Attachment, File, Image
from stepwell.kernel.format.validation import check_image
from stepwell.kernel.format.values import Json, canonical, clean

MAX_IMAGES = 100
_SMALL_VALUES = 2000
"""This many values are converted in about a millisecond."""
_CHARACTERS_AS_ONE_VALUE = 50
Redact = Callable[[str], str]


class ConverterForCode(DataConverter):
    """Converts exports and a node's result. Code acts on these, so no placeholder may replace a value."""

    def __init__(self) -> None:
        self._in_progress: set[int] = set()

    def row(self, value: Any) -> dict[Any, Any] | None:
        if type(value) is tuple or object_values.is_declared(value):
            return None
        with suppress(Exception):  # It may only look like a row.
            return table_values.named_row(value)
        return None

    def simplify(self, value: Any) -> Any:
        if not hasattr(type(value), "__pydantic_serializer__"):
            return super().simplify(value)
        if id(value) in self._in_progress:
            raise RecursionError
        self._in_progress.add(id(value))
        try:
            return _with_names(value, super().simplify(value))
        finally:
            self._in_progress.remove(id(value))


def _with_names(value: Any, written: Json) -> Any:
    """Pydantic writes a named tuple as an array. Restore the names of each that no serializer has changed."""
    if isinstance(written, dict):
        fields = value if isinstance(value, Mapping) else None
        for name, item in written.items():
            if isinstance(item, dict | list):
                source = getattr(value, name, None) if fields is None else fields.get(name)
                written[name] = _with_names(source, item)
    elif isinstance(written, list):
        value = getattr(value, "root", value) if object_values.is_declared(value) else value
        if isinstance(value, list | tuple) and len(value) == len(written):
            is_row = False
            with suppress(ValueError):
                is_row = hasattr(value, "_fields") and to_json(value) == written
            items = list(map(_with_names, value, written))
            return dict(zip(getattr(value, "_fields"), items, strict=True)) if is_row else items  # noqa: B009
    return written


class ConverterForModel(ConverterForCode):
    """Converts a result for a model.

    An image or a file is added to `images`, and leaves its number in the text. What is not JSON leaves a
    note.
    """

    def __init__(self, images: list[Attachment]) -> None:
        super().__init__()
        self.images = images
        self.first_problem: str | None = None

    def simplify(self, value: Any) -> Any:
        if not isinstance(value, Image | File):
            return super().simplify(value)
        if (check_image(value) if isinstance(value, Image) else value) not in self.images:
            if len(self.images) >= MAX_IMAGES:
                raise NotJson(value, f"a result may hold {MAX_IMAGES} images and files")
            self.images.append(value)
        return f"[{type(value).__name__} {self.images.index(value) + 1}]"

    def placeholder(self, error: NotJson) -> Json:
        self.first_problem = self.first_problem or str(error)
        return f"[Left out: a value of type {error.kind}]"


def redacted(value: Json, redact: Redact) -> Json:
    """Pass each key, string and number to `redact` on its own. A number that it changes becomes a string."""
    if isinstance(value, str):
        return clean(redact(value))
    if isinstance(value, list):
        return [redacted(item, redact) for item in value]
    if isinstance(value, dict):
        return table_values.with_unique_keys(
            (clean(redact(k)), redacted(item, redact)) for k, item in value.items()
        )
    if value is None or isinstance(value, bool):
        return value
    digits = canonical(value).decode()
    return value if (text := redact(digits)) == digits else clean(text)


def is_small(value: Any) -> bool:
    """Return whether the value is too small to be worth converting on a thread.

    This looks at only a bounded part of the value.
    """
    try:
        return _room_after(value) >= 0
    except Exception:  # Converting it will say what is wrong.
        return True


def _room_after(value: Any) -> int:
    room, waiting = _SMALL_VALUES, [value]
    while waiting and room >= 0:
        item = waiting.pop()
        if isinstance(item, str | bytes):
            room -= len(item) // _CHARACTERS_AS_ONE_VALUE
        elif needs_storing(item):
            room = -1
        elif item is None or isinstance(item, int | float | Image):
            pass
        elif hasattr(type(item), "shape"):
            room -= prod(item.shape)
        else:
            is_plain = isinstance(item, Collection) and not object_values.is_declared(item)
            members = item if is_plain else object_values.fields_of(item)
            if (room := room - len(members)) >= 0:
                waiting += members.values() if isinstance(members, Mapping) else members
    return room
