"""Finding things by id, with an error that says where to look when they are not there."""

import sys
from collections.abc import Iterable

from stepwell.errors import NotFound, WrongOwner
from stepwell.kernel.format.validation import check_id
from stepwell.stores.protocol import (
    Clock,
    Moment,
    PendingRow,
    RunFilter,
    RunInfo,
    Store,
    ThreadFilter,
    ThreadView,
)


def new_id(clock: Clock, prefix: str) -> str:
    """Ids sort by time, and those of one clock by the order in which they were made."""
    return f"{prefix}_{clock.stamp():014x}{clock.token()[:10]}"


def no_thread(thread_id: str) -> NotFound:
    return NotFound(f"There is no thread {thread_id!r} in this store. List them with `stepwell threads`.")


def deleted_run(run_id: str) -> NotFound:
    return NotFound(f"Run {run_id} was deleted with its thread.")


def other_owner(thread_id: str | None) -> WrongOwner:
    return WrongOwner(
        f"Thread {thread_id!r} has another owner, and an owner never changes. Use another thread."
    )


async def thread(store: Store, thread_id: str, run_id: str | None = None) -> ThreadView:
    check_id("A thread's id", thread_id)
    if (view := await store.view(thread_id, run_id)) is None:
        raise no_thread(thread_id)
    return view


async def again(store: Store, view: ThreadView) -> ThreadView:
    """The thread as it is now. A new one that has taken its id does not count."""
    if (now := await store.view(view.info.id)) is None or now.nonce != view.nonce:
        raise NotFound(f"Thread {view.info.id!r} was deleted.")
    return now


async def thread_of(store: Store, run: RunInfo) -> ThreadView:
    """A run's row has no nonce. But if it is still there after the view, that is of its thread."""
    view, still = await store.view(run.thread), await find_run(store, run.id)
    if view is None or still is None or still.created_at != run.created_at:
        raise deleted_run(run.id)
    return view


async def find_run(store: Store, run_id: str) -> RunInfo | None:
    check_id("A run's id", run_id)
    return next(iter(await store.runs(RunFilter(id=run_id), None, 1)), None)


async def run(store: Store, run_id: str) -> RunInfo:
    """For a request that steered a run, this is the run that it joined."""
    if (found := await find_run(store, run_id)) is None:
        raise NotFound(f"There is no run {run_id!r} in this store. List them with `stepwell runs`.")
    return await run(store, found.joined) if found.joined else found


async def run_above(store: Store, run_id: str, thread: str) -> RunInfo:
    """This run, or the one on that thread which it is a descendant of."""
    found = await run(store, run_id)
    while found.thread != thread and found.parent_run_id:
        found = await run(store, found.parent_run_id)
    return found


async def latest_run(store: Store, view: ThreadView) -> RunInfo | None:
    """The one under way, else the next in the queue, else the last. A follow-up counts once it is due."""
    if view.queued and not (view.run and view.run.status in ("running", "waiting")):
        where = RunFilter(thread=view.info.id, status="queued")
        queued, now = await store.runs(where, None, view.queued), await again(store, view)
        # A request that someone sent has its agent from the start. One that the thread made has none yet.
        sent, due_at = [each for each in queued if each.agent is not None], view.details.resume_at
        if sent or (queued and due_at is not None and due_at <= store.clock.now()):
            return (sent or queued)[-1]
        return now.run
    if view.run is None:  # None has started, but one may have been cancelled before it could.
        cancelled = await store.runs(RunFilter(thread=view.info.id, status="cancelled"), None, 1)
        await again(store, view)
        return next(iter(cancelled), None)
    return view.run


async def pending(store: Store, item_id: str) -> PendingRow:
    if (row := await store.pending_row(item_id)) is None:
        raise NotFound(
            f"There is no pending item {item_id!r} in this store. List them with `stepwell pending`."
        )
    return row


async def thread_ids(store: Store | Moment, where: ThreadFilter) -> list[str]:
    """All that match, oldest first."""
    return [info.id for info in reversed(await store.threads(where, None, sys.maxsize))]


async def with_children(store: Store | Moment, threads: Iterable[str]) -> list[str]:
    """These threads and all below them. A parent comes before its children."""
    found = list(threads)
    for parent in found:
        check_id("A thread's id", parent)
        found += await thread_ids(store, ThreadFilter(parent=parent))
    return list(dict.fromkeys(found))
