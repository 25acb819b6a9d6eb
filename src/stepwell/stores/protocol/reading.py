"""What a read of a store asks for, and what it returns."""

from typing import Literal, NamedTuple, TypeVar

from stepwell.kernel.format.pending import Pending, PendingKind
from stepwell.kernel.format.status import StatusDetails, ThreadStatus
from stepwell.kernel.format.values import Value
from stepwell.stores.protocol.rows import PendingRow, RunInfo, RunStatus, ThreadInfo

T = TypeVar("T")
Table = Literal["threads", "runs", "pending"]
Hold = Literal["free", "held", "orphaned"]
"""Whether a thread has no holder, a live holder, or a holder that has died."""


class ThreadFilter(Value, frozen=True, kw_only=True):
    status: ThreadStatus | None = None
    agent: str | None = None
    owner: str | None = None
    updated_since: float | None = None
    updated_before: float | None = None
    parent: str | None = None
    is_root: bool | None = None
    terms: tuple[str, ...] = ()
    """One of its messages must have all these search terms."""
    by_activity: bool = False
    """If set, the thread that changed last comes first, and the keys of the rows are places in that order."""


class RunFilter(Value, frozen=True, kw_only=True):
    id: str | None = None
    thread: str | None = None
    status: RunStatus | None = None
    agent: str | None = None
    parent_run_id: str | None = None
    parent_thread_id: str | None = None
    dispatch_id: str | None = None
    session_id: str | None = None
    transport_request_id: str | None = None
    owner: str | None = None
    is_root: bool | None = None


class GrantFilter(Value, frozen=True, kw_only=True):
    id: str | None = None
    root: str | None = None
    owner: str | None = None
    has_root: bool | None = None
    with_expired: bool = False


class Rows(list[T]):
    """One page of a listing. A key marks a row's position in its table, even after the row is gone."""

    keys: list[int]
    cut_at: int | None = None
    """If the limit was reached, the key to pass as `after` for the next page.

    A damaged row is left out of the page, but counts towards the limit.
    """


class Branch(Value, frozen=True):
    """Another thread in the tree of the thread that is being viewed."""

    id: str
    details: StatusDetails
    hold: Hold
    head: int
    mail: int
    parent: str | None
    nonce: str


class ThreadView(Value, frozen=True):
    """A thread's status, read at one moment so that all the parts agree."""

    info: ThreadInfo
    nonce: str
    details: StatusDetails
    hold: Hold
    head: int
    """The `seq` of the journal's last record."""
    mail: int
    """The number of items in its mailbox."""
    queued: int
    """The number of its runs that have not started."""
    pending: tuple[Pending, ...]
    run: RunInfo | None
    branches: tuple[Branch, ...] = ()
    """The unfinished threads below a root. An unfinished child gets those of its whole tree, and the root."""


class ItemPlace(NamedTuple):
    closed_at: float
    """It is 0 for an open item, and for one that was closed in format 1."""
    key: int


class RootedItem(NamedTuple):
    row: PendingRow
    root: ThreadInfo
    """The top thread of its tree, by which the right to read it is judged."""


class Idle(NamedTuple):
    """A top thread that is neither running nor waiting. The first two fields are its place in the listing."""

    updated_at: float
    key: int
    thread: str


class Unindexed(NamedTuple):
    """A top thread that a search cannot find until its journal has been read."""

    key: int
    thread: str
    head: int


class Held(NamedTuple):
    epoch: int
    has_mail: bool


class Waiting(NamedTuple):
    number: int
    oldest_seconds: float


class Backlog(NamedTuple):
    queue: Waiting
    """The threads that a worker could take now: they have mail or a timer that is due, or a dead holder."""
    held: int
    """How many threads have a live holder."""
    pending: dict[PendingKind, Waiting]
    """The open items that have not expired. Every kind is here."""


class Holder(NamedTuple):
    id: str
    host: str | None
    is_alive: bool
    threads: int


class Vectors(NamedTuple):
    """Some of a space's vectors, with what a cache needs in order to tell whether it is stale."""

    incarnation: int
    """This changes when the space has been emptied. It is 0 while the space is empty."""
    removed: int
    """How many rows of this incarnation have been replaced or deleted."""
    cursor: int
    """Pass this as `after` to read the next vectors."""
    rows: list[tuple[int, bytes]]
    """Each vector as its key and its body."""
