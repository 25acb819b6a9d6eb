"""Reads the gauges from stores, at the moment that someone collects them."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from stepwell.errors import StoreError
from stepwell.runtime.telemetry import measures as m
from stepwell.runtime.telemetry.registry import Sink, open_stores
from stepwell.stores.protocol import Backlog, Store
from stepwell.stores.sql.opening import in_own_thread

log = logging.getLogger("stepwell")
MAX_READ_SECONDS = 4.0
"""A scrape usually has ten seconds, and must still deliver the count of faults when the store hangs."""
Readings = dict[m.Measure, dict[m.Labels, float]]


def read(stores: Iterable[Store], sink: Sink) -> Readings:
    """Block until the stores have answered. Their counts are added up, and the greatest age is taken.

    A collector may call this on a runtime's own event loop, so the reads get a loop of their own.
    """
    readings: Readings = {gauge: {} for gauge in m.GAUGES}
    for backlog in in_own_thread(lambda: asyncio.run(_read_all(stores, sink))).result():
        values: list[tuple[m.Measure, m.Labels, float]] = [
            (m.QUEUE_DEPTH, (), backlog.queue.number),
            (m.QUEUE_AGE, (), backlog.queue.oldest_seconds),
            (m.THREADS_HELD, (), backlog.held),
        ]
        for kind, items in backlog.pending.items():
            values += [(m.ITEMS, (kind,), items.number), (m.ITEMS_AGE, (kind,), items.oldest_seconds)]
        for gauge, labels, value in values:
            before = readings[gauge].get(labels, 0)
            readings[gauge][labels] = round(max(before, value), 3) if gauge.unit == "s" else before + value
    return readings


async def _read_all(stores: Iterable[Store], sink: Sink) -> list[Backlog]:
    return [backlog for backlog in await asyncio.gather(*(_read_one(x, sink) for x in stores)) if backlog]


async def _read_one(store: Store, sink: Sink) -> Backlog | None:
    """A store that fails gives the sink a fault, and no reading. A zero would say that all is well."""
    with suppress(RuntimeError):  # The store's threads have stopped, since its last runtime has just closed.
        try:
            return await asyncio.wait_for(store.backlog(), MAX_READ_SECONDS)
        except (StoreError, TimeoutError) as error:
            if store in open_stores():
                log.warning("The gauges could not be read: %s", str(error) or "the store is too slow.")
                sink.record(m.STORE_FAULTS, 1, ("metrics",))
    return None
