"""Puts a user's file in a thread's workspace. Import this only when a workspace is in use."""

import asyncio

from stepwell.errors import NotFound, ThreadBusy, UsageError
from stepwell.kernel import records as r
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format.mail import FilesUploaded
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.versions import FileChange
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.queries import lookup, results
from stepwell.runtime.streams import events
from stepwell.stores.protocol import Batch, Caps, Conflict, NewThread, Store, ThreadView
from stepwell.workspace.bounds import OverLimit
from stepwell.workspace.transaction import Settings
from stepwell.workspace.versions import merging, trees
from stepwell.workspace.versions.repository import Packer, Repository
from stepwell.workspace.versions.trees import Entries, Entry, Tree

MAX_UNREAD = 200
"""The model is told of each upload, and each one that waits for a merge makes the next one slower."""


async def upload(host: Host, thread: str, path: str, data: bytes, agent: str | None, capped: Caps) -> str:
    """`capped` names the owner of a thread that is made for it, as in `Batch`."""
    check_id("A thread's id", thread)
    try:
        if agent is not None and await host.store.view(thread) is None:
            _place({}, path, len(data), _settings(host, agent))  # A refused upload must leave no thread.
            new = NewThread(thread, host.store.clock.token(), capped.owner, agent)
            await host.store.commit(Batch(new_threads=[new], capped=capped))
        path = await _send(host, await results.take_mail(host, thread), path, data)
    except OverLimit as error:
        raise UsageError(f"{error} Upload less.") from None
    except Conflict:
        raise lookup.no_thread(thread) from None
    await results.take_mail(host, thread)
    return path


async def _send(host: Host, view: ThreadView, path: str, data: bytes) -> str:
    store, thread = host.store, view.info.id
    if view.info.root:
        raise UsageError(f"Thread {thread!r} is a child. Upload to thread {view.info.root!r}.")
    state = await journal.state_at(store, view)
    versions, repository, packer = versions_of(state), Repository(store, view.nonce), Packer()
    agent = next(iter(host.agents), "") if view.info.agent is None else view.info.agent
    settings = _settings(host, agent, has_files=bool(versions.current))
    if len(state.inbox) >= MAX_UNREAD:
        raise ThreadBusy(
            f"Thread {thread!r} has {MAX_UNREAD} uploads and notices that its model has not read. "
            "Run it first, or upload an archive."
        )
    tree = await repository.tree(versions.current)
    entries, _ = await merging.merged(repository, tree.entries, versions.incoming)
    path = _place(entries, path, len(data), settings)
    entry = await asyncio.to_thread(packer.add_file, data, entries[path].mode if path in entries else 0o644)
    # While other changes wait, no stored version has all of the files, so this one is made to none.
    # So is one that changes nothing, since a rewind learns its path from what differs.
    base = trees.EMPTY if versions.incoming or entry == entries.get(path) else tree
    await mailbox.post(store, thread, await _stored(repository, base, path, entry, packer), view.nonce)
    return path


async def _stored(
    repository: Repository, base: Tree, path: str, entry: Entry, packer: Packer
) -> FilesUploaded:
    changes = (trees.missing_parents(base.entries, path) or {}) | {path: entry}
    new = await repository.commit(base, changes, packer)
    return FilesUploaded(path, FileChange(base.version, new.version, "the user's upload"))


async def told_from(store: Store, view: ThreadView, start: int) -> list[FilesUploaded]:
    """The uploads that the model had not read before record `start`, each made anew to replace its file."""
    seq, changes = 0, []
    async for record in events.stored(store, view, 0):
        seq += 1
        if isinstance(record, r.FilesChanged) and record.change.by:  # A call's own change has no `by`.
            changes.append(record.change)
        elif seq < start and isinstance(record, r.RunStarted | r.ModelRequested | r.Rewound):
            changes.clear()
    repository, latest = Repository(store, view.nonce), dict[str, Entry]()
    for change in changes:
        base, new = await repository.tree(change.base), await repository.tree(change.version)
        found = trees.differences(base.entries, new.entries)
        latest |= {path: entry for path, entry in found.items() if entry and entry.kind == "file"}
    return [await _stored(repository, trees.EMPTY, path, entry, Packer()) for path, entry in latest.items()]


def _settings(host: Host, agent: str, *, has_files: bool = False) -> Settings:
    settings: Settings | None = host.agents[agent].workspace if agent in host.agents else None
    if settings is None and not has_files:
        raise NotFound(f"The agent {agent!r} has no workspace here. Send the file with a message.")
    return settings or Settings()


def _place(entries: Entries, given: str, size: int, settings: Settings) -> str:
    """Where the file goes. Raises UsageError or OverLimit if it cannot go there."""
    path = trees.resolve(entries, given)
    for parent in trees.parents(path):
        if parent.rpartition("/")[2] in settings.rebuilt and not trees.is_folder(entries.get(parent)):
            raise UsageError(f"{parent!r} is a folder that is not versioned. Put the file elsewhere.")
    above, old = trees.missing_parents(entries, path), entries.get(path)
    if not path or given.endswith("/") or above is None or (old and old.kind != "file"):
        raise UsageError(f"{given!r} is a folder, or a part of it is not. Give the path of a file.")
    settings.bounds.check_file(path, size)
    others = sum(entry.size for entry in entries.values()) - (old.size if old else 0)
    settings.bounds.check_tree(len(entries) + len(above) + (old is None), others + size)
    return path
