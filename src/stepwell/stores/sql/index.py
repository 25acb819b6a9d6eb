"""The full-text index of pages and memories.

Each thread or scope is a space. A space owns a range of row keys and has terms of its own, so a search reads
nothing of any other space. An index keeps a deleted term until it is next tidied, so it is never given words,
only their hashes under a salt that is deleted with the space.
"""

import secrets
from collections.abc import Collection, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

from stepwell.stores.protocol import Space
from stepwell.stores.ranking import Match
from stepwell.stores.sql.database import HASH_BYTES, KEY_BITS, Connection
from stepwell.stores.terms import terms

_SAMPLE = 500


class SpaceRow(NamedTuple):
    key: int
    kind: str
    salt: bytes
    added: int
    removed: int

    @property
    def table(self) -> str:
        return "pages" if self.kind == "thread" else "memories"

    @property
    def live(self) -> str:
        """The SQL condition that a row has not expired by `:now`."""
        return "TRUE" if self.kind == "thread" else "(expires_at IS NULL OR expires_at > :now)"

    @property
    def bounds(self) -> tuple[int, int]:
        """The keys of the space's rows are greater than the first number, and at most the second."""
        return self.key << KEY_BITS, (self.key << KEY_BITS) + self.added

    def hash(self, term: str) -> bytes:
        return blake2b(self.salt + term.encode(), digest_size=HASH_BYTES).digest()


_COLUMNS = ", ".join(SpaceRow._fields)


def find(db: Connection, space: Space) -> SpaceRow | None:
    row = db.execute(
        f"SELECT {_COLUMNS} FROM spaces WHERE kind = ? AND name = ? {db.for_update}", space
    ).fetchone()
    return SpaceRow(*row) if row else None


def space_of(db: Connection, key: int) -> SpaceRow | None:
    row = db.execute(
        f"SELECT {_COLUMNS} FROM spaces WHERE key = ? {db.for_update}", (key >> KEY_BITS,)
    ).fetchone()
    return SpaceRow(*row) if row else None


def find_or_create(db: Connection, space: Space) -> SpaceRow:
    """Lock the space, creating it if need be. The caller must then add a row to it, or `drop_if_empty`."""
    while (row := find(db, space)) is None:
        query = "INSERT INTO spaces (kind, name, salt) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        db.execute(query, (*space, secrets.token_bytes(16)))
    return row


def drop_if_empty(db: Connection, space: SpaceRow) -> None:
    db.execute("DELETE FROM spaces WHERE key = ? AND removed = added", (space.key,))


def add(
    db: Connection, space: Space, columns: Sequence[str], rows: Sequence[tuple[str, Sequence[object]]]
) -> None:
    """Insert pages or memories, under consecutive keys that no row ever had.

    Each is given as the text to index, and the values of the columns.
    """
    found = find_or_create(db, space)
    db.execute("UPDATE spaces SET added = added + ? WHERE key = ?", (len(rows), found.key))
    hashed = cache(found.hash)
    # A row keeps its hashes, both for ranking and because the index must be told exactly which terms to
    # delete.
    whole: list[tuple[Any, ...]] = [
        (key, found.key, b"".join(map(hashed, terms(text))), *values)
        for key, (text, values) in enumerate(rows, found.bounds[1] + 1)
    ]
    db.executemany(
        f"INSERT INTO {found.table} (key, space, terms, {', '.join(columns)}) "
        f"VALUES (?, ?, ?{', ?' * len(columns)})",
        whole,
    )
    for key, _, hashes, *_ in whole:
        db.add_terms(key, hashes)


def remove(db: Connection, keys: Collection[int]) -> int:
    """Delete rows with their terms and vectors, and any space that this leaves empty. Return how many."""
    space, count = None, 0
    # The keys are sorted because FTS5 writes a new segment whenever a key is lower than the last.
    for key in sorted(keys):
        if space is None or key > space.bounds[1]:
            space = space_of(db, key)
        if space is None:
            continue
        if (row := db.execute(f"SELECT terms FROM {space.table} WHERE key = ?", (key,)).fetchone()) is None:
            continue  # Another writer removed it before its space was locked.
        db.remove_terms(key, row[0])
        db.execute(f"DELETE FROM {space.table} WHERE key = ?", (key,))
        db.execute("DELETE FROM vectors WHERE key = ?", (key,))
        db.execute("UPDATE spaces SET removed = removed + 1 WHERE key = ?", (space.key,))
        drop_if_empty(db, space)
        count += 1
    return count


class SpaceIndex:
    """The index of one space, as `ranking` reads it within one transaction."""

    def __init__(self, db: Connection, space: SpaceRow, hidden: Collection[int]) -> None:
        self._db, self._space, self._hidden = db, space, hidden
        self.size = space.added - space.removed

    def _newest(self, terms: Sequence[str], limit: int) -> list[int]:
        return self._db.newest(self._space.key, b"".join(map(self._space.hash, terms)), limit)

    def frequency(self, term: str) -> int:
        keys = self._newest([term], _SAMPLE)
        if len(keys) < _SAMPLE:
            return len(keys)
        # Counting them all would take as long as reading them, so estimate from how far back the sample
        # reaches.
        return max(_SAMPLE, int(_SAMPLE * self.size / (self._space.bounds[1] - keys[-1] + 1)))

    def containing(self, terms: Sequence[str], limit: int) -> list[int]:
        keys = self._newest(terms, limit + len(self._hidden))
        return [key for key in keys if key not in self._hidden][:limit] if self._hidden else keys

    def matches(self, keys: Collection[int], terms: Collection[str]) -> list[Match]:
        wanted = [(term, self._space.hash(term)) for term in terms]
        return [
            Match(key, [term for term, hashed in wanted if hashed in hashes], len(hashes) // HASH_BYTES)
            for key, hashes in self._db.terms_of(self._space.table, keys)
        ]
