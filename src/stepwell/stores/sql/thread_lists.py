"""The query that lists threads, with its filters and its two orders."""

import struct
from collections.abc import Collection, Sequence

from stepwell.stores.protocol import Entry, Rows, ThreadFilter, ThreadInfo
from stepwell.stores.sql import said
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.reads import THREAD_COLUMNS

# An aside is also stored below its thread, but no run waits for it.
_ROOTS_AT_WORK = (
    "SELECT root FROM threads c WHERE status = 'running' AND root IS NOT NULL "
    "AND EXISTS (SELECT 1 FROM runs WHERE thread = c.key AND parent_run_id IS NOT NULL)"
)
_STATUS = f"CASE WHEN status = 'waiting' AND id IN ({_ROOTS_AT_WORK}) THEN 'running' ELSE status END"
_COLUMNS = ", ".join(_STATUS if name == "status" else name for name in THREAD_COLUMNS)
_KEY_BITS = 63
_FIRST_THREADS = 500
_MOST_KEYS_LISTED = 5000
_ENTRIES_AT_ONCE = 400


def read(db: Connection, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
    db.plan_for_values()
    clauses, values = _conditions(where)
    if after is not None:
        clauses.append("(updated_at, key) < (?, ?)" if where.by_activity else "key < ?")
        values += _time_and_key(after) if where.by_activity else [after]
    order = f"ORDER BY {'updated_at DESC, ' if where.by_activity else ''}key DESC LIMIT ?"
    if where.terms:
        clauses.append("stale_seq IS NULL")
        first = db.numbers(
            "key", f"threads t WHERE {' AND '.join(clauses)} {order}", [*values, _FIRST_THREADS]
        )
        clause, bound = _among(db, _matches(db, where.terms, [key for (key,) in first], limit))
        clauses.append(clause)
        values += bound
    query = f"SELECT key, {_COLUMNS} FROM threads t WHERE {' AND '.join(clauses) or 'TRUE'} {order}"
    rows = db.execute(query, [*values, limit]).fetchall()
    found = Rows(ThreadInfo(**dict(zip(THREAD_COLUMNS, row[1:], strict=True))) for row in rows)
    found.keys = [
        _position(info.updated_at, row[0]) if where.by_activity else row[0]
        for row, info in zip(rows, found, strict=True)
    ]
    found.cut_at = found.keys[-1] if rows and len(rows) == limit else None
    return found


def entries_at(db: Connection, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Entry]:
    """In either order, a listing's key ends with the thread's own, which no other thread ever gets."""
    found: dict[tuple[int, int], Entry] = {}
    for at in range(0, len(places), _ENTRIES_AT_ONCE):
        some = {(x % (1 << _KEY_BITS), seq): (x, seq) for x, seq in places[at : at + _ENTRIES_AT_ONCE]}
        marks = ", ".join(["(CAST(? AS bigint), CAST(? AS bigint))"] * len(some))
        rows = db.execute(
            f"WITH wanted (thread, seq) AS (VALUES {marks}) "
            "SELECT j.thread, j.seq, epoch, version, checksum, CAST(body AS blob) FROM wanted w "
            "JOIN journal j ON j.thread = w.thread AND j.seq = w.seq",
            [value for place in some for value in place],
        )
        found |= {some[row[0], row[1]]: Entry(*row[1:]) for row in rows.fetchall()}
    return found


def _conditions(where: ThreadFilter) -> tuple[list[str], list[object]]:
    compared = {
        "agent = ?": where.agent,
        "owner = ?": where.owner,
        "updated_at >= ?": where.updated_since,
        "updated_at < ?": where.updated_before,
        "parent = ?": where.parent,
    }
    clauses = [clause for clause, value in compared.items() if value is not None]
    values: list[object] = [value for value in compared.values() if value is not None]
    if where.is_root is not None:
        clauses.append("parent IS NULL" if where.is_root else "parent IS NOT NULL")
    if where.status:
        # `|| ''` keeps the planner from using the status index. The owner's index is more selective, and
        # that of activity spares sorting most of the threads, or searching all that have the status.
        prefers_activity = where.by_activity and (where.terms or where.status == "completed")
        stored = "status || ''" if where.owner or prefers_activity else "status"
        also = ", 'waiting'" if where.status == "running" else ""
        clauses.append(f"{stored} IN (?{also})")
        values.append(where.status)
    if where.status in ("running", "waiting"):
        clauses.append(f"{_STATUS} = ?")
        values.append(where.status)
    return clauses, values


def _matches(db: Connection, terms: tuple[str, ...], first: list[int], limit: int) -> set[int]:
    """Return the keys of threads that have the terms, among which are all those of the page.

    The first threads in the listing's order often fill the page, or are all that its filters let through.
    Reading their messages is much quicker than asking every block.
    """
    found = said.those_with(db, terms, first)
    if found is not None and (len(found) >= limit or len(first) < _FIRST_THREADS):
        return found
    return said.threads_with(db, terms)


def _among(db: Connection, keys: Collection[int]) -> tuple[str, list[object]]:
    """A few threads are looked up and sorted. Many are marked in a map, and picked out in order."""
    if len(keys) <= _MOST_KEYS_LISTED:
        listed, values = db.among(keys)
        return f"key {listed}", values
    before = min(keys) - 1
    marks = bytearray(max(keys) - before)
    for key in keys:
        marks[key - before - 1] = 1
    # `+ 0` keeps the planner from reading the threads by their keys.
    clause = "key + 0 > ? AND substr(?, CAST(key - ? AS integer), 1) = ?"
    return clause, [before, bytes(marks), before, b"\1"]


def _position(updated_at: float, key: int) -> int:
    """Both go in one number, so that a page goes on from where the last row was, even if that has moved."""
    return int.from_bytes(struct.pack(">d", updated_at)) << _KEY_BITS | key


def _time_and_key(position: int) -> list[object]:
    time, key = divmod(position, 1 << _KEY_BITS)
    return [*struct.unpack(">d", time.to_bytes(8)), key]
