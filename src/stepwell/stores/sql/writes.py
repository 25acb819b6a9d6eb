"""The statements that change a store. Each function runs inside a transaction."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from stepwell.errors import StoreMoved
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.memory import DEMOTED, Memory
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.records import PendingClosed
from stepwell.stores.protocol import (
    Append,
    Batch,
    Caps,
    Claim,
    Conflict,
    Dump,
    Entry,
    Fenced,
    Mail,
    NewThread,
    RunInfo,
    ThreadView,
)
from stepwell.stores.sql import (
    chunks,
    contents,
    fairness,
    grants,
    reads,
    said,
    schedules,
    texts,
    usage,
    vectors,
)
from stepwell.stores.sql.database import Connection, Dispatch
from stepwell.stores.sql.fragments import HEAD, ID_AND_NONCE, IS_RETIRED, NEEDS_SWEEP

_FENCE = f"SELECT key, {HEAD}, nonce, owner FROM threads t WHERE id = ? AND epoch = ? AND holder || '' = ? "
_TO_CLAIM = (
    f"SELECT key, nonce, epoch, holder, owner, counted, salt, is_capped, {IS_RETIRED}, {NEEDS_SWEEP} "
    "FROM threads WHERE id = :thread "
)
_HEAD_AND_MAIL = (
    f"SELECT {HEAD}, m.key, CAST(body AS BLOB) FROM threads t LEFT JOIN mail m ON thread = t.key "
    "WHERE t.key = ? ORDER BY m.key"
)
_HAS_MAIL = "EXISTS (SELECT 1 FROM mail WHERE thread = :key)"
_STATUS = (
    f"status = CASE WHEN {_HAS_MAIL} THEN 'running' ELSE :status END, agent = coalesce(:agent, agent), "
    "needs = coalesce(:needs, agent), wake_at = :wake_at, standing = :body, updated_at = :now"
)
_INSERT_RUN = (
    f"INSERT INTO runs (thread, {', '.join(reads.RUN_COLUMNS)}) "
    f"SELECT key{', ?' * len(reads.RUN_COLUMNS)} FROM threads WHERE id = ? ON CONFLICT DO NOTHING"
)
_RUN_VALUES = attrgetter(*reads.RUN_COLUMNS, "thread")


def claim(
    db: Connection, thread: str, holder: str, now: float, dispatch: Dispatch
) -> tuple[Claim | None, bool]:
    """Return the claim, and whether the store needs a sweep."""
    if (row := db.execute(_TO_CLAIM + db.for_update, {"thread": thread, "now": now}).fetchone()) is None:
        return None, False
    key, nonce, epoch, last, owner, counted, salt, was_capped, is_retired, needs_sweep = row
    if is_retired:
        require_not_retired(db)
    foreign = last is not None and last != holder
    if foreign and dispatch.liveness(db)(last):
        # Drop the wake that the thread got if its holder seemed dead for a while.
        dispatch.wake(db, [thread])
        return None, needs_sweep
    is_at_work = last == holder and not was_capped  # It claims again after a commit that failed.
    is_capped = bool(owner) and not is_at_work and fairness.is_at_cap(db, owner, thread, dispatch.liveness)
    query = "UPDATE threads SET holder = ?, epoch = ?, is_capped = ? WHERE key = ?"
    db.execute(query, (holder, epoch + 1, is_capped, key))
    dispatch.forget(db, [thread])
    rows = db.execute(_HEAD_AND_MAIL, (key,)).fetchall()
    mail = [Mail(mail_id, body) for _, mail_id, body in rows if mail_id is not None]
    return Claim(
        nonce, key, epoch + 1, rows[0][0], foreign, mail, owner, counted or 0, salt, is_capped
    ), needs_sweep


def commit(db: Connection, batch: Batch, now: float, dispatch: Dispatch) -> bool:
    with_texts = has_texts(batch)
    if batch.new_runs or batch.sent or batch.kept or with_texts:  # An append locks its own thread.
        db.lock(_threads_of(batch))
    if not batch.append:
        require_not_retired(db)
    if batch.rescheduled:
        schedules.change(db, batch.rescheduled)
    if batch.capped:
        fairness.require_room(db, batch.capped, batch.new_threads[0].id if batch.new_threads else None, now)
    mailed = dict.fromkeys(map(itemgetter(0), batch.sent))
    running: set[str] = set()
    for thread in batch.new_threads:
        if _create_thread(db, thread, now, has_mail=thread.id in mailed):
            running.add(thread.id)
    for run in batch.new_runs:
        if not _insert_run(db, run):
            raise Conflict(f"run {run.id} exists, or its thread does not")
    key = _append(db, batch.append) if batch.append else 0
    for item in batch.voted:
        _add_vote(db, item, now)
    for closed in batch.closed:
        _close_item(db, closed, now)
    for grant in batch.granted:
        grants.add(db, grant)
    if batch.revoked:
        grants.remove(db, batch.revoked)
    for thread_id, body in batch.sent:
        is_sent = _send(db, thread_id, body, batch.nonces.get(thread_id, ""))
        if is_sent and thread_id not in running:
            _mark_running(db, thread_id, now)
        if not is_sent and not batch.append:
            raise Conflict(f"thread {thread_id} is gone")
    if with_texts:
        _write_texts(db, batch, now)
    for thread_id, ref in batch.kept:
        chunks.keep(db, thread_id, ref)
    if batch.deposit:
        contents.deposit(db, batch.deposit, now)
    if batch.released:
        contents.release(db, [batch.released], now)
    released = False
    if batch.append and (released := _update_thread(db, key, batch.append, now)):
        mailed[batch.append.thread] = None
    if mailed:
        dispatch.wake(db, mailed, batch.not_before)
    return released


def _threads_of(batch: Batch) -> Iterator[str]:
    if batch.append:
        yield batch.append.thread
    yield from (run.thread for run in batch.new_runs)
    yield from (each[0] for rows in (batch.sent, batch.chunks, batch.kept, batch.pages) for each in rows)
    yield from (copy.thread for copy in batch.remembered if copy.thread and copy.kind == DEMOTED)


def _update_thread(db: Connection, key: int, append: Append, now: float) -> bool:
    """Make all of the append's changes to the thread's row at once. Return whether it was released."""
    if not (append.details or append.counted or append.stale_seq or append.release != "no"):
        return False
    values: dict[str, object] = {"key": key, "counted": append.counted, "stale_seq": append.stale_seq}
    changes = [f"{name} = :{name}" for name in ("counted", "stale_seq") if values[name]]
    if append.details:
        changes.append(_STATUS)
        values |= _status_values(append.details, now)
    if append.release != "no":
        unless = "" if append.release == "always" else f"AND NOT {_HAS_MAIL}"
        query = f"UPDATE threads SET {', '.join([*changes, 'holder = NULL'])} WHERE key = :key {unless}"
        if db.execute(query, values).rowcount:
            return True
    if changes:
        db.execute(f"UPDATE threads SET {', '.join(changes)} WHERE key = :key", values)
    return False


def has_texts(batch: Batch) -> bool:
    return bool(
        batch.chunks
        or batch.dropped_pages
        or batch.pages
        or batch.remembered
        or batch.forgotten
        or batch.vectors
    )


def _write_texts(db: Connection, batch: Batch, now: float) -> None:
    for chunk in batch.chunks:
        chunks.write(db, chunk, now)
    for thread, turn, part in batch.dropped_pages:
        texts.drop_pages(db, thread, turn, part)
    for thread, pages in groupby(batch.pages, itemgetter(0)):
        texts.add_pages(db, thread, [page for _, page in pages])
    writer = None
    if batch.append and batch.remembered:
        (writer,) = db.execute("SELECT owner FROM threads WHERE id = ?", (batch.append.thread,)).fetchone()
    # Changes are made scope by scope, so that all writers lock scopes in the same order. The sort is stable,
    # so within a scope forgetting still comes after remembering.
    changes: list[tuple[str, Memory | str | None]] = [(memory.scope, memory) for memory in batch.remembered]
    for scope, change in sorted([*changes, *batch.forgotten], key=itemgetter(0)):
        if isinstance(change, Memory):
            texts.remember(db, change, batch.memory_owners.get((scope, change.name), writer))
        elif change is None:
            texts.clear(db, scope, now)
        else:
            texts.forget(db, scope, change)
    for vector in batch.vectors:
        vectors.write(db, vector)
    if batch.remembered or batch.forgotten:
        texts.sweep(db, now)


def sweep(db: Connection, now: float) -> None:
    """Delete a bounded number of the chunks that nothing refers to, and of the expired memories."""
    chunks.sweep(db, now)
    texts.sweep(db, now)


def _create_thread(db: Connection, thread: NewThread, now: float, *, has_mail: bool) -> bool:
    """Return whether it was created as running, which spares an update when its mail is sent."""
    cursor = db.execute(
        "INSERT INTO threads "
        "(id, nonce, owner, agent, parent, root, created_at, updated_at, status, counted, stale_seq) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, NULL) ON CONFLICT DO NOTHING",
        (*thread, now, now, "running" if has_mail else "idle"),
    )
    query = f"SELECT owner FROM threads WHERE id = ? {db.for_update}"
    if not cursor.rowcount and db.execute(query, (thread.id,)).fetchone() != (thread.owner,):
        raise Conflict(f"thread {thread.id} has another owner")
    return has_mail and cursor.rowcount == 1


def _insert_run(db: Connection, run: RunInfo) -> bool:
    return db.execute(_INSERT_RUN, _RUN_VALUES(run)).rowcount == 1


def _append(db: Connection, append: Append) -> int:
    row = db.execute(_FENCE + db.for_update, (append.thread, append.epoch, append.holder)).fetchone()
    if row is None:
        raise Fenced(append.thread)
    if append.entries and append.entries[0].seq != row[1] + 1:
        # A standby that was promoted may lack the journal's end, and a holder must not write past a gap.
        raise Conflict(f"the journal of thread {append.thread} ends at {row[1]}")
    key: int = row[0]
    _insert_entries(db, key, append.entries)
    if append.taken:
        db.executemany("DELETE FROM mail WHERE key = ?", [(mail_id,) for mail_id in append.taken])
    for item in append.opened:
        _insert_item(db, key, item, None)
    if append.runs or append.run_changes:
        _change_runs(db, key, append)
    if append.counted:
        usage.add(db, row[2], row[3], append.spent)
    if append.said:
        said.add(db, key, append.said)
    if append.snapshot:
        db.execute(
            "INSERT INTO snapshots VALUES (?, ?, ?) "
            "ON CONFLICT (thread) DO UPDATE SET release = excluded.release, body = excluded.body",
            (key, *append.snapshot),
        )
    return key


def changes_by_run(append: Append) -> dict[str, dict[str, object]]:
    changed: dict[str, dict[str, object]] = {}
    for run_id, changes in append.run_changes:
        changed.setdefault(run_id, {}).update(changes)
    return changed


def _change_runs(db: Connection, key: int, append: Append) -> None:
    """Insert and update rows of `runs`.

    The update is tried first. The sender of a request has usually inserted its row, so one statement for each
    run is enough.
    """
    new, changed = {run.id: run for run in append.runs}, changes_by_run(append)
    for run_id in new | changed:
        changes = changed.get(run_id, {})
        columns = [name for name in reads.RUN_COLUMNS if name in changes]
        query = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ? AND thread = ?"
        is_there = columns and db.execute(query, [*(changes[name] for name in columns), run_id, key]).rowcount
        if not is_there and run_id in new:
            _insert_run(db, replace(new[run_id], **changes))


def _insert_entries(db: Connection, key: int, entries: Iterable[Entry]) -> None:
    db.executemany("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)", [(key, *entry) for entry in entries])


def _insert_item(db: Connection, key: int, item: Pending, closed: PendingClosed | None) -> None:
    end = (encode(closed), closed.at) if closed else (None, 0.0)
    db.execute(
        "INSERT INTO pending (id, thread, root, expires_at, item, closed, closed_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (item.id, key, item.root, item.expires_at, encode(item), *end),
    )


def _status_values(details: StatusDetails, now: float) -> dict[str, object]:
    return {
        "status": details.status,
        "agent": details.agent,
        "needs": details.needs,
        "wake_at": details.wake_at,
        "body": encode(details),
        "now": now,
    }


def _add_vote(db: Connection, item: Pending, now: float) -> None:
    """The vote's mail has locked the item's thread."""
    rows = reads.pending_rows(db, "id = ?", item.id)
    is_open = rows and rows[0].closed is None and (item.expires_at is None or item.expires_at > now)
    if not is_open or rows[0].item.votes != item.votes[:-1]:
        raise Conflict(f"item {item.id} is not as it was")
    db.execute("UPDATE pending SET item = ? WHERE id = ?", (encode(item), item.id))


def _close_item(db: Connection, closed: PendingClosed, now: float) -> None:
    cursor = db.execute(
        "UPDATE pending SET closed = ?, closed_at = ? WHERE id = ? AND closed IS NULL "
        "AND (? != 'decided' OR expires_at IS NULL OR expires_at > ?)",
        (encode(closed), closed.at, closed.item_id, closed.how, now),
    )
    if cursor.rowcount != 1:
        raise Conflict(f"item {closed.item_id} is not open")


def _send(db: Connection, thread: str, body: bytes, nonce: str = "") -> bool:
    query = f"INSERT INTO mail (thread, body) SELECT key, ? FROM threads WHERE {ID_AND_NONCE} {db.for_update}"
    return db.execute(query, (body, thread, nonce)).rowcount == 1


def _mark_running(db: Connection, thread: str, now: float) -> None:
    """A thread with mail has work to do, so it is listed as running even while no process serves it.

    Postgres's fast paths also rely on this change of the row to notice new mail.
    """
    db.execute("UPDATE threads SET status = 'running', updated_at = ? WHERE id = ?", (now, thread))


def require_not_retired(db: Connection) -> None:
    if db.execute(f"SELECT {IS_RETIRED}").fetchone()[0]:
        raise StoreMoved(
            "This store's threads were moved to another, so it can only be read. Use the store that the "
            "export was imported into. To go back, import the export into a new one."
        )


def retire(db: Connection, dispatch: Dispatch) -> None:
    db.lock(None)
    is_alive = dispatch.liveness(db)
    for thread, holder in db.execute("SELECT id, holder FROM threads WHERE holder IS NOT NULL").fetchall():
        if is_alive(holder):
            raise Conflict(f"thread {thread!r} is running")
    db.execute("UPDATE threads SET epoch = epoch + 1, holder = NULL WHERE holder IS NOT NULL")
    db.execute("INSERT INTO meta VALUES ('retired', 'yes') ON CONFLICT DO NOTHING")


def load(
    db: Connection,
    dumps: Sequence[Dump],
    capped: Caps | None,
    source: ThreadView | None,
    dispatch: Dispatch,
) -> None:
    threads = [dump.info.id for dump in dumps]
    # The source stays locked, so whoever deletes it, or erases its owner, finds the copy or keeps it out.
    db.lock([*threads, source.info.id] if source else threads)
    require_not_retired(db)
    query = f"SELECT 1 FROM threads WHERE {ID_AND_NONCE}"
    if source and not db.execute(query, (source.info.id, source.nonce)).fetchone():
        raise Conflict(f"thread {source.info.id} is gone")
    for dump in dumps:
        fairness.require_room(db, capped, None if dump.info.parent else dump.info.id, dump.info.created_at)
        _load(db, dump)
    dispatch.wake(db, threads)


def _load(db: Connection, dump: Dump) -> None:
    info = dump.info
    cursor = db.execute(
        f"INSERT INTO threads (nonce, epoch, salt, {', '.join(reads.THREAD_COLUMNS)}) "
        f"VALUES (?, ?, ?{', ?' * len(reads.THREAD_COLUMNS)}) ON CONFLICT DO NOTHING",
        (dump.nonce, dump.epoch, dump.salt, *(getattr(info, name) for name in reads.THREAD_COLUMNS)),
    )
    if not cursor.rowcount:
        raise Conflict(f"thread {info.id!r}, or a copy of it, exists")
    (key,) = db.execute("SELECT key FROM threads WHERE id = ?", (info.id,)).fetchone()
    for row in dump.pending:
        if reads.pending_rows(db, "id = ?", row.item.id):
            raise Conflict(f"item {row.item.id!r} exists")
        _insert_item(db, key, row.item, row.closed)
    for run in dump.runs:
        if not _insert_run(db, run):
            raise Conflict(f"run {run.id!r} exists")
    _insert_entries(db, key, dump.entries)
    for body in dump.mail:
        _send(db, info.id, body)
    values = _status_values(dump.standing, info.updated_at) | {"key": key}
    db.execute(f"UPDATE threads SET {_STATUS} WHERE key = :key", values)
    # The chunks and memories go to this thread whatever thread they name, so that a dump cannot write to
    # another.
    for chunk in dump.chunks:
        chunks.write(db, chunk._replace(thread=info.id), info.updated_at)
        chunks.keep(db, info.id, chunk.ref)
    for grant in dump.grants:
        grants.add(db, replace(grant, root=info.id))
    if dump.holds:
        contents.hold(db, dump.nonce, dump.holds)
    if dump.pages:
        texts.add_pages(db, info.id, dump.pages)
    for copy in dump.demoted:
        texts.remember(db, replace(copy, kind=DEMOTED, thread=info.id))
