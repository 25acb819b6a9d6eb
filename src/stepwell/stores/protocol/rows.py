"""The things that a store keeps: records, mail, rows about threads and runs, and texts."""

from typing import Literal, NamedTuple

from msgspec import Struct

from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory, Page
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.status import StatusDetails, ThreadStatus
from stepwell.kernel.format.values import Value
from stepwell.kernel.records import PendingClosed

RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled", "joined"]


class Entry(NamedTuple):
    """A journal record as it is stored.

    `seq` counts from 1. `epoch` is the epoch of the claim under which the record was written.
    """

    seq: int
    epoch: int
    version: int
    checksum: int
    body: bytes


class Mail(NamedTuple):
    id: int
    body: bytes


class Snapshot(NamedTuple):
    release: str
    body: bytes


class ThreadInfo(Value, frozen=True, kw_only=True):
    """A thread, as `runtime.threads` lists it."""

    id: str
    status: ThreadStatus = "idle"
    agent: str | None = None
    owner: str | None = None
    created_at: float = 0.0
    updated_at: float = 0.0
    parent: str | None = None
    root: str | None = None
    """`parent` and `root` are set only for a child, which is the thread of a sub-agent or of a node."""
    excerpt: str = ""
    """In the result of a search, a few words of the message that matched. It is never stored."""


class RunInfo(Value, frozen=True, kw_only=True):
    """A run, as `runtime.runs` lists it."""

    id: str
    thread: str
    status: RunStatus = "queued"
    reason: Reason | None = None
    agent: str | None = None
    created_at: float = 0.0
    parent_run_id: str | None = None
    parent_thread_id: str | None = None
    dispatch_id: str | None = None
    session_id: str | None = None
    transport_request_id: str | None = None
    joined: str | None = None
    """If this request steered a run that was under way, the id of that run."""
    accepted_seq: int = 0
    ended_seq: int = 0
    fingerprint: str | None = None
    """A digest of the request's content, which tells a repeat from another request with the same id."""


class PendingRow(Value, frozen=True):
    item: Pending
    closed: PendingClosed | None = None


class Chunk(NamedTuple):
    """A piece of a text that is too large for a record. Writing the same key again replaces it."""

    thread: str
    ref: str
    number: int
    text: str
    ends_text: bool = False
    """If set, writing this chunk deletes the ref's later chunks, which a longer text may have left."""


class Content(NamedTuple):
    """A piece of a workspace's file, or a version of its tree. It is named by its hash, and never changes."""

    name: bytes
    body: bytes
    links: tuple[bytes, ...] = ()
    """The names of the contents that it needs. They are kept for as long as it is."""


class Said(NamedTuple):
    """One message, as the index of what was said has it."""

    seq: int
    number: int
    """Its place among the messages of the record with that `seq`."""
    hashes: bytes
    """Those of its search terms."""


class Space(NamedTuple):
    """What one search covers: the pages of a thread, or the memories of a scope."""

    kind: Literal["thread", "scope"]
    name: str


class Vector(NamedTuple):
    key: int
    """The key of a page or a memory. No key is used twice: a memory that is replaced gets a new one."""
    model: str
    body: bytes


class Dump(Struct):
    """Everything that is stored for one thread, except its snapshot.

    An export's checksum covers the class and field names of this and of the structs in it, so renaming one
    would make older exports fail their check.
    """

    info: ThreadInfo
    nonce: str
    epoch: int
    standing: StatusDetails
    entries: list[Entry]
    mail: list[bytes] = []
    runs: list[RunInfo] = []
    pending: list[PendingRow] = []
    chunks: list[Chunk] = []
    """Only the chunks whose ref is kept."""
    pages: list[Page] = []
    demoted: list[Memory] = []
    holds: list[str] = []
    """The names, in hex, of the contents that it keeps. What those link to is kept with them."""
    grants: list[Grant] = []
    """Those that hold in the tree that it is the top of."""
    salt: str = ""
    """Set if it came from a backup. Its kernel learns of that at its next claim."""
