"""The methods that every store has. Their docstrings are the contract."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import Protocol

from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory, Page
from stepwell.kernel.format.pending import Pending
from stepwell.stores.protocol.clock import Clock
from stepwell.stores.protocol.owners import Account, Call, Caps, Owners
from stepwell.stores.protocol.reading import (
    Backlog,
    GrantFilter,
    Held,
    Holder,
    Idle,
    ItemPlace,
    RootedItem,
    Rows,
    RunFilter,
    Table,
    ThreadFilter,
    ThreadView,
    Unindexed,
    Vectors,
)
from stepwell.stores.protocol.rows import (
    Dump,
    Entry,
    Mail,
    PendingRow,
    RunInfo,
    Said,
    Snapshot,
    Space,
    ThreadInfo,
)
from stepwell.stores.protocol.schedules import Schedule, Schedules
from stepwell.stores.protocol.writing import Batch, Claim, Condition, Reindexed

MAX_HINT_BYTES = 7900


class Moment(Protocol):
    """A read-only view of a store as it was at one moment. Each method works like that of `Store`."""

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]: ...
    async def dump(self, thread: str) -> Dump | None: ...
    async def grants(self, where: GrantFilter) -> list[Grant]: ...
    async def scopes(self, after: str | None, limit: int) -> list[str]: ...
    async def memories(
        self, scope: str, pinned: bool | None, after: str | None, limit: int
    ) -> list[Memory]: ...
    async def schedules(self) -> list[Schedule]: ...

    async def memory_owners(self, scope: str) -> dict[str, str]:
        """Whose threads wrote the scope's memories, by the name of each that has an owner."""

    async def accounts(self) -> list[Account]:
        """List each owner who has a budget, caps or a spend, in order of name, with the default first."""

    async def calls(self, after: Call | None, limit: int) -> list[Call]:
        """List the table of usage in order of its key."""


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
    owners: Owners
    schedules: Schedules
    path: Path | None
    """The store's file, if it has one."""
    url: str | None
    """Its address with no password, if it is on a server."""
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

    async def replicate(self) -> None:
        """Wait until all that can be read now would outlive a failover.

        A commit that failed may be readable and yet not be on a standby. Read again afterwards, since the
        failover may have come first.
        """

    async def check(self) -> list[str]:
        """List what is wrong with the store as a whole, such as a damaged page of its file. It only reads."""

    async def join(self) -> str:
        """Return the id of a new holder, which counts as alive until `leave` or the end of this process."""

    async def leave(self, holder: str) -> None: ...

    async def claim(self, thread: str, holder: str) -> Claim | None:
        """Take the thread and raise its epoch. Return None if another live holder has it, or it is gone."""

    async def commit(self, batch: Batch) -> bool:
        """Write the batch, and return whether the thread of `batch.append` was released."""

    async def read(self, thread: str, after: int, limit: int, nonce: str = "") -> list[Entry]:
        """With a `nonce`, a new thread that has taken the id counts as gone, and so has no entries."""

    async def seek(self, thread: str, epoch: int, seq: int) -> int:
        """Find the last record that is at or before `seq` and was written in `epoch` or earlier.

        Return its `seq`, or 0 if there is none.
        """

    async def snapshot(self, thread: str) -> Snapshot | None: ...

    async def mail(self, thread: str) -> list[Mail]: ...

    async def held(self, holder: str, only: str | None = None) -> dict[str, Held]:
        """Return the threads that the holder still has, by id. Any other was released or taken over.

        With `only`, look at that one thread, at a cost that does not grow with the number of others.
        """

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        """List the threads that need a worker.

        These are orphaned threads, free threads with mail, and free threads whose wake is due and needs one
        of these agents. The holder should claim them. A thread that nobody claims is listed again, though
        maybe not at once. The owner with the fewest threads at work comes first, and owners that are level
        take turns. An owner who is at their cap on concurrency gets none.
        """

    async def view(self, thread: str, run_id: str | None = None) -> ThreadView | None:
        """Read a thread together with the given run, or by default with its current or last run."""

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
        """List threads, newest first. In this listing and the next two, `after` is a row's key.

        A root that waits is listed as `running` while any child in its tree is.
        """

    async def runs(self, where: RunFilter, after: int | None, limit: int) -> Rows[RunInfo]:
        """List runs, newest first."""

    async def pending(
        self, root: str | None, owner: str | None, after: int | None, limit: int
    ) -> Rows[Pending]:
        """List the open items that have not expired, oldest first.

        `root` selects the items of a whole tree. If it names a child, only that child's own items are listed.
        """

    async def unindexed(self, owner: str | None, after: int, limit: int) -> list[Unindexed] | None:
        """List the threads to index, in order of their keys. Return None if the store has no index yet."""

    async def reindex(self, threads: Sequence[Reindexed]) -> None:
        """Replace what the index has of each thread, unless a later record has made that stale again."""

    async def pack_said(self) -> bool:
        """Make one block of the index, if enough has been said since the last. Return whether it had.

        Blocks only make searches quick. Commits make them too, in a process that lives long enough.
        """

    async def first_matches(self, threads: Sequence[str], terms: Sequence[str]) -> dict[str, Said] | None:
        """Return each thread's first message that has all the terms, or None if there is no index yet."""

    async def entries_at(self, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Entry]:
        """Read those of these entries that exist, each by its thread's key in a listing and its seq."""

    async def idle(self, before: float, after: Idle | None, limit: int) -> list[Idle]:
        """List the idle trees whose top last changed before this time, oldest first. It needs format 2."""

    async def backlog(self) -> Backlog:
        """Count what waits in the whole store. It costs nothing for the threads that have ended."""

    async def holders(self) -> list[Holder]:
        """List the live holders that have begun to work, and the dead ones that still have threads."""

    async def key(self, table: Table, row_id: str) -> int | None: ...

    async def rooted_items(
        self, owner: str | None, is_closed: bool, after: ItemPlace | None, limit: int
    ) -> list[tuple[ItemPlace, RootedItem | None]]:
        """List the closed items, or else the open ones that have not expired, from the highest place down.

        None stands for an item whose row is damaged.
        """

    async def pending_row(self, item_id: str) -> PendingRow | None: ...

    async def grants(self, where: GrantFilter) -> list[Grant]:
        """List grants, oldest first."""

    async def chunk(self, thread: str, ref: str, number: int) -> str | None: ...

    async def contents(self, names: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the body of each of these contents that is stored, by its name."""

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

    async def load(self, *dumps: Dump, capped: Caps | None = None, source: ThreadView | None = None) -> None:
        """Add these threads, all or none, in a synced write.

        Raise `Conflict` if a thread's id, its nonce or the id of one of its runs is taken, or if a content
        that it holds is missing. Raise it too if they are copies of a `source` that has been deleted.
        `capped` is as in `Batch`.
        """

    async def redacting_agents(self) -> set[str]:
        """Return the names of the agents that are noted as redacting what they are sent."""

    async def set_redacting(self, redacts_by_agent: Mapping[str, bool]) -> None:
        """Note whether each of these agents redacts, in a synced write."""

    async def retire(self) -> None:
        """Make the store read-only for good, in a synced write.

        From then on, claiming a thread, sending mail or adding anything raises `StoreMoved`. Raise `Conflict`
        if a live holder has any thread.
        """

    async def delete(self, thread: str, only_if: Condition | None = None, *, scrub: bool = True) -> list[str]:
        """Delete a thread and all threads below it, in a synced write, and return their ids.

        Nothing is deleted if the thread is gone, or has another owner than `only_if` names. Raise `Conflict`
        if a live holder has any of the threads, if the thread is a child whose parent is in this store, or if
        any of them is not as `only_if` asks. Without `scrub`, old copies of the rows stay in SQLite's log.
        """

    async def fill_in_memory_owners(self) -> None:
        """Give each memory that has no owner that of the thread which wrote it, if that still exists."""

    async def erase_memories(self, owner: str) -> int:
        """Delete the scope of this name, and what the owner's threads wrote in any other, in a synced write.

        Return how many memories went. Old copies of them stay until `purge`.
        """

    async def purge(self) -> bool:
        """Remove every old copy of a deleted row from the store's files, and return whether that was done.

        Other work on the store waits meanwhile.
        """
