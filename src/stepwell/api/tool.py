"""A function, and what Stepwell must know to call it safely."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial, update_wrapper
from inspect import Parameter
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeGuard,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from stepwell.api.capability import Capability, Toolset
from stepwell.api.context import Context
from stepwell.api.functions.digits import with_digits
from stepwell.api.functions.editing import BeforeEdit, read_edit
from stepwell.api.functions.introspection import Function, layers
from stepwell.api.functions.reach import reachable
from stepwell.api.functions.restoring import restore
from stepwell.api.functions.signature import Bound, Signature, is_async_callable
from stepwell.api.rules import Predicate, Rule
from stepwell.errors import ToolError, UsageError
from stepwell.kernel.format.config import EFFECTS, Effect, ToolSpec
from stepwell.kernel.format.model import TOOL_NAME, ProviderTool, ToolSchema
from stepwell.kernel.format.values import Json, clean

P = ParamSpec("P")
R = TypeVar("R")
Companion = Callable[[Context[Any], dict[str, Any]], Any]
running_tool: "ContextVar[Tool[..., Any] | None]" = ContextVar("running_tool", default=None)
"""The tool whose call the runtime is making. Outside one, as in a test, no gate applies."""
running_call: ContextVar[tuple[Context[Any], dict[str, Any]]] = ContextVar("running_call")
"""That call's context, and the arguments that its gate was asked about."""


class ToolOptions(TypedDict, total=False):
    effect: Effect
    requires_approval: bool | Callable[..., Any]
    timeout: float | None
    reconcile: Callable[..., Any] | None
    on_unknown: Literal["wait", "tell_model"]
    name: str
    description: str
    workspace: bool
    untrusted: bool


class Callee(Protocol):
    """What a tool needs of a `Signature`. A tool with a ready-made schema brings its own.

    One that sets `keeps_digits` is given its fractions as `Digits`.
    """

    name: str
    description: str
    parameters: dict[str, Json]
    is_async: bool

    def validate(self, arguments: dict[str, Json]) -> Bound: ...
    def call(self, context: Context[Any], values: dict[str, Any]) -> Any: ...
    def companion(self, function: Callable[..., Any]) -> Companion: ...


class Tool(Generic[P, R]):
    """A function that has been declared with `@tool`. It can still be called directly.

    If the function wraps another tool, that tool's options hold unless they are given again.
    """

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
        self._layers = list(layers(function))
        self._inner = next(filter(is_tool, self._layers), None)
        self._all_options: ToolOptions = self._inner._all_options | options if self._inner else options
        self.is_unbound = _is_method(function)
        if not self.is_unbound:
            self._compile(self._all_options)

    def _compile(self, options: ToolOptions) -> None:
        if self._inner and self._inner._callee:
            raise UsageError(
                f"{self._inner.name} is not a Python function, so it cannot be wrapped. Use `around_tool`."
            )
        self.signature = signature = self._callee or Signature(self.function)
        self.name: str = options.get("name", signature.name)
        if not TOOL_NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name!r} cannot name a tool: providers take 1 to 64 letters, digits, `_` and `-`. "
                "Use `tool(function, name=...)`."
            )
        self.other_names: tuple[str, ...] = getattr(signature, "other_names", ())
        """Its real names, if `name` is an alias."""
        self.timeout_seconds = options.get("timeout")
        reconcile, gate = options.get("reconcile"), options.get("requires_approval")
        self.reconcile = self._companion("reconcile") if reconcile else None
        self.reconcile_is_async = reconcile is not None and is_async_callable(reconcile)
        self._when = (
            Predicate(self._companion("requires_approval"), is_async_callable(gate))
            if callable(gate)
            else None
        )
        self.spec = ToolSpec(
            ToolSchema(
                self.name, clean(options.get("description", signature.description)), signature.parameters
            ),
            options.get("effect", "write"),
            reconcile is not None,
            options.get("on_unknown", "wait"),
            changes_files=options.get("workspace", False),
            is_untrusted=options.get("untrusted", False),
        )
        self.needs_folder = self.uses_workspace = self.spec.changes_files

    def _companion(self, option: Literal["reconcile", "requires_approval"]) -> Companion:
        """An option's function, called as the tool is. One of a wrapped tool gets that tool's arguments."""
        inner = self._inner
        if inner is None or option in self._options:
            return self.signature.companion(cast("Callable[..., Any]", self._options[option]))
        outer = Function(self.function)
        if inner.is_unbound:
            if (first := _first_parameter(inner.function).name) not in outer.bound:
                raise _unbound(inner)
            inner = inner.__get__(outer.bound[first])
        source = Function(inner.function)
        given = {name: value for name, value in outer.bound.items() if name not in source.bound}
        given.pop(source.context_parameter() or "", None)
        known = {*given, *(x.name for x in outer.parameters), source.context_parameter()}
        hidden = [x.name for x in source.parameters if x.name not in known and x.kind is not x.VAR_KEYWORD]
        if hidden:
            raise UsageError(
                f"The wrapper of {inner.name} hides `{hidden[0]}` from that tool's `{option}`. "
                f"Give the wrapper its own: `tool(wrapper, {option}=...)`."
            )
        companion = inner._companion(option)
        return lambda ctx, values: companion(ctx, given | values)

    @property
    def _is_gated(self) -> bool:
        return bool(self._all_options.get("requires_approval"))

    @cached_property
    def _gated_within(self) -> list[str]:
        """The names of the other gated tools that its code uses.

        They may be declared after it, so this is lazy.
        """
        found = [x for x in reachable(self._layers) if is_tool(x) and x._is_gated and not self._runs(x)]
        return sorted({x._all_options.get("name") or Function(x.function).name for x in found})

    def _runs(self, other: "Tool[..., Any]") -> bool:
        """Whether this is that tool, a wrapper of it, or another declaration of its function."""
        function = other.function.__func__ if inspect.ismethod(other.function) else other.function
        return any(layer is other or layer is function for layer in self._layers)

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """The `ask` rules that come from its `requires_approval`, and from gated tools that it calls."""
        own = Rule("ask", self.name, self._when, f"{self.name} requires approval.", from_tool=True)
        if self._is_gated and not self._when:
            return (own,)
        # What it will pass to them is not known, so it is asked about whatever its arguments.
        reasons = [f"{self.name} calls {name}, which requires approval." for name in self._gated_within]
        others = [Rule("ask", self.name, None, reason, from_tool=True) for reason in reasons]
        return (own, *others) if self._is_gated else tuple(others)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        caller = running_tool.get() if self._is_gated else None
        if caller and not caller._runs(self) and all(rule.when for rule in caller.rules):
            name = self._all_options.get("name") or Function(self.function).name
            raise UsageError(
                f"{name} requires approval, so it was not run when {caller.name} called it. "
                f"Declare {caller.name} with `requires_approval=True`."
            )
        if caller and caller._inner and caller._runs(self) and "requires_approval" not in caller._options:
            caller._check_gate_again(inspect.signature(self.function).bind(*args, **kwargs).arguments)
        return self.function(*args, **kwargs)

    def _check_gate_again(self, passed_on: dict[str, Any]) -> None:
        """The gate was asked about a wrapper's arguments, and the wrapper may pass other values on."""
        ctx, given = running_call.get()
        changed = {name: x for name, x in passed_on.items() if name in given and x is not given[name]}
        if not (changed and (gate := self._when)):
            return
        if gate.is_async or (gate.function(ctx, given | changed) and not gate.function(ctx, given)):
            raise ToolError(
                f"{self.name} was not run: its wrapper changed `{next(iter(changed))}` after the gate was "
                "asked. Give the wrapper a gate of its own, with `tool(wrapper, requires_approval=...)`."
            )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # By these `inspect` knows an async function, and a decorator chooses its async wrapper.
            if name in ("__code__", "__defaults__", "__kwdefaults__"):
                return getattr(self.function, name)
            raise AttributeError(f"A tool has no attribute {name!r}.")

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A decorated method becomes a tool of its instance, and so do methods given as its options."""
        if instance is None or not self.is_unbound:
            return self
        options: Any = {k: v.__get__(instance) if _is_method(v) else v for k, v in self._options.items()}  # type: ignore[attr-defined]
        return Tool(self.function.__get__(instance), **options)

    def bind(
        self,
        arguments: dict[str, Json],
        expected: dict[str, Json] | None,
        text: str = "",
        before_edits: Sequence[BeforeEdit] = (),
        superseded: Sequence[dict[str, Json]] = (),
    ) -> Bound:
        """Validate, getting `expected` again if that can be done. Raises ValueError.

        `text` is the JSON that `arguments` were read from, if they were. The rest is as in a `Candidate`.
        """
        signature = self.signature
        if text and getattr(signature, "keeps_digits", False):
            arguments = with_digits(arguments, text)
        if before_edits:
            arguments, kept = read_edit(signature.validate, arguments, before_edits)
            expected = kept if expected is None else expected
        if expected is None:
            return signature.validate(arguments)
        return restore(signature.validate, arguments, expected, getattr(signature, "keys", {}), superseded)


def is_tool(item: object) -> TypeGuard[Tool[..., Any]]:
    """Unlike `isinstance`, this does not take a proxy, such as a `wrapt` decorator, for what it wraps."""
    return issubclass(type(item), Tool)


def as_reducer(function: Callable[..., Any], **options: Unpack[ToolOptions]) -> Tool[..., Any]:
    """A plain function is taken to have no effects. One that stands for a tool keeps that tool's."""
    made = Tool(function, **options)
    return made if made._inner or made._gated_within else tool(made, effect="read")


def _first_parameter(function: Callable[..., Any]) -> Parameter:
    return next(iter(inspect.signature(function).parameters.values()), Parameter("_", Parameter.KEYWORD_ONLY))


def _is_method(function: object) -> bool:
    if not inspect.isfunction(function):
        return False
    first, holder = _first_parameter(function), function.__qualname__.rpartition(".")[0]
    is_in_a_class = bool(holder) and not holder.endswith("<locals>")
    return first.name == "self" or (first.name == "cls" and first.annotation is first.empty and is_in_a_class)


def _unbound(method: Tool[..., Any]) -> UsageError:
    return UsageError(f"{method.function.__qualname__} is a method. Take it from an instance of its class.")


def _check(options: ToolOptions) -> None:
    if unknown := sorted(set(options) - set(ToolOptions.__annotations__)):
        raise UsageError(
            f"A tool has no option {unknown[0]!r}. It has: {', '.join(ToolOptions.__annotations__)}."
        )
    for name, allowed in (
        ("effect", EFFECTS),
        ("on_unknown", ("wait", "tell_model")),
        ("workspace", (False, True)),
        ("untrusted", (False, True)),
    ):
        if name in options and options.get(name) not in allowed:
            raise UsageError(
                f"{name}={options.get(name)!r} is unknown. Use one of: {', '.join(map(str, allowed))}."
            )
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

    A parameter's description is the first of these: `Field(description=...)`, the docstring's `Args`, or
    text in `Annotated`. A list or an object that the model sends as JSON text is parsed, `null` means the
    default where the type takes no `None`, and a `Decimal` keeps its exact digits. `name` and
    `description` replace the function's own.

    The result goes to the model as text or JSON. A named tuple or a database row becomes an object, a data
    frame a list of objects, and a missing value `null`. A part that is not JSON is replaced by a note.

    `requires_approval` and `reconcile` take any of the tool's parameters by name, with or without the
    context first, or exactly `(ctx, arguments)`. If `requires_approval` raises, a person is asked. The
    tool's `function` attribute is the bare function, which needs no approval.

    Args:
        effect: What follows if a call's outcome is unknown. `read`: it is called again. `idempotent`:
            it is called again with the same `ctx.idempotency_key`. `write`, the default: it is not.
        requires_approval: A flag, or a function of the context and the validated arguments.
        timeout: Seconds, after which the outcome counts as unknown.
        reconcile: Takes the tool's arguments. Returns the result if the call took effect,
            `RetryableError` if it did not and now cannot, or None if it cannot tell.
        on_unknown: If nothing can tell, `wait` for a person, or `tell_model` and go on.
        workspace: The tool works on the files in `ctx.workspace`, and its changes are stored with its result.
            `effect` then speaks only of what it does elsewhere.
        untrusted: An outsider may have written its results. After one, calls that are not reads need
            approval.
    """
    if is_tool(function):
        return Tool(function.function, function._callee, **(function._options | options))
    return partial(tool, **options) if function is None else Tool(function, **options)


def toolsets_in(given: object) -> list[Toolset]:
    return [item for item in given if isinstance(item, Toolset)] if isinstance(given, list | tuple) else []


def provider_tools_in(given: object) -> list[ProviderTool]:
    return [x for x in given if isinstance(x, ProviderTool)] if isinstance(given, list | tuple) else []


def as_tools(given: object, rules: Sequence[Rule]) -> dict[str, Tool[..., Any]]:
    """The tools in a list, by name. Toolsets and providers' tools are passed over."""
    if not isinstance(given, list | tuple):
        raise UsageError(f"`tools` must be a list, or a function that returns one, not {given!r}.")
    tools: dict[str, Tool[..., Any]] = {}
    tests = [rule.when.function for rule in rules if rule.when]
    for item in given:
        if is_tool(item):
            made = item
        elif isinstance(item, Toolset | ProviderTool):
            continue
        elif isinstance(item, Capability):
            raise UsageError(f"{type(item).__name__} is a capability. Put it in `capabilities`, not `tools`.")
        else:
            made = Tool(item)
        if made.is_unbound:
            raise _unbound(made)
        if made.function in tests:
            raise UsageError(
                f"A rule would run the tool {made.name} as its test. Give its name: {made.name!r}."
            )
        if (known := tools.setdefault(made.name, made)) is made:
            continue
        # A method is made into a new tool each time that it is taken from its instance.
        is_same_method = inspect.ismethod(made.function) and known.function == made.function
        if not (is_same_method and known._options == made._options):
            raise UsageError(
                f"Two tools are named {made.name!r}. Rename one with `tool(function, name=...)`, "
                "or give its MCP server a `prefix`."
            )
    return tools
