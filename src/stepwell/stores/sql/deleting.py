"""The statements that find old trees of threads, and delete one. They run inside a transaction."""

from typing import NamedTuple

from msgspec import DecodeError

from stepwell.kernel.format.codec import decoder
from stepwell.kernel.format.status import StatusDetails
from stepwell.stores.protocol import Condition, Conflict, Idle
from stepwell.stores.sql import contents, grants, said, texts, writes
from stepwell.stores.sql.database import Connection, Dispatch
from stepwell.stores.sql.fragments import WITH_TREE


class _Thread(NamedTuple):
    id: str
    key: int
    nonce: str
    owner: str | None
    holder: str | None
    status: str
    standing: bytes
    wake_at: float | None
    updated_at: float


_TREE = f"{WITH_TREE} SELECT {', '.join(_Thread._fields)} FROM tree JOIN threads t USING (id)"
_HAS_PARENT = "SELECT 1 FROM threads t JOIN threads above ON above.id = t.parent WHERE t.id = ?"
_IDLE = """
SELECT updated_at, key, id FROM threads INDEXED BY threads_idle
WHERE parent IS NULL AND status NOT IN ('running', 'waiting')
    AND updated_at < ? AND (updated_at, key) > (?, ?)
ORDER BY updated_at, key LIMIT ?
"""


def idle(db: Connection, before: float, after: Idle | None, limit: int) -> list[Idle]:
    return list(map(Idle._make, db.execute(_IDLE, (before, *(after or (-1.0, 0))[:2], limit)).fetchall()))


def delete(db: Connection, thread: str, only_if: Condition, now: float, dispatch: Dispatch) -> list[str]:
    tree = _locked_tree(db, thread)
    if not any(row.id == thread and only_if.owner in (None, row.owner) for row in tree):
        return []
    if db.execute(_HAS_PARENT, (thread,)).fetchone():
        raise Conflict(f"thread {thread} is a child")
    if any(row.id == thread and only_if.updated_at not in (None, row.updated_at) for row in tree):
        raise Conflict(f"thread {thread} has changed")
    is_alive = dispatch.liveness(db)
    for row in tree:
        if row.holder is not None and is_alive(row.holder):
            raise Conflict(f"thread {row.id} is held")
        if only_if.idle_before is not None and not _is_idle(row, only_if.idle_before, only_if.may_wait):
            raise Conflict(f"thread {row.id} is not idle")
    is_scheduled = "SELECT 1 FROM schedules WHERE thread = ? LIMIT 1"
    if only_if.idle_before is not None and db.execute(is_scheduled, (thread,)).fetchone():
        raise Conflict(f"a schedule runs on thread {thread}")
    deleted = [row.id for row in tree]
    dispatch.forget(db, deleted)
    said.remove(db, [row.key for row in tree])
    for row in tree:
        for table in ("journal", "snapshots", "mail", "runs", "pending", "spools", "chunks"):
            db.execute(f"DELETE FROM {table} WHERE thread = ?", (row.key,))
        texts.remove_thread(db, row.id, row.key)
        db.execute("DELETE FROM threads WHERE key = ?", (row.key,))
    grants.remove_tree(db, thread, now)
    contents.release(db, [row.nonce for row in tree], now)
    writes.sweep(db, now)
    return deleted


def _locked_tree(db: Connection, top: str) -> list[_Thread]:
    """Lock the tree and read it. This repeats, because a tree can grow until all of it is locked."""
    locked: set[str] = set()
    while True:
        tree = list(map(_Thread._make, db.execute(_TREE, (top,)).fetchall()))
        if locked.issuperset(row.id for row in tree):
            return tree
        locked.update(row.id for row in tree)
        db.lock(locked)


def _is_idle(row: _Thread, before: float, may_wait: bool) -> bool:
    if row.updated_at >= before or row.status == "running":
        return False
    if row.status != "waiting":
        return row.wake_at is None  # A wake means that a handler is still to be called.
    try:
        details: StatusDetails = decoder(StatusDetails).decode(row.standing)
    except (DecodeError, UnicodeError, TypeError):
        return False
    # A wait for a signal may have a deadline. That is not scheduled work, so the thread still counts as idle.
    return may_wait and (details.resume_at is None or bool(details.events))
