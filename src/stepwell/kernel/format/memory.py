"""What is kept outside the window: a thread's archived pages, and long-term memories."""

from typing import Literal

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import Value

Stage = Literal["trim", "reference", "summarise", "drop"]
"""The stages of pressure, cheapest first."""
Tier = Literal["thread", "scope"]
"""Who can find a page: its own thread, or also the others in its memory scope."""
MemoryOrigin = Literal["user", "model", "host"]
READ_TOOL = "read_stored_text"
SEARCH_TOOL = "search_this_thread"
MEMORY_TOOLS = ("remember", "recall", "forget")
DEMOTED = "conversation"
"""The kind of a memory that is a copy of an old message."""
MAX_MEMORY_CHARACTERS = 4000
MAX_RECALLED = 20
MAX_PINNED = 50


class Page(Value, frozen=True):
    """A piece of a turn that has left the window. The first three fields are its key in its thread."""

    turn: int
    part: int
    piece: int
    label: str
    """Who said it: `user`, `assistant`, `notice`, `call NAME` or `result of NAME`."""
    text: str
    stage: Stage = "summarise"
    tier: Tier = "thread"
    summary: str = ""
    """On the first page of a span: the summary that took the span's place."""


class Memory(Value, frozen=True):
    """One record of long-term memory. Writing the same `scope` and `name` again replaces it."""

    scope: str
    name: str
    content: str
    kind: str = "note"
    origin: MemoryOrigin = "host"
    at: float = 0.0
    pinned: bool = False
    expires_at: float | None = None
    thread: str | None = None
    """The thread that wrote it. Deleting that thread deletes only the copies of its old messages."""
    untrusted: tuple[str, ...] = ()
    """The untrusted sources that its thread had read. A thread that recalls it is marked with them."""


def check_memory(memory: Memory) -> None:
    check_id("A memory's scope", memory.scope)
    check_id("A memory's name", memory.name)
    check_id("A memory's kind", memory.kind)
    if memory.kind == DEMOTED:
        raise UsageError(f"The kind {DEMOTED!r} is kept for copies of old messages. Use another.")
    if (
        not isinstance(memory.content, str)
        or not memory.content.strip()
        or len(memory.content) > MAX_MEMORY_CHARACTERS
    ):
        raise UsageError(
            f"A memory holds 1 to {MAX_MEMORY_CHARACTERS:,} characters of text. Shorten or split it."
        )
