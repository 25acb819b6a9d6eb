"""Stores schedules."""

from collections.abc import Collection

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.codec import decode, encode
from stepwell.kernel.format.request import RunRequest
from stepwell.stores.protocol import Clock, Rescheduled, Rescheduling, Schedule
from stepwell.stores.sql.database import Connection, Database
from stepwell.stores.sql.format import is_upgraded

_DAMAGED = "Its stored form is damaged, or from a newer release. Declare it again, or delete it."
_IS_CLEAR = """NOT EXISTS (
    SELECT 1 FROM runs r JOIN threads t ON t.key = r.thread
    WHERE r.id = s.behind AND (r.status = 'queued' OR r.status = 'running'
        AND NOT EXISTS (SELECT 1 FROM pending WHERE root = t.id AND closed IS NULL)))"""


class SqlSchedules:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock

    async def listed(self, owner: str | None) -> list[Schedule]:
        return await self._database.read(lambda db: listed(db, owner))

    async def find(self, owner: str | None, name: str) -> Schedule | None:
        return await self._database.read(lambda db: _find(db, owner, name) if is_upgraded(db) else None)

    async def due(self, agents: Collection[str], limit: int) -> list[Schedule]:
        """A worker has upgraded the store before it asks."""
        clause = f"due_at <= ? AND agent IN (''{', ?' * len(agents)}) AND {_IS_CLEAR} ORDER BY due_at LIMIT ?"
        values = (self._clock.now(), *agents, limit)
        found = await self._database.read(lambda db: _read(db, clause, *values))
        return [schedule for schedule in found if schedule.request.agent_id]


def _read(db: Connection, clause: str, *values: object) -> list[Schedule]:
    """A damaged row must not stop the other schedules. Declaring its name again replaces it."""
    found: list[Schedule] = []
    for name, owner, body in db.execute(
        f"SELECT name, owner, body FROM schedules s WHERE {clause}", values
    ).fetchall():
        try:
            found.append(decode(body, Schedule))
        except UnreadableRecord:
            found.append(Schedule(name=name, owner=owner or None, request=RunRequest(), error=_DAMAGED))
    return found


def listed(db: Connection, owner: str | None) -> list[Schedule]:
    if not is_upgraded(db):
        return []
    return _read(db, "owner = ? ORDER BY name", owner) if owner else _read(db, "TRUE ORDER BY owner, name")


def all_whole(db: Connection) -> list[Schedule]:
    """For an export, which must know of damage."""
    found = listed(db, None)
    if damaged := [schedule.name for schedule in found if schedule.request.agent_id is None]:
        raise UnreadableRecord(f"{damaged[0]!r} cannot be read")
    return found


def _find(db: Connection, owner: str | None, name: str) -> Schedule | None:
    return next(iter(_read(db, f"owner = ? AND name = ? {db.for_update}", owner or "", name)), None)


def change(db: Connection, wanted: Rescheduling) -> None:
    before, after = wanted
    if before:
        if _find(db, before.owner, before.name) != before:
            raise Rescheduled(before.name)
        if after is None:
            db.execute(
                "DELETE FROM schedules WHERE owner = ? AND name = ?", (before.owner or "", before.name)
            )
    if after:
        if after.request.agent_id is None:
            raise UnreadableRecord(f"The schedule {after.name!r} cannot be used. {_DAMAGED}")
        due_at = None if after.is_paused else after.retry_at or after.next_at
        behind = after.last_run_id if after.overlap == "wait" else None
        update = ", ".join(f"{x} = excluded.{x}" for x in ("agent", "due_at", "behind", "body", "thread"))
        agent, thread = after.request.agent_id, after.request.thread_id
        if not db.execute(
            "INSERT INTO schedules VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner, name) "
            f"DO {f'UPDATE SET {update}' if before else 'NOTHING'}",
            (after.owner or "", after.name, agent, due_at, behind, encode(after), thread),
        ).rowcount:
            raise Rescheduled(after.name)
