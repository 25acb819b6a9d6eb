"""Which agents redact what they are sent, as their workers last said. It is not exported."""

from collections.abc import Mapping

from stepwell.stores.sql.database import Connection

_PREFIX = "redacts:"


def read(db: Connection) -> set[str]:
    names = [name for (name,) in db.execute("SELECT name FROM meta").fetchall()]
    return {name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)}


def write(db: Connection, redacts_by_agent: Mapping[str, bool]) -> None:
    # A fixed order keeps workers that start together from deadlocking.
    for agent, redacts in sorted(redacts_by_agent.items()):
        if redacts:
            db.execute("INSERT INTO meta VALUES (?, 'yes') ON CONFLICT DO NOTHING", (_PREFIX + agent,))
        else:
            db.execute("DELETE FROM meta WHERE name = ?", (_PREFIX + agent,))
