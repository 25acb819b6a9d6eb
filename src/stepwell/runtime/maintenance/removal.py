"""Deletes threads: a single one, all that are old, or all that belong to one owner."""

import asyncio
import sys
from contextlib import suppress

from stepwell.cache import workspaces_directory
from stepwell.errors import ThreadBusy, UnreadableRecord, UsageError
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.kernel.inputs import Cancel
from stepwell.runtime.drive.host import Host
from stepwell.runtime.drive.watch import POLL_SECONDS
from stepwell.runtime.maintenance import workspaces
from stepwell.runtime.owners import usage
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import (
    Batch,
    Condition,
    Conflict,
    GrantFilter,
    RunFilter,
    RunStatus,
    Store,
    ThreadFilter,
    ThreadInfo,
)

ERASE_TIMEOUT_SECONDS = 60
"""How long `erase` waits for other processes to let go of the threads that it has cancelled."""
_UNFINISHED: tuple[RunStatus, ...] = ("queued", "running", "waiting")
"""Queued runs are cancelled first. Otherwise the next would start when the current one is cancelled."""


async def _delete(host: Host, thread: str, only_if: Condition | None = None) -> list[str]:
    view = await host.store.view(thread) if workspaces_directory().exists() else None
    await usage.count_tree(host.store, thread)
    deleted = await host.store.delete(thread, only_if)
    if deleted and view:
        await workspaces.forget_folders(view.nonce)
    for each in deleted:
        host.forget(each)
    return deleted


async def delete(host: Host, thread: str) -> None:
    check_id("A thread's id", thread)
    try:
        if not await _delete(host, thread):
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
            if await _delete(host, thread, Condition(idle_before=before, may_wait=waiting)):
                pruned.append(thread)
    return pruned


async def erase(host: Host, owner: str) -> list[str]:
    """Delete an owner's threads and memories. After an error or a kill, repeating it finishes the job."""
    check_id("`owner`", owner)
    store = host.store
    await store.require()
    erasure = _Erasure(host, owner)
    threads = await erasure.threads()
    # Memories are erased first, because only the threads tell whose they are. They are erased again at the
    # end, because a run may add one meanwhile.
    await store.erase_memories(owner, erasure.created_at)
    await _erase_grants(store, owner)
    if not threads:
        return []
    deadline = None
    try:
        while threads:
            busy = [top.id for top in _tops(threads) if not await erasure.delete_or_cancel(top)]
            if busy:
                deadline = deadline or store.clock.now() + ERASE_TIMEOUT_SECONDS
                if store.clock.now() >= deadline:
                    raise ThreadBusy(
                        f"{len(busy)} thread(s) of {owner!r}, such as {busy[0]!r}, were cancelled but have "
                        "not stopped. The others are erased. Stop their process, and erase again."
                    )
                await asyncio.sleep(POLL_SECONDS)
            threads = await erasure.threads()
    finally:
        await store.erase_memories(owner, erasure.created_at)
        await _erase_grants(store, owner)
    return erasure.erased


async def _erase_grants(store: Store, owner: str) -> None:
    if grants := await store.grants(GrantFilter(owner=owner, with_expired=True)):
        await store.commit(Batch(revoked=[grant.id for grant in grants]))


def _tops(threads: list[ThreadInfo]) -> list[ThreadInfo]:
    ids = {info.id for info in threads}
    return [info for info in reversed(threads) if info.parent not in ids]


class _Erasure:
    def __init__(self, host: Host, owner: str) -> None:
        self._host, self._owner = host, owner
        self._cancelled: set[str] = set()
        self.erased: list[str] = []
        self.created_at: dict[str, float] = {}
        """When each of the owner's threads was created.

        An older memory came from another with the same id.
        """

    async def threads(self) -> list[ThreadInfo]:
        found = await self._host.store.threads(ThreadFilter(owner=self._owner), None, sys.maxsize)
        for info in found:
            self.created_at.setdefault(info.id, info.created_at)
        return found

    async def delete_or_cancel(self, top: ThreadInfo) -> bool:
        """Delete the tree, or cancel its runs if it is busy. Return whether it is gone."""
        try:
            deleted = await _delete(self._host, top.id, Condition(owner=self._owner))
        except Conflict:
            # Either it is gone, or we can only wait for it to stop.
            with suppress(Conflict, UnreadableRecord):
                await self._cancel(top.id)
            return False
        self.erased += [top.id] if deleted else []
        for thread in deleted:  # A child may be newer than the listing.
            self.created_at.setdefault(thread, top.created_at)
        return True

    async def _cancel(self, thread: str) -> None:
        for status in _UNFINISHED:
            where = RunFilter(thread=thread, owner=self._owner, status=status)
            for run in await self._host.store.runs(where, None, sys.maxsize):
                if run.id not in self._cancelled:
                    await self._host.post(thread, Cancel(run.id, "Its owner's threads are being erased."))
                    self._cancelled.add(run.id)
