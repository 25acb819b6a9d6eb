"""Tells a server that is slow from one that has stopped answering.

TCP cannot tell them apart, because the system of a frozen server still acknowledges what we send. A plain
timeout would cut off a long statement or a wait for a lock. So while a statement has no answer, we ask the
server on another connection whether it is working on it, and wait for as long as it says so.
"""

import re
import threading
import time
import weakref
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, Self

import psycopg
from psycopg.errors import Diagnostic
from psycopg.pq import TransactionStatus

from stepwell.stores.postgres.address import SERVER_TIMEOUT_SECONDS
from stepwell.stores.sql.opening import in_own_thread

_ASK_EVERY_SECONDS = 1.0
_LONGEST_TICK_SECONDS = 0.5
_WORKING = "SELECT array(SELECT pid FROM pg_stat_activity WHERE coalesce(state, '') NOT LIKE 'idle%')"
_FROM_THE_SERVER = re.compile(r"\b(FATAL|ERROR):")


class Unanswered(psycopg.OperationalError):
    """We stopped waiting, and closed the connection."""


class Unreplicated(psycopg.OperationalError):
    """The server has committed, but its synchronous standby has not confirmed that."""


class Watchdog:
    def __init__(
        self,
        spare: Callable[[], AbstractContextManager["WatchedConnection"]],
        should_stop_waiting: Callable[[float], bool],
    ) -> None:
        self._spare, self.should_stop_waiting = spare, should_stop_waiting
        self._asking = threading.Lock()
        self._asked_at = self._answered_at = float("-inf")
        self.lost_at = float("-inf")
        """When a statement was last given up because the server answered nothing at all."""
        self._working: set[int] | None = set()
        self.refusal = ""
        """Why the last attempt to connect failed, which the pool does not pass on."""

    def confirms_working(self, backend: int | None, since: float) -> bool:
        """Return whether the server has said, after `since`, that this backend is working.

        This also asks the server again, in the background, if it was not asked in the last second.
        """
        now = time.monotonic()
        if now - self._asked_at > _ASK_EVERY_SECONDS and self._asking.acquire(blocking=False):
            self._asked_at = now
            in_own_thread(self._ask)
        return self._answered_at > since and (self._working is None or backend in self._working)

    def _ask(self) -> None:
        try:
            with self._spare() as connection:
                (working,) = connection.execute(_WORKING, prepare=False).fetchall()[0]
            self._working, self._answered_at = set(working), time.monotonic()
        except psycopg.Error as error:
            # The server is alive, but has no room for this connection.
            if error.sqlstate or _FROM_THE_SERVER.search(str(error)):
                self._working, self._answered_at = None, time.monotonic()
        finally:
            self._asking.release()

    def give_up(self) -> None:
        if (now := time.monotonic()) - self._answered_at > SERVER_TIMEOUT_SECONDS:
            self.lost_at = now


class WatchedConnection(psycopg.Connection[Any]):
    backend: int | None = None
    """The id of the server's process. Behind a pooler, `info.backend_pid` is made up."""
    local_settings = ""
    """The query with which each transaction begins, if the connection leads to a pooler."""
    _watchdog: Watchdog
    _is_unreplicated = False

    @classmethod
    def connect(cls, conninfo: str = "", *, watchdog: Watchdog, **options: Any) -> Self:  # type: ignore[override]
        try:
            connection = super().connect(conninfo, autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            watchdog.refusal = str(error)
            raise
        connection._watchdog, watchdog.refusal = watchdog, ""
        connection.add_notice_handler(partial(_note_cancelled_wait, weakref.proxy(connection)))
        return connection

    def commit(self) -> None:
        """Commit, and raise if this commit or an earlier statement's did not wait for the standby."""
        super().commit()
        if self._is_unreplicated:
            self._is_unreplicated = False
            raise Unreplicated("the wait for the synchronous standby was cancelled")

    @property
    def is_shared(self) -> bool:
        """Whether it leads to a pooler, which may give each transaction to another server process."""
        return bool(self.local_settings)

    def begin(self, *, is_snapshot: bool = False) -> None:
        """Begin a transaction, in one round trip. A snapshot only reads, and sees a single moment."""
        begin = f"BEGIN ISOLATION LEVEL {'REPEATABLE READ READ ONLY' if is_snapshot else 'READ COMMITTED'}"
        if not self.is_shared:
            self.execute(begin, prepare=False)
            return
        self.backend = None
        (cursor := self.execute(f"{begin}; {self.local_settings}")).nextset()
        self.backend = cursor.fetchall()[0][0]

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        """psycopg does all of its waiting here, and resumes `gen` ten times a second even with no news."""
        try:
            return super().wait(self._watched(gen), *arguments, **options)
        except Unanswered:
            self.pgconn.finish()
            raise

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        waited = unexplained = 0.0
        try:
            wanted, before = next(steps), time.monotonic()
            heard_at = before
            while True:
                ready, now = (yield wanted), time.monotonic()
                # If this process was frozen itself, that time proves nothing about the server.
                tick, before = min(now - before, _LONGEST_TICK_SECONDS), now
                waited, unexplained = (0.0, 0.0) if ready else (waited + tick, unexplained + tick)
                if ready or (
                    waited > _ASK_EVERY_SECONDS and self._watchdog.confirms_working(self.backend, heard_at)
                ):
                    unexplained, heard_at = 0.0, now
                if unexplained > SERVER_TIMEOUT_SECONDS:
                    self._watchdog.give_up()
                    raise Unanswered(f"the server has not answered for {SERVER_TIMEOUT_SECONDS:g} seconds")
                if waited and self._watchdog.should_stop_waiting(waited):
                    raise Unanswered("the server did not answer before the runtime closed")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def close(self) -> None:
        """Roll back first, because a pooler drops a server connection that is left in a transaction."""
        if self.is_shared and self.pgconn.transaction_status != TransactionStatus.UNKNOWN:
            with suppress(psycopg.Error):
                self.rollback()
        super().close()


def _note_cancelled_wait(connection: WatchedConnection, notice: Diagnostic) -> None:
    """The server reports such a commit as a success, with only a warning, whose words may be translated."""
    if notice.source_function == "SyncRepWaitForLSN":
        connection._is_unreplicated = True
