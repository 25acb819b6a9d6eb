"""A tool with which an agent arranges to be woken later, on its own thread.

A follow-up is an ordinary request with a time to start. So it is listed and cancelled as a run is, keeps its
thread from being pruned, and goes with the thread when that is deleted or exported. Until it is due,
the verbs that take only a thread pass over it.
"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, cast

from stepwell.api.context import Context
from stepwell.api.tool import tool
from stepwell.errors import ToolError
from stepwell.kernel.format import notices
from stepwell.kernel.format.records import RequestAccepted
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import digest
from stepwell.kernel.inputs import Requested
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.drive.projection import run_row
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import Batch, Caps, Conflict, OverCap, RunFilter, Store, ThreadView

SHORTEST_MINUTES = 1
LONGEST_MINUTES = 366 * 24 * 60
MAX_WAITING = 10
MAX_IN_A_ROW = 100
"""Each follow-up has fresh limits, so without this an agent could keep itself at work for ever."""
MAX_NOTE_CHARACTERS = 4000


@tool(effect="idempotent")
async def schedule_follow_up(ctx: Context[Any], note: str, in_minutes: float) -> str:
    """Arrange to come back to this conversation later, once. You will then be shown the note.

    The note says what to do then, and the minutes count from now.
    """
    store, terms = cast(Store, ctx._store), ctx._request
    if terms.lineage or terms._aside_of:
        raise ToolError("Only the agent at the top of a conversation can schedule a follow-up.")
    if not SHORTEST_MINUTES <= in_minutes <= LONGEST_MINUTES:
        raise ToolError(f"Give from {SHORTEST_MINUTES} to {LONGEST_MINUTES:,} minutes.")
    if not 0 < len(note.strip()) <= MAX_NOTE_CHARACTERS:
        raise ToolError(f"Give a note of 1 to {MAX_NOTE_CHARACTERS:,} characters.")
    # The id is the same for every attempt at this call, so a crash cannot schedule it twice.
    run_id, now = f"run_{digest(['follow-up', ctx.idempotency_key])}", store.clock.now()
    if earlier := await lookup.find_run(store, run_id):
        now = earlier.created_at
    elif (view := await lookup.thread(store, ctx.thread)).queued >= MAX_WAITING:
        raise ToolError(f"This conversation has {view.queued} follow-ups or messages waiting already.")
    elif await _has_run_alone_too_long(store, view):
        raise ToolError(
            f"This conversation has had {MAX_IN_A_ROW} follow-ups with no new message, so it can have no "
            "more until one comes."
        )
    else:
        request = RunRequest(
            messages=[notices.message(f"[Notice] You asked for a follow-up now. Your own note was: {note}")],
            owner=terms.owner,
            metadata=terms.metadata,
            limits=terms.limits,
            overrides=terms.overrides,
            session_id=terms.session_id,
            adapter=terms.adapter,
            origin=terms.origin,
            run_mode="scheduled",
            start_at=now + in_minutes * 60,
            _senders=terms._senders,
            _is_follow_up=True,
        )
        letter = mailbox.letter(ctx.thread, Requested(run_id, request, terms.agent_id or ""))
        run = run_row(ctx.thread, run_id, request, now)
        batch = Batch(new_runs=[run], sent=[letter], nonces={ctx.thread: view.nonce})
        batch.capped = Caps(owner=terms.owner) if terms.owner else None
        try:
            with suppress(Conflict):
                await store.commit(batch)
        except OverCap:
            raise ToolError("The user has too much work waiting already, so nothing was scheduled.") from None
    return f"It is scheduled for {datetime.fromtimestamp(now + in_minutes * 60, UTC):%Y-%m-%d %H:%M} UTC."


async def _has_run_alone_too_long(store: Store, view: ThreadView) -> bool:
    """Whether all of the thread's latest runs are the agent's own doing. A wake by a child is that too."""
    runs = await store.runs(RunFilter(thread=view.info.id), None, MAX_IN_A_ROW)
    if len(runs) < MAX_IN_A_ROW:
        return False
    for run in (x for x in runs if x.accepted_seq):
        record = await journal.record_at(store, view.info.id, view.nonce, run.accepted_seq)
        request = record.request if isinstance(record, RequestAccepted) else None
        if not (request and (request._is_follow_up or request.run_mode == "internal_wake")):
            return False
    return True
