"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.features.capabilities.records import HooksForked
from stepwell.kernel.format.mail import BaseInput, UnknownOutcome
from stepwell.kernel.format.messages import Message, Part
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import Json
from stepwell.kernel.format.versions import Versions


class Fork(BaseInput, frozen=True, tag="fork"):
    """What a new thread takes from another."""

    source: str
    agent: str | None
    messages: tuple[Message, ...]
    message_ids: tuple[str, ...]
    working_set: dict[str, Json]
    doubts: tuple[UnknownOutcome, ...]
    spools: dict[str, int] = {}
    summary: str = ""
    head: tuple[Part, ...] = ()
    """What stands in the source's window for the turns up to `first_turn`, if it has been compacted."""
    first_turn: int = 0
    head_parts: int = 0
    shadowed: dict[str, Json] = {}
    hooks: HooksForked | None = None
    capability_state: dict[str, dict[str, Json]] = {}
    dropped_effects: tuple[str, ...] = ()
    files: Versions = Versions()
    untrusted: tuple[str, ...] = ()
    above: Lineage | None = None
    is_restored: bool = False
