"""Makes the thread that an aside runs on: a copy of the busy one, which is kept below it."""

import sys

from msgspec.structs import replace

from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel.features.asides.copies import copy_of
from stepwell.kernel.features.asides.feature import MAX_ANSWERING
from stepwell.kernel.format.request import RunRequest
from stepwell.runtime import copying
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Caps, Conflict, Store, ThreadFilter, ThreadView


async def make_thread(store: Store, view: ThreadView, request: RunRequest, caps: Caps) -> str | None:
    """Returns the id of the copy, or None if the thread is not busy after all."""
    thread, prefix = view.info.id, f"{view.nonce}-aside-"
    state = await journal.state_at(store, view)
    if state.run is None:
        return None
    if not state.run.has_model or (state.profile.team and state.profile.team.is_workflow):
        raise UsageError(f"Thread {thread!r} runs a workflow, which has no model to answer an aside.")
    if not request.turns or request.decisions or request.start_time or request.parent_thread_id:
        raise UsageError("An aside is only a message that is answered now. Send the rest in another request.")
    below = await store.threads(ThreadFilter(parent=thread, status="running"), None, sys.maxsize)
    if sum(info.id.startswith(prefix) for info in below) >= MAX_ANSWERING:
        raise ThreadBusy(f"Thread {thread!r} has {MAX_ANSWERING} unanswered asides. Send this again later.")
    taken = copy_of(state, await journal.conversation(store, thread, state), view.pending)
    copy = await copying.as_new_thread(store, view, state, taken, prefix + store.clock.token()[:10])
    copy.info = replace(copy.info, parent=thread, root=thread)
    try:
        await store.load(copy, capped=replace(caps, owner=view.info.owner), source=view)
    except Conflict:
        raise lookup.no_thread(thread) from None
    return copy.info.id
