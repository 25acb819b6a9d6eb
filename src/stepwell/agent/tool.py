"""A function, and what Stepwell must know to call it safely."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any, Generic, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from stepwell.agent.context import Context
from stepwell.agent.rules import Predicate, Rule
from stepwell.agent.signature import Bound, Signature, is_async_callable
from stepwell.agent.toolset import Toolset
from stepwell.errors import UsageError
from stepwell.kernel.config import EFFECTS, Effect, ToolSpec
from stepwell.kernel.model import TOOL_NAME, ToolSchema
from stepwell.kernel.values import Json, canonical, clean

P = ParamSpec("P")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    effect: Effect
    requires_approval: bool | Callable[..., Any]
    timeout: float | None
    reconcile: Callable[..., Any] | None
    on_unknown: Literal["wait", "tell_model"]
    name: str
    description: str


class Callee(Protocol):
    """What a tool needs of a `Signature`. A tool with a ready-made schema brings its own."""

    name: str
    description: str
    parameters: dict[str, Json]
    is_async: bool

    def validate(self, arguments: dict[str, Json]) -> Bound: ...
    def call(self, context: Context[Any], values: dict[str, Any]) -> Any: ...
    def companion(self, function: Callable[..., Any]) -> Callable[[Context[Any], dict[str, Any]], Any]: ...


class Tool(Generic[P, R]):
    """Made by `@tool`. It can still be called as the plain function."""

    def __init__(
        self, function: Callable[P, R], callee: Callee | None = None, /, **options: Unpack[ToolOptions]
    ) -> None:
        if not callable(function):
            raise UsageError(
                f"{function!r} is not a function, so it cannot be a tool. Options go by keyword."
            )
        update_wrapper(self, function, updated=())
        self.function, self._callee, self._options = function, callee, options
        _check(options)
        self.is_unbound = _is_method(function)
        if not self.is_unbound:
            self._compile(options)

    def _compile(self, options: ToolOptions) -> None:
        self.signature = signature = self._callee or Signature(self.function)
        self.name = options.get("name", signature.name)
        if not TOOL_NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} cannot name a tool: providers take 1 to 64 letters, digits, `_` and `-`. "
                "Use `tool(function, name=...)`."
            )
        self.other_names: tuple[str, ...] = getattr(signature, "other_names", ())
        """Its real names, if `name` is an alias."""
        self.timeout_seconds = options.get("timeout")
        reconcile = options.get("reconcile")
        self.reconcile = signature.companion(reconcile) if reconcile else None
        self.reconcile_is_async = reconcile is not None and is_async_callable(reconcile)
        self.spec = ToolSpec(
            ToolSchema(
                self.name, clean(options.get("description", signature.description)), signature.parameters
            ),
            options.get("effect", "write"),
            reconcile is not None,
            options.get("on_unknown", "wait"),
        )
        gate = options.get("requires_approval", False)
        when = Predicate(signature.companion(gate), is_async_callable(gate)) if callable(gate) else None
        self.rules = (
            (Rule("ask", self.name, when, f"{self.name} requires approval.", from_tool=True),) if gate else ()
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A decorated method becomes a tool of its instance, and so do methods given as its options."""
        if instance is None or not self.is_unbound:
            return self
        options: Any = {k: v.__get__(instance) if _is_method(v) else v for k, v in self._options.items()}  # type: ignore[attr-defined]
        return Tool(self.function.__get__(instance), **options)

    def bind(self, arguments: dict[str, Json], expected: dict[str, Json] | None, text: str = "") -> Bound:
        """Validate, getting `expected` again if that can be done. Raises ValueError.

        `text` is the JSON that `arguments` were read from, if they were.
        """
        bound = self.signature.validate(arguments)
        if expected is None or canonical(bound.json) == canonical(expected):
            return bound
        # `expected` holds the defaults that were drawn then.
        for attempt in ({**expected, **arguments}, expected):
            with suppress(ValueError):
                if canonical((again := self.signature.validate(attempt)).json) == canonical(expected):
                    return again
        return bound


def _is_method(function: object) -> bool:
    return inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), "") == "self"


def _check(options: ToolOptions) -> None:
    if unknown := sorted(set(options) - set(ToolOptions.__annotations__)):
        raise UsageError(
            f"A tool has no option {unknown[0]!r}. It has: {', '.join(ToolOptions.__annotations__)}."
        )
    for name, allowed in (("effect", EFFECTS), ("on_unknown", ("wait", "tell_model"))):
        if name in options and options.get(name) not in allowed:
            raise UsageError(f"{name}={options.get(name)!r} is unknown. Use one of: {', '.join(allowed)}.")
    for name in ("name", "description"):
        if not isinstance(options.get(name, ""), str):
            raise UsageError(
                f"A tool's `{name}` must be text, not {options.get(name)!r}. Give it, or omit it."
            )
    timeout = options.get("timeout")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise UsageError(f"timeout={timeout!r} is not a positive number of seconds. Give one, or omit it.")


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Declare a tool. Its schema comes from the function's type hints and docstring.

    Args:
        effect: What follows if a call's outcome is unknown. `read`: it is called again. `idempotent`:
            it is called again with the same `ctx.idempotency_key`. `write`, the default: it is not.
        requires_approval: A flag, or a function of the context and the validated arguments.
        timeout: Seconds, after which the outcome counts as unknown.
        reconcile: Takes the tool's arguments. Returns the result if the call took effect,
            `RetryableError` if it did not and now cannot, or None if it cannot tell.
        on_unknown: If nothing can tell, `wait` for a person, or `tell_model` and go on.
    """
    if isinstance(function, Tool):
        return Tool(function.function, function._callee, **(function._options | options))
    return partial(tool, **options) if function is None else Tool(function, **options)


def toolsets_in(given: object) -> list[Toolset]:
    return [item for item in given if isinstance(item, Toolset)] if isinstance(given, list | tuple) else []


def as_tools(given: object, rules: Sequence[Rule]) -> dict[str, Tool[..., Any]]:
    """By name. Toolsets are passed over."""
    if not isinstance(given, list | tuple):
        raise UsageError(f"`tools` must be a list, or a function that returns one, not {given!r}.")
    tools: dict[str, Tool[..., Any]] = {}
    for item in given:
        if isinstance(item, Toolset):
            continue
        made = item if isinstance(item, Tool) else Tool(item)
        if made.is_unbound:
            raise UsageError(
                f"{made.function.__qualname__} is a method. Take it from an instance of its class."
            )
        if any(rule.when and rule.when.function == made.function for rule in rules):
            raise UsageError(
                f"A rule would run the tool {made.name} as its test. Give its name: {made.name!r}."
            )
        if tools.setdefault(made.name, made) is not made:
            raise UsageError(
                f"Two tools are named {made.name!r}. Rename one with `tool(function, name=...)`, "
                "or give its MCP server a `prefix`."
            )
    return tools
