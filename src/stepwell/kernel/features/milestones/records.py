"""The records that this feature writes."""

from stepwell.kernel.format.config import Verifier
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.records import AnswerVerdict, BaseRecord


class PhaseBegun(BaseRecord, frozen=True, tag="phase_begun"):
    """The run began work on a milestone."""

    phase: str
    text: str
    """What the model is told."""


class VerdictUnclear(BaseRecord, frozen=True, tag="verdict_unclear"):
    """A judge's reply could not be read as a verdict, so it is asked again."""

    text: str = ""
    usage: Usage = Usage()
    judge: str = ""


class MilestoneJudged(AnswerVerdict, frozen=True, tag="milestone_judged"):
    """A milestone passed or failed its check."""

    phase: str
    passed: bool
    reason: str = ""
    verifier: Verifier | None = None
    """None if evidence was missing, so that none was asked."""
    usage: Usage = Usage()
    text_seqs: tuple[int, ...] = ()
    """If it passed: the records that hold the answer's text, which may now be shown."""


MilestoneRecord = PhaseBegun | VerdictUnclear | MilestoneJudged
