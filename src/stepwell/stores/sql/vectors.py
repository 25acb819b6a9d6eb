"""Stores one vector for each page or memory and each embedding model. The store never looks inside one."""

from stepwell.kernel.format.memory import Memory, Page
from stepwell.stores.protocol import Space, Vector, Vectors
from stepwell.stores.sql import index, texts
from stepwell.stores.sql.database import Connection


def write(db: Connection, vector: Vector) -> None:
    if space := index.space_of(db, vector.key):
        db.execute(
            "INSERT INTO vectors (space, model, key, body) "
            f"SELECT space, ?, key, ? FROM {space.table} WHERE key = ? ON CONFLICT DO NOTHING",
            (vector.model, vector.body, vector.key),
        )


def unembedded(
    db: Connection, space: Space, model: str, after: int, limit: int, now: float
) -> list[tuple[int, str]]:
    if (found := index.find(db, space)) is None:
        return []
    low, high = found.bounds
    rows = db.execute(
        f"SELECT key FROM {found.table} r WHERE key > :low AND key <= :high AND {found.live} "
        "AND NOT EXISTS (SELECT 1 FROM vectors WHERE key = r.key AND model = :model) "
        "ORDER BY key LIMIT :limit",
        {"low": max(low, after), "high": high, "now": now, "model": model, "limit": limit},
    )
    keys = [row[0] for row in rows]
    if space.kind == "thread":
        return [(key, page.text) for key, page in texts.by_key(db, space, keys, Page, now).items()]
    return [(key, memory.content) for key, memory in texts.by_key(db, space, keys, Memory, now).items()]


def read(db: Connection, space: Space, model: str, after: int, limit: int) -> Vectors:
    db.begin_consistent_read()
    if (found := index.find(db, space)) is None:
        return Vectors(0, 0, after, [])
    rows = db.execute(
        "SELECT serial, key, body FROM vectors WHERE space = ? AND model = ? AND serial > ? "
        "ORDER BY serial LIMIT ?",
        (found.key, model, after, limit),
    ).fetchall()
    return Vectors(found.key, found.removed, rows[-1][0] if rows else after, [row[1:] for row in rows])
