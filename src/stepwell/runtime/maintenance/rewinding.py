"""Takes a thread's conversation back to just before one of its runs."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwell.errors import ThreadBusy, UsageError
from stepwell.kernel import records as r
from stepwell.kernel.core import history
from stepwell.kernel.core.state import State
from stepwell.kernel.features.compaction.state import Compaction
from stepwell.kernel.features.files.feature import ThreadFiles
from stepwell.kernel.features.rewinds.feature import DroppedEffects, is_busy
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format import notices
from stepwell.kernel.format.mail import Cut, FilesUploaded, MailItem, Rewind, Window
from stepwell.kernel.format.messages import File, attachments
from stepwell.kernel.format.versions import Versions
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.drive.host import Host
from stepwell.runtime.queries import lookup, results
from stepwell.runtime.streams import events
from stepwell.stores.protocol import Batch, Conflict, Store, ThreadView


async def rewind(host: Host, thread: str, run_id: str) -> None:
    """Drop that run and all after it from the conversation. Raises ThreadBusy unless the thread is idle."""
    store, view = host.store, await results.take_mail(host, thread)
    now = await journal.state_at(store, view)
    if is_busy(now) or now.last is None:
        raise ThreadBusy(f"Thread {thread!r} has a run that has not ended. Cancel it first.")
    run = await lookup.run(store, run_id)
    if run.thread != thread or view.info.root:
        raise UsageError(f"Run {run_id} is not a run of the top thread {thread!r}.")
    cut, uploads = await _cut(store, view, run_id, run.accepted_seq, now)
    await _deliver(host, view, [Rewind(now.last.id, cut, history.end_of(now), versions_of(now))])
    async for record in events.stored(store, await lookup.again(store, view), view.head):
        if isinstance(record, r.Rewound) and record.cut.run_ids == cut.run_ids:
            # The cut has kept the uploaded files, but has dropped the model's notices of them.
            return await _deliver(host, view, uploads)
    raise ThreadBusy(f"Another request reached thread {thread!r} first. Send this again.")


async def _deliver(host: Host, view: ThreadView, items: Sequence[MailItem]) -> None:
    if letters := [mailbox.letter(view.info.id, item) for item in items]:
        try:
            await host.store.commit(Batch(sent=letters, nonces={view.info.id: view.nonce}))
        except Conflict:
            raise lookup.no_thread(view.info.id) from None
        await results.take_mail(host, view.info.id)


async def _cut(
    store: Store, view: ThreadView, run_id: str, accepted_seq: int, now: State
) -> tuple[Cut, list[FilesUploaded]]:
    thread = view.info.id
    seq, start, run_ids, acted = accepted_seq, 0, [], set()
    first_agent, was_handed_over = "", False
    async for record in events.stored(store, view, accepted_seq):
        seq += 1
        if isinstance(record, r.RunStarted) and (start or record.run_id == run_id):
            start, first_agent = (start, first_agent) if start else (seq, record.agent)
            run_ids.append(record.run_id)
        elif start and isinstance(record, r.Rewound) and run_id in record.cut.run_ids:
            start = 0
            break
        elif start:
            acted.update(_acted_in(record))
            was_handed_over |= isinstance(record, r.HandedOver)
    if not start:
        raise UsageError(f"Run {run_id} is not in the thread's conversation, so it cannot be taken back.")
    before, _ = await journal.restore(store, thread, start - 1, view.nonce)
    acted.update(DroppedEffects.of(before).tools)  # The answer that settled these is dropped too.
    # So is the news that a call of unknown outcome has acted.
    acted.update(x.tool for key, x in before.unknown_by_call.items() if key not in now.unknown_by_call)
    whole = await journal.conversation(store, thread, before)
    was_joined = bool(whole) and whole[-1].role == "user"
    is_as_it_was = before.window_changes == now.window_changes and not (was_joined and before.window_changes)
    done = Compaction.of(before)
    queued = {message.id for accepted in before.queue for message in accepted.request.turns if message.id}
    kept_files = {x.ref for x in attachments(whole) if isinstance(x, File)}
    uploads = []
    if versions_of(now).names:
        from stepwell.runtime.maintenance import uploading

        uploads = await uploading.told_from(store, view, start)
    cut = Cut(
        tuple(run_ids),
        len(whole),
        len((notices.disclaimed(whole[-1]) if before.window_changes else before.turns[-1]).parts)
        if was_joined
        else None,
        tuple(sorted((now.message_ids - before.message_ids) | queued)),
        tuple(sorted(acted)),
        None
        if is_as_it_was
        else Window(tuple(before.turns), before.first_turn, done.summary, done.head_parts),
        tuple(sorted(ThreadFiles.of(now).current.keys() - kept_files)),
        workspace=_files_at_the_cut(versions_of(before), versions_of(now), uploads),
        agent=first_agent if was_handed_over else None,
    )
    return cut, uploads


def _files_at_the_cut(before: Versions, now: Versions, uploads: list[FilesUploaded]) -> Versions | None:
    """Only the runs' changes are taken back. An upload was acknowledged to its sender, so it stays."""
    incoming = (*before.incoming, *(upload.change for upload in uploads))
    if before.current:
        return replace(before, incoming=incoming)
    return replace(now, current=now.source, incoming=incoming) if incoming else None


def _acted_in(record: r.Record) -> list[str]:
    if isinstance(record, r.CallStarted) and record.effect != "read":
        return [record.tool]
    if isinstance(record, r.PendingOpened) and record.item.kind == "frontend_tool":
        return [record.item.tool]  # Only the client knows whether its tool has effects.
    if isinstance(record, r.ChildEnded):
        return [*record.report.acted, *(unknown.tool for unknown in record.report.doubts)]
    return []
