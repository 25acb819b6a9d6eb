"""Stores standing approvals."""

from stepwell.kernel.format.codec import decode, encode
from stepwell.kernel.format.grants import Grant
from stepwell.stores.protocol import GrantFilter
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.format import is_upgraded
from stepwell.stores.sql.fragments import all_of


def add(db: Connection, grant: Grant) -> None:
    db.execute(
        "INSERT INTO grants (id, root, owner, expires_at, body) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO "
        "NOTHING",
        (grant.id, grant.root, grant.owner, grant.expires_at, encode(grant)),
    )


def remove(db: Connection, ids: list[str]) -> None:
    db.executemany("DELETE FROM grants WHERE id = ?", [(each,) for each in ids])


def remove_tree(db: Connection, root: str, now: float) -> None:
    """Those that have expired go too, wherever they held."""
    db.execute("DELETE FROM grants WHERE root = ?", (root,))
    db.execute("DELETE FROM grants WHERE expires_at <= ?", (now,))


def read(db: Connection, where: GrantFilter, now: float) -> list[Grant]:
    if not is_upgraded(db):
        return []
    conditions = {
        "id = ?": where.id,
        "root = ?": where.root,
        "owner = ?": where.owner,
        "(root IS NOT NULL) = ?": where.has_root,
        "(expires_at IS NULL OR expires_at > ?)": None if where.with_expired else now,
    }
    clause, values = all_of(conditions)
    query = f"SELECT body FROM grants WHERE {clause} ORDER BY key"
    return [decode(body, Grant) for (body,) in db.execute(query, values).fetchall()]
