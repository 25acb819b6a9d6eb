"""Reads usage, and counts what the journals hold that the table of usage lacks."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.values import Value
from stepwell.runtime.drive.counting import spent_between
from stepwell.stores import MEMORY, store_at
from stepwell.stores.protocol import Grouping, Store, Uncounted, UsageFilter

_THREADS_AT_ONCE = 100
_DATES = {"day": "%Y-%m-%d", "month": "%Y-%m"}


class UsageRow(Value, frozen=True, kw_only=True):
    """One line of a report. Only the fields that it was grouped by are set."""

    owner: str | None = None
    agent: str | None = None
    model: str | None = None
    day: str | None = None
    month: str | None = None
    usage: Usage


async def report(store: Store, where: UsageFilter, by: Sequence[Grouping]) -> list[UsageRow]:
    """The rows are in order of the fields in `by`."""
    totals: dict[tuple[str | None, ...], Usage] = {}
    async with _counted(store) as source:
        for values, usage in await source.owners.usage(where, by):
            key = tuple(map(_shown, by, values))
            totals[key] = totals.get(key, Usage()) + usage
    ordered = sorted(totals, key=lambda key: [value or "" for value in key])
    return [UsageRow(**dict(zip(by, key, strict=True)), usage=totals[key]) for key in ordered]


def _shown(name: Grouping, value: object) -> str | None:
    if isinstance(value, int):
        return datetime.fromtimestamp(value * 86_400, UTC).strftime(_DATES[name])
    return None if value is None else str(value)


@asynccontextmanager
async def _counted(store: Store) -> AsyncIterator[Store]:
    """A store of the older format is counted into one in memory, since reading must not upgrade it."""
    target = store if await store.owners.can_count() else store_at(MEMORY)
    await target.open()
    try:
        await backfill(store, target)
        yield target
    finally:
        await target.close()


async def backfill(store: Store, target: Store | None = None) -> None:
    """Count the threads that came from the older format, or from an import.

    It may be cut off, and run again.
    """
    after = ""
    while threads := await store.owners.uncounted(after, _THREADS_AT_ONCE):
        await _count(store, threads, target or store)
        after = threads[-1].thread


async def count_tree(store: Store, root: str) -> None:
    """This comes before a tree is deleted, so that its usage outlives it."""
    if threads := await store.owners.uncounted_in(root):
        await _count(store, threads, store)


async def _count(store: Store, threads: list[Uncounted], target: Store) -> None:
    await target.owners.count([(x, await spent_between(store, x.thread, x.counted, x.head)) for x in threads])
