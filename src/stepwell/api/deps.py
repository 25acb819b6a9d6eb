"""`deps`: live objects that are built from a run's metadata, wherever a call runs."""

import dis
import inspect
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Any

from stepwell.api.context import Context
from stepwell.api.functions.introspection import takes
from stepwell.errors import UsageError

DepsFactory = Callable[[Context[Any]], Any]
"""Gives the objects themselves, or an awaitable or a context manager that gives them."""


def as_factory(deps: Callable[..., Any] | None) -> DepsFactory | None:
    if deps is None:
        return None
    if not callable(deps) or (not inspect.isclass(deps) and _is_manager(deps)):
        raise UsageError(
            f"deps={deps!r} is an object, but a run may resume in another process, which must build its own. "
            "Give a function of the run's metadata: `deps=lambda metadata: ...`."
        )
    adapt = _shared if _only_looks_up(deps) else _managed
    # Metadata goes only where it is asked for, and not into the first option of some class.
    if takes(deps, 0) and not _names_metadata(deps):
        return lambda ctx: adapt(deps())
    if takes(deps, 1):
        return lambda ctx: adapt(deps(ctx.metadata))
    raise UsageError(f"`deps` must take the run's metadata, or nothing, and {deps!r} does not.")


def _is_manager(value: object) -> bool:
    return hasattr(value, "__enter__") or hasattr(value, "__aenter__")


def _managed(made: Any) -> Any:
    """A generator that yields the objects once stands for a context manager."""
    if inspect.isgenerator(made):
        return contextmanager(lambda: made)()
    return asynccontextmanager(lambda: made)() if inspect.isasyncgen(made) else made


def _only_looks_up(function: Callable[..., Any]) -> bool:
    """A function that calls nothing, such as `lambda: client`, returns an object that others have too."""
    if not inspect.isfunction(function):
        return False
    return not any("CALL" in each.opname for each in dis.get_instructions(function))


def _shared(found: Any) -> Any:
    """Exiting an HTTP client only closes it. Exiting a lock or a connection does work that a call needs."""
    is_client = _is_manager(found) and hasattr(type(found), "request") and not inspect.isclass(found)
    return nullcontext(found) if is_client else _managed(found)


def require_open(manager: Any, cause: str = "") -> None:
    """Raise if a context manager says that it is closed, although it has been entered, or that was tried."""
    for name in ("closed", "is_closed"):
        if type(flag := getattr(manager, name, None)) in (bool, int) and flag:
            raise UsageError(
                f"The {type(manager).__name__} that `deps` returned is closed{cause}. A context manager is "
                "exited after each call, so to share one, return `contextlib.nullcontext(it)`."
            )


def _names_metadata(function: Callable[..., Any]) -> bool:
    try:
        return next(iter(inspect.signature(function).parameters), "") == "metadata"
    except ValueError:
        return False
