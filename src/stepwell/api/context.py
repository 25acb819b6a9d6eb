"""What a tool, a rule or a dynamic setting knows about the run that it serves."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NoReturn

from typing_extensions import TypeVar

from stepwell.api.capability_state import States
from stepwell.api.values.use import Use
from stepwell.errors import ToolError, UsageError
from stepwell.kernel.format.request import Origin, RunMode, RunRequest
from stepwell.kernel.format.results import ApprovalRequest
from stepwell.kernel.format.values import Json

Deps = TypeVar("Deps", default=Any)


def _unheard(text: str) -> None:
    """Outside a tool call, nobody listens."""


def _too_large(key: str) -> UsageError:
    return UsageError(f"{key!r} is too large to be copied to a child. Give it to the node as an input.")


class _Partial(dict[str, Json]):
    """A value that a child was not given must not pass for one that is absent, least of all in a rule."""

    def __init__(self, values: dict[str, Json], withheld: tuple[str, ...]) -> None:
        super().__init__(values)
        self._withheld = withheld

    def __missing__(self, key: str) -> Json:
        if key in self._withheld:
            raise _too_large(key)
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._withheld

    def get(self, key: str, default: Json = None) -> Json:
        return self[key] if key in self else default  # noqa: SIM401


class _ForRules(_Partial):
    """A rule that goes through all the keys must not overlook one."""

    def __iter__(self) -> NoReturn:
        raise _too_large(self._withheld[0])

    keys = values = items = __iter__


class _Cancelled:
    """A process that froze may have lost its thread, and its tools wake before it has found that out."""

    def __get__(self, ctx: "Context[Any] | None", owner: type) -> bool:
        return ctx is not None and (ctx.__dict__["cancelled"] or ctx._is_displaced())

    def __set__(self, ctx: "Context[Any]", value: bool) -> None:
        ctx.__dict__["cancelled"] = value


@dataclass(kw_only=True)
class Context(Generic[Deps]):
    """What a tool, rule or hook knows about its run. A tool gets it by a parameter of this type.

    Every field has a default, so a test can call a tool with `Context(deps=...)`.
    """

    deps: Deps = None  # type: ignore[assignment]
    """What the agent's `deps` function returned."""
    thread: str = ""
    run_id: str = ""
    tool: str = ""
    """The name of the tool that is being called."""
    idempotency_key: str = ""
    """The same for every attempt at one call, and never the same for two calls or two threads."""
    attempt: int = 1
    """Which attempt at this call it is, from 1."""
    answers: tuple[Json, ...] = ()
    """The answers to this call's questions, oldest first."""
    memo: Json = None
    """What the tool stored with its latest question."""
    approved: tuple[ApprovalRequest, ...] = ()
    """The requests that this call made with `NeedApproval` and that a person approved."""
    approved_by: str | None = None
    """The `by` of this call's latest approval."""
    reconciling: bool = False
    """True in `reconcile`, and in an `around_tool` around it."""
    cancelled: _Cancelled = _Cancelled()
    """Becomes true when the call should stop. A long sync tool checks it: nothing else can stop one."""
    workspace: Path | None = None
    """The folder of the thread's workspace, in a verifier or a `workspace=True` tool. See `path`."""

    _request: RunRequest = field(default=RunRequest(), repr=False)
    _exports: Mapping[str, Json] = field(default_factory=dict, repr=False)
    _withheld: tuple[str, ...] | None = field(default=None, repr=False)
    _is_for_a_rule: bool = field(default=False, repr=False)
    _states: States | None = field(default=None, repr=False)
    _files: Any = field(default=None, repr=False)
    _uses: tuple[Use, ...] = field(default=(), repr=False)
    """Where a workflow uses the result of this call."""
    _found_tools: list[str] = field(default_factory=list, repr=False)
    _store: object = field(default=None, repr=False)
    _stored_texts: object = field(default=None, repr=False)
    _redact: Any = field(default=None, repr=False)
    _other_tool_names: tuple[str, ...] = field(default=(), repr=False)
    _ask_model: Callable[[str, Any, str], Awaitable[str]] | None = field(default=None, repr=False)
    _is_displaced: Callable[[], bool] = field(default=bool, repr=False)
    _on_progress: Callable[[str], None] = field(default=_unheard, repr=False)
    _on_cut_off: Callable[[str], None] = field(default=_unheard, repr=False)
    _on_tell_parent: Callable[[str], None] = field(default=_unheard, repr=False)

    # These two are copies, made on first use, so that no tool can change the kernel's state.
    @cached_property
    def metadata(self) -> dict[str, Json]:
        """A copy of the request's metadata."""
        return deepcopy(dict(self._request.metadata))

    @cached_property
    def working_set(self) -> dict[str, Json]:
        """What this thread's tools have exported. A child starts with its parent's."""
        values, lineage = deepcopy(dict(self._exports)), self._request.lineage
        inherited = lineage.withheld if lineage else ()
        withheld = tuple(
            x for x in (inherited if self._withheld is None else self._withheld) if x not in values
        )
        return (_ForRules if self._is_for_a_rule else _Partial)(values, withheld) if withheld else values

    @property
    def agent(self) -> str:
        """The name of the agent that is running."""
        return self._request.agent_id or ""

    @property
    def owner(self) -> str | None:
        """The thread's owner, if it has one."""
        return self._request.owner

    @property
    def origin(self) -> Origin:
        """The request's `origin`: whether a user, another agent or Stepwell itself sent it."""
        return self._request.origin

    @property
    def run_mode(self) -> RunMode:
        """The request's `run_mode`, such as `foreground` or `scheduled`."""
        return self._request.run_mode

    @property
    def adapter(self) -> str:
        """The request's `adapter`, which names the protocol that it came by."""
        return self._request.adapter

    @property
    def parent_run_id(self) -> str | None:
        """The run that started this one, if any."""
        return self._request.parent_run_id

    @property
    def parent_thread_id(self) -> str | None:
        """The thread of the run that started this one, if any."""
        return self._request.parent_thread_id

    @property
    def dispatch_id(self) -> str | None:
        """The request's `dispatch_id`, for tracing."""
        return self._request.dispatch_id

    @property
    def session_id(self) -> str | None:
        """The request's `session_id`, for tracing."""
        return self._request.session_id

    @property
    def transport_request_id(self) -> str | None:
        """The request's `transport_request_id`, for tracing."""
        return self._request.transport_request_id

    def path(self, name: str) -> Path:
        """Where a file of the workspace is. Raises `ToolError` if `..` or a link leads outside it."""
        if self.workspace is None:
            raise UsageError("This call has no workspace. Declare its tool with `workspace=True`.")
        top = self.workspace.resolve()
        with suppress(OSError, RuntimeError, ValueError):
            if (place := (top / name.removeprefix("/workspace/")).resolve()).is_relative_to(top):
                return place
        raise ToolError(f"{name!r} leads outside the workspace. Give a path that is relative to its top.")

    async def ask_model(self, prompt: str, *, model: Any = None, instructions: str = "") -> str:
        """In a hook: ask a model, by default the agent's own. That counts in the run's usage and limits."""
        if self._ask_model is None:
            raise UsageError("Only a capability's hook can ask a model. Elsewhere, use a sub-agent.")
        return await self._ask_model(prompt, model, instructions)

    def progress(self, message: str) -> None:
        """Tell subscribers in this process how the call is going. It is not stored."""
        self._on_progress(str(message))

    def tell_parent(self, message: str) -> None:
        """Send a message to the parent thread. It is stored no later than this call's result."""
        if self.parent_thread_id is None:
            raise UsageError("This run has no parent to tell. Check `ctx.parent_thread_id` first.")
        self._on_tell_parent(str(message))
