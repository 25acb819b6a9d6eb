"""Deleting threads: one, or all that are old."""

from contextlib import suppress

from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.validation import check_id
from stepwell.runtime import lookup
from stepwell.runtime.host import Host
from stepwell.stores.protocol import (
    Conflict,
    ThreadFilter,
)


async def delete(host: Host, thread: str) -> None:
    check_id("A thread's id", thread)
    host.forget(thread)
    try:
        if not await host.store.delete(thread):
            raise lookup.no_thread(thread)
    except Conflict:
        if root := (await lookup.thread(host.store, thread)).info.root:
            raise UsageError(
                f"Thread {thread!r} is a child, and without it a retry would repeat what it did. "
                f"Delete the whole tree, by thread {root!r}."
            ) from None
        raise ThreadBusy(
            f"Thread {thread!r} is running, or its tree is. Cancel it, then delete it."
        ) from None


async def prune(host: Host, older_than_seconds: float) -> list[str]:
    store = host.store
    if not isinstance(older_than_seconds, int | float) or not older_than_seconds >= 0:
        raise UsageError(f"older_than={older_than_seconds!r} is not an age. Give a timedelta, or seconds.")
    before, pruned = store.clock.now() - older_than_seconds + 0.001, []
    for thread in await lookup.thread_ids(store, ThreadFilter(updated_before=before, is_root=True)):
        with suppress(Conflict):
            if await store.delete(thread, before):
                host.forget(thread)
                pruned.append(thread)
    return pruned
