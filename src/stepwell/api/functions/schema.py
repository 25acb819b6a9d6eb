"""The JSON Schema that a model is given for a function's parameters."""

from contextlib import suppress
from inspect import cleandoc
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

import pydantic_core
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import ReadOnly, get_type_hints

from stepwell.api.functions.arguments import SchemaDefaultConverter, key_of
from stepwell.kernel.format.values import Json, clean

PARAMETERS = "<parameters>"
"""The name of the TypedDict that holds a function's parameters."""


class Schema(GenerateJsonSchema):
    """Leaves out titles, which cost tokens and say nothing, and writes defaults the same in every process."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Json]:
        generated = super().generate(schema, mode)
        _drop_titles(generated)
        return generated

    def model_schema(self, schema: Any) -> dict[str, Json]:
        return _describe_fields(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> dict[str, Json]:
        return _describe_fields(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> dict[str, Json]:
        generated, kind = super().typed_dict_schema(schema), schema.get("cls")
        # The parameters themselves are described later, because the function's docstring takes precedence.
        return generated if kind is None or kind.__name__ == PARAMETERS else _describe_fields(generated, kind)

    def encode_default(self, dft: Any) -> Json:
        try:
            return SchemaDefaultConverter().convert(dft)
        except ValueError as error:
            raise pydantic_core.PydanticSerializationError(str(error)) from None


def _drop_titles(schema: Json) -> None:
    if isinstance(schema, list):
        for member in schema:
            _drop_titles(member)
    elif isinstance(schema, dict):
        schema.pop("title", None)
        for keyword, inner in schema.items():
            if keyword in ("properties", "patternProperties", "$defs"):
                _drop_titles(list(inner.values()))
            elif keyword not in ("default", "const", "enum", "examples", "discriminator"):
                _drop_titles(inner)


def _describe_fields(schema: dict[str, Json], kind: Any) -> dict[str, Json]:
    fields = getattr(kind, "__pydantic_fields__", {})
    hints: dict[str, Any] = {name: Annotated[(x.annotation, *x.metadata, None)] for name, x in fields.items()}
    if not fields:
        with suppress(NameError):  # Pydantic may have found a local type that is out of reach here.
            hints = get_type_hints(kind, include_extras=True)
    for name, hint in hints.items():
        key = key_of(name, fields.get(name) or FieldInfo.from_annotation(hint))
        is_root = name == "root" and getattr(kind, "__pydantic_root_model__", False)
        describe(schema if is_root else schema.get("properties", {}).get(key), hint)
    return schema


def describe(schema: Json, hint: Any) -> None:
    """Add the descriptions that `Annotated` gives as text or as `Doc`, which pydantic drops."""
    if not isinstance(schema, dict):
        return
    origin, members = get_origin(hint), get_args(hint)
    if origin is Annotated:
        for note in reversed(members[1:]):  # The outermost note comes last, and says the most about this use.
            if isinstance(text := getattr(note, "documentation", note), str) and text.strip():
                schema.setdefault("description", clean(cleandoc(text)))
    if origin in (Annotated, Required, NotRequired, ReadOnly):
        describe(schema, members[0])
    elif origin in (Union, UnionType):
        _describe_choices(schema, [member for member in members if member is not NoneType])
    elif hasattr(hint, "__value__"):  # This is an alias made by the `type` statement.
        with suppress(NameError):
            describe(schema, hint.__value__)
    elif members:
        shape = _choices(schema)[0]
        describe(shape.get("items"), members[0])
        describe(shape.get("additionalProperties"), members[-1])
        for item, member in zip(shape.get("prefixItems", ()), members, strict=False):
            describe(item, member)


def _describe_choices(schema: dict[str, Json], members: list[Any]) -> None:
    choices = _choices(schema)
    is_one_each = len(choices) == len(members) > 1
    for index, member in enumerate(members):
        describe(choices[index] if is_one_each else schema, member)


def _choices(schema: dict[str, Json]) -> list[dict[str, Json]]:
    """Return the alternatives of a schema other than null, or the schema itself if it has none."""
    choices = schema.get("anyOf", ())
    return [x for x in choices if isinstance(x, dict) and x.get("type") != "null"] or [schema]
