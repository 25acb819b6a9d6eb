"""Wakes threads on one machine. There is no separate queue: a worker polls the indexes of the tables."""

from collections.abc import Collection, Iterable

from stepwell.stores.protocol import Clock
from stepwell.stores.sql.database import Connection, Database, IsAlive
from stepwell.stores.sql.format import FORMAT_VERSION
from stepwell.stores.sqlite.presence import Presence


class RowDispatch:
    due_timers = (
        "SELECT key, wake_at, updated_at FROM threads INDEXED BY threads_due "
        "WHERE wake_at <= :now AND holder IS NULL"
    )

    def __init__(self, database: Database, presence: Presence, clock: Clock) -> None:
        self._database, self._presence, self._clock = database, presence, clock

    async def join(self) -> str:
        # The id starts with the format, so that an upgraded store can refuse older holders.
        holder = f"{FORMAT_VERSION}-{self._clock.token()}"
        self._presence.join(holder)
        return holder

    async def leave(self, holder: str) -> None:
        self._presence.leave(holder)

    def liveness(self, db: Connection) -> IsAlive:
        return self._presence.is_alive

    def wake(self, db: Connection, threads: Iterable[str], not_before: float = 0.0) -> None: ...
    def forget(self, db: Connection, threads: Collection[str]) -> None: ...

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        now = self._clock.now()
        found = await self._database.read(lambda db: self._due(db, agents, limit + len(skip), now))
        return [thread for thread in found if thread not in skip][:limit]

    def _due(self, db: Connection, agents: Collection[str], limit: int, now: float) -> list[str]:
        rows: list[tuple[str]] = []
        for (holder,) in db.execute(
            "SELECT DISTINCT holder FROM threads WHERE holder IS NOT NULL"
        ).fetchall():
            if not self._presence.is_alive(holder):
                rows += db.execute("SELECT id FROM threads WHERE holder = ? LIMIT ?", (holder, limit))
        for agent in agents:
            rows += db.execute(
                "SELECT id FROM threads WHERE needs = ? AND wake_at <= ? AND holder IS NULL "
                "ORDER BY wake_at LIMIT ?",
                (agent, now, limit),
            )
        rows += db.execute(
            "SELECT DISTINCT t.id FROM mail m CROSS JOIN threads t ON t.key = m.thread "
            "WHERE t.holder IS NULL ORDER BY m.key LIMIT ?",
            (limit,),
        )
        return list(dict.fromkeys(row[0] for row in rows))
