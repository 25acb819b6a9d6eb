"""What the verbs on threads do about their workspaces.

The package itself is imported only if a thread has one.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from stepwell.cache import notes_directory, pool_directory, workspaces_directory
from stepwell.errors import NotFound, StoreError, UnreadableRecord, UsageError
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format.versions import FileChange, Versions
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Batch, Conflict, Content, Deposit, Dump, Store, ThreadView

if TYPE_CHECKING:
    from stepwell.workspace import Files

SWEEP_EVERY_SECONDS = 60
_IMPORTED_AT_ONCE_BYTES = 4_000_000


async def files(store: Store, thread: str, at: str | None) -> "Files":
    from stepwell.workspace import Files

    view = await lookup.thread(store, thread)
    state = await journal.state_at(store, view, at)
    if not (versions := await versions_at(store, view, state)).names:
        raise NotFound(f"Thread {thread!r} has no workspace. Give its agent a `Workspace`, and run it.")
    return await Files._of(store, versions, view)


async def versions_at(store: Store, view: ThreadView, state: State) -> Versions:
    """Before the source was read, the workspace was that source."""
    if (versions := versions_of(state)).current or state.seq == view.head:
        return versions
    try:
        later = versions_of(await journal.state_at(store, view))
    except UnreadableRecord:  # A fork from before the damage is how such a thread is saved.
        return versions
    return Versions(later.source, later.source, versions.incoming, later.origin, later.tree)


async def files_after(store: Store, change: FileChange) -> "Files":
    from stepwell.workspace import Files

    return await Files._of(store, Versions(change.version, change.base))


async def share_notes(versions: Versions, fork: str) -> None:
    if versions.origin:
        from stepwell.workspace import notes

        await asyncio.to_thread(notes.share, versions.origin, fork)


async def name_in_cache(store: Store, thread: str, *, unless_held: bool = False) -> str | None:
    """The tree's nonce, if this machine may have cached something under it."""
    if workspaces_directory().exists() or notes_directory().exists():
        with suppress(UnreadableRecord):  # A damaged thread can be deleted all the same.
            view = await store.view(thread)
            if view and not (unless_held and "held" in (view.hold, *(x.hold for x in view.branches))):
                return view.nonce
    return None


async def forget_cached(nonce: str) -> None:
    """Remove a tree's folders, and the notes of what it has applied."""
    if pool_directory(nonce).exists():
        from stepwell.workspace.folders import pool

        await asyncio.to_thread(pool.forget, nonce)
    if notes_directory().exists():
        from stepwell.workspace import notes

        await asyncio.to_thread(notes.forget, nonce)


async def keep_sweeping(store: Store) -> None:
    while True:
        await sweep_cache(store)
        await asyncio.sleep(SWEEP_EVERY_SECONDS)


async def sweep_cache(store: Store) -> None:
    """Remove the folders of trees that another machine has deleted, and any that have long been idle."""
    if not os.path.isdir(workspaces_directory()):  # noqa: PTH112
        return
    from stepwell.workspace.folders import pool

    for label in await asyncio.to_thread(pool.labels_of, store):
        with suppress(StoreError, UnreadableRecord, OSError):  # The next sweep tries again.
            if (view := await store.view(label.thread)) is None or view.nonce != label.nonce:
                await forget_cached(label.tree)
    await asyncio.to_thread(pool.sweep)


async def empty_trash() -> None:
    """A process that was killed may have left folders half removed."""
    if workspaces_directory().exists():
        from stepwell.workspace.folders import trash

        await asyncio.to_thread(trash.empty)


async def contents(store: Store, tree: Iterable[Dump], seen: set[bytes]) -> AsyncIterator[bytes]:
    """The body of each content that the threads keep and that is not in `seen`. Raises UnreadableRecord."""
    for dump in (dump for dump in tree if dump.holds):
        from stepwell.workspace.versions import reach

        try:
            async for body in reach.bodies(store, dump.holds, seen):
                yield body
        except UnreadableRecord as error:
            raise UnreadableRecord(f"Thread {dump.info.id!r}: {error}") from None


def versions_named(dump: Dump) -> list[str]:
    """They are in the journal's order, so that each can be read from the one before it."""
    found: list[str] = []
    for seq, entry in enumerate(dump.entries, 1):
        record = (
            journal.to_record(dump.info.id, entry, seq) if entry.body.startswith(b'{"kind":"files_') else None
        )
        if isinstance(record, r.FilesSet):
            found += record.versions.names
        elif isinstance(record, r.FilesChanged):
            found.append(record.change.version)
    return found


async def check_trees(store: Store, thread_by_version: dict[str, str]) -> list[str]:
    """A version may match its hash and still not be a tree of files, since an import can bring any."""
    for version, thread in thread_by_version.items():
        from stepwell.workspace.versions.repository import Repository

        try:
            await Repository(store).tree(version)
        except UnreadableRecord as error:
            return [f"Thread {thread!r}: {error}"] if await store.view(thread) else []
    return []


class ImportedContents:
    """Keeps the contents of an export in the store until the threads that hold them have been loaded."""

    def __init__(self, store: Store) -> None:
        self._store, self._holder, self._is_used = store, f"import-{store.clock.token()}", False
        self._waiting: list[Content] = []
        self._size = 0

    async def add(self, body: bytes) -> None:
        from stepwell.workspace.versions import codec

        self._waiting.append(codec.from_body(body))
        self._size += len(body) + 1000
        if self._size > _IMPORTED_AT_ONCE_BYTES:
            await self.flush()

    async def flush(self) -> None:
        if self._waiting:
            deposit, self._is_used = Deposit(self._holder, self._waiting, is_import=True), True
            self._waiting, self._size = [], 0
            try:
                await self._store.commit(Batch(deposit=deposit))
            except Conflict as error:
                raise UsageError(f"Cannot import: {error} from the export. Export it again.") from None

    async def aclose(self) -> None:
        if self._is_used:
            await self._store.commit(Batch(released=self._holder))
