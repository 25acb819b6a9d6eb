"""Tells which holders are alive. Each holder is a procrastinate worker, whether or not it takes jobs.

Heartbeats come from a thread of their own, so a process whose event loop is busy is not taken for dead.
"""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

from stepwell.errors import StoreError
from stepwell.stores.postgres import jobs
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.stores.postgres.schema import HOLDER_BITS
from stepwell.stores.sql.database import Connection, IsAlive
from stepwell.stores.sql.format import FORMAT_VERSION

log = logging.getLogger("stepwell")
# A heartbeat is an insert, so that a holder that was pruned while it was frozen rejoins under the id that its
# threads still name.
_BEAT = (
    "INSERT INTO procrastinate_workers (id, host) OVERRIDING SYSTEM VALUE SELECT unnest(?::bigint[]), ? "
    "ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()"
)
# Nobody could send a heartbeat during a failover, and a standby's start time stays the same when it is
# promoted. So `meta` names the server that took the last heartbeat, by its start time. The first heartbeat on
# another server restarts everyone's silence, by that server's clock.
_SERVER = "extract(epoch FROM pg_postmaster_start_time())::text"
_IS_OTHER_SERVER = f"name = 'server' AND value != {_SERVER}"
_HAS_MOVED = f"EXISTS (SELECT FROM meta WHERE {_IS_OTHER_SERVER})"
_NOTE_SERVER = f"""
WITH first AS (INSERT INTO meta VALUES ('server', {_SERVER}) ON CONFLICT DO NOTHING),
moved AS (UPDATE meta SET value = {_SERVER} WHERE {_IS_OTHER_SERVER} RETURNING 1)
UPDATE procrastinate_workers SET last_heartbeat = clock_timestamp() WHERE EXISTS (SELECT FROM moved)
"""
# Silence counts only from the server's start, because nobody could send a heartbeat while it was down. Only a
# process that sends heartbeats waits for the first on another server, since otherwise none might come.
_ALIVE = (
    f"SELECT array(SELECT id::text FROM procrastinate_workers WHERE ? OR (? AND {_HAS_MOVED}) "
    "OR greatest(last_heartbeat, pg_postmaster_start_time()) > now() - make_interval(secs => ?))"
)
_IS_SETTLED = f"SELECT pg_postmaster_start_time() < now() - make_interval(secs => ?) AND NOT {_HAS_MOVED}"
_PRUNED_AFTER_TAKEOVERS = 3
# The server's own timeout ends a transaction that idles between statements, but not one whose client stopped
# halfway through sending a statement or reading its answer. That one would keep its locks for ever.
_END_STUCK = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity a
WHERE usename = current_user AND datname = current_database() AND backend_xid IS NOT NULL AND state = 'active'
AND wait_event IN ('ClientRead', 'ClientWrite') AND query_start < now() - make_interval(secs => ?)
AND (
    SELECT bool_or(relnamespace = current_schema()::regnamespace)
    FROM pg_locks l JOIN pg_class c ON c.oid = l.relation WHERE l.pid = a.pid AND mode != 'AccessShareLock'
)
"""


def _beat(holders: Iterable[int], db: Connection) -> None:
    db.execute(_NOTE_SERVER)
    db.execute(_BEAT, ([*holders], socket.gethostname()))


class Heartbeats:
    def __init__(self, database: PostgresDatabase, after_beat: Callable[[], None]) -> None:
        self._database, self._address, self._after_beat = database, database.address, after_beat
        self.holders: frozenset[int] = frozenset()
        """The holders in this process whose heartbeats are being sent."""
        self._unregistered: set[int] = set()
        self._guard = threading.Lock()
        self._stop = threading.Event()
        self._last_beat = self._trust_silence_from = 0.0

    def join(self) -> str:
        holder = FORMAT_VERSION << HOLDER_BITS | secrets.randbits(HOLDER_BITS)
        self._unregistered.add(holder)
        return str(holder)

    async def register(self) -> None:
        """Start the heartbeats of the holders that have joined. A process needs none until it writes."""
        if not (new := [*self._unregistered]):
            return
        await self._database.write(partial(_beat, new))
        with self._guard:
            still_here = self._unregistered.intersection(new)
            if still_here and not self.holders:
                self._stop, self._last_beat = threading.Event(), time.monotonic()
                threading.Thread(
                    target=self._send_heartbeats, args=(self._stop,), name="stepwell-beat", daemon=True
                ).start()
            self.holders |= still_here
            self._unregistered -= still_here

    async def leave(self, holder: str) -> None:
        with self._guard:
            self._unregistered.discard(int(holder))
            if int(holder) not in self.holders:
                return
            self.holders -= {int(holder)}
            if not self.holders:
                self._stop.set()
        with suppress(StoreError):  # If this fails, the missing heartbeats will show that the holder is gone.
            await self._database.write(lambda db: jobs.call(jobs.manager(db).unregister_worker(int(holder))))

    @property
    def was_cut_off(self) -> bool:
        """If our own heartbeats have not been getting through, the silence of others proves nothing."""
        now = time.monotonic()
        is_late = now - self._last_beat > self._address.silence_seconds - self._address.beat_seconds
        return bool(self.holders) and (is_late or now < self._trust_silence_from)

    def liveness(self, db: Connection) -> IsAlive:
        @cache
        def alive() -> set[str]:
            values = (self.was_cut_off, bool(self.holders), self._address.silence_seconds)
            return set(db.execute(_ALIVE, values).fetchone()[0])

        return lambda holder: holder in map(str, self.holders) or holder in alive()

    def prune(self, db: Connection) -> None:
        """Delete the rows of holders that have long been silent.

        A holder with no row counts as dead at once. So after an outage this waits until the living have had
        time to send a heartbeat.
        """
        if not self.was_cut_off and db.execute(_IS_SETTLED, (self._address.silence_seconds,)).fetchone()[0]:
            seconds = self._address.takeover_seconds * _PRUNED_AFTER_TAKEOVERS
            jobs.call(jobs.manager(db).prune_stalled_workers(seconds))

    def _send_heartbeats(self, stop: threading.Event) -> None:
        pause = self._address.beat_seconds
        while not stop.wait(pause):
            try:
                self._database.run(partial(_beat, self.holders), True)
                if self.was_cut_off and time.monotonic() > self._trust_silence_from:
                    self._trust_silence_from = time.monotonic() + 2 * self._address.beat_seconds
                self._last_beat, pause = time.monotonic(), self._address.beat_seconds
                # This runs on the heartbeat thread, because all the others may be waiting for the stuck
                # transaction's locks.
                self._database.run(lambda db: db.execute(_END_STUCK, (self._address.idle_seconds,)), False)
                self._after_beat()
            except StoreError as error:
                pause = min(self._address.beat_seconds, 0.5)
                if not stop.is_set():
                    log.warning("A heartbeat failed: %s", error)
