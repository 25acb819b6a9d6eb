"""Rules that allow a call, ask about it or deny it. Of those that match, the strictest wins."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.errors import UsageError
from stepwell.kernel.format.config import Match, Verdict
from stepwell.kernel.format.validation import check_id, check_value

MAX_APPROVERS = 100
MAX_NAMED = 1000

When = Callable[[Context[Any], dict[str, Any]], bool | Awaitable[bool]]


class Predicate(NamedTuple):
    function: When
    is_async: bool


@dataclass(frozen=True)
class Rule:
    """Allows, asks about or denies tool calls. Make one with `allow`, `ask` or `deny`.

    Each takes a pattern of tool names (`*` and `?`), a function, or both. `when(ctx, arguments)` gets the
    validated arguments by name, and `ctx.tool` is the tool's name.
    """

    verdict: Verdict
    pattern: str
    when: Predicate | None
    reason: str
    from_tool: bool = False
    approvers: int = 1
    who: tuple[str, ...] = ()
    exclude_requester: bool = False
    despite_untrusted: bool = False

    @classmethod
    def allow(
        cls, tools: str | When = "*", *, when: When | None = None, despite_untrusted: bool = False
    ) -> "Rule":
        """Exempts calls from the agent's `default_rule`. It never overrides another rule.

        With `despite_untrusted`, they need no approval for the reason that the thread has read untrusted
        content.
        """
        check_value("despite_untrusted", despite_untrusted, bool)
        return replace(cls._make("allow", tools, when, ""), despite_untrusted=despite_untrusted)

    @classmethod
    def ask(
        cls,
        tools: str | When = "*",
        *,
        when: When | None = None,
        reason: str = "",
        approvers: int = 1,
        who: Collection[str] | None = None,
        exclude_requester: bool = False,
    ) -> "Rule":
        """Makes the calls that it matches wait for a person's approval.


        Args:
            approvers: How many people must approve, each with a `by` of their own.
            who: The `by`s that count. The default is anyone.
            exclude_requester: The thread's owner does not count, nor whoever sent the run's requests.
        """
        check_value("exclude_requester", exclude_requester, bool)
        rule = cls._make("ask", tools, when, reason or "A rule requires approval.")
        names = _checked_approvers(approvers, who)
        return replace(rule, approvers=approvers, who=names, exclude_requester=exclude_requester)

    @classmethod
    def deny(cls, tools: str | When = "*", *, when: When | None = None, reason: str = "") -> "Rule":
        """Refuses the calls that it matches. The model is told the `reason`."""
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

    def _match(self, level: int) -> Match:
        people = self.approvers, self.who, self.exclude_requester
        return Match(self.verdict, self.reason, self.from_tool, level, *people, self.despite_untrusted)


def _checked_approvers(count: object, who: object) -> tuple[str, ...]:
    if type(count) is not int or not 0 < count <= MAX_APPROVERS:
        raise UsageError(
            f"approvers={count!r} is out of range. Give a whole number from 1 to {MAX_APPROVERS}."
        )
    if who is None:
        return ()
    if not isinstance(who, list | tuple | set | frozenset):
        raise UsageError(f"`who` must be a list of names, not {who!r:.80}. Put brackets around the one name.")
    for name in who:
        check_id("A name in `who`", name)
    if not count <= len(set(who)) <= MAX_NAMED:
        raise UsageError(f"`who` has {len(set(who))} name(s), and this rule needs {count} to {MAX_NAMED:,}.")
    return tuple(sorted(set(who)))


def check_rules(given: object) -> None:
    if not isinstance(given, list | tuple) or not all(isinstance(rule, Rule) for rule in given):
        raise UsageError("`rules` must be a list of `Rule.allow(...)`, `Rule.ask(...)` and `Rule.deny(...)`.")
