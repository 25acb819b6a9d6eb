"""How a tool call can end: what a tool may return, and the faults that can happen to it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import field
from msgspec.structs import force_setattr

from stepwell.kernel.format.messages import Attachment
from stepwell.kernel.format.values import Json, Tagged, Value
from stepwell.kernel.format.versions import FileChange


class ApprovalRequest(Value, frozen=True):
    """What a running tool asks a person to approve."""

    reason: str
    command: str | None = None
    """The exact thing to be done, such as a shell command, for the person to read."""


class ActionResult(Tagged, frozen=True):
    """What a tool returns when a plain value does not say enough."""

    @staticmethod
    def success(output: Json = None) -> "Success":
        """A `Success` whose `output` the model reads."""
        return Success(output=output)

    @staticmethod
    def success_with(exports: Mapping[str, Json], output: Json = None) -> "Success":
        """A `Success` that also puts `exports` in the thread's working set."""
        return Success(dict(exports), output)

    @staticmethod
    def success_with_one(key: str, value: Json) -> "Success":
        """A `Success` that exports one value."""
        return Success({key: value})

    @staticmethod
    def need_clarification(question: str) -> "NeedClarification":
        """Ask a person a question. The tool is then called again with `ctx.answers`."""
        return NeedClarification(question)

    @staticmethod
    def need_approval(reason: str, command: str | None = None) -> "NeedApproval":
        """Ask a person for approval. If they give it, the tool is called again with `ctx.approved`."""
        return NeedApproval(ApprovalRequest(reason, command))

    @staticmethod
    def retryable(message: str, retry_after: float | None = None) -> "RetryableError":
        """Say that nothing was done, and have the call retried, after `retry_after` seconds if given."""
        return RetryableError(message, retry_after)

    @staticmethod
    def error(message: str) -> "Error":
        """Say that the call failed and had no effect. The model reads the message."""
        return Error(message)

    @property
    def is_success(self) -> bool:
        """Whether it is a `Success`."""
        return isinstance(self, Success)

    @property
    def is_retryable(self) -> bool:
        """Whether it is a `RetryableError`."""
        return isinstance(self, RetryableError)

    @property
    def is_error(self) -> bool:
        """Whether it is an `Error`. A `RetryableError` is not one."""
        return isinstance(self, Error)

    @property
    def needs_user_input(self) -> bool:
        """Whether it is a `NeedClarification` or a `NeedApproval`."""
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
    """The call worked. The model reads `output`, or else `exports`, which also enter the working set."""

    exports: dict[str, Json] = {}
    output: Json = None
    images: tuple[Attachment, ...] = ()
    """Leave this empty, and put images and files in `output`. The runtime moves them here."""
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
    """The call failed with no effect, and may safely be retried."""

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
