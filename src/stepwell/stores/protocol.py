"""What the runtime needs from a store. `tests/stores/test_conformance.py` holds every store to it."""

import base64
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from stepwell.kernel.format.memory import Memory, Page
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.status import StatusDetails, ThreadStatus
from stepwell.kernel.format.values import Value
from stepwell.kernel.records import PendingClosed

T = TypeVar("T")
Table = Literal["threads", "runs", "pending"]
RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled", "joined"]
Hold = Literal["free", "held", "orphaned"]
"""Whether a thread has no holder, a live holder, or a holder that has died."""
LOOSE_CHUNK_SECONDS = 86_400
"""How long a chunk is kept if no record or mail refers to it."""
MAX_HINT_BYTES = 7900


class Fenced(Exception):
    """The thread has been claimed again since this holder claimed it. Nothing in the batch was written."""


class Conflict(Exception):
    """A row is not as the batch expected, so nothing was written. Read again, and decide again."""


class Clock:
    """The one source of time and randomness, so that a test can set both."""

    _last_stamp = 0

    def now(self) -> float:
        return time.time_ns() // 1_000_000 / 1000

    def stamp(self) -> int:
        """Return the time in microseconds. Each result is greater than the one before it."""
        self._last_stamp = max(self._last_stamp + 1, int(self.now() * 1_000_000))
        return self._last_stamp

    def token(self) -> str:
        """Return 80 random bits as 16 characters that are safe in a URL, a file name and a shell."""
        return base64.b32hexencode(secrets.token_bytes(10)).decode().lower()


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
    id: str
    status: ThreadStatus = "idle"
    agent: str | None = None
    owner: str | None = None
    created_at: float = 0.0
    updated_at: float = 0.0
    parent: str | None = None
    root: str | None = None
    """`parent` and `root` are set only for a child, which is the thread of a sub-agent or of a node."""


class RunInfo(Value, frozen=True, kw_only=True):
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


class Branch(Value, frozen=True):
    """Another thread in the tree of the thread that is being viewed."""

    id: str
    standing: StatusDetails
    hold: Hold
    head: int
    mail: int


class ThreadView(Value, frozen=True):
    """A thread's status, read at one moment so that all the parts agree."""

    info: ThreadInfo
    nonce: str
    standing: StatusDetails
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


class Held(NamedTuple):
    epoch: int
    has_mail: bool


class NewThread(NamedTuple):
    id: str
    nonce: str
    owner: str | None = None
    agent: str | None = None
    parent: str | None = None
    root: str | None = None


class Chunk(NamedTuple):
    """A piece of a text that is too large for a record. Writing the same key again replaces it."""

    thread: str
    ref: str
    number: int
    text: str
    ends_text: bool = False
    """If set, writing this chunk deletes the ref's later chunks, which a longer text may have left."""


class Space(NamedTuple):
    """What one search covers: the pages of a thread, or the memories of a scope."""

    kind: Literal["thread", "scope"]
    name: str


class Vector(NamedTuple):
    key: int
    """The key of a page or a memory. No key is used twice: a memory that is replaced gets a new one."""
    model: str
    body: bytes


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
    standing: StatusDetails | None = None
    snapshot: Snapshot | None = None
    release: Literal["no", "unless_mail", "always"] = "no"


class Batch(Struct):
    """A set of changes that is written whole or not at all, in the order of the fields below.

    One batch may change several threads.
    """

    sync: bool = True
    """Whether the batch must survive a power cut. Every batch survives the death of its process."""
    not_before: float = 0.0
    """No worker need be woken before this time for the mailed threads, as the sender will run them."""
    new_threads: list[NewThread] = []
    """A thread that exists already is left alone. If it has another owner, that is a `Conflict`."""
    new_runs: list[RunInfo] = []
    """A run that exists already is a `Conflict`."""
    append: Append | None = None
    closed: list[PendingClosed] = []
    """Closing an item that is closed already is a `Conflict`, and so is deciding one that has expired."""
    sent: list[tuple[str, bytes]] = []
    """Mail, each item with the id of its thread.

    Mail for a thread that is gone is a `Conflict`, unless the batch has an `append`. Then the mail is
    dropped.
    """
    nonces: dict[str, str] = {}
    """The nonces that the mailed threads must have, by id. A thread with another nonce counts as gone."""
    chunks: list[Chunk] = []
    """Chunks are deleted after a day unless their ref is `kept`.

    A chunk for a thread that is gone is a `Conflict`.
    """
    kept: list[tuple[str, str]] = []
    """The stored texts that a record or mail now refers to, each as a thread's id and a ref."""
    pages: list[tuple[str, Page]] = []
    """Pages, each with the id of its thread.

    A page that is stored already is left alone, because the first copy is the fullest.
    """
    remembered: list[Memory] = []
    """A demoted memory whose thread is gone is a `Conflict`, as is a page whose thread is gone."""
    forgotten: list[tuple[str, str | None]] = []
    """The memories to delete, each as a scope and a name. A name of None deletes the whole scope."""
    vectors: list[Vector] = []
    """A vector is dropped if its page or memory is gone, or already has a vector from that model."""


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


class Rows(list[T]):
    """One page of a listing. A key marks a row's position in its table, even after the row is gone."""

    keys: list[int]
    cut_at: int | None = None
    """If the limit was reached, the key to pass as `after` for the next page.

    A damaged row is left out of the page, but counts towards the limit.
    """


class ThreadFilter(Value, frozen=True, kw_only=True):
    status: ThreadStatus | None = None
    agent: str | None = None
    owner: str | None = None
    updated_before: float | None = None
    parent: str | None = None
    is_root: bool | None = None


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


class Condition(Value, frozen=True, kw_only=True):
    """What every thread of a tree must meet for the tree to be deleted."""

    owner: str | None = None
    idle_before: float | None = None
    """The thread must not have changed since this time, and must have nothing left to do."""
    may_wait: bool = False
    """If set, a wait for a person, a signal or a child counts as idle. A wait for a time never does."""


class Moment(Protocol):
    """A read-only view of a store as it was at one moment. Each method works like that of `Store`."""

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]: ...
    async def dump(self, thread: str) -> Dump | None: ...
    async def scopes(self, after: str | None, limit: int) -> list[str]: ...
    async def memories(
        self, scope: str, pinned: bool | None, after: str | None, limit: int
    ) -> list[Memory]: ...


class Hints(Protocol):
    """Notifications between the processes that share a store.

    A hint may be lost, so it is only ever used to cut a wait short.
    """

    is_live: bool
    """Whether hints are arriving at present."""

    def listen(self, on_hints: Callable[[list[bytes]], None]) -> str:
        """Add a listener, and return its name.

        `on_hints` may be called on any thread. It is called with an empty list when a wake may be due.
        """

    def stop_listening(self, name: str) -> None: ...

    async def send(self, sender: str, hints: Iterable[bytes]) -> None:
        """Send the hints, in order, to every listener but the sender.

        Each hint is one line of UTF-8, of at most MAX_HINT_BYTES.
        """


class Store(Protocol):
    """Any method may raise `StoreError`. One store serves many runtimes, on any event loop."""

    clock: Clock
    hints: Hints | None
    """If this is None, the runtime polls the store to learn what other processes have done."""

    async def open(self) -> None:
        """Open the store. Opens are counted: it closes when each `open` has had its `close`.

        Opening creates and changes nothing. A store that does not exist reads as an empty one until something
        starts work in it: a new thread, a memory, `load` or `due`. Until then, any other write raises
        `NotFound`.
        """

    async def close(self) -> None: ...

    def closing(self, grace_seconds: float) -> AbstractContextManager[None]:
        """A runtime holds this context while it closes.

        Once the grace period is over, no read or write waits long for a lock that someone else holds.
        """

    async def require(self) -> None:
        """Raise `NotFound` if the store does not exist."""

    async def prepare(self) -> None:
        """Create or upgrade the store now, instead of at its first write."""

    async def check(self) -> list[str]:
        """List what is wrong with the store as a whole, such as a damaged page of its file. It only reads."""

    async def join(self) -> str:
        """Return the id of a new holder, which counts as alive until `leave` or the end of this process."""

    async def leave(self, holder: str) -> None: ...

    async def claim(self, thread: str, holder: str) -> Claim | None:
        """Take the thread and raise its epoch. Return None if another live holder has it, or it is gone."""

    async def commit(self, batch: Batch) -> bool:
        """Write the batch, and return whether the thread of `batch.append` was released."""

    async def read(self, thread: str, after: int, limit: int) -> list[Entry]: ...

    async def seek(self, thread: str, epoch: int, seq: int) -> int:
        """Find the last record that is at or before `seq` and was written in `epoch` or earlier.

        Return its `seq`, or 0 if there is none.
        """

    async def snapshot(self, thread: str) -> Snapshot | None: ...

    async def mail(self, thread: str) -> list[Mail]: ...

    async def mailed(self, holder: str) -> list[str]:
        """List the holder's threads that have mail."""

    async def held(self, holder: str) -> dict[str, Held]:
        """Return the threads that the holder still has, by id. Any other was released or taken over."""

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        """List the threads that need a worker.

        These are orphaned threads, free threads with mail, and free threads whose wake is due and needs one
        of these agents. The holder should claim them. A thread that nobody claims is listed again, though
        maybe not at once.
        """

    async def view(self, thread: str, run_id: str | None = None) -> ThreadView | None:
        """Read a thread together with the given run, or by default with its current or last run."""

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
        """List threads, newest first. In this listing and the next two, `after` is a row's key."""

    async def runs(self, where: RunFilter, after: int | None, limit: int) -> Rows[RunInfo]:
        """List runs, newest first."""

    async def pending(
        self, root: str | None, owner: str | None, after: int | None, limit: int
    ) -> Rows[Pending]:
        """List the open items that have not expired, oldest first.

        `root` selects the items of a whole tree. If it names a child, only that child's own items are listed.
        """

    async def key(self, table: Table, row_id: str) -> int | None: ...

    async def pending_row(self, item_id: str) -> PendingRow | None: ...

    async def chunk(self, thread: str, ref: str, number: int) -> str | None: ...

    async def pages(self, thread: str, turn: int, skip: int, limit: int) -> list[Page]:
        """List a thread's pages in order from the start of `turn`, leaving out the first `skip`."""

    async def search_pages(self, thread: str, query: str, limit: int) -> list[Page]:
        """Return the best matches first. The query is any text that a person might type."""

    async def memory(self, scope: str, name: str) -> Memory | None:
        """Look up a memory. Neither this method nor those below return a memory that has expired."""

    async def memories(self, scope: str, pinned: bool | None, after: str | None, limit: int) -> list[Memory]:
        """List a scope's memories in order of name."""

    async def scopes(self, after: str | None, limit: int) -> list[str]:
        """List the scopes that have memories, in order of name."""

    async def search_memories(self, scope: str, query: str, limit: int) -> list[Memory]:
        """Return the best matches first."""

    async def unembedded(self, space: Space, model: str, after: int, limit: int) -> list[tuple[int, str]]:
        """List the key and text of each row above the key `after` that has no vector from this model.

        A newer row always has a greater key.
        """

    async def vectors(self, space: Space, model: str, after: int, limit: int) -> Vectors:
        """Read vectors in the order they were written. `after` is 0, or the cursor of an earlier read."""

    async def pages_by_key(self, thread: str, keys: Collection[int]) -> dict[int, Page]:
        """Fetch pages in the order of `keys`, leaving out any that is gone or belongs to another thread."""

    async def memories_by_key(self, scope: str, keys: Collection[int]) -> dict[int, Memory]:
        """Fetch memories in the order of `keys`, leaving out any that is gone or is in another scope."""

    async def dump(self, thread: str) -> Dump | None: ...

    def moment(self) -> AbstractAsyncContextManager[Moment]:
        """Open one consistent view, for reading many threads. It blocks no other reader or writer."""

    async def load(self, *dumps: Dump) -> None:
        """Add these threads, all or none, in a synced write.

        Raise `Conflict` if a thread's id, its nonce or the id of one of its runs is taken.
        """

    async def retire(self) -> None:
        """Make the store read-only for good, in a synced write.

        From then on, claiming a thread, sending mail or adding anything raises `StoreMoved`. Raise `Conflict`
        if a live holder has any thread.
        """

    async def delete(self, thread: str, only_if: Condition | None = None) -> list[str]:
        """Delete a thread and all threads below it, in a synced write, and return their ids.

        Nothing is deleted if the thread is gone, or has another owner than `only_if` names. Raise `Conflict`
        if a live holder has any of the threads, if the thread is a child whose parent is in this store, or if
        any of them is not as idle as `only_if` asks.
        """

    async def erase_memories(self, scope: str, written_in: Mapping[str, float]) -> None:
        """Delete the whole scope, and the memories that a model wrote in some threads, in a synced write.

        `written_in` maps each of those threads to a time. What was written there since that time is deleted
        from every scope.
        """
