"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.memory import Memory, Page, Stage, Tier
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ModelRequest
from stepwell.kernel.format.values import Tagged


class CompactMemory(Tagged, frozen=True, tag="compact_memory"):
    """Have `span` summarised. `request` asks for just that: answer it as a `RequestModel`, with no stream."""

    id: str
    model: str
    request: ModelRequest
    input_estimate: int
    span: tuple[Message, ...]
    previous_summary: str


class ArchivePageOut(Tagged, frozen=True, tag="archive_page_out"):
    """Index these pages of old turns for search, in the same commit as the records."""

    turn: int
    action: Stage
    summary: str
    archived: tuple[Page, ...]
    tier: Tier


class DemoteMemory(Tagged, frozen=True, tag="demote_memory"):
    """Write these copies of old messages to long-term memory, in the same commit as the records."""

    messages: tuple[Memory, ...]
