"""Whose thread wrote a memory. The memory outlives that thread, and must still go when the owner is erased.

Format 1 did not keep that, so its memories get their owners from the threads that still exist.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import DecodeError

from stepwell.kernel.format.codec import decoder
from stepwell.kernel.format.memory import Memory
from stepwell.stores.sql import index, texts
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.format import is_upgraded

_AT_ONCE = 1000


class Origin(NamedTuple):
    thread: str | None
    at: float
    key: int


def by_name(db: Connection, scope: str) -> dict[str, str]:
    query = f"SELECT name, owner FROM memories WHERE space = {texts.SCOPE} AND owner IS NOT NULL"
    return dict(db.execute(query, (scope,)).fetchall()) if is_upgraded(db) else {}


def erase(db: Connection, owner: str) -> int:
    count = texts.erase(db, owner)
    rows = db.execute("SELECT key FROM memories WHERE owner = ?", (owner,)).fetchall()
    return count + index.remove(db, [key for (key,) in rows])


def missing(db: Connection, after: int) -> list[Origin]:
    """The next memories with no owner. Demoted copies need none, since they go with their threads."""
    query = "SELECT key, body FROM memories WHERE key > ? AND copy_of IS NULL AND owner IS NULL"
    return [
        _origin(*row) for row in db.execute(f"{query} ORDER BY key LIMIT ?", (after, _AT_ONCE)).fetchall()
    ]


def _origin(key: int, body: bytes) -> Origin:
    try:
        found: Memory = decoder(Memory).decode(body)
    except (DecodeError, UnicodeError, TypeError):
        return Origin(None, 0.0, key)  # It must not stop an upgrade or an erasure. `verify` reports it.
    return Origin(found.thread, found.at, key)


def fill_in(db: Connection, origins: Iterable[Origin]) -> None:
    # A memory that is older than the thread which it names came from another with the same id.
    owner = "(SELECT owner FROM threads WHERE id = ? AND created_at <= ?)"
    query = f"UPDATE memories SET owner = {owner} WHERE key = ? AND owner IS NULL"
    db.executemany(query, [origin for origin in origins if origin.thread])


def fill_in_all(db: Connection) -> None:
    after = 0
    while origins := missing(db, after):
        fill_in(db, origins)
        after = origins[-1].key
