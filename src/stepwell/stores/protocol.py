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
LOOSE_CHUNK_SECONDS = 86_400
MAX_HINT_BYTES = 7900


class Fenced(Exception):
    """The thread has been claimed since. Nothing in the batch was written."""


class Conflict(Exception):
    """A row is not as the batch expected. Nothing in it was written: read again, and decide again."""


class Clock:
    """The one source of time and randomness, so that a test can set both."""

    _last_stamp = 0

    def now(self) -> float:
        return time.time_ns() // 1_000_000 / 1000

    def stamp(self) -> int:
        """The time in microseconds, and more than the last one given."""
        self._last_stamp = max(self._last_stamp + 1, int(self.now() * 1_000_000))
        return self._last_stamp

    def token(self) -> str:
        """80 random bits, in 16 characters that are safe in a URL, a file name and a shell."""
        return base64.b32hexencode(secrets.token_bytes(10)).decode().lower()


class Entry(NamedTuple):
    """A record as stored. `seq` counts from 1, and `epoch` is that of the claim that wrote it."""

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
    """These two are set for a child: a sub-agent's thread, or a node's."""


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
    """The run that this request steered."""
    accepted_seq: int = 0
    ended_seq: int = 0
    fingerprint: str | None = None
    """Of the request's content, to tell a repeat of it from another request with the same id."""


class PendingRow(Value, frozen=True):
    item: Pending
    closed: PendingClosed | None = None


class Branch(Value, frozen=True):
    """A thread below another that has not finished."""

    id: str
    standing: StatusDetails
    hold: Hold
    head: int
    mail: int


class ThreadView(Value, frozen=True):
    """One consistent reading of a thread."""

    info: ThreadInfo
    nonce: str
    standing: StatusDetails
    hold: Hold
    head: int
    """The journal's last `seq`."""
    mail: int
    queued: int
    pending: tuple[Pending, ...]
    run: RunInfo | None
    branches: tuple[Branch, ...] = ()
    """For a child, those of its whole tree, and the root."""


class Claim(NamedTuple):
    nonce: str
    incarnation: int
    """Changes when the thread is deleted and imported again, which its nonce does not."""
    epoch: int
    head: int
    crashed: bool
    """It was taken from a holder that is dead."""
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
    """Writing it drops the ref's later chunks, which an earlier and longer text may have left."""


class Space(NamedTuple):
    """What one search covers: a thread's pages, or a scope's memories."""

    kind: Literal["thread", "scope"]
    name: str


class Vector(NamedTuple):
    key: int
    """Of a page or memory. No key is used twice: a memory that is replaced gets a new one."""
    model: str
    body: bytes


class Vectors(NamedTuple):
    """Some of a space's vectors, and what a cache of them needs to know."""

    incarnation: int
    """Changes when the space has been emptied. 0 while it is empty."""
    removed: int
    """How many rows of this incarnation have been replaced or deleted."""
    cursor: int
    """The `after` that reads on from here."""
    rows: list[tuple[int, bytes]]
    """Keys and bodies."""


class Append(Struct):
    """What only the thread's holder may write."""

    thread: str
    holder: str
    epoch: int
    entries: list[Entry] = []
    taken: list[int] = []
    opened: list[Pending] = []
    runs: list[RunInfo] = []
    """Inserted, unless they exist."""
    run_changes: list[tuple[str, dict[str, object]]] = []
    standing: StatusDetails | None = None
    snapshot: Snapshot | None = None
    release: Literal["no", "unless_mail", "always"] = "no"


class Batch(Struct):
    """Written whole or not at all, and in this order. It may span threads."""

    sync: bool = True
    """Whether it must survive a power cut. Every batch survives a kill."""
    not_before: float = 0.0
    """Its sender means to run the threads that it mails, so no worker need be woken for them until then."""
    new_threads: list[NewThread] = []
    """One that exists is left alone, or is a `Conflict` if it has another owner."""
    new_runs: list[RunInfo] = []
    """One that exists is a `Conflict`."""
    append: Append | None = None
    closed: list[PendingClosed] = []
    """One that is closed already is a `Conflict`, and so is a decision on one that has expired."""
    sent: list[tuple[str, bytes]] = []
    """Mail for a thread that is gone is a `Conflict`, or is dropped if the batch has an `append`."""
    nonces: dict[str, str] = {}
    """By id, of threads that get mail. If a new thread has taken the id, the one meant counts as gone."""
    chunks: list[Chunk] = []
    """For a thread that is gone, a `Conflict`. They are swept after a day unless their ref is `kept`."""
    kept: list[tuple[str, str]] = []
    """Threads and refs that a record or mail now refers to."""
    pages: list[tuple[str, Page]] = []
    """By thread. One whose key exists is left alone, since the first copy is the fullest."""
    remembered: list[Memory] = []
    """A demoted copy, like a page, is a `Conflict` if its thread is gone."""
    forgotten: list[tuple[str, str | None]] = []
    """Scopes and names. With no name, the whole scope."""
    vectors: list[Vector] = []
    """One is dropped if its row is gone, or has a vector of that model already."""


class Dump(Struct):
    """Everything of one thread but its snapshot."""

    info: ThreadInfo
    nonce: str
    epoch: int
    standing: StatusDetails
    entries: list[Entry]
    mail: list[bytes] = []
    runs: list[RunInfo] = []
    pending: list[PendingRow] = []
    chunks: list[Chunk] = []
    """Those that are kept."""
    pages: list[Page] = []
    demoted: list[Memory] = []


class Rows(list[T]):
    """Some rows of a listing. A key marks a row's place in its table, even once the row is gone."""

    keys: list[int]
    cut_at: int | None = None
    """If the limit was reached, the key to read on from. A damaged row counts, though it is left out."""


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
    """What every thread of a tree must meet, if the tree is to be deleted."""

    owner: str | None = None
    idle_before: float | None = None
    """It has not changed since then, and has nothing left to do."""
    may_wait: bool = False
    """A wait for a person, a signal or a child counts as idle. A wait for a time does not."""


class Moment(Protocol):
    """A store as it was at one moment. Each method is that of `Store`."""

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]: ...
    async def dump(self, thread: str) -> Dump | None: ...
    async def scopes(self, after: str | None, limit: int) -> list[str]: ...
    async def memories(
        self, scope: str, pinned: bool | None, after: str | None, limit: int
    ) -> list[Memory]: ...


class Hints(Protocol):
    """Notes between the processes that share a store. One may be lost, so they only ever save a wait."""

    is_live: bool
    """Whether they are arriving."""

    def listen(self, on_hints: Callable[[list[bytes]], None]) -> str:
        """Returns the listener's name. It is called on any thread, and with no hints if a wake may be due."""

    def stop_listening(self, name: str) -> None: ...

    async def send(self, sender: str, hints: Iterable[bytes]) -> None:
        """To every other listener, in order. Each is one line of UTF-8, of at most MAX_HINT_BYTES."""


class Store(Protocol):
    """Any method may raise `StoreError`. One store serves many runtimes, on any event loop."""

    clock: Clock
    hints: Hints | None
    """Without them, other processes are polled."""

    async def open(self) -> None:
        """Counted: the store closes when each `open` has had its `close`.

        Opening makes and changes nothing. A store that is not there reads as an empty one until something
        starts work in it: a new thread, a memory, `load` or `due`. Any other write to it is `NotFound`.
        """

    async def close(self) -> None: ...

    def closing(self, grace_seconds: float) -> AbstractContextManager[None]:
        """Held while a runtime closes. Once the grace is over, nothing waits long for another's lock."""

    async def require(self) -> None:
        """Raise `NotFound` if the store is not there."""

    async def prepare(self) -> None:
        """Make or upgrade the store now, and not at its first write."""

    async def check(self) -> list[str]:
        """What is wrong with the store as a whole, such as a damaged page of its file. It only reads."""

    async def join(self) -> str:
        """Become a holder, alive until `leave` or the end of this process."""

    async def leave(self, holder: str) -> None: ...

    async def claim(self, thread: str, holder: str) -> Claim | None:
        """Take the thread and raise its epoch. None if another live holder has it, or it is gone."""

    async def commit(self, batch: Batch) -> bool:
        """Returns whether the thread of `batch.append` was released."""

    async def read(self, thread: str, after: int, limit: int) -> list[Entry]: ...

    async def seek(self, thread: str, epoch: int, seq: int) -> int:
        """The last `seq` that is no later than this one and was written by no later epoch, or 0."""

    async def snapshot(self, thread: str) -> Snapshot | None: ...

    async def mail(self, thread: str) -> list[Mail]: ...

    async def mailed(self, holder: str) -> list[str]:
        """The holder's threads that have mail."""

    async def held(self, holder: str) -> dict[str, Held]:
        """By id, every thread that the holder still has. One that is missing was released or taken over."""

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        """Orphaned threads, free ones with mail, and free ones whose wake needs one of these agents.

        The holder should claim them. One that nobody claims is given again, though maybe not at once.
        """

    async def view(self, thread: str, run_id: str | None = None) -> ThreadView | None:
        """With that run of the thread, else its current or last one."""

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
        """Newest first. In each listing, `after` is a key."""

    async def runs(self, where: RunFilter, after: int | None, limit: int) -> Rows[RunInfo]:
        """Newest first."""

    async def pending(
        self, root: str | None, owner: str | None, after: int | None, limit: int
    ) -> Rows[Pending]:
        """Open items that have not expired, oldest first. For a child in the place of `root`, its own."""

    async def key(self, table: Table, row_id: str) -> int | None: ...

    async def pending_row(self, item_id: str) -> PendingRow | None: ...

    async def chunk(self, thread: str, ref: str, number: int) -> str | None: ...

    async def pages(self, thread: str, turn: int, skip: int, limit: int) -> list[Page]:
        """In key order, from the start of that turn on, less the first `skip`."""

    async def search_pages(self, thread: str, query: str, limit: int) -> list[Page]:
        """Best first. The query is any text that a person might type."""

    async def memory(self, scope: str, name: str) -> Memory | None:
        """Here and below, one that has expired is never given."""

    async def memories(self, scope: str, pinned: bool | None, after: str | None, limit: int) -> list[Memory]:
        """By name."""

    async def scopes(self, after: str | None, limit: int) -> list[str]:
        """Those that have memories, by name."""

    async def search_memories(self, scope: str, query: str, limit: int) -> list[Memory]:
        """Best first."""

    async def unembedded(self, space: Space, model: str, after: int, limit: int) -> list[tuple[int, str]]:
        """Keys above `after` of rows with no vector of this model, with their text. Keys only grow."""

    async def vectors(self, space: Space, model: str, after: int, limit: int) -> Vectors:
        """In the order they were written. `after` is 0, or the cursor of an earlier reading."""

    async def pages_by_key(self, thread: str, keys: Collection[int]) -> dict[int, Page]:
        """In the order given, less any that is gone or is another thread's."""

    async def memories_by_key(self, scope: str, keys: Collection[int]) -> dict[int, Memory]:
        """In the order given, less any that is gone or is another scope's."""

    async def dump(self, thread: str) -> Dump | None: ...

    def moment(self) -> AbstractAsyncContextManager[Moment]:
        """For one consistent reading of many threads. It holds up no other reader or writer."""

    async def load(self, *dumps: Dump) -> None:
        """All or none, and synced. A `Conflict` if an id, a nonce or the id of a run is taken."""

    async def retire(self) -> None:
        """From now on nothing may claim, mail or add to it: that is `StoreMoved`. It can still be read.

        Synced. A `Conflict` if a live holder has any thread.
        """

    async def delete(self, thread: str, only_if: Condition | None = None) -> list[str]:
        """With all threads below it. Synced. Returns their ids: none if it is gone, or has another owner.

        A `Conflict` if a live holder has any, if it is a child whose parent is here, or if any is not idle.
        """

    async def erase_memories(self, scope: str, written_in: Mapping[str, float]) -> None:
        """That scope, and in any other what a model wrote in these threads, each since that time. Synced."""
