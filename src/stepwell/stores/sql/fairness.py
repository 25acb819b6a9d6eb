"""How workers are shared among owners, and the caps on each owner's work.

Here the threads that have no owner count as those of one owner, whose name is empty and who has no caps.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import asdict, astuple, replace

from stepwell.stores.protocol import Caps, OverCap
from stepwell.stores.sql.database import Connection, IsAlive
from stepwell.stores.sql.format import is_upgraded

OWNER = "coalesce(owner, '')"
_OWNERS_AT_ONCE = 32
_FIELDS = Caps.__struct_fields__
_BACKLOG = """
SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
    SELECT sum(queued) + max(is_running) AS size FROM (
        SELECT id, root,
            CASE WHEN root IS NULL THEN (SELECT count(*) FROM runs WHERE thread = t.key AND status = 'queued')
                ELSE 0 END AS queued,
            CASE WHEN status = 'running' AND (root IS NOT NULL
                OR EXISTS (SELECT 1 FROM runs WHERE thread = t.key AND status = 'running'))
                THEN 1 ELSE 0 END AS is_running
        FROM threads t INDEXED BY threads_open WHERE owner = ? AND status IN ('running', 'waiting')
    ) AS unfinished GROUP BY coalesce(root, id)
) AS trees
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


def require_room(db: Connection, capped: Caps | None, new_thread: str | None, now: float) -> None:
    """`capped` names the owner, with the caps that hold where the store has none."""
    if not (capped and (owner := capped.owner)):
        return
    caps = _caps_of(db, [owner], capped)[owner]
    if caps.backlog or caps.threads_per_minute:
        db.lock_owner(owner)
    if caps.backlog and db.execute(_BACKLOG, (owner,)).fetchone()[0] >= caps.backlog:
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


class Turns:
    """Chooses among the threads that are due. It remembers whose turn is next."""

    def __init__(self, owner: str, is_waiting: str) -> None:
        """The index `threads_ready` holds the threads that meet the condition, in order of this
        expression."""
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
        due_of: Callable[[list[str]], list[tuple[str, str]]],
        others: Sequence[tuple[str, str]] = (),
    ) -> list[str]:
        """`due_of` lists the first threads of some owners, each after its owner.

        `others` come before them.
        """
        served, chosen = self._served, list[tuple[str, str]]()
        # The owners after the one that was served last are looked at first, and then those up to it.
        for begin, end in [("", None)] if served is None else [(served, None), ("", served)]:
            start: str | None = begin
            while start is not None:
                page = [name for (name,) in db.execute(self._next_owners, (start,)).fetchall()]
                start = page.pop() if len(page) > _OWNERS_AT_ONCE else None
                if end is None:
                    page = [name for name in page if name != served]
                elif start is None or start > end:
                    page, start = [name for name in page if name <= end], None
                chosen += _with_room(db, due_of(page), is_alive) if page else []
                if len({owner for owner, _ in chosen}) >= max(limit, _OWNERS_AT_ONCE):
                    return self.among(db, [*others, *chosen], limit, is_alive)
        return self.among(db, [*others, *chosen], limit, is_alive)

    def among(self, db: Connection, due: list[tuple[str, str]], limit: int, is_alive: IsAlive) -> list[str]:
        """Choose from these threads, each of which comes after its owner."""
        due = list(dict.fromkeys(due))
        if not (owners := {owner for owner, _ in due} - {""}):
            return [thread for _, thread in due[:limit]]
        caps, load, ranked = _caps_of(db, owners, Caps()), _at_work(db, is_alive), []
        for owner, thread in due:
            load[owner] += 1
            if not owner or load[owner] <= (caps[owner].concurrency or load[owner]):
                ranked.append(
                    (load[owner], self._served is not None and owner <= self._served, owner, thread)
                )
        ranked = sorted(ranked)[:limit]
        self._served = ranked[-1][2] if ranked else self._served
        return [each[-1] for each in ranked]


def _with_room(db: Connection, due: list[tuple[str, str]], is_alive: IsAlive) -> list[tuple[str, str]]:
    """Owners at their cap must not fill a whole look, or those after them would never be seen."""
    if len(owners := {owner for owner, _ in due} - {""}) < _OWNERS_AT_ONCE // 2:
        return due
    caps, load = _caps_of(db, owners, Caps()), _at_work(db, is_alive)
    return [x for x in due if not x[0] or load[x[0]] < (caps[x[0]].concurrency or load[x[0]] + 1)]
