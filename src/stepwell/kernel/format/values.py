"""The base of every value that the kernel takes or gives, and how values become JSON."""

import hashlib
import re
from functools import cache
from typing import Any, ClassVar, TypeVar

import msgspec

Json = Any
T = TypeVar("T")
MAX_JSON_DEPTH = 100
_CONTAINERS = (dict, list, tuple)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Value(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Immutable and typed. A field at its default is not stored, so a default must never change.

    Values hold no cycles, so the garbage collector is spared them.
    """

    _stored_name: ClassVar[str] = ""
    """The name that `content_digest` knows the class by, if it has been renamed since a release."""


class Tagged(Value, frozen=True, tag_field="type"):
    """A member of a union. Each spells out its `tag`, which is stored, so its class can be renamed."""


def canonical(value: Json) -> bytes:
    """JSON with sorted keys. Compare this, not the values: in Python, `True == 1`."""
    return msgspec.json.encode(value, order="sorted")


def digest(value: Json) -> str:
    return hashlib.blake2b(canonical(value), digest_size=12).hexdigest()


def text_digest(text: str) -> str:
    """It hashes the text in pieces, so that a huge text is never copied whole."""
    state = hashlib.blake2b(digest_size=8)
    for start in range(0, len(text), 2**18):
        state.update(text[start : start + 2**18].encode())
    return state.hexdigest()


def content_digest(value: Any) -> str:
    """A digest of structs that does not depend on whether a field at its default was given or left out."""
    return digest(_content(value))


def _content(value: Any) -> Json:
    if isinstance(value, (list, tuple)):
        return list(map(_content, value))
    if not isinstance(value, msgspec.Struct):
        # A whole number in a float field is read back as a float, so both must hash alike.
        return float(value) if type(value) is int and abs(value) < 2**53 else value
    fields = zip(_defaults(type(value)).items(), msgspec.structs.astuple(value), strict=True)
    given = {name: _content(item) for (name, default), item in fields if item != default}
    return [stored_name(type(value)), given]


@cache
def stored_name(kind: type[msgspec.Struct]) -> str:
    """A tag is given in the form of a class name, as format 1 hashed it."""
    tag = str(kind.__struct_config__.tag or "")
    return tag.title().replace("_", "") or vars(kind).get("_stored_name") or kind.__name__


@cache
def _defaults(kind: type[msgspec.Struct]) -> dict[str, Any]:
    fields = msgspec.structs.fields(kind)
    return {f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields}


def is_too_deep(value: Json, room: int = MAX_JSON_DEPTH) -> bool:
    """The bound is fixed, so that what can be stored does not depend on how deep the stack happens to be."""
    level = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(room):
        if not level:
            return False
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, _CONTAINERS)
        ]
        level = list({id(item): item for item in level}.values())  # A value may hold itself, many times.
    return bool(level)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def clean(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot hold, as `\\ud83d`. Split pairs are joined."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode("utf-8", "backslashreplace").decode()


def storable(value: T) -> T:
    """The value itself if it can be encoded, else a copy with every string in it cleaned."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return cleaned(value)
    return value


def cleaned(value: T) -> T:
    """Slower than `storable` for a small value, but it never copies a text that is clean."""
    copy: T = _clean_all(value)
    return copy


def _clean_all(value: Any) -> Any:
    if isinstance(value, str) and not value.isascii():
        return clean(value)
    if isinstance(value, list | tuple):
        return type(value)(_clean_all(item) for item in value)
    if isinstance(value, dict):
        return {_clean_all(key): _clean_all(item) for key, item in value.items()}
    if isinstance(value, msgspec.Struct):
        return type(value)(**_clean_all(msgspec.structs.asdict(value)))
    return value
