"""`Guard`: one check, on one of the four things that pass through a run."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from stepwell.api.agent import as_model
from stepwell.api.capability import Ask, Capability, Inherit, Rewrite, Stop
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.api.values.json_values import to_json
from stepwell.errors import UsageError
from stepwell.guards.judge import judge
from stepwell.kernel.format.results import Error
from stepwell.kernel.format.values import as_text
from stepwell.models import Model

Subject = Literal["input", "tool_call", "tool_result", "answer"]
OnFail = Literal["refuse", "try_again", "ask"]
_HOOKS = {"input": "on_input", "tool_call": "before_tool", "tool_result": "on_result", "answer": "on_answer"}
_WORDS = {
    "input": "a user's message",
    "tool_call": "the arguments of a call of the tool {}",
    "tool_result": "a result of the tool {}",
    "answer": "an assistant's answer",
}


@dataclass(frozen=True)
class Refuse:
    """A guard's verdict that blocks what it checked.

    A refused input or answer ends the run. A refused call is not made, and a refused result is withheld.
    """

    reason: str


@dataclass(frozen=True)
class TryAgain:
    """A guard's verdict that tells the model this reason, and lets it try again. An input is refused."""

    reason: str


class Guard(Capability):
    """Checks the input, tool calls, their results or the answer. If the check fails to run, nothing passes.

    Rewriting a result drops its exports and files. A judge sees only the value and the criterion. It
    reads a long text in pieces, all of which must pass.

    Args:
        check: A function of the value, or of the context and the value. It returns True to pass it, False
            or a reason to fail it, or one of `Rewrite`, `Refuse`, `TryAgain` and `Ask`. A text in its place
            is a criterion, which `model` judges.
        on: What it checks.
        model: The judge of a criterion. The default is the agent's own model.
        on_fail: What follows from False, a reason, or a judge's FAIL.
        tools: A pattern of the tools whose calls or results it checks. It matches as a deny rule's does.
        inherit: What the agents below get of it. By default that is only a check of calls or results.
        timeout: Seconds for one check.
    """

    _reads_files = True

    def __init__(
        self,
        check: Callable[..., Any] | str,
        on: Subject,
        *,
        model: str | Model | None = None,
        on_fail: OnFail = "refuse",
        tools: str = "*",
        inherit: Inherit = "tool_hooks",
        timeout: float = 60,
    ) -> None:
        _check_options(check, on, model, on_fail, tools)
        self._check, self._on, self._model, self._on_fail, self._tools = check, on, model, on_fail, tools
        self._label = repr(check)[:200] if isinstance(check, str) else getattr(check, "__name__", "check")
        self.name, self.inherit, self.timeout = f"Guard({self._label})", inherit, timeout
        is_async = isinstance(check, str) or is_async_callable(check)
        setattr(self, _HOOKS[on], self._hook_async if is_async else self._hook)

    def _hook(self, ctx: Context[Any], *shown: Any) -> Any:
        said = self._ask(ctx, shown[-1])
        return self._once_awaited(said) if inspect.isawaitable(said) else self._decision(said)

    async def _hook_async(self, ctx: Context[Any], *shown: Any) -> Any:
        return await self._once_awaited(self._ask(ctx, shown[-1]))

    async def _once_awaited(self, said: Any) -> Any:
        return self._decision(await said if inspect.isawaitable(said) else said)

    def _ask(self, ctx: Context[Any], value: Any) -> Any:
        if not any(fnmatchcase(name, self._tools) for name in (ctx.tool, *ctx._other_tool_names)):
            return True
        if isinstance(self._check, str):
            what = _WORDS[self._on].format(ctx.tool)
            return judge(ctx, self._model, self._check, what, as_text(to_json(value)))
        return self._check(value) if takes(self._check, 1) else self._check(ctx, value)

    def _decision(self, said: object) -> Any:
        if said is True or isinstance(said, Ask | Rewrite):
            return None if said is True else said
        if said is False or (isinstance(said, str) and said.strip()):
            reason = said or f"It did not pass the guard {self._label}."
            return self._decision(
                {"refuse": Refuse, "try_again": TryAgain, "ask": Ask}[self._on_fail](reason)
            )
        # None may be a forgotten `return`, or a search that found nothing. Neither is sure to mean a pass.
        if not isinstance(said, Refuse | TryAgain):
            raise UsageError(
                f"a check must return True, False, a reason or a verdict, not a {type(said).__name__}"
            )
        is_final, reason = isinstance(said, Refuse), str(said.reason)
        if self._on == "tool_call":
            advice = "Do not try it in another way." if is_final else "Mend that, and call it again."
            return Error(f"A guard did not let the call run. {reason} {advice}")
        if self._on == "tool_result":
            return Error(reason if is_final else f"{reason} Try another way to get what you need.")
        return Stop(reason) if is_final or self._on == "input" else reason or "A guard did not pass it."


def _check_options(check: object, on: object, model: object, on_fail: object, tools: object) -> None:
    for name, value, allowed in (("on", on, get_args(Subject)), ("on_fail", on_fail, get_args(OnFail))):
        if value not in allowed:
            raise UsageError(f"{name}={value!r} is unknown. Use one of: {', '.join(allowed)}.")
    if not (check.strip() if isinstance(check, str) else takes(check, 1) or takes(check, 2)):
        raise UsageError(
            "A guard's check is a function of the value, or of the context and the value, or else a "
            "criterion in words for a model to judge."
        )
    if model is not None and not isinstance(check, str):
        raise UsageError("`model` judges a criterion in words. A function can use `ctx.ask_model` instead.")
    if model is not None:
        as_model(model)
    if not isinstance(tools, str) or (tools != "*" and on in ("input", "answer")):
        raise UsageError("`tools` is a pattern of names, such as 'send_*', for a guard on calls or results.")
    if (on, on_fail) == ("input", "try_again"):
        raise UsageError("No model wrote the input, so none can try again. Use 'refuse' or 'ask'.")
