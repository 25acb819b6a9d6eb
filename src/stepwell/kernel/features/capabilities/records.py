"""The records that this feature writes."""

from stepwell.kernel.features.capabilities.actions import HookedCall
from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.mail import Halt
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.records import AnswerVerdict, BaseRecord
from stepwell.kernel.format.values import Json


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


class HookHalted(BaseRecord, frozen=True, tag="hook_halted"):
    halt: Halt


class HooksForked(BaseRecord, frozen=True, tag="hooks_forked"):
    """What the hooks had seen of the thread that this one is a fork of."""

    checked_until: tuple[int, int]
    unseen_calls: tuple[HookedCall, ...] = ()


CapabilityRecord = HooksRan | HookHalted | HooksForked
