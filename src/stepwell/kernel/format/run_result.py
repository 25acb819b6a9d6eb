"""How a run ended, or why it has not."""

from enum import StrEnum
from typing import Any, Generic, Literal, cast

from msgspec.structs import asdict
from typing_extensions import TypeVar

from stepwell.kernel.errors import RunNotCompleted
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.messages import Citation
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.values import Json, Tagged, Value

Status = Literal["completed", "waiting", "failed", "cancelled"]
FINAL_TOOL = "final_answer"
INPUT_CHECK = "the input"
"""Stands for a tool in the check of a run's input. No tool can have this name."""
OutputT = TypeVar("OutputT", default=Any)


class Reason(StrEnum):
    """Why a run ended. `docs/start/concepts.md` explains the results."""

    ANSWER = "answer"
    REFUSAL = "refusal"
    """The model or its provider refused to answer."""
    STEP_LIMIT = "step_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"
    REPEAT_LIMIT = "repeat_limit"
    OUTPUT_LIMIT = "output_limit"
    """The answer was still cut off after 3 continuations."""
    COST_LIMIT = "cost_limit"
    BUDGET_LIMIT = "budget_limit"
    """The owner's budget is used up."""
    CONTEXT_LIMIT = "context_limit"
    NODE_LIMIT = "node_limit"
    NODE_FAILED = "node_failed"
    MILESTONE_FAILED = "milestone_failed"
    INVALID_INPUT = "invalid_input"
    INVALID_OUTPUT = "invalid_output"
    STREAM_RULE = "stream_rule"
    STOPPED = "stopped"
    """A capability, such as a guard, stopped the run."""
    MODEL_ERROR = "model_error"
    AGENT_ERROR = "agent_error"
    """One of the agent's own functions failed, such as a dynamic `instructions`."""
    CRASH_LOOP = "crash_loop"
    REJECTED = "rejected"
    """The request never started."""
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    """Another request interrupted the run."""

    @property
    def status(self) -> Status:
        """The status of a run that ended for this reason."""
        if self is Reason.ANSWER:
            return "completed"
        return "cancelled" if self in (Reason.CANCELLED, Reason.INTERRUPTED) else "failed"


class Output(Value, frozen=True):
    """A typed answer, as it is stored."""

    value: Json
    """Validated, with defaults filled in."""
    written: dict[str, Json] | None = None
    """What the model wrote, if validation changed it."""


class UnknownCall(Value, frozen=True):
    """A call that was closed with nobody knowing whether it acted."""

    thread: str
    call_id: str
    tool: str


class RunResult(Tagged, Generic[OutputT], frozen=True, kw_only=True, tag="run_result"):
    """How a run ended, or what it is waiting for."""

    status: Status
    thread: str
    run_id: str
    reason: Reason | None = None
    """None while the run waits."""
    text: str = ""
    """The model's last words: the answer, or what it had said when the run stopped."""
    pending: tuple[Pending, ...] = ()
    awaited: tuple[tuple[str, str], ...] = ()
    """The outside events that the tree waits for, each as the thread to signal and the name."""
    usage: Usage = Usage()
    earlier_usage: Usage = Usage()
    """The part of `usage` that belongs to the runs that it continues."""
    error: str | None = None
    resume_at: float | None = None
    """When a waiting run goes on by itself, as a timer ends or an item expires, in seconds since 1970."""
    unknown_calls: tuple[UnknownCall, ...] = ()
    """The calls of the thread and its children whose outcome was unknown when the run ended, even if it
    completed."""
    citations: tuple[Citation, ...] = ()
    """The sources that the provider gave for the run's replies, in order and without repeats."""
    answer: Output | None = None
    typed: Any = None
    """`answer` as its `output_type`, where the agent is at hand. Read it as `output`."""

    def __repr__(self) -> str:
        fields = {**asdict(self), "answer": None, "typed": None}
        fields["earlier_usage"] = None if self.earlier_usage == Usage() else self.earlier_usage
        fields["output"] = None if self.answer is None or self.status != "completed" else self.output
        return f"RunResult({', '.join(f'{k}={v!r}' for k, v in fields.items() if v not in (None, '', ()))})"

    def to_dict(self) -> dict[str, Json]:
        """As JSON, in the form of the HTTP API. `output` is None unless the run completed."""
        output = plain(self._stored_output()) if self.status == "completed" else None
        return {**plain(self), "output": output}

    def _stored_output(self) -> Json:
        return self.text if self.answer is None else self.answer.value

    @property
    def output(self) -> OutputT:
        """The answer, as text or as the `output_type`. Raises `RunNotCompleted` unless the run completed."""
        if self.status == "completed":
            return cast("OutputT", self._stored_output() if self.typed is None else self.typed)
        if self.status != "waiting":
            raise RunNotCompleted(f"Run {self.run_id} has no output: it is {self.status}. {self.error}")
        if self.pending:
            items = ", ".join(f"{item.id} ({item.kind} of {item.subject})" for item in self.pending)
            why = f"on {items}. Decide `result.pending` and run the thread again"
        elif self.awaited:
            why = "for `runtime.signal({!r}, {!r})`".format(*self.awaited[0])
        else:
            why = f"for a timer. {self.error or 'Run a worker, or run the thread again later'}"
        raise RunNotCompleted(f"Run {self.run_id} has no output yet: it is waiting {why}.")
