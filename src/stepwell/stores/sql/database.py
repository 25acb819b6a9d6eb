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
"""As a LIMIT."""
KEY_BITS = 32
"""The key of a page or memory is its space's key, shifted by this, plus its number in the space."""
HASH_BYTES = 6


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """Values are bound to `?` or `:name`."""

    for_update: str
    """Ends a SELECT whose rows no other writer may change until this transaction ends."""

    def execute(self, query: str, values: Values = (), /) -> Cursor: ...
    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def freeze(self) -> None:
        """From here on, a read's queries all see one moment."""

    def plan_for_values(self) -> None:
        """The best plan for this read depends on its values, as when it lists a status that few rows have."""

    def lock(self, threads: Iterable[str] | None) -> None:
        """Keep other writers from these threads, or all, and from their rows in every table."""

    # The full-text index. `hashes` is the hashes of some terms, end to end.

    def add_terms(self, key: int, hashes: bytes) -> None: ...
    def remove_terms(self, key: int, hashes: bytes) -> None: ...

    def newest(self, space: int, hashes: bytes, limit: int) -> list[int]:
        """The greatest keys of that space's rows that have all these terms, greatest first."""

    def terms_of(self, table: str, keys: Collection[int]) -> Iterable[tuple[int, bytes]]: ...


Work = Callable[[Connection], T]


class Database(Protocol):
    """Runs work without stalling the event loop. A write is one transaction, and may be tried again."""

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def read(self, work: Work[T]) -> T: ...
    async def write(self, work: Work[T], *, sync: bool, large: bool = False) -> T: ...
    def moment(self) -> AbstractAsyncContextManager[Read[Any]]:
        """Reads that all see the database as it is on entering. They hold up no other read or write."""

    async def scrub(self) -> None:
        """Erase deleted rows from the files, as far as the database can."""


class Dispatch(Protocol):
    """Wakes a thread at a time, and knows which holders are alive. It grants nothing: only a claim does."""

    async def join(self) -> str: ...
    async def leave(self, holder: str) -> None: ...
    def liveness(self, db: Connection) -> IsAlive: ...

    def wake(self, db: Connection, threads: Iterable[str], not_before: float = 0.0) -> None:
        """In the transaction that changed them, set each one's wake to what it needs now.

        That is none while a live holder has it; at once for mail or a dead holder; else at its `wake_at`.
        """

    def forget(self, db: Connection, threads: Collection[str]) -> None:
        """They need no wake: they have been claimed, or are about to be deleted."""

    async def due(
        self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]
    ) -> list[str]: ...
