"""Rules that allow a call, ask about it or deny it. Of those that match, the strictest wins."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.errors import UsageError
from stepwell.kernel.format.config import Verdict

When = Callable[[Context[Any], dict[str, Any]], bool | Awaitable[bool]]


class Predicate(NamedTuple):
    function: When
    is_async: bool


@dataclass(frozen=True)
class Rule:
    """A rule is made with `allow`, `ask` or `deny`.

    Each takes a pattern of tool names (`*` and `?`), a function, or both. `when(ctx, arguments)` gets the
    validated arguments by name, and `ctx.tool` is the tool's name.
    """

    verdict: Verdict
    pattern: str
    when: Predicate | None
    reason: str
    from_tool: bool = False

    @classmethod
    def allow(cls, tools: str | When = "*", *, when: When | None = None) -> "Rule":
        """Exempts calls from the agent's `default_rule`. It never overrides another rule."""
        return cls._make("allow", tools, when, "")

    @classmethod
    def ask(cls, tools: str | When = "*", *, when: When | None = None, reason: str = "") -> "Rule":
        return cls._make("ask", tools, when, reason or "A rule requires approval.")

    @classmethod
    def deny(cls, tools: str | When = "*", *, when: When | None = None, reason: str = "") -> "Rule":
        return cls._make("deny", tools, when, reason or "A rule forbids it.")

    @classmethod
    def _make(cls, verdict: Verdict, tools: str | When, when: When | None, reason: str) -> "Rule":
        if callable(tools) and when is None and not hasattr(tools, "spec"):
            return cls._make(verdict, "*", tools, reason)
        if not isinstance(tools, str):
            raise UsageError(f"A rule takes a pattern of tool names, such as 'delete_*', not {tools!r}.")
        if not isinstance(reason, str):
            raise UsageError(f"A rule's `reason` must be text, not {reason!r}.")
        if when is None:
            return cls(verdict, tools, None, reason)
        if not takes(when, 2):
            raise UsageError(f"A rule's function must take `(ctx, arguments)`, and {when!r} does not.")
        return cls(verdict, tools, Predicate(when, is_async_callable(when)), reason)

    def covers(self, tool: str) -> bool:
        return fnmatchcase(tool, self.pattern)


def check_rules(given: object) -> None:
    if not isinstance(given, list | tuple) or not all(isinstance(rule, Rule) for rule in given):
        raise UsageError("`rules` must be a list of `Rule.allow(...)`, `Rule.ask(...)` and `Rule.deny(...)`.")
