"""Which runs were restored, and so must ask a person."""

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.inputs import Opened
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.backups.records import IdsRenewed, ThreadRestored
from stepwell.kernel.format.mail import Restored
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.records import RequestJoined, RunEnded, RunStarted
from stepwell.kernel.format.run_result import Reason

BEFORE_THE_FORK = ""
"""Stands for the last run of a fork's source, until the fork has one of its own."""
_CAUTION = "The run was restored from a backup, and the original may have done this since."


class RestoredRuns(Slice):
    ids: set[str] = set()
    """The runs that were unfinished at a restore. One that gives no answer passes that to the next."""
    ended: str = ""
    """The run that had ended last. The original may have continued or retried it."""


def with_caution(item: Pending) -> Pending:
    """An item that was open in the backup. It may have been decided since, so whoever decides it is told.

    A question keeps its words. Its call asks about the caution once it has the answer.
    """
    if not item.call_id or item.reason.endswith(_CAUTION):
        return item
    reason = item.reason if item.kind == "question" else f"{item.reason} {_CAUTION}".lstrip()
    return replace(item, reason=reason, _has_caution=True)


def on_restored(scope: Scope, event: Restored) -> Moves:
    if scope.state.run or scope.state.queue:
        yield ThreadRestored(event.open_items)


def on_opened(scope: Scope, event: Opened) -> Moves:
    if event.salt not in ("", scope.state.salt):
        yield IdsRenewed(event.salt)


def ids_renewed(state: State, record: IdsRenewed) -> None:
    state.salt = record.salt
    if state.last and (state.last_reason is not Reason.ANSWER or not state.last.has_model):
        RestoredRuns.of(state).ended = state.last.id


def thread_restored(state: State, record: ThreadRestored) -> None:
    RestoredRuns.of(state).ids.update(accepted.run_id for accepted in state.queue)
    if run := state.run:
        RestoredRuns.of(state).ids.add(run.id)
        for call in run.calls.values():
            if call.decided_by not in record.open_items:
                call.decided_by = None
            if call.waiting:
                call.waiting = replace(call.waiting, item=with_caution(call.waiting.item))


def run_started(state: State, record: RunStarted) -> None:
    run, last_id = state.active_run, state.last.id if state.last else BEFORE_THE_FORK
    if run.request.lineage:
        state.salt = state.salt or run.request.lineage.salt
    if (restored := RestoredRuns.peek(state)) and run.continues_last and restored.ended == last_id:
        restored.ids.add(run.id)
    if (restored := RestoredRuns.peek(state)) and last_id in restored.ids:
        restored.ids = restored.ids - {last_id} | {record.run_id}


def request_joined(state: State, record: RequestJoined) -> None:
    if restored := RestoredRuns.peek(state):
        restored.ids.discard(record.run_id)


def run_ended(state: State, record: RunEnded) -> None:
    has_run = state.last is not None and state.last.id == record.run_id
    if (restored := RestoredRuns.peek(state)) and (record.reason is Reason.ANSWER or not has_run):
        restored.ids.discard(record.run_id)


class Backups(Feature[Scope]):
    folds = {
        ThreadRestored: thread_restored,
        IdsRenewed: ids_renewed,
        RunStarted: run_started,
        RequestJoined: request_joined,
        RunEnded: run_ended,
    }
    rules = {Opened: on_opened, Restored: on_restored}

    def is_used(self, state: State) -> bool:
        return RestoredRuns.peek(state) is not None

    def caution(self, state: State, run: Run) -> str | None:
        if run.id in RestoredRuns.of(state).ids:
            return _CAUTION
        return None
