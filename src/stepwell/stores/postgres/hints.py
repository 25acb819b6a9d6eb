"""Sends hints as Postgres notifications.

They are sent apart from commits, because commits that contain a NOTIFY have to take turns. Behind a
pooler in transaction mode a process sends them but cannot listen, so it polls.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psycopg
from procrastinate.manager import get_channel_for_queues

from stepwell.errors import StoreError
from stepwell.stores.postgres import pooler
from stepwell.stores.postgres.address import SERVER_TIMEOUT_SECONDS
from stepwell.stores.postgres.database import PostgresDatabase
from stepwell.stores.postgres.watch import WatchedConnection
from stepwell.stores.protocol import MAX_HINT_BYTES

_PAUSE_SECONDS = 0.2
Listener = Callable[[list[bytes]], None]


class Notifications:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._listeners: dict[str, Listener] = {}
        self._guard, self._stop = threading.Lock(), threading.Event()
        self.is_live = False

    def listen(self, on_hints: Listener) -> str:
        name = secrets.token_hex(8)
        with self._guard:
            if not self._listeners:
                self._stop = threading.Event()
                threading.Thread(
                    target=self._serve, args=(self._stop,), name="stepwell-listen", daemon=True
                ).start()
            self._listeners = self._listeners | {name: on_hints}
        return name

    def stop_listening(self, name: str) -> None:
        with self._guard:
            self._listeners = {
                other: listener for other, listener in self._listeners.items() if other != name
            }
            if not self._listeners:
                self._stop.set()
                self.is_live = False

    def _serve(self, stop: threading.Event) -> None:
        # The pause also comes first, so that a short run never opens this connection.
        while not stop.wait(_PAUSE_SECONDS):
            if not (ours := self._database.channel):
                continue
            with suppress(psycopg.Error, StoreError), self._database.connect() as connection:
                connect = self._database.connect
                if not connection.is_shared or pooler.seems_in_session_mode(connection, connect):
                    self._receive(connection, ours, stop)
                return

    def _receive(self, connection: WatchedConnection, ours: str, stop: threading.Event) -> None:
        """Pass on notifications until `stop` is set, or until a pooler turns out to pass on none."""
        channels = (ours, *get_channel_for_queues())
        connection.execute("; ".join(f'LISTEN "{channel}"' for channel in channels))
        try:
            if connection.is_shared:
                self._database.run(lambda db: db.execute("SELECT pg_notify(?, '')", (ours,)), False)
            is_proven, deadline = not connection.is_shared, time.monotonic() + SERVER_TIMEOUT_SECONDS
            while not stop.is_set() and (is_proven or time.monotonic() < deadline):
                self.is_live = is_proven
                for note in connection.notifies(timeout=_PAUSE_SECONDS):
                    is_proven = True
                    sender, *hints = note.payload.encode().split(b"\n") if note.channel == ours else [b""]
                    for name, listener in self._listeners.items():
                        if name.encode() != sender:
                            listener(hints)
        finally:
            self.is_live = False
            if connection.is_shared:  # A pooler may be set to clean nothing up.
                connection.execute("; ".join(f'UNLISTEN "{channel}"' for channel in channels))

    async def send(self, sender: str, hints: Iterable[bytes]) -> None:
        if not self._database.channel:
            return
        payloads: list[bytes] = []
        for hint in hints:
            if not payloads or len(payloads[-1]) + len(hint) > MAX_HINT_BYTES:
                payloads.append(sender.encode())
            payloads[-1] += b"\n" + hint
        values = (self._database.channel, [payload.decode() for payload in payloads])
        await self._database.read(
            lambda db: db.execute("SELECT pg_notify(?, x) FROM unnest(?::text[]) x", values)
        )
