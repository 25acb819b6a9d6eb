"""What the records of calls, and of the items that they wait on, do to the state."""

from typing import Any

from msgspec.structs import replace

from stepwell.kernel.core import history
from stepwell.kernel.core.actions import CallHandler
from stepwell.kernel.core.feature import Fold
from stepwell.kernel.core.history import forget_unknown, keep_unknown
from stepwell.kernel.core.state import LONGEST_CYCLE_STEPS, Call, Delivery, Note, Run, State, Unheard
from stepwell.kernel.format import notices
from stepwell.kernel.format.config import EFFECTS
from stepwell.kernel.format.messages import Message, ToolResult
from stepwell.kernel.format.pending import Answer, Approve, Retry
from stepwell.kernel.format.records import (
    AttemptHeard,
    CallDeferred,
    CallEnded,
    CallFaulted,
    CallStarted,
    GrantUsed,
    LateResult,
    PendingClosed,
    PendingOpened,
    ReconcileFailed,
    ReconcileStarted,
    Voted,
)
from stepwell.kernel.format.values import canonical, digest

_MOST_UNHEARD = 1000


def _fix_arguments(call: Call, arguments: dict[str, Any]) -> None:
    shown, call.arguments = call.arguments, arguments
    if call.edit is not None:
        call.before_edits += ((call.written or {}, shown or {}),)
        call.written, call.edit, call.edited = call.edit, None, True
        call.approved, call.superseded, call.text = (), (), ""  # They were about other arguments.


def call_started(state: State, record: CallStarted) -> None:
    run = state.active_run
    call = run.calls[record.call_id]
    on_record = call.written if call.arguments is None else call.arguments
    _fix_arguments(call, (on_record or {}) if record.arguments is None else record.arguments)
    call.status, call.twin = "running", record.twin or call.twin
    if record.effect != call.effect:
        call.effect = max(call.effect, record.effect, key=EFFECTS.index)
    for action_id, attempt in state.unheard.items():
        attempt.was_repeated |= action_id.rpartition(".")[0] in (call.id, call.twin and call.twin.call_id)
    call.attempt += 1
    call.changes_files = record.changes_files
    call.is_untrusted |= record.is_untrusted
    run.screened = True


def _had_no_effect(call: Call) -> None:
    call.unknown = tuple(attempt for attempt in call.unknown if attempt != call.attempt)


def call_deferred(state: State, record: CallDeferred) -> None:
    call = state.active_run.calls[record.call_id]
    call.status, call.retry_at = "queued", record.retry_at
    call.retries += record.error is not None
    if record.source == "tool":
        _had_no_effect(call)
    elif record.source == "reconcile":
        call.unknown = ()


def call_faulted(state: State, record: CallFaulted) -> None:
    call = state.active_run.calls[record.call_id]
    call.status, call.fault = "faulted", record.fault
    call.unknown += (call.attempt,)
    call.vouched = call.reconciled = False
    if call.effect == "write" and (record.fault.cause == "crash" or record.fault.still_running):
        state.unheard[call.action_id] = Unheard(call.tool)
        if len(state.unheard) > _MOST_UNHEARD:
            del state.unheard[next(iter(state.unheard))]


def reconcile_started(state: State, record: ReconcileStarted) -> None:
    call = state.active_run.calls[record.call_id]
    call.status = "reconciling"
    call.reconciles += 1


def reconcile_failed(state: State, record: ReconcileFailed) -> None:
    call = state.active_run.calls[record.call_id]
    call.status, call.reconciled = "faulted", True


def call_ended(state: State, record: CallEnded) -> None:
    run = state.active_run
    call = run.calls[record.call_id]
    call.status = "ended"
    call.result = ToolResult(call.id, record.text, record.images, record.status != "done", record.loaded)
    run.crashes = 0
    if record.exports and not call.holds_exports:
        history.export(state, run, record.exports)
    if call.twin and record.status == "done":
        for unknown in state.unknown_by_call.values():  # The twin may itself have been a repeat.
            if unknown.call_id == call.twin.call_id or unknown.idempotency_key == call.idempotency_key:
                forget_unknown(state, unknown.call_id)
    if record.doubt:
        keep_unknown(state, (record.doubt,))
        run.depends_on_unknown.add(call.id)
    results = [call.result for call in run.calls.values() if call.result]
    if len(results) == len(run.calls):
        history.append(state, Message("user", tuple(results)))
        _count_repeats(run)
        run.calls = {}


def _count_repeats(run: Run) -> None:
    """The preview of a spooled result holds its call's id, which is no part of the result."""
    step = digest(
        [
            (c.tool, c.written, c.result and (c.result.text.replace(c.id, ""), c.result.images))
            for c in run.calls.values()
        ]
    )
    streaks = [*run.streaks, 0]
    run.streaks = [streaks[back] + 1 if seen == step else 0 for back, seen in enumerate(run.recent_steps)]
    run.recent_steps = [step, *run.recent_steps[: LONGEST_CYCLE_STEPS - 1]]
    run.warned = run.warned and any(run.streaks)


def late_result(state: State, record: LateResult) -> None:
    state.working_set.update(record.exports)
    state.inbox.append(
        Note(notices.message(record.text), settles="" if record.had_no_effect else record.call_id)
    )
    for key, unknown in state.unknown_outcomes.items():
        if unknown.call_id == record.call_id:
            state.unheard.pop(unknown.action_id, None)
            state.unknown_outcomes[key] = replace(unknown, action_id="")
    if record.had_no_effect:
        forget_unknown(state, record.call_id)


def attempt_heard(state: State, record: AttemptHeard) -> None:
    del state.unheard[record.action_id]
    if record.is_repeat:
        state.inbox.append(Note(notices.message(record.text)))


def pending_opened(state: State, record: PendingOpened) -> None:
    run, item = state.active_run, record.item
    state.pending_count += 1
    run.screened, run.crashes = True, 0
    if record.notify:
        state.outbox.append(Delivery(CallHandler(f"pending {item.id}", run.id, run.request, item=item)))
    if not item.call_id:
        run.held_item = item
        return
    call = run.calls[item.call_id]
    if canonical(item.arguments) != canonical(call.arguments):
        call.superseded += (call.arguments,) if call.gated and call.arguments is not None else ()
        call.approvers = call.approvers if call.edit is not None else ()
        _fix_arguments(call, item.arguments)
    elif item.kind == "approval":
        call.approvers = call.approvers if call.edit is None else ()
        call.edit = None  # The person is asked about the arguments from before their edit.
    call.quorums = item.quorums or call.quorums
    if record.twin:
        run.depends_on_unknown.add(record.twin.call_id)
    if item.kind == "question":
        call.memo = record.memo
        call.is_midway |= record.may_have_acted
    if item.kind == "question" or record.request:
        _had_no_effect(call)
    call.status, call.waiting, call.twin = "waiting", record, record.twin or call.twin


def pending_closed(state: State, record: PendingClosed) -> None:
    run = state.active_run
    if run.held_item and run.held_item.id == record.item_id:
        run.held_item = None
        return
    calls = run.calls.values()
    call, opened = next((c, c.waiting) for c in calls if c.waiting and c.waiting.item.id == record.item_id)
    call.status, call.waiting = "queued", None
    leaves_a_caution = opened.item.kind == "question" and opened.item._has_caution  # An answer settles none.
    call.decided_by = record.item_id if record.decision and not leaves_a_caution else None
    match record.decision:
        case Approve(arguments=edit, by=by, _exact=exact):
            call.approved_by, call.edit_is_exact = by, exact
            call.gated, call.edit = True, None if canonical(edit) == canonical(call.arguments) else edit
            call.granted += opened.asked
            if call.edit is not None or opened.item.asked_by == "rule":
                earlier = opened.item.votes if call.edit is None else ()
                call.approvers = (*earlier, by) if by else earlier
            call.request = opened.request
            call.approved += (opened.request,) if opened.request and call.edit is None else ()
        case Answer(value=value):
            call.answers += (value,)
        case Retry(by=by):
            call.vouched = True
            if call.attempt:  # The earlier approvals were for an attempt that has been made.
                call.approvers = (by,) if by else ()
            run.depends_on_unknown -= {opened.twin.call_id} if opened.twin else set()


def voted(state: State, record: Voted) -> None:
    for call in state.active_run.calls.values():
        if call.waiting and (item := call.waiting.item).id == record.item_id:
            call.waiting = replace(call.waiting, item=replace(item, votes=(*item.votes, record.by)))


def grant_used(state: State, record: GrantUsed) -> None:
    call = state.active_run.calls[record.call_id]
    call.grant_id, call.approved_by = record.grant_id, record.by


CALL_FOLDS: dict[type, Fold] = {
    CallStarted: call_started,
    CallDeferred: call_deferred,
    CallFaulted: call_faulted,
    ReconcileStarted: reconcile_started,
    ReconcileFailed: reconcile_failed,
    CallEnded: call_ended,
    LateResult: late_result,
    AttemptHeard: attempt_heard,
    PendingOpened: pending_opened,
    PendingClosed: pending_closed,
    Voted: voted,
    GrantUsed: grant_used,
}
