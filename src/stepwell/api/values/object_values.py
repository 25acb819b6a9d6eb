"""Reads the members of pydantic models and msgspec structs, as those libraries would write them."""

import copy
import dataclasses
from collections.abc import Callable
from operator import is_
from typing import Any

import msgspec
from pydantic import BaseModel

from stepwell.api.values.table_values import is_missing
from stepwell.kernel.format.values import Json, clean

Convert = Callable[[Any], Json]


def is_declared(value: Any) -> bool:
    """Return whether the value's class declares its fields: a dataclass, a model or a struct."""
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, BaseModel | msgspec.Struct)


def fields_of(value: Any) -> dict[str, Any]:
    """Return the fields by name, except those that a model excludes. Any other object has none."""
    if not is_declared(value):
        return {}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, BaseModel):
        fields = dict(value)
    else:
        fields = {x.name: getattr(value, x.name, None) for x in dataclasses.fields(value)}
    declared = getattr(type(value), "__pydantic_fields__", {})
    return {name: item for name, item in fields.items() if not (name in declared and declared[name].exclude)}


def of_struct(value: msgspec.Struct) -> dict[str, Any] | list[Any]:
    """Convert one level only. `msgspec.to_builtins` would also write out any image or row inside it."""
    config, items = value.__struct_config__, msgspec.structs.astuple(value)
    if config.array_like:
        return [*items] if config.tag is None else [config.tag, *items]
    members: dict[str, Any] = {} if config.tag_field is None else {config.tag_field: config.tag}
    members.update(zip(value.__struct_encode_fields__, items, strict=True))
    for field in msgspec.structs.fields(value) if config.omit_defaults else ():
        item, factory = members[field.encode_name], field.default_factory
        if item is field.default or (factory in (list, dict, set) and type(item) is factory and not item):
            del members[field.encode_name]
    return {name: item for name, item in members.items() if item is not msgspec.UNSET}


def of_model(value: Any, convert: Convert) -> Json:
    """Serialize a pydantic model or dataclass. `convert` gets the members that pydantic cannot write.

    This always uses JSON mode, because Python mode skips the serializers that mask a field only in JSON.
    """

    def dump(model: Any) -> Json:
        if isinstance(model, BaseModel):
            return model.model_dump(mode="json", warnings=False, fallback=convert)
        return model.__pydantic_serializer__.to_python(model, mode="json", warnings=False, fallback=convert)

    try:
        return dump(value)
    except Exception:
        if (sanitized := _sanitized(value, convert)) is value:
            raise
    return dump(sanitized)


def _sanitized(value: Any, convert: Convert) -> Any:
    """Return the value, or a copy without what pydantic fails on: lone surrogates, binary bytes and `NaT`."""
    kind = type(value)
    if kind is str:
        return clean(value)
    if kind is bytes:
        return value if value.decode(errors="ignore").encode() == value else convert(value)
    if kind is list or kind is tuple:
        items = [_sanitized(item, convert) for item in value]
        return value if all(map(is_, items, value)) else kind(items)
    if kind is dict:
        members = {_sanitized(key, convert): _sanitized(item, convert) for key, item in value.items()}
        is_same = all(map(is_, members, value)) and all(map(is_, members.values(), value.values()))
        return value if is_same else members
    sanitized = None if is_missing(value) else value
    for name, item in () if isinstance(value, msgspec.Struct) else fields_of(value).items():
        if (new := _sanitized(item, convert)) is not item:
            sanitized = copy.copy(value) if sanitized is value else sanitized
            if name in (extra := getattr(sanitized, "__pydantic_extra__", None) or {}):
                extra[name] = new
            else:
                object.__setattr__(sanitized, name, new)
    return sanitized
