"""Erases all that a store holds under one owner's name.

Whatever is needed to find something goes after that thing, so an erasure that was cut off can be run again.
"""

import asyncio
import logging
import sys
from contextlib import suppress

from stepwell.errors import NotFound, ThreadBusy, UnreadableRecord
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.inputs import Cancel
from stepwell.runtime.drive import journal
from stepwell.runtime.drive.host import Host
from stepwell.runtime.drive.watch import POLL_SECONDS
from stepwell.runtime.maintenance import removal, workspaces
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Condition, Conflict, RunFilter, RunStatus, ThreadFilter, ThreadInfo

log = logging.getLogger("stepwell")

ERASE_TIMEOUT_SECONDS = 60
"""How long `erase` waits for other processes to let go of the threads that it has cancelled."""
_UNFINISHED: tuple[RunStatus, ...] = ("queued", "running", "waiting")
"""Queued runs are cancelled first. Otherwise the next would start when the current one is cancelled."""


class Erased(list[str]):
    """What `erase` deleted: a list of the top-level threads' ids, with counts as attributes."""

    threads: int = 0
    """How many threads were deleted, children included."""
    memories: int = 0
    grants: int = 0
    schedules: int = 0
    budgets: int = 0
    caps: int = 0
    model_calls: int = 0
    """How many model calls lost their owner. They stay in the usage totals."""
    unknown_calls: int = 0
    """How many of the deleted calls may or may not have acted. Nothing records them any more."""
    is_purged: bool = False
    """True if the store is a SQLite file, and no old copy of the data is left in it or in its log."""

    @property
    def counts(self) -> dict[str, int]:
        """All the counts, by name."""
        names = ("threads", "memories", "grants", "schedules", "budgets", "caps", "model_calls")
        return {name: getattr(self, name) for name in (*names, "unknown_calls")}


async def erase(host: Host, owner: str) -> Erased:
    check_id("`owner`", owner)
    store, erasure = host.store, _Erasure(host, owner)
    await store.require()
    await erasure.withdraw()  # This comes first, so that no schedule starts a thread meanwhile.
    # An import that was cut off, or an older process that outlasted the upgrade, leaves owners out.
    await store.fill_in_memory_owners()
    await erasure.erase_memories()  # These go even if a thread will not stop.
    await erasure.delete_threads()
    await erasure.withdraw()
    await erasure.erase_memories()
    # The budget and caps go last, since without them the work that they held back would start.
    erased = erasure.erased
    erased.budgets, erased.caps, erased.model_calls = await store.owners.erase(owner)
    await workspaces.empty_trash()
    erased.is_purged = await store.purge()
    if store.path and not erased.is_purged:
        log.warning(
            "The owner is erased, but %s may still hold old copies of their rows: it is too large to "
            "rebuild while in use, another process is reading it, or its disk is full. Erase again, or stop "
            "its processes and run SQLite's VACUUM on it.",
            store.path,
        )
    return erased


class _Erasure:
    def __init__(self, host: Host, owner: str) -> None:
        self._host, self._store, self._owner = host, host.store, owner
        self.erased = Erased()
        self._cancelled: set[str] = set()
        self._unknown_calls: set[str] = set()

    async def withdraw(self) -> None:
        schedules, grants = await self._store.owners.withdraw(self._owner)
        self.erased.schedules += schedules
        self.erased.grants += grants

    async def erase_memories(self) -> None:
        self.erased.memories += await self._store.erase_memories(self._owner)

    async def delete_threads(self) -> None:
        clock, deadline = self._store.clock, None
        while threads := await self._store.threads(ThreadFilter(owner=self._owner), None, sys.maxsize):
            # What can go at once goes before any cancel, or it would start in the room that the cancel makes.
            trees: dict[str, list[str]] = {}
            for info in threads:
                trees.setdefault(info.root or info.id, []).append(info.id)
            tops = [(top, trees.get(top.id, [top.id])) for top in _tops(threads)]
            if not (busy := [top.id for top, tree in tops if not await self._delete(top, tree)]):
                continue
            await self._cancel_trees(set(busy), threads)
            deadline = deadline or clock.now() + ERASE_TIMEOUT_SECONDS
            if clock.now() >= deadline:
                raise ThreadBusy(
                    f"{len(busy)} thread(s) of {self._owner!r}, such as {busy[0]!r}, were cancelled but have "
                    "not stopped. The others are erased. Stop their process, and erase again."
                )
            await asyncio.sleep(POLL_SECONDS)

    async def _unknown_in(self, tree: list[str]) -> set[str]:
        """The ids of the calls of unknown outcome. A damaged journal must not hold up the erasure."""
        found: set[str] = set()
        for thread in tree:
            with suppress(NotFound, UnreadableRecord):
                view = await lookup.thread(self._store, thread)
                state = await journal.state_at(self._store, view)
                calls = state.run.calls.values() if state.run else ()
                cut_off = (x for x in calls if x.status == "running" or (x.unknown and x.status != "ended"))
                found |= {*state.unknown_by_call, *(x.id for x in cut_off if x.effect != "read")}
        return found

    async def _delete(self, top: ThreadInfo, tree: list[str]) -> bool:
        """Return whether the tree is gone. It stays if it is busy, or has changed since it was listed."""
        # Once the thread is gone, nothing leads to what is cached for it.
        if nonce := await workspaces.name_in_cache(self._store, top.id, unless_held=True):
            await workspaces.forget_cached(nonce)
        unknown_calls = await self._unknown_in(tree)
        only_if = Condition(owner=self._owner, updated_at=top.updated_at)
        try:
            deleted = await removal.delete_tree(self._host, top.id, only_if, scrub=False)
        except Conflict:
            return False
        self.erased += [top.id] if deleted else []
        self.erased.threads += len(deleted)
        self._unknown_calls |= unknown_calls if deleted else set()
        self.erased.unknown_calls = len(self._unknown_calls)
        return True

    async def _cancel_trees(self, tops: set[str], threads: list[ThreadInfo]) -> None:
        for info in threads:
            if info.id in tops or (info.root in tops and info.status == "running"):
                with suppress(NotFound, UnreadableRecord):  # It is gone, or we can only wait for it to stop.
                    await self._cancel(info.id, is_top=info.id in tops)

    async def _cancel(self, thread: str, *, is_top: bool) -> None:
        """A run passes its cancel on to its children. An aside is nobody's child, so it needs its own."""
        for status in _UNFINISHED:
            where = RunFilter(thread=thread, owner=self._owner, status=status)
            for run in await self._store.runs(where, None, sys.maxsize):
                if run.id not in self._cancelled and (is_top or run.parent_run_id is None):
                    view = await lookup.thread_of(self._store, run)
                    await self._host.post(view, Cancel(run.id, "Its owner's threads are being erased."))
                    self._cancelled.add(run.id)


def _tops(threads: list[ThreadInfo]) -> list[ThreadInfo]:
    ids = {info.id for info in threads}
    return [info for info in reversed(threads) if info.parent not in ids]
