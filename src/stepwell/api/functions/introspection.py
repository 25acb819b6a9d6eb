"""Reads a callable's parameters, their types and its docstring, through any wrappers."""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from stepwell.api.context import Context
from stepwell.kernel.errors import UsageError

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

# This finds the outermost name in an annotation that is text, skipping `Optional`, `Union` and `Annotated`.
_HEAD = re.compile(r"""(?:['"\s]|None\s*[|,]|[\w.]*\b(?:Optional|Union|Annotated)\[)*([\w.]+)""")

_KEYWORDS = r"(?:(?:keyword|other) )?(?:args|arguments|params|parameters)"
_INDENTED = r"(?:\n+[ \t]+.*)"
_PARAMETER_SECTIONS: dict[Literal["google", "numpy", "sphinx"], str] = {
    # When the heading opens the docstring, its items have lost their indentation.
    "google": rf"^{_KEYWORDS}:$({_INDENTED}+|(?:\n(?!.*:$).+)+)",
    "numpy": rf"^{_KEYWORDS}\n-{{3,}}$((?:\n+(?!.+\n-{{3,}}$)(?:[ \t].*|[*\w, ]+ :.*|[*\w]+(?::.*)?$))+)",
    "sphinx": rf"^(:(?:param|parameter|arg|argument|key|keyword|type) .*{_INDENTED}*)",
}


def is_async_callable(function: Callable[..., Any]) -> bool:
    return any(inspect.iscoroutinefunction(layer) for layer in layers(function))


def layers(function: Any) -> Iterator[Any]:
    """Yield a callable, then what it calls, and so on down to the code that its author wrote."""
    while True:
        yield function
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            # A decorator that is an object may await what it wraps in an async `__call__`.
            if inspect.iscoroutinefunction(type(function).__call__):
                yield type(function).__call__
            function = function.__wrapped__
        elif callable(function) and _is_written_in_python(type(function).__call__):
            if inspect.isclass(function):
                return
            function = function.__call__
        else:
            return


def _is_written_in_python(method: Any) -> bool:
    return inspect.isfunction(method) or hasattr(method, "__wrapped__")


class Function:
    """A callable as its caller sees it.

    `parameters` leaves out those in `bound`, which already have values.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise UsageError(f"{function!r} is not callable. Pass the function itself, not its result.")
        self.function = function
        self._layers = list(layers(function))
        named = next(f for f in self._layers if hasattr(f, "__name__") or not isinstance(f, partial))
        self.name: str = getattr(named, "__name__", type(named).__name__)
        self.bound: dict[str, Any] = {}
        self.parameters = self._unbound_parameters()
        if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in self.parameters):
            raise UsageError(
                f"`{self.name}` takes `*args`, but a tool's arguments go by name. Name each parameter or "
                "take a list; if this is a decorator's wrapper, give it `functools.wraps`."
            )
        if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in self._layers):
            raise UsageError(
                f"`{self.name}` is a generator, but a call has one result. "
                "Return a list, and report along the way with `ctx.progress()`."
            )

    def _unbound_parameters(self) -> list[Parameter]:
        # `inspect.signature` alone would leave a partial's keywords open to the model.
        taken: list[Any] = []
        for layer in self._layers:
            if isinstance(layer, partial):
                taken[:0] = layer.args
                self.bound = layer.keywords | self.bound
            elif inspect.ismethod(layer):
                taken.insert(0, layer.__self__)
            elif _own(layer, "__signature__"):
                break
        parameters = []
        for parameter in self._signature(layer).parameters.values():
            if taken and parameter.kind in POSITIONAL:
                self.bound[parameter.name] = taken.pop(0)
            elif parameter.name not in self.bound:
                parameters.append(parameter)
        return parameters

    def _signature(self, layer: Any) -> inspect.Signature:
        try:
            if sys.version_info >= (3, 14):
                from annotationlib import Format

                return inspect.signature(layer, annotation_format=Format.FORWARDREF)
            return inspect.signature(layer)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The parameters of `{self.name}` cannot be read ({error}). Wrap it in a function."
            ) from None

    @property
    def docstring(self) -> str:
        for layer in self._layers:
            text = _own(layer, "__doc__") if isinstance(layer, partial) else layer.__doc__
            if text and (self.name == getattr(layer, "__name__", None) or isinstance(layer, partial)):
                return inspect.cleandoc(text)
        # A callable object is described by its `__call__`, or else by its class. A method may inherit its
        # docstring.
        for layer in reversed(self._layers):
            if not isinstance(layer, partial):
                inherits = inspect.ismethod(layer) and layer.__name__ != "__call__"
                if text := layer.__doc__ or (inherits and _inherited_docstring(layer)):
                    return inspect.cleandoc(text)
        return ""

    @cached_property
    def namespace(self) -> dict[str, Any]:
        """The names that a postponed annotation may use, as far as they can still be found."""
        code = self._layers[-1]
        module = sys.modules.get(getattr(code, "__module__", ""))
        module_names = getattr(code, "__globals__", vars(module) if module else {})
        names = dict(module_names)
        scopes = []
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            inside = getattr(code, "__qualname__", "").startswith(f"{frame.f_code.co_qualname}.")
            if inside and frame.f_globals is module_names:
                scopes.append(frame.f_locals)
        for scope in reversed(scopes):
            names.update(scope)
        if inspect.isfunction(code):
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                with suppress(ValueError):  # The cell may not be assigned yet.
                    names[name] = cell.cell_contents
        for method in filter(inspect.ismethod, self._layers):
            owner = method.__self__ if inspect.isclass(method.__self__) else type(method.__self__)
            for base in reversed(owner.__mro__):
                names.update({name: item for name, item in vars(base).items() if inspect.isclass(item)})
        return names | {variable.__name__: variable for variable in getattr(code, "__type_params__", ())}

    def _resolve(self, annotation: Any) -> Any:
        # Annotations are resolved one at a time, so that a type that is never needed does not have to exist.
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, {}, self.namespace, include_extras=True)["value"]

    def type_of(self, parameter: Parameter) -> Any:
        if parameter.annotation is Parameter.empty:
            return Any
        try:
            return self._resolve(parameter.annotation)
        except Exception as error:
            raise UsageError(
                f"The type of `{parameter.name}` in `{self.name}` cannot be resolved ({error}). "
                "Define or import it at the top level of the module, outside `if TYPE_CHECKING:`."
            ) from None

    def context_parameter(self) -> str | None:
        names = [parameter.name for parameter in self.parameters if self._is_context(parameter.annotation)]
        if len(names) > 1:
            raise UsageError(
                f"`{self.name}` takes the context more than once ({', '.join(names)}). Keep one."
            )
        if names:
            return names[0]
        return "ctx" if self.unannotated_first() == "ctx" else None

    def unannotated_first(self) -> str | None:
        for first in self.parameters[:1]:
            if first.annotation is Parameter.empty and first.kind is not Parameter.VAR_KEYWORD:
                return first.name
        return None

    def _is_context(self, annotation: Any) -> bool:
        with suppress(Exception):
            annotation = self._resolve(annotation)
        annotation = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(annotation, str):
            name = head[1] if (head := _HEAD.match(annotation)) else ""
            try:
                annotation = self._resolve(name)
            except Exception:
                return name.rpartition(".")[2] == "Context"
        origin, members = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._is_context(members[0])
        if origin in (Union, UnionType):
            return all(member is NoneType or self._is_context(member) for member in members)
        base = origin or annotation
        if hasattr(base, "__value__"):  # This is an alias made by the `type` statement.
            with suppress(NameError):
                return self._is_context(base.__value__)
        return inspect.isclass(base) and issubclass(base, Context)

    def caller(self, context_name: str | None) -> Callable[[Context[Any], dict[str, Any]], Any]:
        """Return a function that calls this one with values by name, and with the context if it takes one."""
        function = self.function
        positional = [
            parameter.name
            for index, parameter in enumerate(self.parameters)
            if parameter.kind is Parameter.POSITIONAL_ONLY
            # A decorator often looks for the context in first place, under a name of its own.
            or (index == 0 and parameter.name == context_name and self._may_lead(parameter))
        ]

        def call(context: Context[Any], values: dict[str, Any]) -> Any:
            named = {**values, context_name: context} if context_name else dict(values)
            return function(*[named.pop(name) for name in positional], **named)

        return call

    def _may_lead(self, parameter: Parameter) -> bool:
        by_keyword = any(isinstance(layer, partial) and layer.keywords for layer in self._layers)
        return parameter.kind in POSITIONAL and not by_keyword


def _inherited_docstring(method: Any) -> str:
    """Find the docstring of the method that this one overrides.

    `inspect.getdoc` would look the method up again, which would make a tool of it again, without end.
    """
    owner = method.__self__ if inspect.isclass(method.__self__) else type(method.__self__)
    overridden = [vars(base)[method.__name__] for base in owner.__mro__ if method.__name__ in vars(base)]
    return next((item.__doc__ for item in overridden if item.__doc__), "")


def _own(layer: Any, attribute: str) -> Any:
    return getattr(layer, "__dict__", {}).get(attribute)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the docstring without its parameter sections, and what those say about each parameter."""
    # Griffe cannot say where a section was, so it is cut out first. The rest stays as its author wrote it.
    text = "\n".join(line.rstrip() for line in docstring.splitlines())
    described: dict[str, str] = {}
    for style, pattern in _PARAMETER_SECTIONS.items():
        sections = re.compile(pattern + r"\n?", re.IGNORECASE | re.MULTILINE)
        for items in sections.findall(text):
            described |= _read_parameters(style, textwrap.dedent(items).strip("\n"))
        text = sections.sub("", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip(), described


def _read_parameters(style: Literal["google", "numpy", "sphinx"], items: str) -> dict[str, str]:
    import griffe  # Imported late, as that takes longer than most programs take to declare their tools.

    if style == "google":
        items = "Args:\n" + textwrap.indent(items, "    ")
    elif style == "numpy":
        items = "Parameters\n----------\n" + items
    return {
        parameter.name: " ".join(parameter.description.split())
        for section in griffe.Docstring(f"Summary.\n\n{items}").parse(style, warnings=False)
        if isinstance(section, griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters)
        for parameter in section.value
    }


def takes(function: Any, count: int) -> bool:
    """Return whether the function can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-ins have no signature.
        return count < 2
    return True
