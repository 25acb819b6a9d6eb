"""The one request that starts or resumes a run."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any, Literal, Self, cast

from msgspec import field
from msgspec.structs import force_setattr, replace

from stepwell.kernel.format.config import Limits, Overrides, overlay
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ToolSchema, name_for_model
from stepwell.kernel.format.pending import Decision
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import Json, Value, content_digest, storable

Origin = Literal["user", "a2a", "internal"]
RunMode = Literal["foreground", "scheduled", "resume", "internal_wake"]
OnBusy = Literal["queue", "steer", "interrupt", "reject", "aside"]
Messages = str | Sequence[Message | str]


class _Positional(Value, frozen=True):
    thread_id: str | None = None
    messages: Messages = ()


class RunRequest(_Positional, frozen=True, kw_only=True):
    """A request that starts or resumes a run. It is immutable: each `with_*` method returns a changed copy.

    `thread_id` is the thread to continue or create. Without it, that is the thread of `continue_run_id` or of
    the decisions, or else a new one. `messages` is a text, a `Message` or a list of them. A request with none
    resumes a run.

    A run that is resumed takes any `metadata`, `limits`, `overrides`, `frontend_tools`, `origin`, `run_mode`,
    `adapter` and trace ids that the request sets. A `scheduled` run never takes the mode `resume`.
    `docs/reference/requests.md` has examples.
    """

    input: Json = None
    """JSON for a workflow, or for an agent's `input_type`, against which it is checked."""
    messages_already_persisted: bool = False
    """The thread already ends with `messages`, so they are answered and not stored again.

    With no `messages`, its last user turn is answered. If it ends otherwise, the run fails as `rejected`.
    """
    decisions: Sequence[Decision] = ()
    """Decisions on pending items. Either all are taken or none is.

    Messages beside them are a new request, whose result is the one that is returned.
    """
    agent_id: str | None = None
    """An agent's name. The default is the thread's latest agent, or else the runtime's first."""
    owner: str | None = None
    """The customer that the thread belongs to. It is set when the thread is created, and never changes.

    A request that names another owner raises `WrongOwner`. One that names no owner is let in.
    """
    metadata: Mapping[str, Json] = {}
    """JSON for this run, which tools and rules read as `ctx.metadata`."""
    limits: Limits | None = None
    """Limits for this run. Each field that is set replaces the agent's."""
    overrides: Overrides | None = None
    """Another model, or other settings, for this run. `fallback_models=[]` turns the agent's off."""
    frontend_tools: Sequence[ToolSchema] = ()
    """Tools that the client runs, for this run only."""
    on_busy: OnBusy = "queue"
    """What happens if the thread has an unfinished run. `docs/operating/workers.md` explains each."""
    start_at: float | datetime | None = None
    """When to start: a `datetime`, which is local time if it is naive, or seconds since 1970."""
    origin: Origin = "user"
    """Who sent it. Tools and rules read this, `run_mode` and `adapter` on the context."""
    run_mode: RunMode = "foreground"
    """How the run came about. Runs that a schedule starts are `scheduled`."""
    adapter: str = "internal"
    """Any name for the protocol that it came by, such as `ag_ui`."""
    parent_run_id: str | None = None
    """A run to report to. Its thread gets this run's result, and each `ctx.tell_parent`, as a notice.

    A new thread takes its parent's owner, and a parent with another owner is an error. A parent that is not
    in this store is only recorded. The two runs share no rules or budget: use sub-agents for that.
    """
    parent_thread_id: str | None = None
    """A thread to report to. `parent_run_id` implies it."""
    independent: bool = False
    """Allows a request from inside a tool. Its run is outside the rules and budget of that tool's run."""
    _lineage: Lineage | None = field(default=None, name="lineage")
    continue_run_id: str | None = None
    """A run to go on with. Messages steer an unfinished one, and a failed one gets a successor.

    A completed or cancelled run raises `UsageError`, unless the request only repeats a decision.
    """
    retry_failed: bool = False
    """Run a workflow's failed nodes again."""
    run_id_hint: str | None = None
    """The id for the run. Sending the same request with it again returns the same run.

    The trace ids, `start_at` and `run_inbox` may differ in a repeat. Any other change raises `UsageError`.
    """
    dispatch_id_hint: str | None = None
    """Serves as `run_id_hint` if there is none, and also fills in `dispatch_id`."""
    dispatch_id: str | None = None
    """A trace id of your own. It is stored with the run, is on the context, and filters `runtime.runs`."""
    session_id: str | None = None
    """A trace id like `dispatch_id`, for a user's session."""
    transport_request_id: str | None = None
    """A trace id like `dispatch_id`, for the HTTP request or the queue's message."""
    _as_sent: str = field(default="", name="as_sent")
    """What a protocol needs to give its client's message back as it came. Only that protocol reads it."""
    _was_text: bool = field(default=False, name="was_text")
    """Its `input` was read from a client's message, so it is talk for the thread and not a job of its own."""
    _senders: tuple[str, ...] = field(default=(), name="senders")
    """Who sent it, and the requests that it continues, where an edge knows that."""
    _aside_of: str = field(default="", name="aside_of")
    """If it runs on a copy of a busy thread, that thread's id."""
    _above: Lineage | None = field(default=None, name="above")
    """If it runs on a fork: the rules and locks that its source was held to. No sender sets it."""
    _is_follow_up: bool = field(default=False, name="is_follow_up")
    """The thread's agent asked for it, and nobody waits for it."""
    run_inbox: Any = None
    """The receiver from `open_inbox()`. It lives in one process and is never stored."""

    def __post_init__(self) -> None:
        # Stored requests pass through here too, so this only normalises. The runtime validates.
        if self.messages != ():
            given = self.messages if isinstance(self.messages, (list, tuple)) else [self.messages]
            force_setattr(
                self, "messages", tuple([Message.user(x) if isinstance(x, str) else x for x in given])
            )
        for name in ("decisions", "frontend_tools"):
            if type(value := getattr(self, name)) is not tuple:
                force_setattr(self, name, tuple(value) if isinstance(value, list | tuple) else (value,))
        if type(self.metadata) is dict or isinstance(self.metadata, Mapping):
            force_setattr(self, "metadata", _copy(self.metadata) if self.metadata else {})
        if isinstance(self.start_at, datetime):
            force_setattr(self, "start_at", self.start_at.timestamp())

    @property
    def turns(self) -> tuple[Message, ...]:
        """`messages`, normalised to a tuple of `Message`."""
        return cast("tuple[Message, ...]", self.messages)

    @property
    def lineage(self) -> Lineage | None:
        """Set only by a parent, for its child."""
        return self._lineage

    @property
    def _bounds(self) -> Lineage | None:
        """Whose rules and locks hold for the run beside its own agent's."""
        return self._lineage or self._above

    @property
    def _agents_above(self) -> tuple[str, ...]:
        return bounds.agents if (bounds := self._lineage or self._above) else ()

    @property
    def frontend_aliases(self) -> dict[str, str]:
        """The name that the model knows each frontend tool by, for those whose own name it cannot take."""
        names = {schema.name: name_for_model(schema.name) for schema in self.frontend_tools}
        return {name: alias for name, alias in names.items() if alias != name}

    @property
    def has_task(self) -> bool:
        return bool(self.messages) or self.input is not None

    @property
    def tool_to_run(self) -> str:
        """Set for a tool run: a child with no model, which makes this one call for a node."""
        return self._lineage.tool if self._lineage else ""

    @property
    def top_agent(self) -> str | None:
        """The agent at the top of the run's tree.

        A process that has it has every agent and rule that applies here.
        """
        return above[0] if (above := self._agents_above) else self.agent_id

    @property
    def _requesters(self) -> tuple[str, ...]:
        """Who asked for the run."""
        return tuple(dict.fromkeys(filter(None, (self.owner, *self._senders))))

    @property
    def start_time(self) -> float:
        """`start_at` in seconds since 1970, or 0 for at once."""
        return cast("float | None", self.start_at) or 0.0

    def with_messages(self, messages: Messages) -> Self:
        """A copy with `messages` replaced."""
        return replace(self, messages=messages)

    def with_input(self, value: Json) -> Self:
        """A copy with `input` replaced."""
        return replace(self, input=value)

    def with_messages_already_persisted(self, persisted: bool = True) -> Self:
        """A copy with `messages_already_persisted` replaced."""
        return replace(self, messages_already_persisted=persisted)

    def with_decisions(self, decisions: Sequence[Decision]) -> Self:
        """A copy with `decisions` replaced."""
        return replace(self, decisions=decisions)

    def with_agent_id(self, agent_id: str) -> Self:
        """A copy with `agent_id` replaced."""
        return replace(self, agent_id=agent_id)

    def with_owner(self, owner: str) -> Self:
        """A copy with `owner` replaced."""
        return replace(self, owner=owner)

    def with_metadata(self, metadata: Mapping[str, Json]) -> Self:
        """A copy with `metadata` replaced."""
        return replace(self, metadata=metadata)

    def with_limits(self, limits: Limits) -> Self:
        """A copy with `limits` replaced."""
        return replace(self, limits=limits)

    def with_overrides(self, overrides: Overrides) -> Self:
        """A copy with `overrides` replaced."""
        return replace(self, overrides=overrides)

    def with_frontend_tools(self, tools: Sequence[ToolSchema]) -> Self:
        """A copy with `frontend_tools` replaced."""
        return replace(self, frontend_tools=tools)

    def with_on_busy(self, on_busy: OnBusy) -> Self:
        """A copy with `on_busy` replaced."""
        return replace(self, on_busy=on_busy)

    def with_start_at(self, start_at: float | datetime) -> Self:
        """A copy with `start_at` replaced."""
        return replace(self, start_at=start_at)

    def with_origin(self, origin: Origin) -> Self:
        """A copy with `origin` replaced."""
        return replace(self, origin=origin)

    def with_run_mode(self, run_mode: RunMode) -> Self:
        """A copy with `run_mode` replaced."""
        return replace(self, run_mode=run_mode)

    def with_adapter(self, adapter: str) -> Self:
        """A copy with `adapter` replaced."""
        return replace(self, adapter=adapter)

    def with_parent_run_id(self, run_id: str) -> Self:
        """A copy with `parent_run_id` replaced."""
        return replace(self, parent_run_id=run_id)

    def with_parent_thread_id(self, thread_id: str) -> Self:
        """A copy with `parent_thread_id` replaced."""
        return replace(self, parent_thread_id=thread_id)

    def with_independent(self, independent: bool = True) -> Self:
        """A copy with `independent` replaced."""
        return replace(self, independent=independent)

    def with_retry_failed(self, retry: bool = True) -> Self:
        """A copy with `retry_failed` replaced."""
        return replace(self, retry_failed=retry)

    def with_continue_run_id(self, run_id: str) -> Self:
        """A copy with `continue_run_id` replaced."""
        return replace(self, continue_run_id=run_id)

    def with_run_id_hint(self, run_id: str) -> Self:
        """A copy with `run_id_hint` replaced."""
        return replace(self, run_id_hint=run_id)

    def with_dispatch_id_hint(self, dispatch_id: str) -> Self:
        """A copy with `dispatch_id_hint` replaced."""
        return replace(self, dispatch_id_hint=dispatch_id)

    def with_dispatch_id(self, dispatch_id: str) -> Self:
        """A copy with `dispatch_id` replaced."""
        return replace(self, dispatch_id=dispatch_id)

    with_trace_dispatch_id = with_dispatch_id

    def with_session_id(self, session_id: str) -> Self:
        """A copy with `session_id` replaced."""
        return replace(self, session_id=session_id)

    def with_transport_request_id(self, request_id: str) -> Self:
        """A copy with `transport_request_id` replaced."""
        return replace(self, transport_request_id=request_id)

    def with_run_inbox(self, receiver: Any) -> Self:
        """A copy with `run_inbox` replaced."""
        return replace(self, run_inbox=receiver)


def _copy(metadata: Mapping[str, Json]) -> dict[str, Json]:
    try:
        return deepcopy(dict(metadata))
    except (TypeError, RecursionError):
        return dict(metadata)  # Not JSON either, which validation reports with the key's name.


_BLANK = RunRequest()
AMENDABLE = (
    "metadata",
    "limits",
    "overrides",
    "frontend_tools",
    "origin",
    "run_mode",
    "adapter",
    "dispatch_id",
    "session_id",
    "transport_request_id",
    "_as_sent",
)


def retries(request: RunRequest, status: str) -> bool:
    """Whether a request continues a run that has ended. It does if it names a failed run, or may mend one."""
    return request.retry_failed or (
        status == "failed" and bool(request.continue_run_id or request.limits or request.overrides)
    )


def fingerprint_of(request: RunRequest) -> str:
    """Trace ids and the time to start are left out: they change when a sender tries again."""
    content = replace(
        request, dispatch_id=None, session_id=None, transport_request_id=None, start_at=None, run_inbox=None
    )
    return content_digest(storable(replace(content, _was_text=False, _senders=())))


def amendments(request: RunRequest) -> dict[str, Any]:
    """The fields that a request sets and that a run already under way can take."""
    given = {name: getattr(request, name) for name in AMENDABLE}
    return {name: value for name, value in given.items() if value != getattr(_BLANK, name)}


def amended(run_request: RunRequest, request: RunRequest) -> RunRequest:
    """A run's request after another has continued it.

    A field that the new one leaves unset stays as it was.
    """
    changes = amendments(request)
    changes.pop("_as_sent", None)  # This field is about one message, and not about the run.
    if run_request.run_mode == "scheduled" and request.run_mode == "resume":
        del changes["run_mode"]  # Resuming a run must not lift the rules that it was held to.
    changes["metadata"] = {**run_request.metadata, **request.metadata}
    if run_request.limits is not None:
        changes["limits"] = overlay(run_request.limits, request.limits)
    if run_request.overrides is not None:
        changes["overrides"] = overlay(run_request.overrides, request.overrides)
    return with_senders(replace(run_request, **changes), request)


def with_senders(run_request: RunRequest, other: RunRequest) -> RunRequest:
    """Whoever steers or continues a run has asked for it too."""
    new = [sender for sender in other._senders if sender not in run_request._senders]
    return replace(run_request, _senders=(*run_request._senders, *new)) if new else run_request
