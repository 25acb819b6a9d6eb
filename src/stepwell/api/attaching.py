"""Checking the capabilities that an agent is given, and finding which are in effect for a run."""

import inspect
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, get_args

from stepwell.api.capability import Capability, Inherit, Toolset
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.api.rules import check_rules
from stepwell.api.stream_rules import check_stream_rules
from stepwell.api.tool import as_tools, is_tool, provider_tools_in, toolsets_in
from stepwell.errors import UsageError
from stepwell.kernel.features.capabilities.children import inherited_key
from stepwell.kernel.format.config import Hook

log = logging.getLogger("stepwell")
TOOL_HOOKS = ("before_tool", "around_tool", "on_result", "after_tool")
_HOOKS = (*get_args(Hook), "around_tool")
_HOOK_PREFIXES = ("on_", "before_", "after_", "around_")


class AroundTool(Capability):
    """Stands for an agent's `around_tool` argument."""

    inherit = "none"

    def __init__(self, wrapper: Callable[..., Awaitable[Any]]) -> None:
        self.around_tool = wrapper  # type: ignore[method-assign, assignment]


class Attached:
    """A capability that has been checked, with what it brings."""

    def __init__(self, capability: Capability) -> None:
        self.capability, self.name = capability, capability.name or type(capability).__name__
        self._check_settings()
        methods = {name: getattr(capability, name) for name in _HOOKS}
        self.hooks: dict[str, Callable[..., Any]] = {
            name: method
            for name, method in methods.items()
            if getattr(method, "__func__", None) is not getattr(Capability, name)
        }
        self._check_hooks()
        members = inspect.getmembers_static(type(capability))
        decorated = [getattr(capability, name) for name, member in members if is_tool(member)]
        given = () if callable(capability.tools) else capability.tools
        self.tools = [*as_tools(given, ()).values(), *decorated]
        """Those that are known before any run."""
        self.provider_tools = provider_tools_in(given)
        self.toolsets = only_tools(toolsets_in(given))
        self.lists_tools = bool(self.toolsets) or callable(capability.tools)
        for name, member in members:
            is_method = inspect.isfunction(member)
            if is_method and name.startswith(_HOOK_PREFIXES) and name not in _HOOKS:
                log.warning("%s.%s is not a hook. The hooks are: %s.", self.name, name, ", ".join(_HOOKS))

    def _check_settings(self) -> None:
        given = self.capability
        if not isinstance(self.name, str):
            raise UsageError(f"A capability's `name` must be text, not {self.name!r}.")
        check_rules(given.rules)
        check_stream_rules(given.stream_rules)
        if given.inherit not in get_args(Inherit):
            choices = ", ".join(get_args(Inherit))
            raise UsageError(f"{self.name}.inherit={given.inherit!r} is unknown. Use one of: {choices}.")
        if type(given.timeout) not in (int, float) or not 0 < given.timeout < math.inf:
            raise UsageError(f"{self.name}.timeout={given.timeout!r} must be a positive number of seconds.")
        if not (isinstance(given.instructions, str) or takes(given.instructions, 1)):
            raise UsageError(f"{self.name}.instructions must be text, or a method that takes the context.")
        if is_tool(given.tools):
            raise UsageError(f"{self.name}.tools must be a list. Put brackets around the one tool.")

    def _check_hooks(self) -> None:
        for name, method in self.hooks.items():
            _, *parameters = inspect.signature(getattr(Capability, name)).parameters
            if name == "around_tool" and not (is_async_callable(method) and takes(method, 3)):
                raise UsageError(
                    "`around_tool` must be `async def around(ctx, arguments, call)`, which awaits `call()`."
                )
            if not takes(method, len(parameters)):
                raise UsageError(f"{self.name}.{name} must be a method that takes ({', '.join(parameters)}).")


def attach(capabilities: object, tools: object, around_tool: Any) -> tuple[Attached, ...]:
    """From an agent's three arguments that may hold capabilities."""
    if not isinstance(capabilities, list | tuple) or not all(isinstance(x, Capability) for x in capabilities):
        raise UsageError("`capabilities` must be a list of instances of `Capability`, such as `[Todos()]`.")
    given = [*capabilities, *toolsets_in(tools), *([] if around_tool is None else [AroundTool(around_tool)])]
    distinct = {id(each): each for each in given}.values()
    if sum(each._files is not None for each in distinct) > 1:
        raise UsageError("An agent can have only one `Workspace`. Remove the others.")
    return tuple(map(Attached, distinct))


def only_tools(toolsets: list[Toolset]) -> list[Toolset]:
    """An agent takes only the tools of a toolset that it gets indirectly, so one with hooks is refused."""
    for each in toolsets:
        found = Attached(each)
        if found.hooks or found.tools or each.instructions or each.rules or each.stream_rules:
            raise UsageError(
                f"{found.name} brings more than `tools()`. Put it in the agent's `capabilities`."
            )
    return toolsets


class InEffect(NamedTuple):
    """A capability as it applies to one run."""

    attached: Attached
    level: int
    """The place in the chain of the agent that it was given to. The run's own agent is 0."""
    state_key: str
    scope: Inherit
    """How much of it applies. With `none`, only its rules do, and they may read its state."""
    sees_results: bool = True
    """The steps of a remote agent carry the protocol's state. `on_result` sees only what comes of them."""

    @property
    def is_whole(self) -> bool:
        return self.scope == "all"

    def hook(self, name: str) -> Callable[..., Any] | None:
        if name == "on_result" and not self.sees_results:
            return None
        applies = self.is_whole or (self.scope == "tool_hooks" and name in TOOL_HOOKS)
        return self.attached.hooks.get(name) if applies else None


def in_effect(chain: Sequence[tuple[str, Sequence[Attached]]]) -> list[InEffect]:
    """`chain` has the name and capabilities of a run's agent, then of those above it from the top.

    The topmost goes first. A capability that two agents share applies once, with the upper one's state.
    """
    found: dict[int, InEffect] = {}
    for level, (agent, capabilities) in [*enumerate(chain[1:], 1), *enumerate(chain[:1])]:
        for each in capabilities:
            above = found.get(id(each.capability))
            key = above.state_key if above else inherited_key(agent, each.name) if level else each.name
            found[id(each.capability)] = InEffect(
                each, level, key, each.capability.inherit if level else "all"
            )
    spaces = sorted((x for x in found.values() if x.attached.capability._files), key=lambda x: x.level > 0)
    shadowed = spaces[1:] if spaces and not spaces[0].level else spaces[:-1]
    return [each for each in found.values() if each not in shadowed]


def workspace_in(capabilities: Iterable[Attached]) -> Any:
    """The settings of the workspace among them, or None."""
    return next(filter(None, (each.capability._files for each in capabilities)), None)
