"""The queries. Values are always bound, and only our own column names are formatted in."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from msgspec import DecodeError, convert
from msgspec.structs import asdict, replace

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.codec import decoder
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.records import PendingClosed
from stepwell.stores.protocol import (
    Branch,
    Dump,
    Entry,
    GrantFilter,
    Held,
    Hold,
    ItemPlace,
    Mail,
    PendingRow,
    RootedItem,
    Rows,
    RunFilter,
    RunInfo,
    Snapshot,
    Table,
    ThreadInfo,
    ThreadView,
)
from stepwell.stores.sql import chunks, contents, grants, texts
from stepwell.stores.sql.database import ALL, Connection, Cursor, IsAlive
from stepwell.stores.sql.format import is_upgraded
from stepwell.stores.sql.fragments import HEAD, ID_AND_NONCE, all_of
from stepwell.stores.sql.thread_keys import THREAD_KEY

T = TypeVar("T")
log = logging.getLogger("stepwell")
RUN_COLUMNS = tuple(name for name in RunInfo.__struct_fields__ if name != "thread")
THREAD_COLUMNS = tuple(name for name in ThreadInfo.__struct_fields__ if name != "excerpt")
# Only the thread's row records that a run is waiting. The run's own row still says `running`.
_RUN_STATUS = "CASE WHEN r.status = 'running' AND t.status = 'waiting' THEN 'waiting' ELSE r.status END"
_MAIL_COUNT = "(SELECT count(*) FROM mail WHERE thread = t.key)"
_RUN_EXPRESSIONS = {name: f"r.{name}" for name in RUN_COLUMNS} | {"thread": "t.id", "status": _RUN_STATUS}
_RUN_FILTERS = _RUN_EXPRESSIONS | {"owner": "t.owner", "is_root": "(t.parent IS NULL)"}
# One statement is enough for most views, since the run that is wanted is usually the thread's newest.
_VIEW, _VIEW_OF_RUN = (
    f"SELECT nonce, holder, standing, {HEAD}, {_MAIL_COUNT}, "
    "EXISTS (SELECT 1 FROM pending WHERE root = coalesce(t.root, t.id) AND closed IS NULL), "
    "(SELECT count(*) FROM runs WHERE thread = t.key AND status = 'queued'), "
    f"{', '.join(f't.{name}' for name in THREAD_COLUMNS)}, {', '.join(_RUN_EXPRESSIONS.values())} "
    f"FROM threads t LEFT JOIN runs r ON {which} WHERE t.id = ?"
    for which in (
        "r.key = (SELECT max(key) FROM runs WHERE thread = t.key)",
        "r.id = ? AND r.thread + 0 = t.key",
    )
)


def _decode(stored: Any, kind: type[T], thread: str) -> T:
    try:
        value: T = convert(stored, kind) if isinstance(stored, dict) else decoder(kind).decode(stored)
    except (DecodeError, UnicodeError, TypeError) as error:
        raise UnreadableRecord(
            f"A {kind.__name__} row of thread {thread!r} is damaged ({error}). Other threads are not "
            "affected. Restore the thread from a backup, or delete it."
        ) from None
    return value


def _listing(
    cursor: Cursor, limit: int, make: Callable[[Sequence[Any]], T], *, raise_if_damaged: bool
) -> Rows[T]:
    """Build a page from rows that each start with their key.

    In a listing of many threads, a damaged row is logged and skipped, so that it does not hide the others.
    """
    found: Rows[T] = Rows()
    rows = cursor.fetchall()
    found.keys, found.cut_at = [], rows[-1][0] if rows and len(rows) == limit else None
    for row in rows:
        try:
            found.append(make(row[1:]))
            found.keys.append(row[0])
        except UnreadableRecord as error:
            if raise_if_damaged:
                raise
            log.error("%s", error)
    return found


def key_of(db: Connection, table: Table, row_id: str) -> int | None:
    row = db.execute(f"SELECT key FROM {table} WHERE id = ?", (row_id,)).fetchone()
    return int(row[0]) if row else None


def entries(db: Connection, thread: str, after: int, limit: int, nonce: str = "") -> list[Entry]:
    rows = db.execute(
        "SELECT seq, epoch, version, checksum, CAST(body AS BLOB) FROM journal "
        f"WHERE thread = (SELECT key FROM threads WHERE {ID_AND_NONCE}) AND seq > ? ORDER BY seq LIMIT ?",
        (thread, nonce, after, limit),
    )
    return list(map(Entry._make, rows))


def seek(db: Connection, thread: str, epoch: int, seq: int) -> int:
    row = db.execute(
        f"SELECT seq FROM journal WHERE thread = {THREAD_KEY} AND seq <= ? AND epoch <= ? "
        "ORDER BY seq DESC LIMIT 1",
        (thread, seq, epoch),
    ).fetchone()
    return int(row[0]) if row else 0


def snapshot(db: Connection, thread: str) -> Snapshot | None:
    query = f"SELECT release, CAST(body AS BLOB) FROM snapshots WHERE thread = {THREAD_KEY}"
    row = db.execute(query, (thread,)).fetchone()
    return Snapshot(*row) if row else None


def mail(db: Connection, thread: str) -> list[Mail]:
    query = f"SELECT key, CAST(body AS BLOB) FROM mail WHERE thread = {THREAD_KEY} ORDER BY key"
    return list(map(Mail._make, db.execute(query, (thread,))))


def held(db: Connection, holder: str, only: str | None) -> dict[str, Held]:
    query = "SELECT id, epoch, EXISTS (SELECT 1 FROM mail WHERE thread = t.key) FROM threads t WHERE "
    if only is None:
        rows = db.execute(query + "holder = ?", (holder,))
    else:  # The empty string keeps a planner from going through all that the holder has.
        rows = db.execute(query + "id = ? AND holder || '' = ?", (only, holder))
    return {thread: Held(epoch, bool(has_mail)) for thread, epoch, has_mail in rows.fetchall()}


def _thread_info(values: Collection[Any]) -> ThreadInfo:
    return ThreadInfo(**dict(zip(THREAD_COLUMNS, values, strict=True)))


def view(db: Connection, thread: str, run_id: str | None, now: float, is_alive: IsAlive) -> ThreadView | None:
    query, values = (_VIEW_OF_RUN, (run_id, thread)) if run_id else (_VIEW, (thread,))
    if (row := db.execute(query, values).fetchone()) is None:
        return None
    nonce, holder, body, last_seq, mail_count, has_items, queued, *rest = row
    details, info = _decode(body, StatusDetails, thread), _thread_info(rest[: len(THREAD_COLUMNS)])
    run = rest[len(THREAD_COLUMNS) :]
    is_other_run = not run_id and details.run_id not in (None, run[0])
    has_branches = details.has_children or (info.root and info.status in ("running", "waiting"))
    if (has_items or is_other_run or has_branches) and db.begin_consistent_read():
        return view(db, thread, run_id, now, is_alive)
    if is_other_run:
        found = next(iter(runs(db, RunFilter(id=details.run_id, thread=thread), None, 1)), None)
    else:
        found = _run_info(run) if run[0] is not None and (run_id or details.run_id) else None
    return ThreadView(
        info,
        nonce,
        details,
        _hold(holder, is_alive),
        last_seq,
        mail_count,
        queued,
        tuple(pending(db, thread, None, None, ALL, now)) if has_items else (),
        found,
        _branches(db, info, is_alive) if has_branches else (),
    )


def _hold(holder: str | None, is_alive: IsAlive) -> Hold:
    return "free" if holder is None else "held" if is_alive(holder) else "orphaned"


def _branches(db: Connection, thread_info: ThreadInfo, is_alive: IsAlive) -> tuple[Branch, ...]:
    columns = f"id, standing, holder, {HEAD}, {_MAIL_COUNT}, parent, nonce"
    rows = db.execute(
        f"SELECT {columns} FROM threads t WHERE root = ? AND status IN ('running', 'waiting') "
        f"UNION ALL SELECT {columns} FROM threads t WHERE id = ?",
        (thread_info.root or thread_info.id, thread_info.root),
    )
    return tuple(
        Branch(thread, _decode(body, StatusDetails, thread), _hold(holder, is_alive), *rest)
        for thread, body, holder, *rest in rows
        if thread != thread_info.id
    )


def _run_info(values: Sequence[Any]) -> RunInfo:
    fields = dict(zip(_RUN_EXPRESSIONS, values, strict=True))
    return _decode(fields, RunInfo, fields["thread"])


def runs(db: Connection, where: RunFilter, after: int | None, limit: int) -> Rows[RunInfo]:
    if where.id is None:
        db.plan_for_values()
    conditions = {f"{_RUN_FILTERS[name]} = ?": value for name, value in asdict(where).items()}
    if where.status:  # Also filter on the stored status, because only that is indexed.
        conditions["r.status = ?"] = "running" if where.status == "waiting" else where.status
    clause, values = all_of(conditions | {"r.key < ?": after})
    columns = ", ".join(_RUN_EXPRESSIONS.values())
    rows = db.execute(
        f"SELECT r.key, {columns} FROM runs r JOIN threads t ON t.key = r.thread "
        f"WHERE {clause} {'' if where.id else 'ORDER BY r.key DESC'} LIMIT ?",
        [*values, limit],
    )
    return _listing(rows, limit, _run_info, raise_if_damaged=bool(where.thread or where.id))


def pending(
    db: Connection, root: str | None, owner: str | None, after: int | None, limit: int, now: float
) -> Rows[Pending]:
    if root is None:
        db.plan_for_values()
    is_child = (
        root and db.execute("SELECT 1 FROM threads WHERE id = ? AND root IS NOT NULL", (root,)).fetchone()
    )
    clause, values = all_of(
        {
            "(expires_at IS NULL OR expires_at > ?)": now,
            f"thread = {THREAD_KEY}" if is_child else "root = ?": root,
            "thread IN (SELECT key FROM threads WHERE owner = ?)": owner,
            "key > ?": after,
        }
    )
    query = f"SELECT key, item, root FROM pending WHERE closed IS NULL AND {clause} ORDER BY key LIMIT ?"
    rows = db.execute(query, [*values, limit])
    return _listing(
        rows, limit, lambda row: _decode(row[0], Pending, row[1]), raise_if_damaged=root is not None
    )


def pending_rows(db: Connection, clause: str, value: object) -> list[PendingRow]:
    rows = db.execute(f"SELECT item, closed, root FROM pending WHERE {clause} ORDER BY key + 0", (value,))
    return [
        PendingRow(_decode(item, Pending, root), closed and _decode(closed, PendingClosed, root))
        for item, closed, root in rows
    ]


def rooted_items(
    db: Connection, owner: str | None, is_closed: bool, after: ItemPlace | None, limit: int, now: float
) -> list[tuple[ItemPlace, RootedItem | None]]:
    db.plan_for_values()
    clause, values = all_of(
        {
            "(p.expires_at IS NULL OR p.expires_at > ?)": None if is_closed else now,
            "p.thread IN (SELECT key FROM threads WHERE owner = ?)": owner,
        }
    )
    order = ["p.closed_at", "p.key"] if is_closed and is_upgraded(db) else ["p.key"]
    if after:
        clause += f" AND ({', '.join(order)}) < ({', '.join('?' * len(order))})"
        values += after[-len(order) :]
    columns = ", ".join(f"t.{name}" for name in THREAD_COLUMNS)
    rows = db.execute(
        f"SELECT {order[0] if order[1:] else 0}, p.key, p.item, p.closed, {columns} FROM pending p "
        f"JOIN threads t ON t.id = p.root WHERE p.closed IS {'NOT NULL' if is_closed else 'NULL'} "
        f"AND {clause} ORDER BY {' DESC, '.join(order)} DESC LIMIT ?",
        [*values, limit],
    )
    return [(ItemPlace(float(at), key), _rooted(rest)) for at, key, *rest in rows.fetchall()]


def _rooted(values: Sequence[Any]) -> RootedItem | None:
    item, closed, *columns = values
    try:
        root = _thread_info(columns)
        how = closed and _decode(closed, PendingClosed, root.id)
        return RootedItem(PendingRow(_decode(item, Pending, root.id), how), root)
    except UnreadableRecord as error:  # One damaged row must not hide the others.
        log.error("%s", error)
        return None


def dump(db: Connection, thread: str, now: float) -> Dump | None:
    db.begin_consistent_read()
    query = (
        f"SELECT key, nonce, epoch, standing, wake_at, {', '.join(THREAD_COLUMNS)} FROM threads WHERE id = ?"
    )
    if (row := db.execute(query, (thread,)).fetchone()) is None:
        return None
    key, nonce, epoch, details, wake_at, *info = row
    found = runs(db, RunFilter(thread=thread), None, ALL)
    journal = entries(db, thread, 0, ALL)
    return Dump(
        _thread_info(info),
        nonce,
        epoch,
        replace(_decode(details, StatusDetails, thread), wake_at=wake_at),
        journal,
        [item.body for item in mail(db, thread)],
        [replace(run, status="running") if run.status == "waiting" else run for run in reversed(found)],
        pending_rows(db, "thread = ?", key),
        chunks.kept(db, thread),
        texts.pages(db, thread, None, 0, ALL),
        texts.demoted(db, thread, key, now),
        contents.held_by(db, nonce) if is_upgraded(db) else [],
        grants.read(db, GrantFilter(root=thread), now),
        db.execute("SELECT salt FROM threads WHERE key = ?", (key,)).fetchone()[0] if is_upgraded(db) else "",
    )
