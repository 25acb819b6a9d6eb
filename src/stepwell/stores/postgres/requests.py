"""The fast path for a plain request: one statement writes its thread, its run, its mail and its job."""

from stepwell.stores.postgres.dispatch import ANY_WORKER, need_of
from stepwell.stores.protocol import Batch, Caps, Conflict
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.fragments import IS_RETIRED
from stepwell.stores.sql.reads import RUN_COLUMNS

_IS_ALLOWED = f"""NOT {IS_RETIRED} AND NOT EXISTS (
    SELECT FROM caps WHERE :capped::text IS NOT NULL AND owner IN ('', :capped)
    AND (backlog > 0 OR threads_per_minute > 0))"""
_NEW_JOB = f"nextval('procrastinate_jobs_id_seq'), '{need_of(ANY_WORKER, 0.0)}'"
_CREATE = f"""
INSERT INTO threads
    (id, nonce, owner, agent, created_at, updated_at, counted, stale_seq, status, job, job_for)
SELECT :thread, :nonce, :owner, :first_agent, :now, :now, 0, NULL, 'running', {_NEW_JOB}
WHERE {_IS_ALLOWED} ON CONFLICT DO NOTHING"""
_REUSE = f"""
UPDATE threads SET (status, updated_at, job, job_for) = ('running', :now, {_NEW_JOB})
WHERE id = :thread AND :nonce::text IN ('', nonce) AND holder || '' IS NULL AND job IS NULL
AND {_IS_ALLOWED}"""
_REST = f"""
run AS (
    INSERT INTO runs (thread, {", ".join(RUN_COLUMNS)})
    SELECT key, {", ".join(f":{name}" for name in RUN_COLUMNS)} FROM mailed ON CONFLICT DO NOTHING RETURNING 1
), letter AS (
    INSERT INTO mail (thread, body) SELECT key, :body FROM mailed
), wake AS (
    INSERT INTO procrastinate_jobs (id, queue_name, task_name, lock, scheduled_at)
    SELECT job, '{ANY_WORKER}', 'wake', id, now() + make_interval(secs => :delay) FROM mailed
)
SELECT EXISTS (SELECT FROM run) FROM mailed"""
_TO_NEW, _TO_EXISTING = (f"WITH mailed AS ({x} RETURNING key, id, job), {_REST}" for x in (_CREATE, _REUSE))


def is_plain(batch: Batch) -> bool:
    """Whether the batch only starts one run, on a thread that it may also create."""
    threads, runs, sent, capped = batch.new_threads, batch.new_runs, batch.sent, batch.capped
    return (
        len(runs) == len(sent) == 1 >= len(threads)
        and batch
        == Batch(batch.sync, batch.not_before, None, capped, threads, runs, sent=sent, nonces=batch.nonces)
        and runs[0].thread == sent[0][0]
        and all(x.id == runs[0].thread and not (x.parent or x.root) for x in threads)
        and (capped is None or capped == Caps(owner=capped.owner))
    )


def send(db: Connection, batch: Batch, now: float) -> bool:
    """Return False, with nothing written, if the thread is not as expected or a cap must be checked."""
    values = {name: getattr(batch.new_runs[0], name) for name in RUN_COLUMNS}
    values["thread"], values["body"] = batch.sent[0]
    values["now"], values["delay"] = now, batch.not_before - now if batch.not_before > now else None
    values["capped"] = batch.capped.owner if batch.capped else None
    values["nonce"] = batch.nonces.get(values["thread"], "")
    for thread in batch.new_threads:
        values |= {"nonce": thread.nonce, "owner": thread.owner, "first_agent": thread.agent}
    row = db.execute(_TO_NEW if batch.new_threads else _TO_EXISTING, values).fetchone()
    if row and not row[0]:
        raise Conflict(f"run {values['id']} exists")
    return row is not None
