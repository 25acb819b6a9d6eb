"""The index of what was said in threads, with one row for each message.

One search covers many threads, so these rows cannot have a salt that is deleted with their thread, as pages
have. Instead the full-text index, which keeps a deleted term until it is next tidied, gets only two bytes of
each hash. That is too little to give a number or a key away. It finds candidates, and the whole hashes in the
rows decide.
"""

import json
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from stepwell.stores.protocol import Reindexed, Said, Unindexed
from stepwell.stores.sql.database import HASH_BYTES, Connection
from stepwell.stores.sql.format import is_upgraded
from stepwell.stores.sql.fragments import HEAD

_SPACE = 0
"""No thread or scope has this space of the full-text index."""
_INDEXED_BYTES = 2
_FEW_CANDIDATES = 5000
_MOST_TERMS_LOOKED_UP = 8
_MOST_TERMS_JOINED = 2
_SAMPLE = 200


def _hash(term: str) -> bytes:
    return blake2b(term.encode(), digest_size=HASH_BYTES).digest()


def shortened(hashes: bytes) -> bytes:
    """Return these hashes as the full-text index has them."""
    starts = range(0, len(hashes), HASH_BYTES)
    return b"".join([hashes[at : at + _INDEXED_BYTES].ljust(HASH_BYTES, b"\0") for at in starts])


def add(db: Connection, thread_key: int, messages: Iterable[Said]) -> None:
    query = "INSERT INTO said (thread, seq, terms) VALUES (?, ?, ?)"
    for seq, terms in messages:
        hashes = b"".join(map(_hash, terms))
        db.add_terms(db.insert_row(query, (thread_key, seq, hashes)), shortened(hashes))


def rows(messages: Iterable[Said]) -> list[tuple[int, bytes]]:
    return [(seq, b"".join(map(_hash, terms))) for seq, terms in messages]


def remove(db: Connection, thread_key: int, until_seq: int) -> None:
    where, values = "WHERE thread = ? AND seq <= ?", (thread_key, until_seq)
    if rows := db.execute(f"SELECT key, terms FROM said {where}", values).fetchall():
        for key, hashes in sorted(rows):
            db.remove_terms(key, shortened(hashes))
        db.execute(f"DELETE FROM said {where}", values)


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
    for (key, _, head), messages in threads:
        if db.execute(query, (key, head)).rowcount:
            remove(db, key, head)
            add(db, key, messages)


def condition(db: Connection, terms: Sequence[str]) -> tuple[str, list[object]]:
    """Return the SQL and the values that say that a message of the thread `t` has all these terms."""
    hashes = list(map(_hash, terms))
    has_all = " AND ".join([db.has_term] * len(hashes))
    if (keys := _candidates(db, hashes[:_MOST_TERMS_LOOKED_UP])) is not None:
        found = f"t.key IN (SELECT thread FROM said WHERE key IN ({db.listed_keys}) AND {has_all})"
        return found, [json.dumps(keys), *hashes]
    return f"(SELECT 1 FROM said WHERE thread = t.key AND {has_all} LIMIT 1) = 1", [*hashes]


def _candidates(db: Connection, hashes: Sequence[bytes]) -> list[int] | None:
    """Return the keys of the rows that may match.

    Return None if they are so many that reading the threads in order fills a page sooner than sorting them.
    """

    def commonness(term: bytes) -> tuple[int, int]:
        keys = db.newest(_SPACE, term, _SAMPLE)
        return len(keys), min(keys, default=0)

    # Postgres reads all the rows of the first term, and looks each up under the others.
    rarest_first = sorted(map(shortened, hashes), key=commonness)
    wanted = b"".join(rarest_first[:_MOST_TERMS_JOINED])
    if len(sample := db.newest(_SPACE, wanted, _SAMPLE)) < _SAMPLE:
        return sample
    # Reading in order must first pass the rows that are newer than the matches.
    newer = db.execute("SELECT max(key) FROM said").fetchone()[0] - sample[-1]
    keys = db.newest(_SPACE, wanted, most := max(newer, _FEW_CANDIDATES))
    return keys if len(keys) < most else None
