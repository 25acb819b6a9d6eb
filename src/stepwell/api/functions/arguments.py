"""Validated arguments, and how they are shown to the person who approves them."""

import dataclasses
import math
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, get_origin

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo

from stepwell.api.values.json_values import CONVERTER, Converter, NotFinite
from stepwell.kernel.format.values import Json

SECRETS = (Secret, SecretStr, SecretBytes)


class Bound(NamedTuple):
    """Valid arguments, with defaults filled in."""

    values: dict[str, Any]
    """What the function receives, by parameter name."""
    json: dict[str, Json]
    """The arguments as a person approves them: by their schema names, with nothing masked or omitted."""


def key_of(name: str, field: FieldInfo | None) -> str:
    """Return the JSON key that a field is read from, which is its alias if it has one."""
    alias = field and field.validation_alias
    return next((choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)), name)


def field_names(value: Any) -> dict[str, str] | None:
    """Map each JSON key to the attribute that it is read into. Return None if not a model or a dataclass."""
    if isinstance(value, BaseModel):
        names = list(type(value).model_fields)
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
    else:
        return None
    fields = getattr(type(value), "__pydantic_fields__", {})
    return {key_of(name, fields.get(name)): name for name in names}


class _ArgumentConverter(Converter):
    """Shows values as a tool receives them. Serializers are ignored, since they may mask or drop a field."""

    def number(self, value: float) -> Json:
        if not math.isfinite(value):
            raise NotFinite
        # A field declared `float = 0` holds 0 when it is left out and 0.0 when it is read back.
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def simplify(self, value: Any) -> Any:
        if isinstance(value, SECRETS):
            return value.get_secret_value()
        if isinstance(value, RootModel):
            return value.root
        if isinstance(value, Decimal) and not value.is_finite():
            return float(value)
        declared: list[tuple[str, Any, Any]]
        if isinstance(value, BaseModel):
            declared = [(name, f.annotation, f.default) for name, f in type(value).model_fields.items()]
        elif dataclasses.is_dataclass(value):
            declared = [(f.name, f.type, f.default) for f in dataclasses.fields(value) if f.init]
        else:
            return super().simplify(value)
        fields = getattr(type(value), "__pydantic_fields__", {})
        members = {
            key_of(name, fields.get(name)): getattr(value, name)
            for name, annotation, default in declared
            if not (getattr(value, name) is default and _means_unset(default, annotation))
        }
        return {**(getattr(value, "__pydantic_extra__", None) or {}), **members}


def _means_unset(default: Any, annotation: Any) -> bool:
    """Return whether a default is a value that no caller could give, as in `limit: int = None` or `= inf`."""
    if default is None:
        kind = get_origin(annotation) or annotation
        return isinstance(kind, type) and kind not in (Any, object, NoneType, UnionType, Annotated)
    return isinstance(default, float) and not math.isfinite(default)


class DefaultConverter(_ArgumentConverter):
    """Shows a parameter's default.

    Unlike an argument, it may be infinite, as in `limit: float = math.inf`.
    """

    def number(self, value: float) -> Json:
        return super().number(value) if math.isfinite(value) else CONVERTER.number(value)


class SchemaDefaultConverter(DefaultConverter):
    """A default that holds a secret is left out of the schema, which goes to the model's provider."""

    def simplify(self, value: Any) -> Any:
        if isinstance(value, SECRETS):
            raise ValueError("it is a secret")
        return super().simplify(value)


ARGUMENTS = _ArgumentConverter()
