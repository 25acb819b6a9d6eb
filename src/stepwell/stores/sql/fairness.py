"""How workers are shared among owners, and the caps on each owner's work.

Here the threads that have no owner count as those of one owner, whose name is empty and who has no caps.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, dropwhile, islice, takewhile

from msgspec.structs import asdict, astuple, replace

from stepwell.stores.protocol import Caps, OverCap
from stepwell.stores.sql.database import Connection, IsAlive
from stepwell.stores.sql.format import is_upgraded

OWNER = "coalesce(owner, '')"
_OWNERS_AT_ONCE = 32
_FIELDS = Caps.__struct_fields__
_FEW_ROWS = 2000
_UNFINISHED = "owner = :owner AND status IN ('running', 'waiting')"
_OPEN = f"threads t INDEXED BY threads_open WHERE {_UNFINISHED}"
_QUEUED = "runs r WHERE status = 'queued'"
_TREES_AT_WORK = f"""
SELECT DISTINCT coalesce(root, id) FROM threads t INDEXED BY threads_open
WHERE status = 'running' AND {_UNFINISHED}
AND (root IS NOT NULL OR (SELECT 1 FROM runs WHERE thread = t.key AND status = 'running' LIMIT 1) = 1)
"""
# These two find the same requests: one goes through the owner's threads, and one through everyone's requests.
_QUEUED_BY_THREAD = f"""
SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
    SELECT (SELECT count(*) FROM {_QUEUED} AND thread = t.key) AS size FROM {_OPEN} AND root IS NULL
    AND (SELECT 1 FROM {_QUEUED} AND thread = t.key LIMIT 1) = 1 LIMIT :most
) AS queues
"""
_QUEUED_BY_RUN = f"""
SELECT 1 FROM {_QUEUED}
AND (SELECT 1 FROM threads WHERE key = r.thread AND {_UNFINISHED} AND root IS NULL) = 1
"""


def listed(db: Connection) -> list[Caps]:
    query = f"SELECT {', '.join(_FIELDS)} FROM caps ORDER BY owner"
    return [_as_caps(row) for row in db.execute(query).fetchall()] if is_upgraded(db) else []


def _as_caps(row: Sequence[object]) -> Caps:
    return Caps(**{name: value or None for name, value in zip(_FIELDS, row, strict=True)})  # type: ignore[arg-type]


def put(db: Connection, caps: Caps) -> None:
    db.lock_owner(owner := caps.owner or "")
    db.execute("DELETE FROM caps WHERE owner = ?", (owner,))
    if any(values := astuple(caps)[1:]):
        db.execute("INSERT INTO caps VALUES (?, ?, ?, ?)", (owner, *values))


def restore(db: Connection, caps: Caps) -> None:
    db.insert_new("caps", [(caps.owner or "", *astuple(caps)[1:])])


def _caps_of(db: Connection, owners: Collection[str], otherwise: Caps) -> dict[str, Caps]:
    query = f"SELECT {', '.join(_FIELDS)} FROM caps WHERE owner IN (''{', ?' * len(owners)})"
    stored = {row[0]: _as_caps(row) for row in db.execute(query, [*owners]).fetchall()}

    def over(base: Caps, top: Caps | None) -> Caps:
        return replace(base, **{name: x for name, x in asdict(top).items() if x}) if top else base

    default = over(otherwise, stored.get(""))
    return {owner: over(default, stored.get(owner)) for owner in owners}


def _at_work(db: Connection, is_alive: IsAlive, but: str = "") -> Counter[str]:
    counts = Counter[str]()
    for owner, holder, count in db.execute(
        f"SELECT {OWNER}, holder, count(*) FROM threads INDEXED BY threads_held "
        "WHERE holder IS NOT NULL AND NOT is_capped AND id != ? GROUP BY 1, 2",
        (but,),
    ).fetchall():
        counts[owner] += count if is_alive(holder) else 0
    return counts


def is_at_cap(db: Connection, owner: str, thread: str, liveness: Callable[[Connection], IsAlive]) -> bool:
    """Whether the owner has no room for this thread. The answer holds until the transaction ends."""
    if not (cap := _caps_of(db, [owner], Caps())[owner].concurrency):
        return False
    db.lock_owner(owner)
    return _at_work(db, liveness(db), thread)[owner] >= cap


def _has_backlog(db: Connection, owner: str, size: int) -> bool:
    """Whether at least this many of the owner's requests are queued or running. It counts no further."""

    def count(query: str, most: int) -> int:
        query = f"SELECT count(*) FROM ({query} LIMIT :most) AS found"
        return int(db.execute(query, {"owner": owner, "most": most}).fetchone()[0])

    # An owner may have a great many threads that wait, with no request queued on any.
    if count(f"SELECT 1 FROM {_OPEN}", _FEW_ROWS) == _FEW_ROWS > count(f"SELECT 1 FROM {_QUEUED}", _FEW_ROWS):
        queued = count(_QUEUED_BY_RUN, size)
    else:
        queued = db.execute(_QUEUED_BY_THREAD, {"owner": owner, "most": size}).fetchone()[0]
    return queued >= size or queued + count(_TREES_AT_WORK, size - queued) >= size


def require_room(db: Connection, capped: Caps | None, new_thread: str | None, now: float) -> None:
    """`capped` names the owner, with the caps that hold where the store has none."""
    if not (capped and (owner := capped.owner)):
        return
    caps = _caps_of(db, [owner], capped)[owner]
    if caps.backlog or caps.threads_per_minute:
        db.lock_owner(owner)
    if caps.backlog and _has_backlog(db, owner, caps.backlog):
        raise OverCap(owner, "backlog", caps.backlog)
    if caps.threads_per_minute and new_thread:
        # The thread itself exists already if its files were written ahead.
        row = db.execute(
            "SELECT created_at FROM threads WHERE owner = ? AND parent IS NULL AND id != ? "
            "ORDER BY key DESC LIMIT 1 OFFSET ?",
            (owner, new_thread, caps.threads_per_minute - 1),
        ).fetchone()
        if row and now - 60 < row[0]:
            raise OverCap(owner, "threads_per_minute", caps.threads_per_minute)


Due = tuple[str, str]
"""An owner, and a thread of theirs that needs a worker."""


class _Load:
    """How many threads each owner has at work, and may have. Each is read once, and only if it is needed."""

    def __init__(self, db: Connection, is_alive: IsAlive) -> None:
        self._db, self._is_alive = db, is_alive
        self._caps: dict[str, int | None] = {"": None}

    @cached_property
    def at_work(self) -> Counter[str]:
        return _at_work(self._db, self._is_alive)

    def read_caps(self, due: Sequence[Due]) -> None:
        if owners := {owner for owner, _ in due} - self._caps.keys():
            self._caps |= {name: x.concurrency for name, x in _caps_of(self._db, owners, Caps()).items()}

    def has_room(self, owner: str) -> bool:
        return not (cap := self._caps[owner]) or self.at_work[owner] < cap


class Turns:
    """Chooses among the threads that are due. It remembers whose turn is next."""

    def __init__(self, owner: str, is_waiting: str) -> None:
        """The index `threads_ready` holds the threads that meet `is_waiting`, in order of `owner`."""
        first = f"SELECT {owner} FROM threads INDEXED BY threads_ready WHERE {is_waiting} AND {owner}"
        # Each step jumps to the next owner, so a long backlog is not read.
        self._next_owners = (
            f"WITH RECURSIVE found (name) AS (SELECT ({first} >= ? ORDER BY 1 LIMIT 1) UNION ALL "
            f"SELECT ({first} > name ORDER BY 1 LIMIT 1) FROM found WHERE name IS NOT NULL) "
            f"SELECT name FROM found WHERE name IS NOT NULL LIMIT {_OWNERS_AT_ONCE + 1}"
        )
        self._served: str | None = None

    def choose(
        self,
        db: Connection,
        limit: int,
        is_alive: IsAlive,
        due_of: Callable[[list[str]], list[Due]],
        others: Sequence[Due] = (),
    ) -> list[str]:
        """Go through the owners until enough of them have both a thread that is due and room for it.

        `due_of` lists the first threads of some owners. `others` come before those.
        """
        load, due, ready, owners = _Load(db, is_alive), [*others], set[str](), self._owners_in_turn(db)
        while len(ready) < max(limit, _OWNERS_AT_ONCE) and (page := [*islice(owners, _OWNERS_AT_ONCE)]):
            due += (found := due_of(page))
            load.read_caps(due)
            ready.update(owner for owner, _ in found if load.has_room(owner))
        return self._rank(due, limit, load)

    def among(self, db: Connection, due: list[Due], limit: int, is_alive: IsAlive) -> list[str]:
        return self._rank(due, limit, _Load(db, is_alive))

    def _owners_in_turn(self, db: Connection) -> Iterator[str]:
        """Those after the one who was served last come first, and then those up to that one."""
        if (served := self._served) is None:
            return self._owners_from(db, "")
        return chain(
            dropwhile(served.__eq__, self._owners_from(db, served)),
            takewhile(served.__ge__, self._owners_from(db, "")),
        )

    def _owners_from(self, db: Connection, start: str | None) -> Iterator[str]:
        while start is not None:
            page = [name for (name,) in db.execute(self._next_owners, (start,)).fetchall()]
            start = page.pop() if len(page) > _OWNERS_AT_ONCE else None
            yield from page

    def _rank(self, due: list[Due], limit: int, load: _Load) -> list[str]:
        """The owner with the fewest threads at work comes first, and owners who are level take turns."""
        due = list(dict.fromkeys(due))
        if not any(owner for owner, _ in due):
            return [thread for _, thread in due[:limit]]
        load.read_caps(due)
        ranked = []
        for owner, thread in due:
            if load.has_room(owner):
                load.at_work[owner] += 1
                has_had_turn = self._served is not None and owner <= self._served
                ranked.append((load.at_work[owner], has_had_turn, owner, thread))
        ranked = sorted(ranked)[:limit]
        if ranked:
            self._served = ranked[-1][2]
        return [thread for *_, thread in ranked]
