"""Gives a thread a history without running it, from a caller's messages or from another thread."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from stepwell.errors import UnreadableRecord, UsageError
from stepwell.files import storing
from stepwell.kernel import inputs as i
from stepwell.kernel.core.history import identities
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.forks.feature import fork_of
from stepwell.kernel.format.messages import File, Message, attachments
from stepwell.kernel.format.validation import check_id, check_messages
from stepwell.kernel.records import MessagesAdded
from stepwell.runtime import copying
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.maintenance import workspaces
from stepwell.runtime.performers import redacting
from stepwell.runtime.queries import lookup, results
from stepwell.runtime.streams import events
from stepwell.stores.protocol import (
    Batch,
    Caps,
    Conflict,
    NewThread,
    Store,
    require_undeleted,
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
    from stepwell.runtime import formats

    messages = tuple(formats.read_messages([Message.user(x) if isinstance(x, str) else x for x in items]))
    view = await store.view(thread)
    if redact := redacting.for_thread(host.agents, view):
        messages = await redact.run(partial(redacting.in_messages, messages, redact), is_large=True)
    messages, files = await storing.set_aside(messages)
    check_messages(messages)
    batch = Batch(sent=[mailbox.letter(thread, i.AddMessages(messages))])
    if view is None:
        batch.new_threads.append(NewThread(thread, store.clock.token(), owner))
    elif owner in (None, view.info.owner):
        batch.nonces[thread] = view.nonce
    else:
        raise lookup.other_owner(thread)
    try:
        if files:
            await storing.write_ahead(store, thread, files.items(), batch)
        await store.commit(batch)
    except Conflict:
        raise (lookup.no_thread(thread) if view else lookup.other_owner(thread)) from None
    now = await results.take_mail(host, thread)
    if view and now.nonce != view.nonce:
        raise lookup.no_thread(thread)
    ours = set(identities(messages))
    since = events.stored(store, now, view.head if view else 0)
    added = [record async for record in since if type(record) is MessagesAdded]
    return sum(len(ours.intersection(record.ids)) for record in added)


async def fork(
    store: Store, thread: str, at: str | None, new_thread: str | None, caps: Caps | None = None
) -> str:
    """With `caps`, the fork counts against its owner's. Those given hold where the store has none."""
    view = await lookup.thread(store, thread)
    new_thread = lookup.new_id(store.clock, "thread") if new_thread is None else new_thread
    check_id("A thread's id", new_thread)
    state = await journal.state_at(store, view, at)
    if state.run and (state.run.calls or Family.of(state.run).children):
        raise UsageError(
            f"Thread {thread!r} has open calls or children at that point, so a fork would not know their "
            "results. Fork at an earlier or later event."
        )
    whole = await journal.conversation(store, thread, state)
    latest = state
    if state.seq < view.head:
        with suppress(UnreadableRecord):  # A fork from before the damage is how such a thread is saved.
            latest = await journal.state_at(store, view)
    taken = fork_of(state, whole, latest)
    # A fork with a version counts its attachments as placed, which they are not before the source is read.
    if not any(isinstance(each, File) for each in attachments(whole)):
        taken = replace(taken, files=await workspaces.versions_at(store, view, state))
    try:
        copy = await copying.as_new_thread(store, view, state, taken, new_thread)
        await store.load(copy, capped=caps and replace(caps, owner=view.info.owner), source=view)
    except Conflict:
        await require_undeleted(store, thread, view.nonce)
        raise UsageError(f"Thread {new_thread!r} exists. Give the fork another id.") from None
    await workspaces.share_notes(taken.files, copy.nonce)
    return new_thread
