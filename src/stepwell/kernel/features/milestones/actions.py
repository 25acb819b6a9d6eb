"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.config import Verifier
from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.model import ModelRequest
from stepwell.kernel.format.values import Json, Tagged


class EvaluateMilestone(Tagged, frozen=True, tag="evaluate_milestone"):
    """Run the verifier, and answer with `Verified`. It may be asked again after a crash.

    With no verifier, a model judges: answer `request` as a `RequestModel`, with no stream.
    """

    id: str
    phase_id: str
    criteria: str
    verifier: Verifier | None
    required_evidence: tuple[str, ...]
    answer: Json
    model: str = ""
    request: ModelRequest | None = None
    input_estimate: int = 0


class Verified(BaseInput, frozen=True, tag="verified"):
    """Answers `EvaluateMilestone` with the verifier's verdict."""

    action_id: str
    passed: bool
    reason: str = ""
    untrusted: tuple[str, ...] = ()
    """The sources of any untrusted content that the reason quotes."""
