"""Pages and memories: writing, listing and searching them."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from msgspec import DecodeError
from msgspec.structs import replace

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.codec import decoder, encode
from stepwell.kernel.format.memory import DEMOTED, Memory, Page
from stepwell.kernel.format.values import digest, storable
from stepwell.stores.protocol import Space
from stepwell.stores.ranking import rank
from stepwell.stores.sql import index, page_blocks
from stepwell.stores.sql.database import ALL, Connection
from stepwell.stores.sql.thread_keys import require_key

T = TypeVar("T", bound=Page | Memory)
_SWEPT_AT_ONCE = 1000
_THREAD = "(SELECT key FROM spaces WHERE kind = 'thread' AND name = ?)"
SCOPE = "(SELECT key FROM spaces WHERE kind = 'scope' AND name = ?)"
_LIVE = "(expires_at IS NULL OR expires_at > ?)"


def _keys(db: Connection, query: str, *values: object) -> list[int]:
    return [row[0] for row in db.execute(query, values)]


def add_pages(db: Connection, thread: str, given: Sequence[Page]) -> None:
    require_key(db, thread)
    turns = [page.turn for page in given]
    query = f"SELECT turn, part, piece FROM pages WHERE space = {_THREAD} AND turn BETWEEN ? AND ?"
    taken = set(db.execute(query, (thread, min(turns), max(turns))).fetchall())
    new: dict[tuple[int, int, int], Page] = {}
    for page in given:
        if (place := (page.turn, page.part, page.piece)) not in taken:
            new.setdefault(place, storable(page))
    # The summary is not indexed. Each summary builds on the last, so they would all match, and crowd out the
    # page that they came from.
    rows = [
        (f"{page.label} {page.text}", (*place, body))
        for (place, page), body in zip(new.items(), page_blocks.pack(new.values()), strict=True)
    ]
    if rows:
        index.add(db, Space("thread", thread), ("turn", "part", "piece", "body"), rows)


def drop_pages(db: Connection, thread: str, turn: int, part: int) -> None:
    """Their demoted copies go too. The name of each ends with its page's place."""
    query = f"SELECT key, turn, part, piece FROM pages WHERE space = {_THREAD} AND (turn, part) >= (?, ?)"
    rows = db.execute(query, (thread, turn, part)).fetchall()
    index.remove(db, [row[0] for row in rows])
    places = {".".join(map(str, row[1:])) for row in rows}
    query = "SELECT key, name FROM memories WHERE copy_of = ?"
    copies = db.execute(query, (require_key(db, thread),)).fetchall()
    index.remove(db, [key for key, name in copies if name.rpartition(":")[2] in places])


def remember(db: Connection, memory: Memory, owner: str | None = None) -> None:
    memory, demoted = storable(memory), memory.kind == DEMOTED
    if demoted and not memory.at:
        created = db.execute("SELECT created_at FROM threads WHERE id = ?", (memory.thread,)).fetchone()
        memory = replace(memory, at=created[0]) if created else memory
    columns: dict[str, object] = {
        "name": memory.name,
        "pinned": memory.pinned,
        "expires_at": memory.expires_at,
        "copy_of": require_key(db, memory.thread) if demoted and memory.thread is not None else None,
        "owner": None if demoted else owner,
        "body": encode(memory),
    }
    found = index.find_or_create(db, space := Space("scope", memory.scope))
    if demoted and memory.at < _cleared_at(db, memory.scope):
        index.drop_if_empty(db, found)
        return
    forget(db, memory.scope, memory.name)
    text = memory.content if demoted else f"{memory.name} {memory.content}"
    index.add(db, space, [*columns], [(text, [*columns.values()])])


def forget(db: Connection, scope: str, name: str | None) -> int:
    if space := index.find(db, Space("scope", scope)):  # Finding the space also locks it.
        query = "SELECT key FROM memories WHERE space = ?"
        keys = (
            _keys(db, query, space.key)
            if name is None
            else _keys(db, f"{query} AND name = ?", space.key, name)
        )
        return index.remove(db, keys)
    return 0


def clear(db: Connection, scope: str, now: float) -> None:
    """Empty a scope and note the time, so that no later compaction copies older messages to it."""
    found = index.find_or_create(db, Space("scope", scope))  # This orders it with any compaction.
    forget(db, scope, None)
    index.drop_if_empty(db, found)
    query = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    db.execute(query, (_clearing(scope), repr(now)))


def erase(db: Connection, scope: str) -> int:
    """Leave no trace of a scope, not even the time at which it was cleared."""
    count = forget(db, scope, None)
    db.execute("DELETE FROM meta WHERE name = ?", (_clearing(scope),))
    return count


def _clearing(scope: str) -> str:
    return f"cleared {digest(scope)}"


def _cleared_at(db: Connection, scope: str) -> float:
    row = db.execute("SELECT value FROM meta WHERE name = ?", (_clearing(scope),)).fetchone()
    return float(row[0]) if row else 0.0


def remove_thread(db: Connection, thread: str, key: int) -> None:
    index.remove(db, _keys(db, f"SELECT key FROM pages WHERE space = {_THREAD}", thread))
    index.remove(db, _keys(db, "SELECT key FROM memories WHERE copy_of = ?", key))


def sweep(db: Connection, now: float) -> None:
    index.remove(db, _keys(db, "SELECT key FROM memories WHERE expires_at <= ? LIMIT ?", now, _SWEPT_AT_ONCE))


def _decode(rows: Iterable[tuple[bytes]], kind: type[T], owner: str) -> list[T]:
    try:
        return [decoder(kind).decode(body) for (body,) in rows]
    except (DecodeError, UnicodeError, TypeError) as error:
        raise UnreadableRecord(
            f"A {kind.__name__} row of {owner!r} is damaged ({error}). Other threads and scopes are not "
            "affected. Restore this one from a backup, or delete it."
        ) from None


def pages(db: Connection, thread: str, turn: int | None, skip: int, limit: int) -> list[Page]:
    db.begin_consistent_read()
    rows = db.execute(
        f"SELECT key, body FROM pages WHERE space = {_THREAD} AND turn >= ? "
        "ORDER BY turn, part, piece LIMIT ? OFFSET ?",
        (thread, -ALL if turn is None else turn, limit, skip),
    )
    return _decode(zip(page_blocks.unpack(db, rows.fetchall())), Page, thread)


def memory(db: Connection, scope: str, name: str, now: float) -> Memory | None:
    query = f"SELECT body FROM memories WHERE space = {SCOPE} AND name = ? AND {_LIVE}"
    return next(iter(_decode(db.execute(query, (scope, name, now)), Memory, scope)), None)


def memories(
    db: Connection, scope: str, pinned: bool | None, after: str | None, limit: int, now: float
) -> list[Memory]:
    # Without the hint, the planner may walk a whole scope to find its few pinned memories.
    source = "memories INDEXED BY memories_pinned" if pinned else "memories"
    condition = {None: "TRUE", True: "pinned", False: "NOT pinned"}[pinned]
    rows = db.execute(
        f"SELECT body FROM {source} WHERE space = {SCOPE} AND name {'>=' if after is None else '>'} ? "
        f"AND {condition} AND {_LIVE} ORDER BY name LIMIT ?",
        (scope, after or "", now, limit),
    )
    return _decode(rows, Memory, scope)


def scopes(db: Connection, after: str | None, limit: int) -> list[str]:
    query = "SELECT name FROM spaces WHERE kind = 'scope' AND name > ? ORDER BY name LIMIT ?"
    return [name for (name,) in db.execute(query, (after or "", limit))]


def demoted(db: Connection, thread: str, key: int, now: float) -> list[Memory]:
    rows = db.execute(f"SELECT body FROM memories WHERE copy_of = ? AND {_LIVE}", (key, now))
    return sorted(_decode(rows, Memory, thread), key=lambda copy: (copy.at, copy.scope, copy.name))


def by_key(db: Connection, space: Space, keys: Collection[int], kind: type[T], now: float) -> dict[int, T]:
    """Fetch the space's unexpired rows that have these keys, in the order of `keys`."""
    db.begin_consistent_read()
    if (found := index.find(db, space)) is None:
        return {}
    wanted = [int(key) for key in keys]
    rows = db.execute(
        f"SELECT key, body FROM {found.table} WHERE key IN ({', '.join(map(str, [0, *wanted]))}) "
        f"AND space + 0 = :space AND {found.live}",  # `+ 0` makes the planner use the key, not the space.
        {"space": found.key, "now": now},
    )
    bodies = dict(rows.fetchall())
    if kind is Page:
        bodies = dict(zip(bodies, page_blocks.unpack(db, [*bodies.items()]), strict=True))
    wanted = [key for key in wanted if key in bodies]
    return dict(zip(wanted, _decode([(bodies[key],) for key in wanted], kind, space.name), strict=True))


def search(db: Connection, space: Space, query: str, limit: int, kind: type[T], now: float) -> list[T]:
    db.begin_consistent_read()
    if (found := index.find(db, space)) is None:
        return []
    # Expired memories that have not been swept yet must not take the places of live ones.
    expired = _keys(
        db,
        "SELECT key FROM memories INDEXED BY memories_expiring WHERE expires_at <= ? AND key BETWEEN ? AND ?",
        now,
        *found.bounds,
    )
    keys = rank(index.SpaceIndex(db, found, set(expired)), query, limit)
    return list(by_key(db, space, keys, kind, now).values())
