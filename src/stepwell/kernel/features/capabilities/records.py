"""The records that this feature writes."""

from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.records import AnswerVerdict
from stepwell.kernel.format.values import Json


class HooksRan(AnswerVerdict, frozen=True, tag="hooks_ran"):
    """The capabilities that have this hook have had their say. What they decided is in the same commit."""

    hook: Hook
    call_id: str = ""
    digest: str = ""
    """For `before_tool`, the digest of the arguments that the hooks were shown."""
    texts: dict[int, Text] = {}
    """For `on_input`: what takes the place of parts of the latest turn, by their index."""
    input: Json = None
    """For `on_input` in a run with no model: what takes the place of its input."""
    is_rejected: bool = False
    """One of them did not pass the answer, or the input of a run with no model."""
    text_seqs: tuple[int, ...] = ()


CapabilityRecord = HooksRan
