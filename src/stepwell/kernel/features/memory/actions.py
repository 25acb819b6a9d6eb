"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.memory import Memory
from stepwell.kernel.format.values import Tagged


class PersistMemory(Tagged, frozen=True, tag="persist_memory"):
    """Write or remove a memory, in the same commit as the records."""

    memory: Memory
    forget: bool = False


class QueryMemory(Tagged, frozen=True, tag="query_memory"):
    """Search long-term memory, and answer with `MemoryFound`."""

    id: str
    scope: str
    query: str
    requested_k: int
    with_pinned: bool = False
    by_name: bool = False


class MemoryFound(BaseInput, frozen=True, tag="memory_found"):
    """Answers `QueryMemory` with the memories that were found."""

    action_id: str
    memories: tuple[Memory, ...] = ()
    pinned: tuple[Memory, ...] = ()
    error: str | None = None
