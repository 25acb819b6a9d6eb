"""Replays a journal, and checks that it keeps the guarantees and that the stored rows agree with it."""

from collections.abc import Iterator

from msgspec.structs import replace

from stepwell.errors import UnreadableRecord
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.kernel.core.transitions import illegal_moves
from stepwell.kernel.features.backups.feature import with_caution
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.values import canonical
from stepwell.kernel.inputs import Decided, Requested
from stepwell.kernel.machine import status_of
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.maintenance.tree_check import TreeCheck
from stepwell.stores.protocol import Dump, Mail

_RUN_STATUS = {r.RequestAccepted: "queued", r.RunStarted: "running", r.RequestJoined: "joined"}


def problems(dump: Dump, tree_check: TreeCheck) -> list[str]:
    """List one thread's problems, and give `tree_check` what it needs to compare it with its relatives."""
    thread, state, found = dump.info.id, State(), []
    # This holds the status and `ended_seq` that each run's row should have.
    runs: dict[str, tuple[str, int]] = {}
    try:
        for entry in dump.entries:
            record = journal.to_record(thread, entry, state.seq + 1)
            where = f"Record {entry.seq} of thread {thread!r}"
            found += [f"{where} {problem}." for problem in _broken_guarantees(record, state)]
            journal.fold(state, thread, entry)
            tree_check.note_record(thread, record, state)
            if isinstance(record, r.RunEnded):
                runs[record.run_id] = record.reason.status, entry.seq
            elif isinstance(record, r.RequestAccepted | r.RunStarted | r.RequestJoined):
                runs[record.run_id] = _RUN_STATUS[type(record)], 0
        mail = mailbox.read(thread, [Mail(0, body) for body in dump.mail])
    except UnreadableRecord as error:
        return [*found, str(error)]
    tree_check.note_thread(dump.info, state, mail)
    decided = {item.decision.id for item in mail if isinstance(item, Decided)}
    runs |= {
        item.run_id: ("queued", 0) for item in mail if isinstance(item, Requested) and item.run_id not in runs
    }
    others = [*_invalid_turns(state), *_drifted_rows(dump, state, runs, decided)]
    return found + [f"Thread {thread!r}: {problem}." for problem in others]


def _broken_guarantees(record: r.Record, state: State) -> Iterator[str]:
    for here, there in illegal_moves(state.run.state if state.run else None, record.states):
        yield f"moves the run from {here} to {there}, which is not a legal move"
    call = state.run.calls.get(getattr(record, "call_id", "")) if state.run else None
    if call and call.status == "ended" and not isinstance(record, r.LateResult | r.HooksRan):
        yield f"acts on call {call.id}, which has its result"
    if call and isinstance(record, r.CallStarted):
        if call.status != "queued":
            yield f"starts call {call.id} while it is {call.status}"
        if call.unknown and record.effect == "write" and not call.vouched:
            yield f"starts the write {call.id} again, though nobody said that this is safe"
        changed = record.arguments is not None and canonical(record.arguments) != canonical(call.arguments)
        if call.gated and call.edit is None and changed:
            yield f"starts call {call.id} with other arguments than those approved"


def _invalid_turns(state: State) -> Iterator[str]:
    asked: list[str] = []
    for index, turn in enumerate(state.turns):
        if turn.role != ("user", "assistant")[index % 2]:
            yield f"turn {index + 1} does not alternate"
        if [result.call_id for result in turn.results] != asked:
            yield f"turn {index + 1} does not answer exactly the calls before it"
        asked = [call.id for call in turn.calls]
    if asked != list(state.run.calls if state.run else ()):
        yield "the last turn has calls that nothing will answer"


def _drifted_rows(
    dump: Dump, state: State, runs: dict[str, tuple[str, int]], decided: set[str]
) -> Iterator[str]:
    if state.seq and (state.thread, state.nonce) != (dump.info.id, dump.nonce):
        yield f"its journal is that of thread {state.thread!r}"
    if dump.entries and dump.epoch < dump.entries[-1].epoch:
        yield "its epoch is behind that of its records"
    if not _status_agrees(dump, status_of(state, dump.info.updated_at)):
        yield "its status or its wake time does not agree with the journal"
    waiting = {item.id: item for item in state.run.pending} if state.run else {}
    listed = {row.item.id: row.item for row in dump.pending if row.closed is None or row.item.id in decided}
    for item_id in sorted(waiting.keys() | listed.keys()):
        item, row = waiting.get(item_id), listed.get(item_id)
        if item and row and item_id in decided:  # A vote is in its row before it is in the journal.
            row = replace(row, votes=row.votes[: len(item.votes)])
        if item and row and item != row:  # So is the caution of a restore.
            item, row = with_caution(item), with_caution(row)
        if item != row and not (item_id in decided and item is None):
            yield f"the row of pending item {item_id} does not agree with the journal"
    rows = {run.id: (run.status, run.ended_seq) for run in dump.runs}
    for run_id in sorted(runs.keys() | rows.keys()):
        if runs.get(run_id) != rows.get(run_id):
            yield f"the row of run {run_id} does not agree with the journal"


def _status_agrees(dump: Dump, expected: StatusDetails) -> bool:
    """A timer may have come due since the row was written, so only what time cannot change is compared."""
    stored, unfinished = dump.standing, ("running", "waiting")
    if dump.info.status != ("running" if dump.mail else stored.status):
        return False
    if stored.status != expected.status and not (
        stored.status in unfinished and expected.status in unfinished
    ):
        return False
    return expected.wake_at is None or stored.wake_at is not None
