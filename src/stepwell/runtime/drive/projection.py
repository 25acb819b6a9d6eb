"""The rows that follow from records and actions. They share a commit, so they cannot drift."""

from collections.abc import Iterable

from stepwell.kernel import actions as a
from stepwell.kernel import records as r
from stepwell.kernel.format.mail import Cut
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.trees import Budget
from stepwell.kernel.inputs import Cancel, Notice, Requested
from stepwell.memory import spool
from stepwell.runtime.drive import mailbox
from stepwell.stores.protocol import Append, Batch, NewThread, RunInfo

TRACE_IDS = ("dispatch_id", "session_id", "transport_request_id")
_WITHOUT_ROWS = frozenset({r.ModelReplied, r.CallEnded, r.ModelRequested})
"""These change no row. They are listed only so that the commonest records skip a long list of cases."""


def run_row(
    thread: str, run_id: str, request: RunRequest, now: float, fingerprint: str | None = None
) -> RunInfo:
    return RunInfo(
        id=run_id,
        thread=thread,
        agent=request.agent_id,
        created_at=now,
        parent_run_id=request.parent_run_id,
        parent_thread_id=request.parent_thread_id,
        fingerprint=fingerprint,
        **{name: getattr(request, name) for name in TRACE_IDS},
    )


def project(records: Iterable[r.Record], after: int, append: Append, batch: Batch) -> None:
    """Add the rows to the batch, and mark it synced if losing it could repeat or forget something."""
    for seq, record in enumerate(records, after + 1):
        if type(record) in _WITHOUT_ROWS:
            continue
        match record:
            case r.CallStarted():
                batch.sync |= record.effect != "read"
            case r.PendingOpened():
                append.opened.append(record.item)
                batch.sync = True
            case r.PendingClosed() if record.how != "decided":  # A decision closed its own row.
                batch.closed.append(record)
                batch.sync = True
            case r.TextSpooled():
                batch.kept.append((append.thread, record.ref))
            case r.Rewound():
                batch.dropped_pages.append((append.thread, *_first_dropped(record.cut)))
            case r.RequestAccepted():
                append.runs.append(run_row(append.thread, record.run_id, record.request, record.at))
                append.run_changes.append((record.run_id, {"accepted_seq": seq}))
            case r.RequestJoined():
                append.run_changes.append((record.run_id, {"status": "joined", "joined": record.into}))
            case r.RunStarted():
                append.run_changes.append((record.run_id, {"status": "running", "agent": record.agent}))
            case r.HandedOver():
                append.run_changes.append((record.run_id, {"agent": record.agent}))
            case r.RunAmended():
                if ids := {name: value for name in TRACE_IDS if (value := getattr(record.request, name))}:
                    append.run_changes.append((record.run_id, ids))
            case r.RunEnded(reason=reason):
                changes: dict[str, object] = {
                    "status": reason.status,
                    "reason": reason.value,
                    "ended_seq": seq,
                }
                append.run_changes.append((record.run_id, changes))
                batch.sync = True


def _first_dropped(cut: Cut) -> tuple[int, int]:
    """Its turn and its part. Parts that joined a summary's own turn have other numbers, and are left."""
    is_summarys_turn = cut.window and cut.window.summary and len(cut.window.turns) == 1
    return (cut.turns, 0) if cut.parts is None or is_summarys_turn else (cut.turns - 1, cut.parts)


def enclose(actions: Iterable[a.Action], thread: str, now: float, batch: Batch) -> list[str]:
    """These actions are performed by the commit itself, so a crash can neither repeat nor lose one.

    Returns the threads of the same tree that get mail.
    """
    relatives: list[str] = []
    for action in actions:
        match action:
            case a.SendMail(item=item):
                batch.sent.append(mailbox.letter(action.thread, item))
                relatives += [action.thread] if type(item) is not Notice or item.in_tree else []
            case a.SpawnWorkflow():
                for child in action.nodes:
                    _spawn(child, action.budget, thread, now, batch)
                    relatives.append(child.thread)
            case a.PreemptSubAgents():
                for child_thread, run_id in zip(action.agent_ids, action.run_ids, strict=True):
                    cancel = Cancel(run_id, action.reason, patient=action.patient)
                    batch.sent.append(mailbox.letter(child_thread, cancel))
                relatives += action.agent_ids
            case a.StoreTexts():
                for ref, text in action.texts.items():
                    batch.chunks += spool.as_chunks(thread, ref, text)
                    batch.kept.append((thread, ref))
            case a.ArchivePageOut():
                batch.pages += [(thread, page) for page in action.archived]
            case a.DemoteMemory():
                batch.remembered += action.messages
            case a.PersistMemory(memory=memory):
                key, batch.sync = (memory.scope, memory.name), True
                batch.remembered = [other for other in batch.remembered if (other.scope, other.name) != key]
                batch.forgotten = [other for other in batch.forgotten if other != key]
                if action.forget:
                    batch.forgotten.append(key)
                else:
                    batch.remembered.append(memory)
    return relatives


def _spawn(child: a.Spawn, budget: Budget | None, parent: str, now: float, batch: Batch) -> None:
    request = child.request
    root = request.lineage.root if request.lineage else parent
    batch.new_threads.append(
        NewThread(child.thread, child.nonce, request.owner, request.agent_id, parent, root)
    )
    batch.new_runs.append(run_row(child.thread, child.run_id, request, now))
    requested = Requested(child.run_id, request, budget=budget, doubts=child.doubts)
    batch.sent.append(mailbox.letter(child.thread, requested))
