"""The input that this feature takes."""

from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.run_result import Reason


class CallRefused(BaseInput, frozen=True, tag="call_refused"):
    """The model was not asked, because its owner's budget does not allow the call."""

    action_id: str
    reason: Reason
    error: str
