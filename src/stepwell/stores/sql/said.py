"""The index of what was said in threads. Each message has a row, with the hashes of its terms.

A commit only adds the row to `said_new`, which is small, and which every search reads whole. When that has
enough rows for a block, `pack` moves them to `said` and stores their block. No order of commits matters,
because a row is in one table or the other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from stepwell.stores.protocol import Reindexed, Said, Unindexed
from stepwell.stores.sql import said_blocks
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.format import is_upgraded
from stepwell.stores.sql.fragments import HEAD
from stepwell.stores.terms import STOP_WORDS, hash_of

_BLOCK_BYTES = 800_000
"""A block of long messages ends at this many bytes of hashes, so that no block takes long to make."""
_MOST_MESSAGES_READ = 20_000
_THREADS_AT_ONCE = 400
_COLUMNS = "thread, seq, number, terms"
_NEW = "(SELECT * FROM said_new WHERE key >= 0) AS new_rows"
"""The key makes Postgres use its index, which passes over packed rows that have not been vacuumed yet."""


class NewRow(NamedTuple):
    thread: int
    key: int
    hashes: bytes


def add(db: Connection, thread_key: int, messages: Iterable[Said]) -> None:
    rows = [(thread_key, *message) for message in messages]
    db.executemany(f"INSERT INTO said_new ({_COLUMNS}) VALUES (?, ?, ?, ?)", rows)


def due(db: Connection) -> list[NewRow]:
    """Return the oldest new rows, in order of their threads, if there are enough for a block."""
    source = "said_new ORDER BY key LIMIT ?"
    rows = sorted(map(tuple, db.numbers("key, thread, length(terms)", source, (said_blocks.MESSAGES,))))
    for count, size in enumerate(accumulate(row[2] for row in rows), 1):
        if count == said_blocks.MESSAGES or size >= _BLOCK_BYTES:
            hashes = dict(db.terms_of("said_new", [row[0] for row in rows[:count]]))
            return sorted(NewRow(thread, key, hashes[key]) for key, thread, _ in rows if key in hashes)
    return []


def block_of(rows: Sequence[NewRow]) -> dict[int, bytes]:
    """This takes long enough that no transaction should wait for it."""
    return said_blocks.make({place: (row.thread, row.hashes) for place, row in enumerate(rows)})


def pack(db: Connection, rows: Sequence[NewRow], made: Mapping[int, bytes]) -> None:
    """Store the block that was made of these rows, unless some have been packed or deleted since."""
    db.lock_said()
    if due(db) != rows:
        return
    block, (listed, keys) = said_blocks.numbers(db).stop, db.among(row.key for row in rows)
    db.execute(
        f"INSERT INTO said SELECT row_number() OVER (ORDER BY thread, key) + ?, {_COLUMNS} "
        f"FROM said_new WHERE key {listed}",
        [block * said_blocks.MESSAGES - 1, *keys],
    )
    db.execute(f"DELETE FROM said_new WHERE key {listed}", keys)
    said_blocks.add(db, block, made)


def remove(db: Connection, thread_keys: Collection[int]) -> None:
    """The threads must be locked."""
    db.lock_said()
    listed, keys = db.among(thread_keys)
    by_block: dict[int, dict[int, bytes]] = defaultdict(dict)
    packed = [key for (key,) in db.numbers("key", f"said WHERE thread {listed}", keys)]
    for key, hashes in db.terms_of("said", packed) if packed else ():
        block, place = divmod(key, said_blocks.MESSAGES)
        by_block[block][place] = hashes
    for block, hashes_by_place in by_block.items():
        said_blocks.remove(db, block, hashes_by_place)
    db.execute(f"DELETE FROM said WHERE thread {listed}", keys)
    db.execute(f"DELETE FROM said_new WHERE key IN (SELECT key FROM {_NEW} WHERE thread {listed})", keys)


def are_blocks_sound(db: Connection) -> bool:
    """Whether each block is what its messages would make now."""
    query, size = "SELECT key, thread, CAST(terms AS BLOB) FROM said WHERE key >= ? AND key < ?", 0
    for block in said_blocks.numbers(db):
        first = block * said_blocks.MESSAGES
        found = db.execute(query, (first, first + said_blocks.MESSAGES)).fetchall()
        rows = said_blocks.make({key - first: (thread, hashes) for key, thread, hashes in found})
        if rows != said_blocks.stored(db, block):
            return False
        size += len(rows)
    return bool(size == db.execute("SELECT count(*) FROM said_blocks").fetchone()[0])


def unindexed(db: Connection, owner: str | None, after: int, limit: int) -> list[Unindexed] | None:
    if not is_upgraded(db):
        return None
    rows = db.execute(
        f"SELECT key, id, {HEAD} "
        "FROM threads t INDEXED BY threads_unindexed WHERE stale_seq IS NOT NULL AND parent IS NULL "
        f"AND key > :after {'AND owner = :owner' if owner else ''} ORDER BY key LIMIT :limit",
        {"after": after, "owner": owner, "limit": limit},
    )
    return list(map(Unindexed._make, rows.fetchall()))


def reindex(db: Connection, threads: Sequence[Reindexed]) -> None:
    db.lock(each.thread for each, _ in threads)
    query = "UPDATE threads SET stale_seq = NULL WHERE key = ? AND stale_seq <= ?"
    heads = {key: head for (key, _, head), _ in threads if db.execute(query, (key, head)).rowcount}
    # A thread may have gone on since its journal was read. What it has said since then stays.
    since = _later(db, heads)
    remove(db, heads)
    for (key, _, _), messages in threads:
        if key in heads:
            add(db, key, [*messages, *since[key]])


def _later(db: Connection, heads: Mapping[int, int]) -> dict[int, list[Said]]:
    listed, keys = db.among(heads)
    query = " UNION ALL ".join(f"SELECT {_COLUMNS} FROM {x} WHERE thread {listed}" for x in ("said", _NEW))
    found = defaultdict(list)
    for thread, seq, number, hashes in db.execute(query, [*keys, *keys]).fetchall():
        if seq > heads[thread]:
            found[thread].append(Said(seq, number, hashes))
    return found


def threads_with(db: Connection, terms: Sequence[str]) -> set[int]:
    """Return the keys of the threads that have all these terms in one message."""
    hashes = _hashes(terms)
    return said_blocks.threads_with(db, hashes) | _new_threads_with(db, hashes)


def those_with(db: Connection, terms: Sequence[str], thread_keys: Collection[int]) -> set[int] | None:
    """`threads_with`, for a few threads. Return None if they have too many messages to read."""
    hashes, (listed, keys) = _hashes(terms), db.among(thread_keys)
    count = f"SELECT count(*) FROM (SELECT 1 FROM said WHERE thread {listed} LIMIT ?) AS some_rows"
    if db.execute(count, [*keys, _MOST_MESSAGES_READ]).fetchone()[0] == _MOST_MESSAGES_READ:
        return None
    source = f"threads t WHERE key {listed} AND {_first_match(db, hashes)} IS NOT NULL"
    found = {key for (key,) in db.numbers("key", source, [*keys, *hashes])}
    return found | _new_threads_with(db, hashes).intersection(thread_keys)


def first_matches(db: Connection, threads: Sequence[str], terms: Sequence[str]) -> dict[str, Said] | None:
    if not is_upgraded(db):
        return None
    hashes, found = _hashes(terms), dict[str, Said]()
    for at in range(0, len(threads), _THREADS_AT_ONCE):
        ids = threads[at : at + _THREADS_AT_ONCE]
        marks = ", ".join("?" * len(ids))
        id_by_key = dict(db.execute(f"SELECT key, id FROM threads WHERE id IN ({marks})", ids).fetchall())
        listed, keys = db.among(id_by_key)
        # The earliest message of a thread comes last, and so stands.
        for thread, *message in db.execute(
            f"SELECT {_COLUMNS} FROM {_NEW} WHERE thread {listed} AND {_has_all(db, hashes)} UNION ALL "
            f"SELECT {_COLUMNS} FROM said WHERE key IN "
            f"(SELECT {_first_match(db, hashes)} FROM threads t WHERE key {listed}) "
            "ORDER BY seq DESC, number DESC",
            [*keys, *hashes, *hashes, *keys],
        ).fetchall():
            found[id_by_key[thread]] = Said(*message)
    return found


def _hashes(terms: Sequence[str]) -> list[bytes]:
    """Those that are likely to be rare come first, since each spares work on the ones after it."""
    return [hash_of(term) for term in sorted(terms, key=lambda term: (term in STOP_WORDS, -len(term)))]


def _has_all(db: Connection, hashes: Sequence[bytes]) -> str:
    return " AND ".join([db.has_term] * len(hashes))


def _first_match(db: Connection, hashes: Sequence[bytes]) -> str:
    return f"(SELECT key FROM said WHERE thread = t.key AND {_has_all(db, hashes)} ORDER BY seq LIMIT 1)"


def _new_threads_with(db: Connection, hashes: Sequence[bytes]) -> set[int]:
    return {key for (key,) in db.numbers("thread", f"{_NEW} WHERE {_has_all(db, hashes)}", hashes)}
