"""Sends hints as Postgres notifications.

They are sent apart from commits, because commits that contain a NOTIFY have to take turns.
"""

import secrets
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

import psycopg
from procrastinate.manager import get_channel_for_queues

from stepwell.stores.postgres.database import PostgresDatabase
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
            with suppress(psycopg.Error), self._database.connect() as connection:
                for channel in (ours, *get_channel_for_queues()):
                    connection.execute(f'LISTEN "{channel}"')
                while not stop.is_set():
                    self.is_live = True
                    for note in connection.notifies(timeout=_PAUSE_SECONDS):
                        sender, *hints = note.payload.encode().split(b"\n") if note.channel == ours else [b""]
                        for name, listener in self._listeners.items():
                            if name.encode() != sender:
                                listener(hints)
            self.is_live = False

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
