"""The fast path for commits that only add records, as a step's commits do.

All such commits that are waiting go to the server in one statement.
"""

from base64 import b64encode

from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.protocol import Append, Batch

# A thread is skipped if it is fenced or locked, or if its journal does not end where the append starts. So it
# blocks no other thread. Its batch then takes the usual path, which waits or says what is wrong. The same
# checks make it safe to run this statement twice.
_APPEND = """
WITH held AS (
    SELECT t.key, t.epoch, a.number
    FROM unnest(?::text[], ?::text[], ?::bigint[], ?::bigint[]) WITH ORDINALITY
        AS a (id, holder, epoch, head, number),
    LATERAL (
        SELECT key, epoch FROM threads WHERE id = a.id AND holder || '' = a.holder AND epoch = a.epoch
        FOR UPDATE SKIP LOCKED
    ) t
    WHERE a.head = (SELECT coalesce(max(seq), 0) FROM journal WHERE thread = t.key)
), added AS (
    INSERT INTO journal SELECT key, seq, e.epoch, version, checksum, decode(body, 'base64')
    FROM unnest(?::bigint[], ?::bigint[], ?::bigint[], ?::integer[], ?::bigint[], ?::text[])
        AS e (number, seq, epoch, version, checksum, body)
    JOIN held USING (number)
)
SELECT array(SELECT number FROM held)
"""
_MAX_BYTES = 256_000


def only_records(batch: Batch) -> Append | None:
    if (append := batch.append) and append.entries:
        bare = Append(append.thread, append.holder, append.epoch, append.entries)
        if batch == Batch(batch.sync, append=bare) and sum([len(x.body) for x in bare.entries]) < _MAX_BYTES:
            return append
    return None


def append_all(db: PostgresConnection, appends: list[Append]) -> set[int]:
    """Return the positions of the appends that were written, counting from 1."""
    claims = [(x.thread, x.holder, x.epoch, x.entries[0].seq - 1) for x in appends]
    entries = [(n, *e[:-1], b64encode(e.body).decode()) for n, x in enumerate(appends, 1) for e in x.entries]
    columns = [list(column) for rows in (claims, entries) for column in zip(*rows, strict=True)]
    return set(db.execute(_APPEND, columns).fetchone()[0])
