"""Builds the schema of a function's arguments, validates arguments against it, and calls the function."""

import sys
import threading
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import pydantic_core
import typing_extensions
from pydantic import Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from stepwell.api.context import Context
from stepwell.api.functions.arguments import ARGUMENTS, Bound, DefaultConverter, key_of
from stepwell.api.functions.coercion import Candidate, Coercer
from stepwell.api.functions.dates import misread_dates
from stepwell.api.functions.introspection import POSITIONAL, Function, is_async_callable, split_docstring
from stepwell.api.functions.schema import PARAMETERS, Schema, describe
from stepwell.api.values.json_values import NotFinite, to_json
from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.values import Json, canonical, clean, cleaned, storable

__all__ = ["Bound", "Signature", "is_async_callable"]

_MAX_PROBLEMS = 8
_AMBIGUOUS_DATE = "write the date as YYYY-MM-DD, with any time after it as THH:MM:SS"


class Signature:
    keeps_digits = True

    def __init__(self, function: Callable[..., Any]) -> None:
        source = Function(function)
        context = source.context_parameter()
        self.name = source.name
        self.is_async = is_async_callable(function)
        self.description, described = split_docstring(clean(source.docstring))
        self._call = source.caller(context)

        types, extra = _parameter_types(source, context)
        self.names = tuple(types)
        self._adapter, self.parameters = _compile(source, types, extra)

        self.coercer = Coercer(self._adapter.core_schema)

        self.keys: dict[str, str] = {}
        """The name that each parameter has in the schema."""
        self._defaults: dict[str, Json] = {}
        for name, annotation in types.items():
            field = FieldInfo.from_annotation(annotation)
            key = self.keys[name] = key_of(name, field)
            if described.get(name) and key in self.parameters["properties"]:
                self.parameters["properties"][key].setdefault("description", described[name])
            describe(self.parameters["properties"].get(key), annotation)
            if field.default is not pydantic_core.PydanticUndefined:
                with suppress(ValueError):
                    self._defaults[key] = DefaultConverter().convert(field.default)
        # If the model passed one of these names through `**kwargs`, it would replace a value that the model
        # may not set, or one that was validated.
        renamed = {name for name, key in self.keys.items() if name != key}
        self._reserved = {*source.bound, *renamed, context} - set(self.keys.values())

    def validate(self, arguments: dict[str, Json]) -> Bound:
        """Raise ValueError, with a message for the model, if the arguments are invalid."""
        if not self._reserved.isdisjoint(arguments):
            raise _invalid([((key,), "unknown argument") for key in arguments if key in self._reserved])
        # An argument that equals its default is dropped. A default need not fit its type (`limit: int =
        # None`), yet `Bound.json`, which includes it, must validate again.
        given = arguments
        if self._defaults:
            given = {key: item for key, item in arguments.items() if not self._is_default(key, item)}
        given, values = self._parse(given)
        shown = {}
        for name, value in values.items():
            key = self.keys.get(name, name)
            if key not in given and key in self._defaults:
                shown[key] = deepcopy(self._defaults[key])
                continue
            try:
                shown[key] = ARGUMENTS.convert(value)
            except NotFinite as error:
                raise _invalid([((key, *error.path), "must be a finite number")]) from None
            except ValueError:
                # Only its type knows this object's JSON form, so show what it was made from.
                if key in given:
                    shown[key] = to_json(given[key])
        if self.coercer.has_dates and (paths := list(misread_dates(given, shown))):
            raise _invalid([(path, _AMBIGUOUS_DATE) for path in paths])
        return Bound(values, shown)

    def _is_default(self, key: str, item: Json) -> bool:
        default = self._defaults.get(key, ...)
        return bool(item == default) and canonical(to_json(item)) == canonical(default)

    def _parse(self, arguments: dict[str, Json]) -> tuple[dict[str, Json], dict[str, Any]]:
        """Return the first valid way to read the arguments, and the values that it gives."""
        problems = []
        for candidate in self.coercer.candidates(arguments):
            try:
                return candidate.json, self._values(candidate)
            except ValueError as error:
                problems.append(error)
        raise problems[-1]

    def _values(self, candidate: Candidate) -> dict[str, Any]:
        validator = self._adapter.validator
        try:
            # msgspec is not used here, because it would write NaN as null.
            text = pydantic_core.to_json(storable(candidate.json))
            # Fields are also accepted by name, because a nested TypedDict loses its aliases in its value, and
            # so in `Bound.json`.
            values: dict[str, Any] = validator.validate_json(text, by_name=True)
            if candidate.exact is not None:
                # Strict types were enforced above. Given Python values, they would refuse a date written as
                # text.
                values = validator.validate_python(cleaned(candidate.exact), strict=False, by_name=True)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_context=False, include_input=False)
            raise _invalid(
                [
                    (p["loc"], "unknown argument" if p["type"] == "extra_forbidden" else p["msg"])
                    for p in problems
                ]
            ) from None
        except Exception as error:  # A user's validator may raise anything.
            raise _invalid([((), f"{type(error).__name__}: {error}")]) from error
        return values

    def call(self, context: Context[Any], values: dict[str, Any]) -> Any:
        """Call the function, and return its result or its coroutine."""
        return self._call(context, values)

    def companion(self, function: Callable[..., Any]) -> Callable[[Context[Any], dict[str, Any]], Any]:
        """Adapt a function that takes some of this one's arguments, so that it is called like `call`."""
        source = Function(function)
        context = source.context_parameter()
        if context is None and source.unannotated_first() not in self.names:
            context = source.unannotated_first()
        call = source.caller(context)
        others = [parameter for parameter in source.parameters if parameter.name != context]
        wanted = {parameter.name for parameter in others if parameter.kind is not Parameter.VAR_KEYWORD}
        if unknown := sorted(wanted.difference(self.names)):
            last = source.parameters[-1]
            is_pair = len(source.parameters) == 2 and others == [last]
            if is_pair and last.kind in POSITIONAL and last.default is Parameter.empty:
                return lambda ctx, values: call(ctx, {last.name: dict(values)})
            raise UsageError(
                f"`{source.name}` takes `{unknown[0]}`, which is not a parameter of the tool `{self.name}`. "
                f"Take the context and any of its parameters ({', '.join(self.names) or 'it has none'}), "
                "or `**kwargs`, or exactly `(ctx, arguments)`."
            )
        if len(wanted) < len(others):
            return lambda ctx, values: call(ctx, {k: v for k, v in values.items() if k not in source.bound})
        return lambda ctx, values: call(ctx, {k: v for k, v in values.items() if k in wanted})


def _invalid(problems: list[tuple[tuple[int | str, ...], str]]) -> ValueError:
    lines = [
        f"{_shorten('.'.join(map(str, path)), 80) or 'arguments'}: {_shorten(problem, 240)}"
        for path, problem in problems[:_MAX_PROBLEMS]
    ]
    if len(problems) > _MAX_PROBLEMS:
        lines.append(f"and {len(problems) - _MAX_PROBLEMS} more")
    return ValueError(clean("; ".join(lines)))


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _parameter_types(source: Function, context: str | None) -> tuple[dict[str, Any], Any]:
    """Return the type of each parameter that the model sees, and the type of `**kwargs` or None.

    A parameter's default is part of its type, as a `Field` in `Annotated`.
    """
    types: dict[str, Any] = {}
    extra = None
    for parameter in source.parameters:
        if parameter.name == context:
            continue
        annotation, default = source.type_of(parameter), parameter.default
        if get_origin(annotation) in (typing_extensions.Unpack, typing.Unpack):
            (keywords,) = get_args(annotation)
            for name, hint in typing_extensions.get_type_hints(keywords, include_extras=True).items():
                if name not in source.bound:
                    types[name] = hint if name in keywords.__required_keys__ else typing.NotRequired[hint]
        elif parameter.kind is Parameter.VAR_KEYWORD:
            extra = annotation
        elif default is Parameter.empty:
            types[parameter.name] = annotation
        else:
            field = default if isinstance(default, FieldInfo) else Field(default)
            types[parameter.name] = Annotated[annotation, field]
    return types, extra


def _compile(source: Function, types: dict[str, Any], extra: Any) -> tuple[TypeAdapter[Any], dict[str, Json]]:
    try:
        return _build(source, types, extra)
    except Exception as error:
        culprit, cause = "the parameters", error
        for name, annotation in types.items():
            try:
                _build(source, {name: annotation}, None)
            except Exception as own_error:
                culprit, cause = f"`{name}`", own_error
                break
        reason = str(cause).split("\n")[0].split(". ")[0]
        raise UsageError(
            f"There is no JSON Schema for {culprit} of `{source.name}` ({reason}). Use JSON types, pydantic "
            "models or dataclasses; pass a live object in `ctx.deps`, or bind it with `functools.partial`."
        ) from cause


def _build(source: Function, types: dict[str, Any], extra: Any) -> tuple[TypeAdapter[Any], dict[str, Json]]:
    # A TypedDict, unlike a model, reserves no names and validates straight into a dict.
    typed_dict: Any = typing_extensions.TypedDict
    rest = {"closed": True} if extra is None else {"extra_items": extra}
    with _standard_typed_dicts():
        adapter: TypeAdapter[Any] = TypeAdapter(typed_dict(PARAMETERS, types, **rest))
        adapter.rebuild(_types_namespace=source.namespace)
    return adapter, to_json(adapter.json_schema(schema_generator=Schema))


_PATCHING = threading.RLock()


@contextmanager
def _standard_typed_dicts() -> Iterator[None]:
    """Let pydantic accept `typing.TypedDict` on Python 3.11, at any depth.

    Pydantic refuses it only because such a class forgets its bases, whose pydantic settings would be missed.
    """
    if sys.version_info >= (3, 12):
        yield
        return
    from pydantic._internal import _generate_schema

    with _PATCHING:
        before = getattr(_generate_schema, "_SUPPORTS_TYPEDDICT", False)
        _generate_schema._SUPPORTS_TYPEDDICT = True
        try:
            yield
        finally:
            _generate_schema._SUPPORTS_TYPEDDICT = before
