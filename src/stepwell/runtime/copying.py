"""Makes the rows of a thread that starts as a copy of another."""

from msgspec.structs import replace

from stepwell.kernel import inputs as i
from stepwell.kernel.core.state import State
from stepwell.kernel.format.messages import File, attachments
from stepwell.kernel.machine import Kernel, status_of
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import (
    Dump,
    Store,
    ThreadInfo,
    ThreadView,
)


async def as_new_thread(store: Store, view: ThreadView, state: State, taken: i.Fork, new_thread: str) -> Dump:
    """Everything that is stored for a thread which starts with what it takes from another."""
    kernel, nonce, now = Kernel(), store.clock.token(), store.clock.now()
    records = kernel.feed(i.Opened(new_thread, nonce, at=now)).records
    records += kernel.feed(replace(taken, at=now)).records
    info = ThreadInfo(id=new_thread, agent=state.agent, owner=view.info.owner, created_at=now, updated_at=now)
    details = status_of(kernel.state, now)
    # A copy from before the first run has no agent yet, so no process could be the one that has it.
    details = replace(details, redacts=view.details.redacts and details.needs is not None)
    copy = Dump(info, nonce, 1, details, journal.to_entries(records, 0, 1))
    copy.holds = taken.files.names
    files = [each for each in attachments(taken.messages) if isinstance(each, File)]
    spools = {*taken.spools, *(ref for file in files for ref in (file.ref, file._text_ref))}
    if spools or taken.summary:
        if (source := await store.dump(view.info.id)) is None or source.nonce != view.nonce:
            raise lookup.no_thread(view.info.id)
        copy.chunks = [chunk._replace(thread=new_thread) for chunk in source.chunks if chunk.ref in spools]
        copy.pages = [page for page in source.pages if taken.summary and page.turn <= state.first_turn]
    return copy
