"""Deletes threads: a single one, or all that are old."""

from contextlib import suppress

from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.runtime.drive.host import Host
from stepwell.runtime.maintenance import workspaces
from stepwell.runtime.owners import usage
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Condition, Conflict, ThreadFilter


async def delete_tree(
    host: Host, thread: str, only_if: Condition | None = None, *, scrub: bool = True
) -> list[str]:
    """Return the ids of the threads that went. Raises `Conflict` as `Store.delete` does."""
    nonce = await workspaces.name_in_cache(host.store, thread)
    await usage.count_tree(host.store, thread)
    deleted = await host.store.delete(thread, only_if, scrub=scrub)
    if deleted and nonce:
        await workspaces.forget_cached(nonce)
    for each in deleted:
        host.forget(each)
    return deleted


async def delete(host: Host, thread: str) -> None:
    check_id("A thread's id", thread)
    try:
        if not await delete_tree(host, thread):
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


async def prune(host: Host, older_than_seconds: float, waiting: bool) -> list[str]:
    store = host.store
    if not isinstance(older_than_seconds, int | float) or not older_than_seconds >= 0:
        raise UsageError(f"older_than={older_than_seconds!r} is not an age. Give a timedelta, or seconds.")
    check_value("waiting", waiting, bool)
    before, pruned = store.clock.now() - older_than_seconds + 0.001, []
    for thread in await lookup.thread_ids(store, ThreadFilter(updated_before=before, is_root=True)):
        with suppress(Conflict):
            if await delete_tree(host, thread, Condition(idle_before=before, may_wait=waiting)):
                pruned.append(thread)
    return pruned
