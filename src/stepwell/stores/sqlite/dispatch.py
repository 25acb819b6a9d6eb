"""Wakes threads on one machine. There is no separate queue: a worker polls the indexes of the tables."""

import socket
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from stepwell.stores.protocol import Clock
from stepwell.stores.sql.database import Connection, Database, IsAlive
from stepwell.stores.sql.fairness import OWNER, Due, Turns
from stepwell.stores.sql.format import FORMAT_VERSION
from stepwell.stores.sqlite.presence import Presence

_IS_READY = "holder IS NULL AND status = 'running'"
_WOKEN = "threads INDEXED BY threads_due WHERE needs = ? AND wake_at <= ? AND holder IS NULL"
_MOST_OWNERS = 500


class RowDispatch:
    due_timers = (
        "SELECT key, wake_at, updated_at FROM threads INDEXED BY threads_due "
        "WHERE wake_at <= :now AND holder IS NULL"
    )

    def __init__(self, database: Database, presence: Presence, clock: Clock) -> None:
        self._database, self._presence, self._clock = database, presence, clock
        self._turns = Turns(OWNER, _IS_READY)

    async def join(self) -> str:
        # The id starts with the format, so that an upgraded store can refuse older holders.
        holder = f"{FORMAT_VERSION}-{self._clock.token()}"
        self._presence.join(holder)
        return holder

    async def leave(self, holder: str) -> None:
        self._presence.leave(holder)

    def liveness(self, db: Connection) -> IsAlive:
        return self._presence.is_alive

    def registered(self, db: Connection) -> dict[str, str | None]:
        return dict.fromkeys(self._presence.registered(), socket.gethostname())

    def wake(self, db: Connection, threads: Iterable[str], not_before: float = 0.0) -> None: ...
    def forget(self, db: Connection, threads: Collection[str]) -> None: ...

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        now = self._clock.now()
        return await self._database.read(lambda db: self._due(db, agents, limit, skip, now))

    def _due(
        self, db: Connection, agents: Collection[str], limit: int, skip: Collection[str], now: float
    ) -> list[str]:
        def first(query: str, *values: object) -> list[Due]:
            rows = db.execute(f"SELECT {OWNER}, id FROM {query} LIMIT ?", (*values, limit + len(skip)))
            return list(islice((row for row in rows if row[1] not in skip), limit))

        def with_mail(owners: list[str]) -> list[Due]:
            query = (
                f"threads t INDEXED BY threads_ready WHERE {_IS_READY} AND {OWNER} = ? "
                "AND EXISTS (SELECT 1 FROM mail WHERE thread = t.key) ORDER BY updated_at"
            )
            return [row for owner in owners for row in first(query, owner)]

        others: list[Due] = []
        for (holder,) in db.execute(
            "SELECT DISTINCT holder FROM threads WHERE holder IS NOT NULL"
        ).fetchall():
            if not self._presence.is_alive(holder):
                others += first("threads WHERE holder = ?", holder)
        for agent in agents:
            others += (oldest := first(f"{_WOKEN} ORDER BY wake_at", agent, now))
            if len(oldest) == limit:  # There may be more, and other owners' among them.
                others += [row for row in _first_timers(db, agent, now, oldest) if row[1] not in skip]
        return self._turns.choose(db, limit, self._presence.is_alive, with_mail, others)


def _first_timers(db: Connection, agent: str, now: float, known: list[Due]) -> Iterator[Due]:
    """Yield the oldest due timer of each owner who has none in `known`. The rest are passed in the index."""
    owners = [*{owner for owner, _ in known}][:_MOST_OWNERS]
    query = (
        f"SELECT {OWNER}, id, min(wake_at) FROM {_WOKEN} AND {OWNER} NOT IN ({', '.join('?' * len(owners))}) "
        "GROUP BY 1 ORDER BY 3 LIMIT ?"
    )
    return (row[:2] for row in db.execute(query, (agent, now, *owners, _MOST_OWNERS)))
