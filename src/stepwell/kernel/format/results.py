"""How a tool call can end: what a tool may return, and the faults that can happen to it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import field
from msgspec.structs import force_setattr

from stepwell.kernel.format.messages import Attachment
from stepwell.kernel.format.values import Json, Tagged, Value
from stepwell.kernel.format.versions import FileChange


class ApprovalRequest(Value, frozen=True):
    reason: str
    command: str | None = None
    """The exact thing to be done, such as a shell command, for the person to read."""


class ActionResult(Tagged, frozen=True):
    """What a tool returns when a plain value does not say enough."""

    @staticmethod
    def success(output: Json = None) -> "Success":
        return Success(output=output)

    @staticmethod
    def success_with(exports: Mapping[str, Json], output: Json = None) -> "Success":
        return Success(dict(exports), output)

    @staticmethod
    def success_with_one(key: str, value: Json) -> "Success":
        return Success({key: value})

    @staticmethod
    def need_clarification(question: str) -> "NeedClarification":
        return NeedClarification(question)

    @staticmethod
    def need_approval(reason: str, command: str | None = None) -> "NeedApproval":
        return NeedApproval(ApprovalRequest(reason, command))

    @staticmethod
    def retryable(message: str, retry_after: float | None = None) -> "RetryableError":
        return RetryableError(message, retry_after)

    @staticmethod
    def error(message: str) -> "Error":
        return Error(message)

    @property
    def is_success(self) -> bool:
        return isinstance(self, Success)

    @property
    def is_retryable(self) -> bool:
        return isinstance(self, RetryableError)

    @property
    def is_error(self) -> bool:
        return isinstance(self, Error)

    @property
    def needs_user_input(self) -> bool:
        return isinstance(self, NeedClarification | NeedApproval)


MAX_STATE_BYTES = 1_000_000
"""The most that one capability may keep in one thread, as JSON."""


class StateChange(Value, frozen=True):
    """What a hook or a tool did to the state of one capability."""

    values: dict[str, Json] = {}
    removed: tuple[str, ...] = ()

    def applied_to(self, values: Mapping[str, Json]) -> dict[str, Json]:
        """A key that is in both `removed` and `values` moves to the end, as it did for whoever changed it."""
        removed = set(self.removed)
        return {key: value for key, value in values.items() if key not in removed} | self.values


class Success(ActionResult, frozen=True, tag="success"):
    """`exports` enter the thread's working set. The model sees `output`, else the exports."""

    exports: dict[str, Json] = {}
    output: Json = None
    images: tuple[Attachment, ...] = ()
    """The runtime moves images and files here from `output`, so that no JSON can pass for one."""
    _changes: dict[str, StateChange] = field(default={}, name="changes")
    """The runtime puts here what the call did to the state of capabilities, by their names."""
    _texts: dict[str, str] = field(default={}, name="texts")
    """The content of its files, by ref, which is stored beside the journal."""
    _loaded: tuple[str, ...] = field(default=(), name="loaded")
    """The tools that a search for tools has found."""
    _files: FileChange | None = field(default=None, name="files")
    """What the call did to the workspace. That version is in the store already."""


class NeedClarification(ActionResult, frozen=True, tag="need_clarification"):
    """Nothing was done yet. The run waits, then calls the tool again with `ctx.answers`."""

    question: str
    schema: dict[str, Json] | None = None
    """A JSON Schema of the answer, for whoever builds a form. The tool checks the answer itself."""
    memo: Json = None
    """Stored, and given back as `ctx.memo`, for a tool that must pick up where it stopped."""
    _may_have_acted: bool = field(default=False, name="may_have_acted")
    """Set for an MCP server, which may ask in the middle of its work."""


class NeedApproval(ActionResult, frozen=True, tag="need_approval"):
    """Nothing was done yet. If a person approves, the tool is called again with `ctx.approved`."""

    request: ApprovalRequest

    def __post_init__(self) -> None:
        if isinstance(self.request, str):
            force_setattr(self, "request", ApprovalRequest(self.request))


class RetryableError(ActionResult, frozen=True, tag="retryable_error"):
    """Nothing was done, and calling again is safe."""

    message: str
    retry_after: float | None = None
    """How many seconds to wait. Without it, the kernel backs off."""
    attempt: int = 0
    """Which attempt failed. The kernel counts, and fills this in when it records the error."""


class Error(ActionResult, frozen=True, tag="error"):
    """The call is over for good and had no effect. The model sees the message."""

    message: str


class Fault(Tagged, frozen=True, tag="fault"):
    """A call gave no result. Drivers report this; tools never return it.

    `unstarted`: the tool was provably never entered. `unreadable`: it ran to its end, but what it
    returned cannot be stored. After any other cause it may or may not have acted.
    """

    cause: Literal["raised", "timeout", "stopped", "crash", "unstarted", "unreadable"]
    message: str
    traceback: str | None = None
    still_running: bool = False


Outcome = Success | NeedClarification | NeedApproval | RetryableError | Error | Fault
