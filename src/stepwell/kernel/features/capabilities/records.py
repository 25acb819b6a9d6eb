"""The records that this feature writes."""

from stepwell.kernel.features.capabilities.actions import HookedCall
from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.mail import Halt, Screening
from stepwell.kernel.format.messages import Text, ToolResult
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.records import AnswerVerdict, BaseRecord
from stepwell.kernel.format.values import Json, Value


class Paused(Value, frozen=True):
    """The hooks were broken off, for a person's decision or for a new check of the arguments."""

    passed: tuple[str, ...]
    digest: str = ""
    """That of what they passed. If it is empty, that is whatever the rewritten arguments validate to."""


class HooksRan(AnswerVerdict, frozen=True, tag="hooks_ran"):
    """The capabilities that have this hook have had their say. What they decided is in the same commit."""

    hook: Hook
    call_id: str = ""
    digest: str = ""
    """For `before_tool`, the digest of the arguments that the hooks were shown."""
    texts: tuple[tuple[int, int, Text], ...] = ()
    """For `on_input`: each replaced part as its turn's number, its index, and what takes its place."""
    replaced: tuple[str, ...] = ()
    """For `on_input`: the refs of the long messages among those parts."""
    input: Json = None
    """For `on_input` in a run with no model: what takes the place of its input."""
    is_rejected: bool = False
    """One of them did not pass the answer, or the input of a run with no model.

    For `before_model` it means that a message came meanwhile, so the hooks are asked again.
    """
    text_seqs: tuple[int, ...] = ()
    by_model: dict[str, Usage] = {}
    paused: Paused | None = None
    """It is set if the later capabilities have yet to have their say."""
    result: ToolResult | None = None
    """For `on_result`: what takes the place of the call's result."""
    passed: tuple[str, ...] = ()
    """For `before_tool`: the capabilities that have seen the call."""


class CallRewritten(BaseRecord, frozen=True, tag="call_rewritten"):
    """A hook gave other arguments. They are checked, and asked about, as if the model had written them."""

    call_id: str
    arguments: dict[str, Json]


class AnswerRewritten(BaseRecord, frozen=True, tag="answer_rewritten"):
    """A hook gave other words for the answer of this attempt. They take its place in the conversation."""

    attempt: int
    text: str


class ResultScreened(BaseRecord, frozen=True, tag="result_screened"):
    """`on_result` spent something on a function's result, or wants a person to see it."""

    action_id: str
    screening: Screening


class HookHalted(BaseRecord, frozen=True, tag="hook_halted"):
    """A hook stopped the run, or failed."""

    halt: Halt
    by_model: dict[str, Usage] = {}


class HooksForked(BaseRecord, frozen=True, tag="hooks_forked"):
    """What the hooks had seen of the thread that this one is a fork of."""

    checked_until: tuple[int, int]
    unseen_calls: tuple[HookedCall, ...] = ()


CapabilityRecord = HooksRan | HookHalted | HooksForked | CallRewritten | AnswerRewritten | ResultScreened
