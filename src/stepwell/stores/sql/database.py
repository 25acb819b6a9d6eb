"""What the shared statements need from a database, and from whatever wakes its threads."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from stepwell.stores.sql.moment import Read

T = TypeVar("T")
Values = Sequence[Any] | Mapping[str, Any]
IsAlive = Callable[[str], bool]
ALL = sys.maxsize
"""A LIMIT that lets every row through."""
KEY_BITS = 32
"""The key of a page or memory is its space's key, shifted left by this, plus its number in the space."""
HASH_BYTES = 6


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """A connection on which the shared statements run. Values are bound to `?` or `:name`."""

    for_update: str
    """Append this to a SELECT to keep other writers from changing its rows until the transaction ends."""

    day_of_usage: str
    """An expression for the number of whole days from 1970 to the column `at`."""

    has_term: str
    """A condition that the column `terms` contains the one hash that is bound to it."""

    def among(self, keys: Iterable[int]) -> tuple[str, list[object]]:
        """Return the SQL that follows a column to say that it is one of these keys, and its values."""

    def numbers(self, columns: str, source: str, values: Sequence[Any]) -> list[Sequence[int]]:
        """Run `SELECT columns FROM source`, for many rows of whole numbers. They come in any order."""

    def insert_new(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Insert the rows, except for those whose key is taken."""

    def execute(self, query: str, values: Values = (), /) -> Cursor: ...
    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def begin_consistent_read(self) -> bool:
        """Make all later queries of this read see the database as it is at one moment.

        Return whether earlier queries may have seen another.
        """

    def plan_for_values(self) -> None:
        """Plan this read's queries for their actual values.

        Use it when the best plan depends on them, as in listing a status that few rows have.
        """

    def lock(self, threads: Iterable[str] | None) -> None:
        """Keep other writers from these threads and from their rows in every table. None locks all."""

    def lock_owner(self, owner: str) -> None:
        """Keep apart the writers that check this owner's budget or caps. Lock threads first."""

    def lock_contents(self, *, to_delete: bool) -> None:
        """Keep those who add links or holds apart from those who delete what has none. Lock threads first."""

    def lock_said(self) -> None:
        """Keep apart the writers that change the blocks of what was said. Lock threads first."""

    # The methods below are the full-text index. `hashes` is the hashes of some terms, concatenated.

    def add_terms(self, key: int, hashes: bytes) -> None: ...
    def remove_terms(self, key: int, hashes: bytes) -> None: ...

    def newest(self, space: int, hashes: bytes, limit: int) -> list[int]:
        """Return the keys of the space's newest rows that have all these terms, greatest key first."""

    def terms_of(self, table: str, keys: Collection[int]) -> Iterable[tuple[int, bytes]]: ...


Work = Callable[[Connection], T]


class Database(Protocol):
    """Runs work without stalling the event loop. A write is one transaction, and may be run again."""

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def read(self, work: Work[T]) -> T: ...
    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T: ...
    def moment(self) -> AbstractAsyncContextManager[Read[Any]]:
        """Give a function whose reads all see the database as it was when the context was entered.

        These reads block no other read or write.
        """

    async def scrub(self) -> None:
        """Erase deleted rows from the files, as far as the database can."""


class Dispatch(Protocol):
    """Wakes a thread when it is due, and knows which holders are alive.

    A wake gives no right to write to the thread. Only a claim does.
    """

    due_timers: str
    """A query for `key`, `wake_at` and `updated_at` of the threads with no holder that are due at `:now`."""

    async def join(self) -> str: ...
    async def leave(self, holder: str) -> None: ...
    def liveness(self, db: Connection) -> IsAlive: ...

    def registered(self, db: Connection) -> dict[str, str | None]:
        """The holders that have made themselves known, each with its host. Some may have died since."""

    def wake(self, db: Connection, threads: Iterable[str], not_before: float = 0.0) -> None:
        """Set each thread's wake to what it needs now. Call this in the transaction that changed them.

        A thread needs no wake while a live holder has it. It needs one at once if it has mail or its holder
        is dead, and otherwise at its `wake_at`.
        """

    def forget(self, db: Connection, threads: Collection[str]) -> None:
        """Drop the wakes of these threads, because they have been claimed or are about to be deleted."""

    async def due(
        self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]
    ) -> list[str]: ...
