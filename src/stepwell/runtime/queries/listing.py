"""Listings of threads, runs and pending items: whole by default, or a page at a time."""

import math
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec.structs import asdict

from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.pending import Pending, PendingKind
from stepwell.kernel.format.status import ThreadStatus
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.kernel.format.values import digest
from stepwell.runtime.queries import excerpts, searching
from stepwell.stores.protocol import (
    Rows,
    RunFilter,
    RunInfo,
    RunStatus,
    Store,
    Table,
    ThreadFilter,
    ThreadInfo,
)

Row = TypeVar("Row", Pending, ThreadInfo, RunInfo)
ThreadOrder = Literal["created", "activity"]
_Kind = Table | Literal["activity"]
"""Threads in order of activity have cursors of their own, which hold a time as well as a key."""
ThreadTest = Callable[[ThreadInfo], Awaitable[bool]]
Bookmarks = OrderedDict[str, int]
"""Row keys by a digest of the row's id, so that an erased thread's id does not stay in memory."""
MAX_PAGE = 10_000
MAX_BOOKMARKS = 10_000
_READ_AT_ONCE = 1000
_CURSOR = re.compile(r"([0-9]{1,39})-[0-9a-f]{8}")
_NOUNS: dict[Table, str] = {"threads": "thread", "runs": "run", "pending": "pending item"}


class Listing(list[Row], Generic[Row]):
    """A list that also says whether its `limit` has cut it."""

    next: str | None = None
    """The `after` of the next page, or None if there is no more. It holds in any process."""
    _table: _Kind
    _keys: list[int]

    def cursor(self, index: int) -> str:
        """The `after` that goes on from this row, even once the row has been deleted."""
        return _cursor(self._table, self._keys[index])


def _cursor(table: _Kind, key: int) -> str:
    """Its checksum tells it from an id, and from the cursor of another kind of listing."""
    return f"{key}-{digest([table, key])[:8]}"


def key_of_cursor(table: _Kind, after: str) -> int | None:
    found = _CURSOR.fullmatch(after)
    if not found or int(found[1]).bit_length() > (127 if table == "activity" else 63):
        return None
    return int(found[1]) if after == _cursor(table, int(found[1])) else None


class ItemFilter(NamedTuple):
    owner: str | None = None
    agent: str | None = None
    tool: str | None = None
    kind: PendingKind | None = None
    older_than: float | None = None
    """In seconds since it was opened."""

    def check(self) -> None:
        _check_filters(owner=self.owner, agent=self.agent, tool=self.tool)
        check_value("kind", self.kind, PendingKind | None)
        age = self.older_than
        if age is not None and not (type(age) in (int, float) and 0 <= age < math.inf):
            raise UsageError(f"older_than={age!r:.80} is not an age. Give seconds, or omit it.")

    def matches(self, now: float, item: Pending) -> bool:
        """The owner is left to the store, which has an index for it."""
        is_named = self.agent in (None, item.agent) and self.tool in (None, item.tool)
        is_old = not self.older_than or item.opened_at <= now - self.older_than
        return is_named and is_old and self.kind in (None, item.kind)


class Lister:
    """Notes where each page ended, so that the page's last id still serves as `after` once it is deleted."""

    def __init__(self, store: Store, bookmarks: Bookmarks) -> None:
        self._store, self._bookmarks = store, bookmarks

    async def threads(
        self, where: ThreadFilter, after: str | None, limit: int | None, only: ThreadTest | None
    ) -> Listing[ThreadInfo]:
        _check_filters(agent=where.agent, owner=where.owner, parent=where.parent)
        check_value("status", where.status, ThreadStatus | None)
        if where.terms and where.parent:
            raise UsageError("A search covers no children. Leave out `parent`, or the search.")
        read = partial(searching.read, self._store, where)
        found = await self._list("activity" if where.by_activity else "threads", read, after, limit, only)
        if where.terms and found:
            found[:] = await excerpts.added_to(self._store, found, found._keys, where.terms)
        return found

    async def runs(self, where: RunFilter, after: str | None, limit: int | None) -> Listing[RunInfo]:
        _check_filters(**{name: x for name, x in asdict(where).items() if name not in ("status", "is_root")})
        check_value("is_root", where.is_root, bool | None)
        check_value("status", where.status, RunStatus | None)
        return await self._list("runs", partial(self._store.runs, where), after, limit)

    async def pending(
        self, thread: str | None, where: ItemFilter, after: str | None, limit: int | None
    ) -> Listing[Pending]:
        _check_filters(thread=thread)
        where.check()
        read, now = partial(self._store.pending, thread, where.owner), self._store.clock.now()

        async def matches(item: Pending) -> bool:
            return where.matches(now, item)

        return await self._list("pending", read, after, limit, matches)

    async def _list(
        self,
        table: _Kind,
        read: Callable[[int | None, int], Awaitable[Rows[Row]]],
        after: str | None,
        limit: int | None,
        matches: Callable[[Row], Awaitable[bool]] | None = None,
    ) -> Listing[Row]:
        if limit is not None and (type(limit) is not int or not 0 < limit <= MAX_PAGE):
            raise UsageError(f"limit={limit!r} is out of range. Give 1 to {MAX_PAGE}, or none for all.")
        found: Listing[Row] = Listing()
        found._table, found._keys = table, []
        key = None if after is None else await self._key(table, after)
        # One row more than was asked for tells whether there is a next page.
        size = min(limit + 1, _READ_AT_ONCE) if limit else _READ_AT_ONCE
        while True:
            rows = await read(key, size)
            for row_key, row in zip(rows.keys, rows, strict=True):
                if matches is None or await matches(row):
                    found.append(row)
                    found._keys.append(row_key)
                if limit and len(found) > limit:
                    break
            key, size = rows.cut_at, _READ_AT_ONCE
            if limit and len(found) > limit:
                del found[limit:], found._keys[limit:]
                found.next = found.cursor(-1)
            if found.next or key is None:
                break
        if found:
            self._note(digest([table, found[-1].id]), found._keys[-1])
        return found

    def _note(self, name: str, key: int) -> None:
        self._bookmarks[name] = key
        self._bookmarks.move_to_end(name)
        if len(self._bookmarks) > MAX_BOOKMARKS:
            self._bookmarks.popitem(last=False)

    async def _key(self, table: _Kind, after: str) -> int:
        check_id("`after`", after)
        if table == "activity":
            if (position := key_of_cursor(table, after)) is None:
                raise UsageError("In order of activity, `after` must be the `next` of a page in that order.")
            return position
        # A bookmark comes before the row, since a new row may have taken the id of one that was deleted.
        key = key_of_cursor(table, after) or self._bookmarks.get(digest([table, after]))
        if (key := key or await self._store.key(table, after)) is None:
            raise NotFound(
                f"There is no {_NOUNS[table]} {after!r} to list on from. Give the `next` of the page before, "
                "which holds even if its rows have been deleted."
            )
        return key


def _check_filters(**filters: object) -> None:
    for name, value in filters.items():
        # An agent may have no name. Any other empty filter is a variable that was never set.
        if value is not None and (name, value) != ("agent", ""):
            check_id(f"`{name}`", value)
