"""Runs transactions on Postgres, from threads of its own, so that one pool serves every event loop."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg_pool import ConnectionPool, PoolTimeout

from stepwell.errors import StoreError
from stepwell.stores.postgres import claims, schema, settings, steps
from stepwell.stores.postgres.address import RESERVED_CONNECTIONS, SERVER_TIMEOUT_SECONDS, Address
from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.postgres.failures import failure
from stepwell.stores.postgres.watch import Unanswered, Watchdog, WatchedConnection
from stepwell.stores.protocol import Append, Claim, Clock
from stepwell.stores.sql.durable import WAIT_AFTER_GRACE_SECONDS, DurableDatabase, Stage
from stepwell.stores.sql.format import FORMAT_VERSION
from stepwell.stores.sql.grouping import GroupWriter, Job
from stepwell.stores.sql.moment import Read, on_own_thread
from stepwell.stores.sql.opening import in_own_thread
from stepwell.stores.sqlite.database import empty_database

T = TypeVar("T")
Work = Callable[[PostgresConnection], T]
_ATTEMPTS = 20
# These errors mean that two writers collided. The one that is rolled back finds the other's rows when it runs
# again.
_RACES = (errors.DeadlockDetected, errors.UniqueViolation, errors.SerializationFailure)


class PostgresDatabase(DurableDatabase):
    _pool: ConnectionPool[WatchedConnection]

    def __init__(self, address: Address, clock: Clock | None = None) -> None:
        super().__init__(address.name, threading.Lock())
        self.address, self._clock = address, clock or Clock()
        self._meta: dict[str, str] = {}
        self._watchdog = Watchdog(self._spare, self.should_stop_waiting)

    @property
    def stage(self) -> Stage:
        if not (meta := self._meta):
            return Stage.ABSENT
        return Stage.WRITABLE if int(meta["format"]) == FORMAT_VERSION else Stage.READABLE

    @property
    def channel(self) -> str:
        """The store's channel for notifications. It is empty until the store exists."""
        return self._meta.get("channel", "")

    def _refresh_stage(self) -> None:
        if meta := self.run(lambda db: schema.inspect(db.raw, self.address), False):
            self._meta = meta if self.stage is not Stage.WRITABLE else self._meta

    def _make_writable(self) -> None:
        verb = "make" if self.stage is Stage.ABSENT else "upgrade"
        self._meta = self.run(lambda db: schema.bring_up_to_date(db, self.address), True, verb=verb)

    def _connect_bare(self) -> WatchedConnection:
        return WatchedConnection.connect(self.address.conninfo, watchdog=self._watchdog)

    @contextmanager
    def connect(self) -> Iterator[WatchedConnection]:
        """Open a connection outside the pool."""
        with closing(self._connect_bare()) as connection:
            settings.configure(connection, self.address)
            yield connection

    @contextmanager
    def _spare(self) -> Iterator[WatchedConnection]:
        """Borrow an idle connection, or else open one. A pooler may have no room for a new one."""
        has_idle = self._users and self._pool.get_stats()["pool_available"]
        with self._pool.connection(0.05) if has_idle else closing(self._connect_bare()) as connection:
            yield connection

    def _configure_pooled(self, connection: WatchedConnection) -> None:
        settings.configure(connection, self.address)
        connection.add_notify_handler(lambda _: None)  # A pooler may pass on the notifications of a listener.

    def _start(self) -> None:
        try:
            with self.connect() as connection:
                self._meta = schema.inspect(connection, self.address)
        except psycopg.Error as error:
            raise failure("open", self.name, error) from error
        self._pool = ConnectionPool(
            self.address.conninfo,
            connection_class=WatchedConnection,
            kwargs={"watchdog": self._watchdog},
            configure=self._configure_pooled,
            min_size=1,
            max_size=self.address.connections - 1,
            reconnect_timeout=1,  # The pool's retries back off for minutes. Each request restarts them.
            name="stepwell",
            open=True,
        )
        self._threads = ThreadPoolExecutor(
            self.address.connections - RESERVED_CONNECTIONS, "stepwell-postgres"
        )
        self._steps = GroupWriter(self._commit_group)

    def _stop(self) -> None:
        with self.closing(0):  # No user is left to wait for the work on these threads.
            self._steps.close()
            self._threads.shutdown()
        # Closing the pool waits for its threads, which may be trying to reach a server that does not answer.
        with suppress(TimeoutError):
            in_own_thread(self._pool.close).result(WAIT_AFTER_GRACE_SECONDS)

    async def read(self, work: Work[T]) -> T:
        self._require_open()
        if self.stage is Stage.ABSENT and not await self.exists():
            return await empty_database().read(work)  # type: ignore[arg-type]
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self.run, work, False, time.monotonic()
        )

    async def write(self, work: Work[T], *, sync: bool = True, large: bool = False) -> T:
        """Commit the work, and always sync it, whatever `sync` says.

        A power cut stops SQLite's holders too. A crash of the server would leave holders running on the
        commits that it lost.
        """
        await self.prepare(create=False)
        # The commit is shielded, so that it goes ahead even if its caller is cancelled.
        return await asyncio.shield(
            asyncio.get_running_loop().run_in_executor(self._threads, self.run, work, True, time.monotonic())
        )

    async def replicate(self) -> None:
        """Wait until the synchronous standby, if there is one, has all that the server shows.

        A standby takes commits in order, so any commit that writes to the log will do. A row lock does.
        """
        query = "SELECT current_setting('synchronous_standby_names') != ''"
        if await self.read(lambda db: db.execute(query).fetchone()[0]):
            await self.write(lambda db: db.execute("SELECT FROM meta WHERE name = 'format' FOR KEY SHARE"))

    async def append(self, append: Append) -> bool:
        """Try to commit an append in a round trip that is shared with others. Return whether that worked."""
        self._require_open()
        return bool(await self._steps.submit(append))

    async def claim(self, thread: str, holder: str) -> Claim | None:
        """Try to take a thread in the same way."""
        self._require_open()
        claim: Claim | None = await self._steps.submit(claims.Wanted(thread, holder))
        return claim

    def _commit_group(self, jobs: list[Job[Any]]) -> None:
        appending = [job for job in jobs if type(job.task) is Append]
        claiming = [job for job in jobs if type(job.task) is not Append]
        appends, wanted = [job.task for job in appending], [job.task for job in claiming]

        def work(db: PostgresConnection) -> list[object]:
            now = self._clock.now()
            written = steps.append_all(db, appends, now) if appends else []
            return [*written, *(claims.claim_all(db, wanted, now) if wanted else ())]

        # A statement that commits by itself may be run twice, or long after we gave up on it. That does no
        # harm unless it changes who holds a thread.
        needs_transaction = bool(wanted) or any(x.release != "no" for x in appends)
        try:
            results = self.run(work, needs_transaction)
        except StoreError as error:
            if isinstance(error.__cause__, psycopg.DataError | psycopg.IntegrityError):
                return  # One job has a bad value. All take the usual path, where it fails alone.
            raise
        for job, result in zip([*appending, *claiming], results, strict=True):
            job.result = result

    @asynccontextmanager
    async def moment(self) -> AsyncIterator[Read[Any]]:
        is_there = await self.exists()
        async with on_own_thread(self._long_read()) if is_there else empty_database().moment() as read:
            yield read

    @contextmanager
    def _long_read(self) -> Iterator[PostgresConnection]:
        try:
            with self.connect() as raw:
                db = PostgresConnection(raw, is_writing=False)
                db.begin_consistent_read()
                # The reader may be slow and locks no row, so it gets no timeout. This first query also fixes
                # the moment that the transaction sees.
                db.execute("SELECT set_config('idle_in_transaction_session_timeout', '0', true)")
                yield db
        except psycopg.Error as error:
            raise failure("read", self.name, error) from error

    async def scrub(self) -> None:
        """Erasing deleted rows is left to the server's vacuum."""

    def run(self, work: Work[T], is_writing: bool, asked_at: float | None = None, verb: str = "use") -> T:
        """Run the work on the calling thread, and retry it if it lost its connection or a race.

        A failed COMMIT is never retried, because it is the one failure after which the write may have
        happened.
        """
        asked_at, races = asked_at or time.monotonic(), 0
        deadline = asked_at + SERVER_TIMEOUT_SECONDS
        while True:
            raw, may_have_committed = None, False
            try:
                # Fail at once. Otherwise each request in the queue would wait out the timeout in turn.
                if asked_at < self._watchdog.lost_at:
                    raise Unanswered("the server does not answer")
                db = PostgresConnection(
                    raw := self._pool.getconn(0.5 if time.monotonic() < deadline else 0.05),
                    is_writing=is_writing,
                )
                if is_writing:
                    raw.begin()
                result = work(db)
                may_have_committed = is_writing
                raw.commit()
                return result
            except psycopg.Error as error:
                if isinstance(error, errors.ReadOnlySqlTransaction) and raw:
                    raw.close()  # After a failover, this connection leads to a standby.
                races += isinstance(error, _RACES)
                now = time.monotonic()
                was_cut = raw.closed if raw else isinstance(error, PoolTimeout)
                has_time = now < deadline and not self.should_stop_waiting(now - asked_at)
                if may_have_committed or not (
                    (was_cut and has_time) or (isinstance(error, _RACES) and races < _ATTEMPTS)
                ):
                    raise self._failure(verb, error) from error
            finally:
                if raw:
                    with suppress(psycopg.Error):
                        raw.rollback()
                    self._pool.putconn(raw)

    def _failure(self, verb: str, error: psycopg.Error) -> StoreError:
        if not isinstance(error, PoolTimeout):
            return failure(verb, self.name, error)
        refusal = self._watchdog.refusal
        return failure(verb, self.name, error, f"the server cannot be reached{refusal and f' ({refusal})'}")
