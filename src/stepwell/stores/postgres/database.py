"""Runs transactions on Postgres, from threads of its own, so that one pool serves every event loop."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, closing, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg_pool import ConnectionPool, PoolTimeout

from stepwell.errors import StoreError
from stepwell.stores.postgres import schema, steps
from stepwell.stores.postgres.address import RESERVED_CONNECTIONS, Address
from stepwell.stores.postgres.connection import PostgresConnection
from stepwell.stores.protocol import Append
from stepwell.stores.sql.grouping import GroupWriter, Job
from stepwell.stores.sql.moment import Read, on_own_thread
from stepwell.stores.sql.opening import Shared

T = TypeVar("T")
Work = Callable[[PostgresConnection], T]
PATIENCE_SECONDS = 5.0
"""How long a read or write waits for a server that cannot be reached."""
_ATTEMPTS = 20
# Two writers met. The one that is rolled back finds the other's rows when it runs again.
_RACES = (errors.DeadlockDetected, errors.UniqueViolation, errors.SerializationFailure)
_REMEDIES = {
    "42501": "Grant this role the right, or run `stepwell migrate` as one that has it, and grant the tables.",
    # A prepared statement or a table has gone missing, or the statement is there already.
    **dict.fromkeys(("26000", "42P01", "42P05"), "If a pooler is in between, put it in session mode."),
}


class PostgresDatabase(Shared):
    def __init__(self, address: Address) -> None:
        super().__init__(threading.Lock())
        self.address = address
        self.channel = ""

    def connect(self) -> psycopg.Connection[Any]:
        """One that is not of the pool."""
        connection = psycopg.connect(self.address.conninfo, autocommit=True)
        try:
            self._configure(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _configure(self, connection: psycopg.Connection[Any]) -> None:
        address = self.address
        settings = {
            "search_path": f'"{address.schema}"',
            "default_transaction_isolation": "read committed",
            "idle_in_transaction_session_timeout": str(int(address.idle_seconds * 1000)),
            "lock_timeout": str(int(address.takeover_seconds * 1000)),
            "tcp_user_timeout": str(int(address.takeover_seconds * 1000)),
            # Planning would cost more than running, so each query is planned once. Each has an index to use.
            "plan_cache_mode": "force_generic_plan",
            **dict.fromkeys(("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"), "off"),
        }
        connection.execute(
            "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS s (name, value) "
            "UNION ALL SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'",
            [[*settings], [*settings.values()]],
        )

    def _configure_pooled(self, connection: psycopg.Connection[Any]) -> None:
        self._configure(connection)
        connection.prepare_threshold, connection.prepared_max = 1, 200
        connection.add_notify_handler(lambda _: None)  # A pooler may hand it those of a listener.

    def _start(self) -> None:
        try:
            with self.connect() as connection:
                self.channel = schema.prepare(connection, self.address)["channel"]
        except psycopg.Error as error:
            raise self._failure("open", error) from error
        self._pool = ConnectionPool(
            self.address.conninfo,
            kwargs={"autocommit": True},
            configure=self._configure_pooled,
            min_size=1,
            max_size=self.address.connections - 1,
            reconnect_timeout=1,  # Its own retries back off for minutes. Each request starts them anew.
            name="stepwell",
            open=True,
        )
        self._threads = ThreadPoolExecutor(
            self.address.connections - RESERVED_CONNECTIONS, "stepwell-postgres"
        )
        self._steps = GroupWriter(self._append_all)

    def _stop(self) -> None:
        self._steps.close()
        self._threads.shutdown()
        self._pool.close()

    def _failure(self, verb: str, error: psycopg.Error) -> StoreError:
        cause = (
            "the server cannot be reached" if isinstance(error, PoolTimeout) else " ".join(str(error).split())
        )
        remedy = _REMEDIES.get(error.sqlstate or "", "Check the URL and the server.")
        return StoreError(f"Cannot {verb} the store at {self.address.name}: {cause.rstrip('.')}. {remedy}")

    def _require_open(self) -> None:
        if not self._users:
            raise StoreError(
                f"The store at {self.address.name} is closed. Use the runtime inside its `async with`."
            )

    async def read(self, work: Work[T]) -> T:
        self._require_open()
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self.run, work, False, time.monotonic()
        )

    async def write(self, work: Work[T], *, sync: bool = True, large: bool = False) -> T:
        """Always synced: unlike a power cut, a crash of the server leaves holders running on what it lost."""
        self._require_open()
        # Shielded, since a commit goes ahead even if its caller is cancelled.
        return await asyncio.shield(
            asyncio.get_running_loop().run_in_executor(self._threads, self.run, work, True, time.monotonic())
        )

    async def append(self, append: Append) -> bool:
        """Whether it was written, in one round trip that it shares with others."""
        self._require_open()
        return bool(await self._steps.submit(append))

    def _append_all(self, jobs: list[Job[Append]]) -> None:
        written = self.run(lambda db: steps.append_all(db, [job.task for job in jobs]), False)
        for number, job in enumerate(jobs, 1):
            job.result = number in written

    def moment(self) -> AbstractAsyncContextManager[Read[Any]]:
        self._require_open()
        return on_own_thread(self._long_read())

    @contextmanager
    def _long_read(self) -> Iterator[PostgresConnection]:
        try:
            with closing(self.connect()) as raw:
                db = PostgresConnection(raw, is_writing=False)
                db.freeze()
                # Its reader may be slow, and it locks no row. This first query also fixes the moment.
                db.execute("SELECT set_config('idle_in_transaction_session_timeout', '0', true)")
                yield db
        except psycopg.Error as error:
            raise self._failure("read", error) from error

    async def scrub(self) -> None:
        """That is left to the server's vacuum."""

    def run(self, work: Work[T], is_writing: bool, asked_at: float | None = None) -> T:
        """On this thread. Work that left no trace is tried again: only a failed COMMIT is in doubt."""
        deadline, races = (asked_at or time.monotonic()) + PATIENCE_SECONDS, 0
        while True:
            raw, is_in_doubt = None, False
            try:
                db = PostgresConnection(
                    raw := self._pool.getconn(0.5 if time.monotonic() < deadline else 0.05),
                    is_writing=is_writing,
                )
                if is_writing:
                    raw.execute("BEGIN", prepare=False)
                result = work(db)
                is_in_doubt = is_writing
                raw.commit()
                return result
            except psycopg.Error as error:
                if isinstance(error, errors.ReadOnlySqlTransaction) and raw:
                    raw.close()  # After a failover, it leads to a standby.
                races += isinstance(error, _RACES)
                was_cut = (
                    raw.closed if raw else isinstance(error, PoolTimeout)
                ) and time.monotonic() < deadline
                if is_in_doubt or not (was_cut or (isinstance(error, _RACES) and races < _ATTEMPTS)):
                    raise self._failure("use", error) from error
            finally:
                if raw:
                    with suppress(psycopg.Error):
                        raw.rollback()
                    self._pool.putconn(raw)
