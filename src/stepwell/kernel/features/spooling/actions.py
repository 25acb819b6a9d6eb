"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.values import Tagged


class SpoolLargeResult(Tagged, frozen=True, tag="spool_large_result"):
    """Store `output` whole under `call_id`, then answer with `Spooled`. The call's result follows."""

    id: str
    call_id: str
    tool: str
    output: str
    original_size: int
    preview_size: int


class Spooled(BaseInput, frozen=True, tag="spooled"):
    """Answers `SpoolLargeResult` once the text is stored."""

    action_id: str
