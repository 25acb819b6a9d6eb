"""The fast path for a holder's usual commits: a run's steps, its start and its end.

All such commits that are waiting go to the server in one statement. It writes what `sql/writes.py` would.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from stepwell.kernel.format.codec import encode
from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.protocol import Append, Batch
from stepwell.stores.sql import usage, writes
from stepwell.stores.sql.fragments import HEAD

IS_UNCHANGED = "xmin = (SELECT xmin FROM threads WHERE id = a.id)"
"""A condition that the row of the thread `a.id`, once locked, is the one that the statement began with.

A statement sees other tables as they were when it began, which is before it has its locks. Every claim and
every letter changes the thread's row. So if this holds, the statement sees all of that thread's mail.
"""
# A thread is skipped, and gets 0 for its key, if it is fenced or locked, or if its journal does not end where
# the append starts. So it blocks no other thread. Its batch then takes the usual path, which waits or says
# what is wrong. The same checks make it safe to run this statement twice.
_HELD = f"""
WITH held AS (SELECT array(
    SELECT coalesce((
        SELECT key FROM threads t
        WHERE id = a.id AND holder || '' = a.holder AND epoch = a.epoch AND {HEAD} = a.head {{also}}
        FOR UPDATE SKIP LOCKED
    ), 0)
    FROM unnest(?::text[], ?::text[], ?::bigint[], ?::bigint[]) AS a (id, holder, epoch, head)
) AS keys)"""
# A thread whose status changes is also skipped if it has a job or other mail, or if a run has no row yet.
_IS_QUIET = f"""AND (id <> ALL(?::text[]) OR (
    {IS_UNCHANGED} AND job IS NULL
    AND NOT EXISTS (SELECT FROM mail WHERE thread = t.key AND key <> ALL(?::bigint[]))
    AND NOT EXISTS (
        SELECT FROM unnest(?::text[], ?::text[]) AS r (sender, run)
        WHERE sender = t.id AND (SELECT key FROM runs WHERE id = run) IS NULL)
))"""
_RUN_COLUMNS = ("status", "reason", "agent", "joined", "accepted_seq", "ended_seq")
# Each row of a part starts with the number of its append, counting from 1.
_PARTS = {
    "journal": """
INSERT INTO journal SELECT keys[number], seq, epoch, version, checksum, decode(body, 'base64')
FROM held, unnest(?::int[], ?::bigint[], ?::bigint[], ?::int[], ?::bigint[], ?::text[])
    AS n (number, seq, epoch, version, checksum, body)
WHERE keys[number] > 0""",
    "mail": """
DELETE FROM mail WHERE key = ANY(array(
    SELECT key FROM held, unnest(?::int[], ?::bigint[]) AS n (number, key) WHERE keys[number] > 0))""",
    "runs": f"""
UPDATE runs r SET {", ".join(f"{name} = coalesce(n.{name}, r.{name})" for name in _RUN_COLUMNS)}
FROM held, unnest(?::int[], ?::text[], ?::text[], ?::text[], ?::text[], ?::text[], ?::bigint[], ?::bigint[])
    AS n (number, id, {", ".join(_RUN_COLUMNS)})
WHERE r.id = n.id AND r.thread + 0 = keys[number]""",
    "threads": """
UPDATE threads t SET status = n.status, agent = coalesce(n.agent, t.agent),
    needs = coalesce(n.needs, t.agent), wake_at = n.wake_at, standing = decode(body, 'base64'),
    updated_at = now, counted = coalesce(nullif(n.counted, 0), t.counted),
    holder = CASE WHEN NOT is_released THEN holder END
FROM held, unnest(
    ?::int[], ?::text[], ?::text[], ?::text[], ?::float8[], ?::text[], ?::float8[], ?::bigint[], ?::bool[]
) AS n (number, status, agent, needs, wake_at, body, now, counted, is_released)
WHERE t.key = keys[number]""",
    "counted": """
UPDATE threads t SET counted = n.counted FROM held, unnest(?::int[], ?::bigint[]) AS n (number, counted)
WHERE t.key = keys[number]""",
    "usage": """
INSERT INTO usage
SELECT at, nonce, seq, model, owner, n.agent, input, output, cached, written, reasoning, cost
FROM held, unnest(
    ?::int[], ?::bigint[], ?::float8[], ?::text[], ?::text[],
    ?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::float8[]
) AS n (number, seq, at, agent, model, input, output, cached, written, reasoning, cost), threads t
WHERE t.key = keys[number] ON CONFLICT DO NOTHING""",
    "said": """
INSERT INTO said_new (thread, seq, number, terms) SELECT keys[number], seq, place, decode(terms, 'base64')
FROM held, unnest(?::int[], ?::bigint[], ?::int[], ?::text[]) AS n (number, seq, place, terms)
WHERE keys[number] > 0""",
}
_MAX_BYTES = 256_000


def as_append(batch: Batch) -> Append | None:
    """Return the batch's append, if the fast path can write the whole batch."""
    append = batch.append
    if not (append and append.entries) or batch != Batch(batch.sync, append=append):
        return None
    if append.opened or append.snapshot or append.stale_seq:
        return None
    if append.release != "no" and not (append.details and append.details.wake_at is None):
        return None  # It may need a job.
    if append.runs and not append.details:
        return None
    for _, changes in append.run_changes:
        if None in changes.values() or changes.keys() - _RUN_COLUMNS:
            return None
    return append if sum([len(x.body) for x in append.entries]) < _MAX_BYTES else None


def append_all(db: PostgresConnection, appends: list[Append], now: float) -> list[bool]:
    """Return whether each append was written."""
    rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for number, append in enumerate(appends, 1):
        for part, row in _rows(append, now):
            rows[part].append((number, *row))
    values = _columns([(x.thread, x.holder, x.epoch, x.entries[0].seq - 1) for x in appends])
    if changing := [x for x in appends if x.details]:
        values[:0] = [
            [x.thread for x in changing],
            [key for x in changing for key in x.taken],
            [x.thread for x in changing for _ in x.runs],
            [run.id for x in changing for run in x.runs],
        ]
    parts = tuple([part for part in _PARTS if part in rows])
    values += [column for part in parts for column in _columns(rows[part])]
    return [key > 0 for key in db.execute(_statement(parts), values).fetchone()[0]]


def _columns(rows: list[tuple[Any, ...]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))


@lru_cache
def _statement(parts: tuple[str, ...]) -> str:
    """Only the parts that have rows are included, since even an empty one takes time to plan and start."""
    held = _HELD.format(also=_IS_QUIET if "threads" in parts else "")
    return f"{held}, {', '.join(f'to_{part} AS ({_PARTS[part]})' for part in parts)} SELECT keys FROM held"


def _rows(append: Append, now: float) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for entry in append.entries:
        yield "journal", entry
    for key in append.taken:
        yield "mail", (key,)
    if append.run_changes:
        for run_id, changes in writes.changes_by_run(append).items():
            yield "runs", (run_id, *map(changes.get, _RUN_COLUMNS))
    if x := append.details:
        is_released = append.release != "no"
        yield "threads", (x.status, x.agent, x.needs, x.wake_at, encode(x), now, append.counted, is_released)
    elif append.counted:
        yield "counted", (append.counted,)
    for call in append.spent if append.counted else ():
        yield "usage", (*call[:-1], *usage.columns(call.usage))
    for message in append.said:
        yield "said", message
