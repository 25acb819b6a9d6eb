"""What a run waits for, and what a person may say to it."""

from typing import Literal

from msgspec import field

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.values import Json, Tagged, Value

PendingKind = Literal["approval", "question", "frontend_tool", "uncertain"]


class Pending(Value, frozen=True, kw_only=True):
    id: str
    kind: PendingKind
    reason: str
    thread: str
    root: str
    """The thread at the top of this one's tree."""
    agent: str
    run_id: str
    call_id: str
    tool: str
    """Empty, like `call_id`, if what waits is a reply that a stream rule paused, or a milestone."""
    phase: str | None = None
    """The milestone that a person is asked to verify."""
    arguments: dict[str, Json] = field(default_factory=dict)
    """Validated, with defaults filled in: exactly what the tool gets."""
    command: str | None = None
    schema: dict[str, Json] | None = None
    """The JSON Schema of the answer to a question, if the tool gave one."""
    opened_at: float = 0.0
    expires_at: float | None = None
    owner: str | None = None
    """The owner of its thread."""

    def to_dict(self) -> dict[str, Json]:
        """As JSON, in the form of the HTTP API."""
        return {**plain(self)}

    @property
    def subject(self) -> str:
        return self.tool or ("a reply" if self.phase is None else f"the milestone {self.phase}")


class Approve(Tagged, frozen=True, tag="approve"):
    """Run the call. `arguments`, if given, replace the pending ones whole."""

    id: str
    arguments: dict[str, Json] | None = None
    by: str | None = None
    _exact: bool = field(default=False, name="exact")
    """A policy has judged these very arguments, so not even a default may be added without asking again."""


class Deny(Tagged, frozen=True, tag="deny"):
    id: str
    reason: str | None = None
    by: str | None = None


class Answer(Tagged, frozen=True, tag="answer"):
    """The answer to a question, a frontend tool's result, or what an uncertain call really gave."""

    id: str
    value: Json
    by: str | None = None


class Retry(Tagged, frozen=True, tag="retry"):
    """Run an uncertain call again: the person vouches that this is safe."""

    id: str
    by: str | None = None


Decision = Approve | Deny | Answer | Retry
# `Approve` never settles an uncertain call, so that code which approves everything cannot pay twice.
DECISIONS: dict[PendingKind, tuple[type[Decision], ...]] = {
    "approval": (Approve, Deny),
    "question": (Answer, Deny),
    "frontend_tool": (Answer, Deny),
    "uncertain": (Answer, Retry, Deny),
}


def check_decision(item: Pending, decision: Decision) -> None:
    if not isinstance(decision, DECISIONS[item.kind]):
        allowed = " or ".join(kind.__name__ for kind in DECISIONS[item.kind])
        raise UsageError(
            f"{item.id} is of kind {item.kind!r}, which {type(decision).__name__} cannot decide. "
            f"Use {allowed}."
        )
    if isinstance(decision, Approve) and decision.arguments is not None and not item.call_id:
        what = "a paused reply" if item.phase is None else "a milestone"
        raise UsageError(f"{item.id} is {what}, which cannot be edited. Approve it as it is, or deny it.")
