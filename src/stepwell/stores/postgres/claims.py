"""The fast path for claims: one statement takes all the threads that are free and need no other check."""

from typing import NamedTuple

from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.postgres.steps import IS_UNCHANGED
from stepwell.stores.protocol import Claim, Mail
from stepwell.stores.sql.fragments import HEAD, IS_RETIRED, NEEDS_SWEEP

# It waits for no lock. A thread that it skips is claimed by the usual path.
_CLAIM = f"""
WITH free AS (
    SELECT t.key, t.job, a.holder FROM unnest(:threads::text[], :holders::text[]) AS a (id, holder), LATERAL (
        SELECT key, job FROM threads t WHERE id = a.id AND holder || '' IS NULL AND {IS_UNCHANGED}
        AND (owner IS NULL OR NOT EXISTS (SELECT FROM caps WHERE owner IN ('', t.owner) AND concurrency > 0))
        FOR UPDATE SKIP LOCKED
    ) t
    WHERE NOT {IS_RETIRED} AND NOT {NEEDS_SWEEP}
    AND (job IS NULL OR job = (SELECT id FROM procrastinate_jobs WHERE id = job FOR UPDATE SKIP LOCKED))
), finished AS (
    DELETE FROM procrastinate_jobs WHERE id = ANY(array(SELECT job FROM free))
), claimed AS (
    UPDATE threads t SET holder = free.holder, epoch = epoch + 1, is_capped = FALSE,
        job = NULL, job_for = NULL
    FROM free WHERE t.key = free.key RETURNING id, nonce, t.key, epoch, {HEAD} AS head, owner, counted, salt
)
SELECT claimed.*, mail.key, body FROM claimed LEFT JOIN mail ON thread = claimed.key ORDER BY mail.key
"""


class Wanted(NamedTuple):
    thread: str
    holder: str


def claim_all(db: PostgresConnection, wanted: list[Wanted], now: float) -> list[Claim | None]:
    """Of several that want one thread, only the first is tried."""
    holders = dict(reversed(wanted))
    values = {"threads": [*holders], "holders": [*holders.values()], "now": now}
    claims: dict[str, Claim] = {}
    rows = db.execute(_CLAIM, values).fetchall()
    for thread, nonce, key, epoch, head, owner, counted, salt, *letter in rows:
        claim = claims.setdefault(
            thread, Claim(nonce, key, epoch, head, False, [], owner, counted or 0, salt)
        )
        if letter[0] is not None:
            claim.mail.append(Mail(*letter))
    return [claims.pop(thread, None) for thread, _ in wanted]
