"""Wakes threads through procrastinate's job queue. Each job has its thread's id as its lock.

A thread has at most one job. The thread's row names that job, and when the thread needs another wake, the job
is replaced under the row's lock. So a job in the future never blocks a newer one, and no `queueing_lock` is
needed. A claim finishes the job: from then on the epoch says who owns the thread, and the holder watches the
mailbox itself.

Each fetch reads past every future job. So a timer gets its job only when it is near. Until
then it is only the `wake_at` of its thread.
"""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import blake2b

from stepwell.errors import StoreError
from stepwell.stores.postgres import jobs
from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.stores.postgres.heartbeats import Heartbeats
from stepwell.stores.protocol import Clock
from stepwell.stores.sql.database import Connection, IsAlive
from stepwell.stores.sql.fairness import OWNER, Turns
from stepwell.stores.sql.format import is_upgraded

ANY_WORKER = "any"
_REPAIRED_AT_ONCE = 500
_NEEDS = (
    "SELECT id, holder, needs, wake_at, job_for, EXISTS (SELECT 1 FROM mail WHERE thread = t.key) "
    "FROM threads t WHERE id = ANY(?) ORDER BY wake_at, key"
)
# Unlike procrastinate's `finish_job`, this does not fail if the job is already gone.
_FORGET = """
WITH old AS (SELECT key, job FROM threads WHERE id = ANY(?) AND job IS NOT NULL),
cleared AS (UPDATE threads SET job = NULL, job_for = NULL WHERE key IN (SELECT key FROM old))
DELETE FROM procrastinate_jobs WHERE id IN (SELECT job FROM old)
"""
# The start is set by the server's clock. Otherwise a server whose clock is ahead of ours would wake the
# thread over and over.
_DEFER = """
WITH wanted AS MATERIALIZED (
    SELECT *, nextval('procrastinate_jobs_id_seq') AS job
    FROM unnest(?::text[], ?::text[], ?::text[], ?::float8[]) AS n (id, queue, need, delay)
), made AS (
    INSERT INTO procrastinate_jobs (id, queue_name, task_name, lock, scheduled_at)
    SELECT job, queue, 'wake', id, now() + make_interval(secs => delay) FROM wanted
)
UPDATE threads t SET job = n.job, job_for = n.need FROM wanted n WHERE t.id = n.id
"""
_OWNER = f'{OWNER} COLLATE "C"'
# These two take the place of procrastinate's `fetch_job`, which serves jobs strictly in order.
_DUE = f"""
SELECT name, due.id FROM unnest(?::text[]) AS name, LATERAL (
    SELECT t.id, t.job FROM threads t JOIN procrastinate_jobs j ON j.id = t.job
    WHERE t.job IS NOT NULL AND {_OWNER} = name AND j.status = 'todo' AND j.queue_name = ANY(?::text[])
        AND (j.scheduled_at IS NULL OR j.scheduled_at <= now()) AND t.id <> ALL(?::text[])
    ORDER BY t.job LIMIT ? FOR UPDATE OF j SKIP LOCKED
) due ORDER BY due.job
"""
_FEW_JOBS = 200
_OURS = """
SELECT id FROM procrastinate_jobs WHERE status = 'todo' AND queue_name = ANY(?::text[])
    AND (scheduled_at IS NULL OR scheduled_at <= now()) AND lock <> ALL(?::text[]) LIMIT ?
"""
_DUE_AMONG = f"""
SELECT {OWNER}, t.id FROM procrastinate_jobs j JOIN threads t ON t.id = j.lock AND t.job = j.id
WHERE j.id = ANY(?::bigint[]) AND j.status = 'todo' ORDER BY j.id FOR UPDATE OF j SKIP LOCKED
"""
_TAKE = (
    "UPDATE procrastinate_jobs SET status = 'doing', worker_id = ? "
    "WHERE id IN (SELECT job FROM threads WHERE id = ANY(?))"
)


def _queue(agent: str | None) -> str:
    """Hash the agent's name, because a queue's name becomes part of a channel's name, which has 63 bytes."""
    return blake2b((agent or "").encode(), digest_size=12).hexdigest()


def need_of(queue: str, at: float) -> str:
    """What a thread's row says that its job is for."""
    return f"{queue} {at}"


class JobDispatch:
    # A thread leaves the index of timers when it gets its job, so those are found through their jobs.
    due_timers = """
    SELECT key, wake_at, updated_at FROM threads WHERE wake_at <= :now AND holder IS NULL AND job IS NULL
    UNION ALL SELECT key, wake_at, updated_at FROM procrastinate_jobs j
    JOIN threads t ON t.id = j.lock COLLATE "C" AND t.job = j.id WHERE wake_at <= :now AND holder IS NULL
    """

    def __init__(self, database: PostgresDatabase, clock: Clock) -> None:
        self._database, self._address, self._clock = database, database.address, clock
        self._heartbeats = Heartbeats(database, self._requeue_unclaimed)
        self._repaired_at = float("-inf")
        self._unclaimed: set[int] = set()
        self._turns = Turns(_OWNER, "job IS NOT NULL")

    async def join(self) -> str:
        return self._heartbeats.join()

    async def register(self) -> None:
        await self._heartbeats.register()

    async def leave(self, holder: str) -> None:
        await self._heartbeats.leave(holder)
        self._repaired_at = float("-inf")

    def liveness(self, db: Connection) -> IsAlive:
        return self._heartbeats.liveness(db)

    def registered(self, db: Connection) -> dict[str, str | None]:
        if not isinstance(db, PostgresConnection):  # A store that has not been made is read as an empty one.
            return {}
        host = "host" if is_upgraded(db) else "NULL::text"
        return dict(db.execute(f"SELECT id::text, {host} FROM procrastinate_workers").fetchall())

    def wake(self, db: Connection, threads: Iterable[str], not_before: float = 0.0) -> None:
        now, is_alive = self._clock.now(), self.liveness(db)
        stale, wanted = [], []
        for thread, holder, agent, wake_at, job_for, has_mail in db.execute(_NEEDS, ([*threads],)):
            if holder is not None:
                queue, at = (None if is_alive(holder) else ANY_WORKER), 0.0
            elif has_mail:
                queue, at = ANY_WORKER, 0.0  # Reading mail needs no agent.
            else:
                is_near = wake_at is not None and wake_at <= now + self._address.takeover_seconds
                queue, at = (_queue(agent) if is_near else None), wake_at
            if (need := queue and need_of(queue, at)) != job_for:
                stale += [thread] if job_for else []
                if queue:
                    delay = max(at, not_before) - now
                    wanted.append((thread, queue, need, delay if delay > 0 else None))
        if stale:
            self.forget(db, stale)
        if wanted:
            db.execute(_DEFER, list(map(list, zip(*wanted, strict=True))))

    def forget(self, db: Connection, threads: Collection[str]) -> None:
        db.execute(_FORGET, ([*threads],))

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        if time.monotonic() - self._repaired_at >= self._address.beat_seconds:
            await self._repair_wakes()
        queues = [ANY_WORKER, *map(_queue, agents)]
        return await self._database.write(lambda db: self._fetch(db, int(holder), queues, limit, skip))

    def _fetch(
        self, db: Connection, worker: int, queues: list[str], limit: int, skip: Collection[str]
    ) -> list[str]:
        def due_of(owners: list[str]) -> list[tuple[str, str]]:
            return db.execute(_DUE, (owners, queues, [*skip], limit)).fetchall()

        # Going through the owners also reads the jobs of other workers' agents, so it needs a reason.
        if not (ours := [job for (job,) in db.execute(_OURS, (queues, [*skip], _FEW_JOBS))]):
            return []
        if len(ours) < _FEW_JOBS:
            due = db.execute(_DUE_AMONG, (ours,)).fetchall()
            chosen = self._turns.among(db, due, limit, self.liveness(db))
        else:
            chosen = self._turns.choose(db, limit, self.liveness(db), due_of)
        if chosen:
            db.execute(_TAKE, (worker, chosen))
        return chosen

    async def _repair_wakes(self) -> None:
        """Create the wakes that no commit could create.

        These are for the threads and jobs of holders that have died, and for timers that are now near.
        """
        started = time.monotonic()
        stalled, is_done = await self._database.write(self._add_missing_wakes)
        for job_id in stalled:
            with suppress(StoreError):  # Another worker may have retried it first.
                await self._database.write(partial(_retry, job_id))
        self._repaired_at = started if is_done else float("-inf")

    def _add_missing_wakes(self, db: Connection) -> tuple[list[int], bool]:
        is_alive, manager, address = self.liveness(db), jobs.manager(db), self._address
        holders = db.execute("SELECT DISTINCT holder FROM threads WHERE holder IS NOT NULL").fetchall()
        threads = [
            thread
            for condition, value in (
                ("holder = ANY(?)", [holder for (holder,) in holders if not is_alive(holder)]),
                ("holder IS NULL AND wake_at <= ?", self._clock.now() + address.takeover_seconds),
            )
            for (thread,) in db.execute(
                f"SELECT id FROM threads WHERE job IS NULL AND {condition} ORDER BY wake_at LIMIT ? "
                "FOR UPDATE SKIP LOCKED",
                (value, _REPAIRED_AT_ONCE),
            )
        ]
        self.wake(db, threads)
        self._heartbeats.prune(db)
        stalled = jobs.call(manager.get_stalled_jobs(seconds_since_heartbeat=address.silence_seconds))
        return [job.id for job in stalled if job.id], len(threads) < _REPAIRED_AT_ONCE

    def _requeue_unclaimed(self) -> None:
        """Requeue each job that we fetched and have not claimed for a whole heartbeat.

        The answer to the fetch may have been lost on its way to us.
        """
        query = "SELECT id FROM procrastinate_jobs WHERE status = 'doing' AND worker_id = ANY(?::bigint[])"
        rows = self._database.run(
            lambda db: db.execute(query, ([*self._heartbeats.holders],)).fetchall(), False
        )
        earlier, self._unclaimed = self._unclaimed, {job_id for (job_id,) in rows}
        for job_id in earlier & self._unclaimed:
            with suppress(StoreError):  # It may have been claimed after all.
                self._database.run(partial(_retry, job_id), True)


def _retry(job_id: int, db: Connection) -> None:
    jobs.call(jobs.manager(db).retry_job_by_id_async(job_id, datetime.fromtimestamp(0, UTC)))
