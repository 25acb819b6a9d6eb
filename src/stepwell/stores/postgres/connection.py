"""The Postgres side of the shared statements: its dialect, row locks, and a table of postings for search."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus

from stepwell.kernel.format.codec import encode
from stepwell.stores.postgres.watch import WatchedConnection
from stepwell.stores.sql.database import HASH_BYTES, KEY_BITS, Cursor, Values

_ROWS_AT_ONCE = 32
_PLAN_SECONDS = 5.0
_planned_at: "WeakKeyDictionary[psycopg.Connection[Any], float]" = WeakKeyDictionary()
_PLACEHOLDER = re.compile(r"\?|(?<![:\w']):(\w+)")
_INDEX_HINT = re.compile(r" INDEXED BY \w+")


@lru_cache(maxsize=1024)
def _translate(query: str) -> tuple[bytes, tuple[str, ...]]:
    """Return the query with numbered placeholders, and the names that they stand for."""
    numbers: dict[str, int] = {}

    def number(found: re.Match[str]) -> str:
        return f"${numbers.setdefault(found[1] or f'?{len(numbers)}', len(numbers) + 1)}"

    return _PLACEHOLDER.sub(number, _INDEX_HINT.sub("", query)).encode(), tuple(numbers)


def _bound(values: Values, names: tuple[str, ...]) -> list[Any]:
    ordered = [values[name] for name in names] if isinstance(values, Mapping) else values
    return [_adapted(value) if type(value) in (str, list) else value for value in ordered]


def _adapted(value: str | list[Any]) -> object:
    if isinstance(value, str):
        # Postgres text cannot hold NUL. No id contains NUL or \1, so the lookup still finds nothing.
        return value.replace("\0", "\1")
    # If it needs no escapes, a JSON array is a Postgres array with other brackets, and encoding it is many
    # times quicker than psycopg's adapter. Bytes come out in base64.
    spelled = encode(value).decode()
    return value if "\\" in spelled else f"{{{spelled[1:-1]}}}"


def _terms(hashes: bytes) -> list[int]:
    return list({int.from_bytes(hashes[at : at + HASH_BYTES]) for at in range(0, len(hashes), HASH_BYTES)})


class PostgresConnection:
    """A connection for one read or one write.

    A read of one query needs no transaction, so a read has none until it calls `begin_consistent_read`.
    A shared connection is the exception, because only a transaction has our settings there.
    """

    day_of_usage = "floor(at / 86400)::bigint"
    has_term = "position(?::bytea IN terms) > 0"

    def __init__(self, raw: WatchedConnection, *, is_writing: bool) -> None:
        self.raw = raw
        self._is_consistent = is_writing
        self.for_update = "FOR UPDATE" if is_writing else ""
        # A plan costs more to make than to run, so plans are cached. But one that was made while a table was
        # small may scan that table, so the cache is emptied now and then.
        now = time.monotonic()
        if not raw.is_shared and now - _planned_at.setdefault(raw, now) > _PLAN_SECONDS:
            _planned_at[raw] = now
            raw.execute("DISCARD PLANS", prepare=False)

    @property
    def in_transaction(self) -> bool:
        return self.raw.pgconn.transaction_status != TransactionStatus.IDLE

    def execute(self, query: str, values: Values = (), /) -> Cursor:
        text, names = _translate(query)
        if self.raw.is_shared and not self.in_transaction:
            self.raw.begin()
        return psycopg.RawCursor(self.raw).execute(text, _bound(values, names), binary=True)

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        """Run the query for each row. An INSERT sends many rows in one statement."""
        start, _, row = query.partition(" VALUES ")
        listed, size = list(rows), _ROWS_AT_ONCE if row else 1
        for at in range(0, len(listed), size):
            group = listed[at : at + size]
            many = f"{start} VALUES {', '.join([row] * len(group))}" if row else query
            self.execute(many, [value for values in group for value in values])

    def among(self, keys: Iterable[int]) -> tuple[str, list[object]]:
        return "= ANY(?::bigint[])", [list(keys)]

    def numbers(self, columns: str, source: str, values: Sequence[Any]) -> list[Sequence[int]]:
        return self.execute(f"SELECT {columns} FROM {source}", values).fetchall()

    def insert_new(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        for at in range(0, len(rows), _ROWS_AT_ONCE):
            group = rows[at : at + _ROWS_AT_ONCE]
            marks = ", ".join([f"(?{', ?' * (len(group[0]) - 1)})"] * len(group))
            values = [value for row in group for value in row]
            self.execute(f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO NOTHING", values)

    def begin_consistent_read(self) -> bool:
        if self._is_consistent:
            return False
        self._is_consistent = True
        self.raw.commit()  # On a shared connection, an earlier query has begun a transaction.
        self.raw.begin(is_snapshot=True)
        return True

    def plan_for_values(self) -> None:
        self.begin_consistent_read()
        self.raw.execute("SET LOCAL plan_cache_mode = force_custom_plan", prepare=False)

    def lock(self, threads: Iterable[str] | None) -> None:
        if threads is None:
            self.execute("LOCK TABLE threads IN EXCLUSIVE MODE")
        # Every writer locks in the same order, or a parent and a child that mail each other could deadlock.
        else:
            self.execute("SELECT FROM threads WHERE id = ANY(?) ORDER BY id FOR UPDATE", ([*set(threads)],))

    def lock_owner(self, owner: str) -> None:
        owners = "hashtext('stepwell owners ' || current_schema())"
        self.execute(f"SELECT pg_advisory_xact_lock({owners}, hashtext(?)) IS NULL", (owner,))

    def lock_contents(self, *, to_delete: bool) -> None:
        function = "pg_advisory_xact_lock" if to_delete else "pg_advisory_xact_lock_shared"
        self.execute(f"SELECT {function}(hashtext('stepwell contents ' || current_schema())) IS NULL")

    def lock_said(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtext('stepwell said ' || current_schema())) IS NULL")

    def add_terms(self, key: int, hashes: bytes) -> None:
        self.execute("INSERT INTO postings SELECT unnest(?::bigint[]), ?", (_terms(hashes), key))

    def remove_terms(self, key: int, hashes: bytes) -> None:
        self.execute("DELETE FROM postings WHERE term = ANY(?::bigint[]) AND key = ?", (_terms(hashes), key))

    def newest(self, space: int, hashes: bytes, limit: int) -> list[int]:
        first, others = _terms(hashes[:HASH_BYTES])[0], _terms(hashes[HASH_BYTES:])
        has_others = "(SELECT count(*) FROM postings WHERE term = ANY(:others::bigint[]) AND key = p.key)"
        (keys,) = self.execute(
            "SELECT array(SELECT key FROM postings p WHERE term = :first AND key > :low AND key < :high "
            f"AND {f'{has_others} = {len(others)}' if others else 'TRUE'} ORDER BY key DESC LIMIT :limit)",
            {
                "first": first,
                "others": others,
                "low": space << KEY_BITS,
                "high": space + 1 << KEY_BITS,
                "limit": limit,
            },
        ).fetchone()
        return list(keys)

    def terms_of(self, table: str, keys: Collection[int]) -> Iterable[tuple[int, bytes]]:
        return self.execute(
            f"SELECT key, terms FROM {table} WHERE key = ANY(?::bigint[])", ([*keys],)
        ).fetchall()
