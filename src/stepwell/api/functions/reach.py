"""Finds the objects that a function's code refers to, without running it.

This is how we see that a wrapper calls a tool that needs approval, when the wrapper does not say what it
wraps. A lambda is an example.
"""

import dis
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

MAX_CALLABLES = 500
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST")


class _Name(NamedTuple):
    """A variable and the attributes that are taken from it, as in `shop.refund`."""

    is_global: bool
    parts: tuple[str, ...]


class _Found(NamedTuple):
    item: Any
    owner: Any = None
    """What `self` would be, if the item is a method."""


def reachable(callables: Iterable[Any]) -> Iterator[Any]:
    """Yield these callables and those that they refer to or hold, following helpers in the same module."""
    queue = [_Found(item) for item in callables]
    seen: set[tuple[int, int]] = set()
    for found in queue:
        key = id(found.item), id(found.owner)
        if key not in seen and len(seen) < MAX_CALLABLES:
            seen.add(key)
            yield found.item
            queue += [x for x in _inside(*found) if callable(x.item) or type(x.item) is classmethod]


def _inside(item: Any, owner: Any) -> Iterator[_Found]:
    # Only `type` and `getattr_static` are safe here, because a lazy proxy runs code on any other access.
    kind = type(item)
    if kind is FunctionType:
        yield from _named_by(item, owner)
    elif kind is MethodType:
        yield _Found(item.__func__, item.__self__)
    elif issubclass(kind, partial):
        yield from map(_Found, (item.func, *item.args, *item.keywords.values()))
    elif not issubclass(kind, type):
        yield _Found(_attribute(item, "__wrapped__"), owner)
        yield _Found(_attribute(kind, "__call__"), item)


def _named_by(function: FunctionType, owner: Any) -> Iterator[_Found]:
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    variables = dict(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))
    variables |= function.__kwdefaults__ or {}
    if owner is not None and parameters:
        variables[parameters[0]] = owner
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell may not be assigned yet.
            variables[name] = cell.cell_contents
    for is_global, (first, *attributes) in _names(code):
        item, holder = (function.__globals__ if is_global else variables).get(first), None
        for attribute in attributes:
            member = _attribute(item, attribute)
            is_method = type(member) is classmethod or member is _attribute(type(item), attribute)
            item, holder = member, item if is_method and type(member) is not staticmethod else None
        # Following imports would lead through whole libraries.
        is_imported = type(item) is FunctionType and item.__module__ != function.__module__
        if not (is_imported and (is_global or attributes) and not hasattr(item, "__wrapped__")):
            yield _Found(item, holder)


def _attribute(item: Any, name: str) -> Any:
    found = inspect.getattr_static(item, name, None)
    if type(found) is MemberDescriptorType:
        with suppress(AttributeError, TypeError):
            return found.__get__(item)
    return found


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[_Name, ...]:
    names: list[_Name] = []
    in_a_row = 0  # This counts the latest names that were loaded with no other instruction between them.
    for step in dis.get_instructions(code):
        if step.opname.startswith(_VARIABLE_LOADS):
            # Newer Pythons load two variables in one step.
            loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            names += [_Name(step.opname == "LOAD_GLOBAL", (name,)) for name in loaded]
            in_a_row += len(loaded)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and in_a_row:
            names[-1] = _Name(names[-1].is_global, (*names[-1].parts, step.argval))
        elif step.opname != "EXTENDED_ARG":
            # A name in a list is skipped, because in `Agent(tools=[refund])` the inner agent asks for
            # approval itself.
            if step.opname == "BUILD_LIST":
                del names[len(names) - min(step.argval, in_a_row) :]
            in_a_row = 0
    inner = [name for item in code.co_consts if isinstance(item, CodeType) for name in _names(item)]
    return tuple(dict.fromkeys([*names, *inner]))
