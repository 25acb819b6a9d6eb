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
from stepwell.kernel.format.mail import FilesUploaded
from stepwell.kernel.format.versions import FileChange, Versions
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.queries import lookup, results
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
    if (versions := versions_of(state)).names or state.seq == head:
        return versions
    later = versions_of((await journal.restore(store, thread, head))[0])
    return Versions(later.source, later.source, origin=later.origin)


async def upload(host: Host, thread: str, path: str, data: bytes) -> str:
    """Put a file in the thread's workspace, and return its path there. The model is told."""
    from stepwell.workspace.bounds import Bounds, OverLimit
    from stepwell.workspace.versions import trees
    from stepwell.workspace.versions.repository import Packer, Repository

    store, view = host.store, await results.take_mail(host, thread)
    state, _ = await journal.restore(store, thread, view.head)
    versions, repository, packer = versions_of(state), Repository(store, view.nonce), Packer()
    if not versions.current or view.info.root:
        raise NotFound(f"Thread {thread!r} has no workspace of its own yet. Send the file with a message.")
    tree = await repository.tree(versions.current)
    path = trees.resolve(tree.entries, path)
    above, old = trees.missing_parents(tree.entries, path), tree.entries.get(path)
    if not path or above is None or (old and old.kind != "file"):
        raise UsageError(f"{path!r} is a folder, or a part of it is not. Give the path of a file.")
    workspace = agent.workspace if (agent := host.agents.get(state.agent or "")) else None
    bounds: Bounds = workspace.bounds if workspace else Bounds()
    try:
        bounds.check_file(path, len(data))
        bounds.check_tree(
            len(tree.entries) + len(above) + 1, tree.size - (old.size if old else 0) + len(data)
        )
        entry = await asyncio.to_thread(packer.add_file, data, old.mode if old else 0o644)
        new = await repository.commit(tree, above | {path: entry}, packer)
        uploaded = FilesUploaded(path, FileChange(tree.version, new.version, "the user's upload"))
        await mailbox.post(store, thread, uploaded, view.nonce)
    except OverLimit as error:
        raise UsageError(f"{error} Upload less.") from None
    except Conflict:
        raise lookup.no_thread(thread) from None
    await results.take_mail(host, thread)
    return path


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
