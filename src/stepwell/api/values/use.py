"""How a workflow uses a value, which decides the form that the value travels in."""

from collections.abc import Sequence
from typing import NamedTuple


class Use(NamedTuple):
    """One place where a workflow uses a value."""

    path: tuple[str, ...] = ()
    """The part that is used. Indexes are left out, so it stands for every item of a list."""
    classes: tuple[type, ...] = ()
    """The models and dataclasses that are validated from it. Anything else is read as plain JSON."""
    is_for_code: bool = False
    """Whether code acts on it. A model or a person is only shown it."""


def within(uses: Sequence[Use], key: str) -> tuple[Use, ...]:
    """Return the uses of one member of a value."""
    if key.isdecimal():
        return tuple(uses)
    return tuple(use._replace(path=use.path[1:]) for use in uses if use.path[:1] in ((), (key,)))
