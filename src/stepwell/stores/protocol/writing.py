"""What a write to a store asks for, what it returns, and how it is refused."""

from typing import Literal, NamedTuple

from msgspec import Struct

from stepwell.kernel.features.spending.tally import Spent
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory, Page
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.values import Value
from stepwell.kernel.records import PendingClosed
from stepwell.stores.protocol.owners import Caps
from stepwell.stores.protocol.reading import Unindexed
from stepwell.stores.protocol.rows import Chunk, Content, Entry, Mail, RunInfo, Said, Snapshot, Vector
from stepwell.stores.protocol.schedules import Rescheduling

LOOSE_CHUNK_SECONDS = 86_400
"""How long a chunk is kept if no record or mail refers to it."""


class Fenced(Exception):
    """The thread has been claimed again since this holder claimed it. Nothing in the batch was written."""


class Conflict(Exception):
    """A row is not as the batch expected, so nothing was written. Read again, and decide again."""


class Claim(NamedTuple):
    """What a holder learns when it takes a thread."""

    nonce: str
    incarnation: int
    """This changes when the thread is deleted and imported again, whereas its nonce stays the same."""
    epoch: int
    head: int
    crashed: bool
    """Whether the thread was taken from a holder that has died."""
    mail: list[Mail]
    owner: str | None = None
    counted: int = 0
    """The seq up to which the thread's usage has been counted."""
    salt: str = ""
    """As in `Dump`."""
    is_capped: bool = False
    """Its owner has as many threads at work as they may. The holder may read its mail, and no more."""


class NewThread(NamedTuple):
    id: str
    nonce: str
    owner: str | None = None
    agent: str | None = None
    parent: str | None = None
    root: str | None = None


class Append(Struct):
    """The part of a batch that only the thread's holder may write."""

    thread: str
    holder: str
    epoch: int
    entries: list[Entry] = []
    taken: list[int] = []
    """The ids of the mail to delete, because it has been read."""
    opened: list[Pending] = []
    runs: list[RunInfo] = []
    """These runs are inserted unless they exist already."""
    run_changes: list[tuple[str, dict[str, object]]] = []
    details: StatusDetails | None = None
    snapshot: Snapshot | None = None
    spent: list[Spent] = []
    counted: int = 0
    """If set, all the usage up to this seq is in `spent` or was counted before."""
    release: Literal["no", "unless_mail", "always"] = "no"
    said: list[Said] = []
    stale_seq: int = 0
    """If set, the record with this seq has changed what was said, so the thread must be indexed anew."""


class Reindexed(NamedTuple):
    thread: Unindexed
    said: list[Said]
    """All that was said in it, up to that `head`."""


class Deposit(NamedTuple):
    """Contents to store and keep. Each comes after those that it links to, unless they are stored already."""

    holder: str
    """The nonce of the thread that keeps them. An import makes one up, and its hold lapses after a day."""
    contents: list[Content]
    is_import: bool = False


class Batch(Struct):
    """A set of changes that is written whole or not at all, in the order of the fields below.

    One batch may change several threads.
    """

    sync: bool = True
    """Whether the batch must survive a power cut. Every batch survives the death of its process."""
    not_before: float = 0.0
    """No worker need be woken before this time for the mailed threads, as the sender will run them."""
    rescheduled: Rescheduling | None = None
    """It raises `Rescheduled` if the schedule is not as it was."""
    capped: Caps | None = None
    """The owner of `new_runs`, with the caps that hold where none is stored. It may raise `OverCap`."""
    new_threads: list[NewThread] = []
    """A thread that exists already is left alone. If it has another owner, that is a `Conflict`."""
    new_runs: list[RunInfo] = []
    """A run that exists already is a `Conflict`."""
    append: Append | None = None
    voted: list[Pending] = []
    """Items with one more vote. It is a `Conflict` unless the stored item is open and has just the others."""
    closed: list[PendingClosed] = []
    """Closing an item that is closed already is a `Conflict`, and so is deciding one that has expired."""
    granted: list[Grant] = []
    """One that is stored already is left alone."""
    revoked: list[str] = []
    sent: list[tuple[str, bytes]] = []
    """The mail to send, each item with the id of its thread.

    Mail for a thread that is gone is dropped if the batch has an `append`, and is a `Conflict` otherwise.
    """
    nonces: dict[str, str] = {}
    """The nonces that the mailed threads must have, by id. A thread with another nonce counts as gone."""
    chunks: list[Chunk] = []
    """Chunks are deleted after a day unless their ref is `kept`.

    A chunk for a thread that is gone is a `Conflict`.
    """
    kept: list[tuple[str, str]] = []
    """The stored texts that a record or mail now refers to, each as a thread's id and a ref."""
    dropped_pages: list[tuple[str, int, int]] = []
    """The pages to delete, each as a thread's id and the turn and the part from which on they go."""
    pages: list[tuple[str, Page]] = []
    """Pages, each with the id of its thread.

    A page that is stored already is left alone, because the first copy is the fullest.
    """
    remembered: list[Memory] = []
    """A demoted memory whose thread is gone is a `Conflict`, as is a page whose thread is gone."""
    memory_owners: dict[tuple[str, str], str] = {}
    """Whose threads wrote those memories, by scope and name. With an `append`, it is that thread's owner."""
    forgotten: list[tuple[str, str | None]] = []
    """The memories to delete, each as a scope and a name. A name of None deletes the whole scope."""
    vectors: list[Vector] = []
    """A vector is dropped if its page or memory is gone, or already has a vector from that model."""
    deposit: Deposit | None = None
    """A holder that is gone is a `Conflict`, and so is a link to a content that is not stored."""
    released: str = ""
    """An import's holder. The contents that nothing else keeps are deleted."""


class Condition(Value, frozen=True, kw_only=True):
    """What every thread of a tree must meet for the tree to be deleted."""

    owner: str | None = None
    updated_at: float | None = None
    """When the top thread must have last changed."""
    idle_before: float | None = None
    """The thread must not have changed since this time, and must have nothing left to do and no schedule."""
    may_wait: bool = False
    """If set, a wait for a person, a signal or a child counts as idle. A wait for a time never does."""
