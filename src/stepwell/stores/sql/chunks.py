"""Stores texts that are too large for a record, in chunks.

A row of `spools` says whether a text is kept, so that keeping a text rewrites none of its chunks.
"""

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.values import clean
from stepwell.stores.protocol import LOOSE_CHUNK_SECONDS, Chunk
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.thread_keys import THREAD_KEY, require_key

_SWEPT_AT_ONCE = 8


def write(db: Connection, chunk: Chunk, now: float) -> None:
    key = require_key(db, chunk.thread)
    db.execute(
        "INSERT INTO spools VALUES (?, ?, ?) "
        "ON CONFLICT (thread, ref) DO UPDATE SET sweep_at = excluded.sweep_at "
        "WHERE spools.sweep_at IS NOT NULL",
        (key, chunk.ref, now + LOOSE_CHUNK_SECONDS),
    )
    body = clean(chunk.text).encode()
    db.execute(
        "INSERT INTO chunks VALUES (?, ?, ?, ?) "
        "ON CONFLICT (thread, ref, number) DO UPDATE SET body = excluded.body",
        (key, chunk.ref, chunk.number, body),
    )
    if chunk.ends_text:
        query = "DELETE FROM chunks WHERE thread = ? AND ref = ? AND number > ?"
        db.execute(query, (key, chunk.ref, chunk.number))


def keep(db: Connection, thread: str, ref: str) -> None:
    db.execute(
        "INSERT INTO spools (thread, ref) SELECT key, ? FROM threads WHERE id = ? "
        "ON CONFLICT (thread, ref) DO UPDATE SET sweep_at = NULL",
        (ref, thread),
    )


def _text(body: bytes, thread: str) -> str:
    try:
        return str(body, "utf-8")
    except (UnicodeError, TypeError) as error:
        raise UnreadableRecord(
            f"A stored text of thread {thread!r} is damaged ({error}). Other threads are not affected. "
            "Restore the thread from a backup, or delete it."
        ) from None


def read(db: Connection, thread: str, ref: str, number: int) -> str | None:
    query = f"SELECT body FROM chunks WHERE thread = {THREAD_KEY} AND ref = ? AND number = ?"
    row = db.execute(query, (thread, ref, number)).fetchone()
    return _text(row[0], thread) if row else None


def kept(db: Connection, thread: str) -> list[Chunk]:
    rows = db.execute(
        "SELECT ref, number, body FROM spools JOIN chunks USING (thread, ref) "
        f"WHERE thread = {THREAD_KEY} AND sweep_at IS NULL ORDER BY ref, number",
        (thread,),
    )
    return [Chunk(thread, ref, number, _text(body, thread)) for ref, number, body in rows]


def sweep(db: Connection, now: float) -> None:
    query = f"SELECT thread, ref FROM spools WHERE sweep_at <= ? LIMIT ? {db.for_update}"
    loose = db.execute(query, (now, _SWEPT_AT_ONCE)).fetchall()
    for table in ("chunks", "spools"):
        db.executemany(f"DELETE FROM {table} WHERE thread = ? AND ref = ?", loose)
