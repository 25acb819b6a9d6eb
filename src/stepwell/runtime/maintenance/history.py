"""Gives a thread a history without running it, from a caller's messages or from another thread."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from stepwell.errors import UsageError
from stepwell.files import storing
from stepwell.kernel import inputs as i
from stepwell.kernel.core.history import identities
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.compaction.state import Compaction
from stepwell.kernel.features.forks.feature import fork_of
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format.messages import File, Message, attachments
from stepwell.kernel.format.validation import check_id, check_messages
from stepwell.kernel.machine import Kernel, status_of
from stepwell.kernel.records import MessagesAdded
from stepwell.runtime import formats
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.maintenance import workspaces
from stepwell.runtime.queries import lookup, results
from stepwell.runtime.streams import events
from stepwell.stores.protocol import (
    Batch,
    Conflict,
    Dump,
    NewThread,
    Store,
    ThreadInfo,
)


async def add_messages(host: Host, thread: str, given: Iterable[object], owner: str | None) -> int:
    store = host.store
    check_id("A thread's id", thread)
    if owner is not None:
        check_id("`owner`", owner)
    items = [given] if isinstance(given, str | Message | Mapping) else given
    if isinstance(given, bytes) or (isinstance(given, str) and re.match(r'\s*\[\s*\{\s*"', given)):
        raise UsageError(
            "`messages` is JSON text. Parse it with `json.loads`, or wrap it in a list to say it."
        )
    if not isinstance(items, Iterable):
        raise UsageError(f"`messages` must be a list of messages, not {given!r:.80}.")
    messages = tuple(formats.read_messages([Message.user(x) if isinstance(x, str) else x for x in items]))
    messages, files = await storing.set_aside(messages)
    check_messages(messages)
    view = await store.view(thread)
    head = view.head if view else 0
    new = NewThread(thread, store.clock.token(), view.info.owner if view and owner is None else owner)
    batch = Batch(new_threads=[new], sent=[mailbox.letter(thread, i.AddMessages(messages))])
    try:
        if files:
            await storing.write_ahead(store, thread, files.items(), batch)
        await store.commit(batch)
    except Conflict:
        raise lookup.other_owner(thread) from None
    await results.take_mail(host, thread)
    ours = set(identities(messages))
    added = [record async for record in events.stored(store, thread, head) if type(record) is MessagesAdded]
    return sum(len(ours.intersection(record.ids)) for record in added)


async def fork(store: Store, thread: str, at: str | None, new_thread: str | None) -> str:
    view, now = await lookup.thread(store, thread), store.clock.now()
    new_thread = lookup.new_id(store.clock, "thread") if new_thread is None else new_thread
    check_id("A thread's id", new_thread)
    state, _ = await journal.restore(
        store, thread, view.head if at is None else await journal.seek(store, thread, at)
    )
    if state.run and (state.run.calls or Family.of(state.run).children):
        raise UsageError(
            f"Thread {thread!r} has open calls or children at that point, so a fork would not know their "
            "results. Fork at an earlier or later event."
        )
    kernel, nonce = Kernel(), store.clock.token()
    records = kernel.feed(i.Opened(new_thread, nonce, at=now)).records
    whole = await journal.conversation(store, thread, state)
    files = [each for each in attachments(whole) if isinstance(each, File)]
    # A fork with a version counts its attachments as placed, which they are not before the source is read.
    versions = versions_of(state) if files else await workspaces.versions_at(store, thread, state, view.head)
    records += kernel.feed(replace(fork_of(state, whole), files=versions, at=now)).records
    info = ThreadInfo(id=new_thread, agent=state.agent, owner=view.info.owner, created_at=now, updated_at=now)
    copy = Dump(info, nonce, 1, status_of(kernel.state, now), journal.to_entries(records, 0, 1))
    copy.holds = versions.names
    spools = {*Spools.of(state).sizes, *(ref for file in files for ref in (file.ref, file._text_ref))}
    summary = Compaction.of(state).summary
    if (spools or summary) and (source := await store.dump(thread)):
        copy.chunks = [chunk._replace(thread=new_thread) for chunk in source.chunks if chunk.ref in spools]
        copy.pages = [page for page in source.pages if summary and page.turn <= state.first_turn]
    try:
        await store.load(copy)
    except Conflict:
        await lookup.thread(store, thread)  # It may have been deleted meanwhile, with its workspace.
        raise UsageError(f"Thread {new_thread!r} exists. Give the fork another id.") from None
    return new_thread
