"""What the verbs on threads do about their workspaces.

The package itself is imported only if a thread has one.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from stepwell.cache import pool_directory
from stepwell.errors import NotFound, UnreadableRecord, UsageError
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format.versions import FileChange, Versions
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Batch, Conflict, Content, Deposit, Dump, Store

if TYPE_CHECKING:
    from stepwell.workspace import Files

_IMPORTED_AT_ONCE_BYTES = 4_000_000


async def files(store: Store, thread: str, at: str | None) -> "Files":
    from stepwell.workspace import Files

    view = await lookup.thread(store, thread)
    state, _ = await journal.restore(
        store, thread, view.head if at is None else await journal.seek(store, thread, at)
    )
    if not (versions := await versions_at(store, thread, state, view.head)).names:
        raise NotFound(f"Thread {thread!r} has no workspace. Give its agent a `Workspace`, and run it.")
    return await Files._of(store, versions)


async def versions_at(store: Store, thread: str, state: State, head: int) -> Versions:
    """Before the source was read, the workspace was that source."""
    if (versions := versions_of(state)).current or state.seq == head:
        return versions
    try:
        later = versions_of((await journal.restore(store, thread, head))[0])
    except UnreadableRecord:  # A fork from before the damage is how such a thread is saved.
        return versions
    return Versions(later.source, later.source, versions.incoming, later.origin)


async def files_after(store: Store, change: FileChange) -> "Files":
    from stepwell.workspace import Files

    return await Files._of(store, Versions(change.version, change.base))


async def forget_folders(nonce: str) -> None:
    if pool_directory(nonce).exists():
        from stepwell.workspace.folders import pool

        await asyncio.to_thread(pool.forget, nonce)


async def contents(store: Store, tree: Iterable[Dump], seen: set[bytes]) -> AsyncIterator[bytes]:
    """The body of each content that the threads keep and that is not in `seen`. Raises UnreadableRecord."""
    for dump in (dump for dump in tree if dump.holds):
        from stepwell.workspace.versions import reach

        try:
            async for body in reach.bodies(store, dump.holds, seen):
                yield body
        except UnreadableRecord as error:
            raise UnreadableRecord(f"Thread {dump.info.id!r}: {error}") from None


def versions_named(dump: Dump) -> set[str]:
    found: set[str] = set()
    for seq, entry in enumerate(dump.entries, 1):
        record = (
            journal.to_record(dump.info.id, entry, seq) if entry.body.startswith(b'{"kind":"files_') else None
        )
        if isinstance(record, r.FilesSet):
            found.update(record.versions.names)
        elif isinstance(record, r.FilesChanged):
            found.add(record.change.version)
    return found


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
