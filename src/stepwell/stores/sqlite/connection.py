"""The SQLite side of the shared statements. SQLite has one writer at a time, and FTS5 for search."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import json

from stepwell.stores.sql.database import HASH_BYTES, KEY_BITS

T = TypeVar("T")


class SqliteConnection(sqlite3.Connection):
    for_update = ""
    day_of_usage = "CAST(at / 86400 AS INTEGER)"
    has_term = "instr(terms, ?) > 0"

    def among(self, keys: Iterable[int]) -> tuple[str, list[object]]:
        return f"IN ({json.encode(list(keys)).decode()[1:-1]})", []

    def numbers(self, columns: str, source: str, values: Sequence[Any]) -> list[Sequence[int]]:
        rows = self._joined(f"SELECT json_array({columns}) AS item FROM {source}", *values)
        return list(json.decode(f"[{','.join(rows)}]"))

    def insert_new(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.executemany(
                f"INSERT INTO {table} VALUES (?{', ?' * (len(rows[0]) - 1)}) ON CONFLICT DO NOTHING", rows
            )

    def lock_owner(self, owner: str) -> None: ...

    def begin_consistent_read(self) -> bool:
        return False

    def plan_for_values(self) -> None: ...
    def lock(self, threads: Iterable[str] | None) -> None: ...
    def lock_contents(self, *, to_delete: bool) -> None: ...
    def lock_said(self) -> None: ...

    def add_terms(self, key: int, hashes: bytes) -> None:
        self.execute(
            "INSERT INTO search (rowid, terms) VALUES (?, ?)", (key, tokens(key >> KEY_BITS, hashes))
        )

    def remove_terms(self, key: int, hashes: bytes) -> None:
        query = "INSERT INTO search (search, rowid, terms) VALUES ('delete', ?, ?)"
        self.execute(query, (key, tokens(key >> KEY_BITS, hashes)))

    def newest(self, space: int, hashes: bytes, limit: int) -> list[int]:
        query = "SELECT rowid AS item FROM search WHERE search MATCH ? ORDER BY rowid DESC LIMIT ?"
        return sorted(map(int, self._joined(query, tokens(space, hashes), limit)), reverse=True)

    def terms_of(self, table: str, keys: Collection[int]) -> Iterable[tuple[int, bytes]]:
        listed, _ = self.among(keys)
        found = self._joined(f"SELECT key || ':' || hex(terms) AS item FROM {table} WHERE key {listed}")
        return [(int(key), bytes.fromhex(held)) for key, held in (item.split(":") for item in found)]

    def _joined(self, query: str, *values: object) -> list[str]:
        """Run the query, and fetch all of its items as one row.

        Python releases the interpreter lock for each row, and may have to wait to get it back.
        """
        (text,) = self.execute(f"SELECT group_concat(item, ' ') FROM ({query})", values).fetchone()
        return str(text or "").split()


def tokens(space: int, hashes: bytes) -> str:
    prefix = f" {space:x}x"
    return prefix + hashes.hex(" ", HASH_BYTES).replace(" ", prefix) if hashes else ""


Work = Callable[[SqliteConnection], T]


def connect(uri: str) -> SqliteConnection:
    """Open a connection that fails at once instead of waiting for a lock."""
    return sqlite3.connect(
        uri, timeout=0, isolation_level=None, check_same_thread=False, factory=SqliteConnection, uri=True
    )


def transact(connection: SqliteConnection, begin: str, work: Work[T]) -> T:
    connection.execute(begin)
    try:
        result = work(connection)
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
    return result
