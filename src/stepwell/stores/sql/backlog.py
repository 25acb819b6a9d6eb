"""How much waits in a store, and for how long it has. No query reads the threads that are at rest."""

from contextlib import suppress
from typing import get_args

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.pending import PendingKind
from stepwell.stores.protocol import Backlog, Holder, Waiting
from stepwell.stores.sql import reads
from stepwell.stores.sql.database import Connection, Dispatch

# A timer of 0 means at once, and any change of a thread sets its timer anew.
_TIMERS = """
SELECT count(*), min(CASE WHEN wake_at > updated_at THEN wake_at ELSE updated_at END) FROM ({due}) t
WHERE NOT EXISTS (SELECT 1 FROM mail WHERE thread = t.key)
"""
# Mail has no time of its own, and each letter moves its thread's `updated_at`. So a request that has not
# been taken dates its thread, if there is one.
_MAILED = """
SELECT count(*), min(coalesce(
    (SELECT min(created_at) FROM runs WHERE thread = t.key AND status = 'queued' AND accepted_seq = 0),
    updated_at))
FROM threads t WHERE key IN (SELECT thread FROM mail) AND holder || '' IS NULL
"""
_HELD = "SELECT holder, count(*), min(updated_at) FROM threads WHERE holder IS NOT NULL GROUP BY holder"
# An item is stored as `{"id":"ID","kind":"KIND",...`, so its kind can be read without parsing its arguments.
# Postgres could not parse them, since they may hold NUL.
_KIND_BYTES = 8
_KINDS: dict[bytes, PendingKind] = {kind.encode()[:_KIND_BYTES]: kind for kind in get_args(PendingKind)}
_ITEMS = f"""
SELECT substr(item, length(id) + {len('{"id":"","kind":"') + 1}, {_KIND_BYTES}), count(*), min(key)
FROM pending INDEXED BY pending_open WHERE closed IS NULL AND (expires_at IS NULL OR expires_at > ?)
GROUP BY 1
"""


def read(db: Connection, now: float, dispatch: Dispatch) -> Backlog:
    db.begin_consistent_read()
    # A Postgres store that has not been made is read as an empty SQLite one, which has no jobs to query.
    if db.execute("SELECT min(key) FROM threads").fetchone()[0] is None:
        return Backlog(Waiting(0, 0.0), 0, _items(db, now))
    is_alive, held = dispatch.liveness(db), 0
    queues = [db.execute(_TIMERS.format(due=dispatch.due_timers), {"now": now}).fetchone()]
    queues.append(db.execute(_MAILED).fetchone())
    for holder, count, changed_at in db.execute(_HELD).fetchall():
        if is_alive(holder):
            held += count
        else:
            queues.append((count, changed_at))
    since = min([now, *(at for count, at in queues if count)])
    return Backlog(Waiting(sum(count for count, _ in queues), now - since), held, _items(db, now))


def holders(db: Connection, dispatch: Dispatch) -> list[Holder]:
    held = {holder: count for holder, count, _ in db.execute(_HELD).fetchall()}
    is_alive, hosts = dispatch.liveness(db), dispatch.registered(db)
    found = [Holder(x, hosts.get(x), is_alive(x), held.get(x, 0)) for x in sorted({*held, *hosts})]
    return [holder for holder in found if holder.is_alive or holder.threads]


def _items(db: Connection, now: float) -> dict[PendingKind, Waiting]:
    found = dict.fromkeys(_KINDS.values(), Waiting(0, 0.0))
    for start, count, oldest in db.execute(_ITEMS, (now,)).fetchall():
        if kind := _KINDS.get(start):
            opened_at = now
            with suppress(UnreadableRecord):  # One damaged row must not hide the rest.
                opened_at = reads.pending_rows(db, "key = ?", oldest)[0].item.opened_at
            found[kind] = Waiting(count, max(now - opened_at, 0.0))
    return found
