"""Stores the contents of workspaces, once each, for as long as a thread holds them or a kept content links
to them.

A thread holds only what nothing else of its own links to. That is about one version, however many it has
made.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from stepwell.stores.protocol import LOOSE_CHUNK_SECONDS, Conflict, Deposit
from stepwell.stores.sql.database import Connection

_AT_ONCE = 200


def _among(db: Connection, query: str, values: Collection[Any], *before: object) -> Iterator[Any]:
    """Run a query whose `{}` stands for a list of the values, a group at a time."""
    listed = list(values)
    for at in range(0, len(listed), _AT_ONCE):
        group = listed[at : at + _AT_ONCE]
        cursor = db.execute(query.format(", ".join("?" * len(group))), [*before, *group])
        yield from cursor.fetchall() if query.startswith("SELECT") else ()


def _delete(db: Connection, query: str, values: Collection[Any], *before: object) -> None:
    list(_among(db, f"DELETE FROM {query}", values, *before))


def _insert(db: Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for at in range(0, len(rows), _AT_ONCE):
        group = rows[at : at + _AT_ONCE]
        places = ", ".join([f"({', '.join('?' * len(group[0]))})"] * len(group))
        values = [value for row in group for value in row]
        db.execute(f"INSERT INTO {table} VALUES {places} ON CONFLICT DO NOTHING", values)


def _keys(db: Connection, names: Collection[bytes]) -> dict[bytes, int]:
    return dict(_among(db, "SELECT name, key FROM contents WHERE name IN ({})", names))


def _require(keys: dict[bytes, int], names: Iterable[bytes]) -> None:
    if missing := next((name for name in names if name not in keys), None):
        raise Conflict(f"the content {missing.hex()} of a workspace is missing")


def read(db: Connection, names: Collection[bytes]) -> dict[bytes, bytes]:
    return dict(_among(db, "SELECT name, body FROM contents WHERE name IN ({})", names))


def deposit(db: Connection, given: Deposit, now: float) -> None:
    query = f"SELECT 1 FROM threads WHERE nonce = ? {db.for_update}"
    if not (given.is_import or db.execute(query, (given.holder,)).fetchone()):
        raise Conflict("the thread is gone")
    db.lock_contents(to_delete=False)
    by_name = {content.name: content for content in given.contents}
    linked = {name for content in given.contents for name in content.links}
    keys = _keys(db, by_name.keys() | linked)
    new = sorted(by_name.keys() - keys.keys())  # All writers insert in one order, so that none deadlock.
    _insert(db, "contents (name, body)", [by_name[name][:2] for name in new])
    keys |= _keys(db, new)
    _require(keys, linked)
    _insert(db, "links", [(keys[name], keys[target]) for name in new for target in by_name[name].links])
    lapses_at = now + LOOSE_CHUNK_SECONDS if given.is_import else None
    _insert(db, "holds", [(given.holder, keys[name], lapses_at) for name in by_name if name not in linked])
    _delete(db, "holds WHERE holder = ? AND content IN ({})", [keys[name] for name in linked], given.holder)


def hold(db: Connection, holder: str, names: Collection[str]) -> None:
    db.lock_contents(to_delete=False)
    keys = _keys(db, wanted := [bytes.fromhex(name) for name in names])
    _require(keys, wanted)
    _insert(db, "holds (holder, content)", [(holder, key) for key in keys.values()])


def held_by(db: Connection, holder: str) -> list[str]:
    query = "SELECT name FROM holds JOIN contents ON key = content WHERE holder = ?"
    return sorted(name.hex() for (name,) in db.execute(query, (holder,)).fetchall())


def release(db: Connection, holders: Collection[str], now: float) -> None:
    """Drop these holders' holds, and those that have lapsed. Delete all that nothing else keeps."""
    lapsed = db.execute("SELECT DISTINCT holder FROM holds WHERE lapses_at <= ?", (now,)).fetchall()
    holders = [*holders, *(holder for (holder,) in lapsed)]
    if not (
        keys := {key for (key,) in _among(db, "SELECT content FROM holds WHERE holder IN ({})", holders)}
    ):
        return
    db.lock_contents(to_delete=True)
    _delete(db, "holds WHERE holder IN ({})", holders)
    unkept = (
        "SELECT key FROM contents WHERE key IN ({}) AND NOT EXISTS (SELECT 1 FROM holds WHERE content = key) "
        "AND NOT EXISTS (SELECT 1 FROM links WHERE target = key)"
    )
    while free := [key for (key,) in _among(db, unkept, keys)]:
        keys = {key for (key,) in _among(db, "SELECT target FROM links WHERE source IN ({})", free)}
        _delete(db, "links WHERE source IN ({})", free)
        _delete(db, "contents WHERE key IN ({})", free)
