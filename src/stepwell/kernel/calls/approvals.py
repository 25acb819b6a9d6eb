"""Pending items: opening one, and what each decision does."""

from typing import Any

from msgspec.structs import replace

from stepwell.kernel.calls import settling
from stepwell.kernel.core.actions import RequestApproval
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.errors import AlreadyDecided, IllegalInput, UsageError
from stepwell.kernel.format.mail import Decided, UnknownOutcome
from stepwell.kernel.format.pending import (
    Answer,
    Decision,
    Deny,
    Pending,
    PendingKind,
    check_decision,
    is_only_a_vote,
)
from stepwell.kernel.format.records import PendingClosed, PendingOpened, Voted
from stepwell.kernel.format.results import ApprovalRequest, NeedClarification, Success
from stepwell.kernel.format.values import Json, digest, storable

_REFUSALS: dict[PendingKind, str] = {
    "approval": "The call was denied.",
    "question": "The tool's question was not answered.",
    "frontend_tool": "The client did not run the call.",
    "uncertain": "The call was not made again.",
}


def open_item(
    scope: Scope,
    run: Run,
    call: Call | None,
    kind: PendingKind,
    reason: str,
    arguments: dict[str, Json] | None = None,
    *,
    asked: tuple[str, ...] = (),
    request: ApprovalRequest | None = None,
    twin: UnknownOutcome | None = None,
    question: NeedClarification | None = None,
    **fields: Any,
) -> Moves:
    state, lifetime = scope.state, scope.limits.pending_seconds
    if request:
        fields["asked_by"] = "tool"
    item = Pending(
        id=f"{state.id_stem}-p{state.pending_count + 1}",
        kind=kind,
        reason=reason,
        thread=state.thread,
        root=run.request.lineage.root if run.request.lineage else state.thread,
        agent=run.request.agent_id or "",
        run_id=run.id,
        call_id=call.id if call else "",
        tool=call.tool if call else "",
        arguments=((call and call.arguments) or {}) if arguments is None else arguments,
        command=request.command if request else None,
        schema=question.schema if question else None,
        opened_at=scope.now,
        expires_at=scope.after(lifetime) if lifetime else None,
        owner=run.request.owner,
        **fields,
    )
    yield PendingOpened(
        item,
        asked,
        request,
        twin,
        question.memo if question else None,
        state.has_handler(item.agent, "on_pending"),
        bool(question and question._may_have_acted),
    )
    if kind == "approval":
        yield RequestApproval((item,))


def is_first(decision: Decision, item: Pending, closed: PendingClosed | None, now: float) -> bool:
    """Whether a decision is the first on its item, or a new vote.

    A repeat gives False, and any other raises.
    """
    check_decision(item, decision)
    if closed is None and not _has_expired(item, now):
        return not (is_only_a_vote(item, decision) and decision.by in item.votes)
    if closed is None or closed.how == "expired":
        raise AlreadyDecided(f"{item.id} expired before this decision, which counts as a denial.")
    if closed.decision is None:
        raise AlreadyDecided(f"{item.id} was withdrawn: its run was stopped, or its call ended after all.")
    if digest(replace(closed.decision, by=None)) != digest(storable(replace(decision, by=None))):
        raise AlreadyDecided(f"{item.id} was decided already, and that stands: {closed.decision!r:.300}")
    return False


def _has_expired(item: Pending, now: float) -> bool:
    return item.expires_at is not None and item.expires_at <= now


def on_decided(scope: Scope, event: Decided) -> Moves:
    run, decision = scope.state.run, event.decision
    item = next((item for item in run.pending if item.id == decision.id), None) if run else None
    if run is None or item is None:
        raise IllegalInput(f"no item {decision.id} is pending")
    try:
        check_decision(item, decision)
    except UsageError as error:
        raise IllegalInput(str(error)) from None
    if is_only_a_vote(item, decision):
        yield from [Voted(item.id, decision.by)] if decision.by and decision.by not in item.votes else ()
        return
    yield PendingClosed(item.id, "decided", decision)
    if scope.config and scope.config.may_change:  # A tool may have been taken away while the item waited.
        scope.forget_config()
    # After any other decision the call is queued again, and is checked before it starts.
    if isinstance(decision, Deny):
        yield from refuse(
            scope, run, item, f" The reason given: {decision.reason}" if decision.reason else ""
        )
    elif not item.call_id:
        yield from scope.features.decide_item(scope, run, item, None) or ()
    elif isinstance(decision, Answer) and item.kind != "question":
        yield from settling.succeed(scope, run, run.calls[item.call_id], Success(output=decision.value))


def expire(scope: Scope, run: Run) -> Moves:
    for item in run.pending:
        if _has_expired(item, scope.now):
            yield PendingClosed(item.id, "expired")
            yield from refuse(scope, run, item, " The request expired before anyone decided.")


def refuse(scope: Scope, run: Run, item: Pending, why: str) -> Moves:
    if item.call_id:
        yield from settling.close(scope, run, run.calls[item.call_id], "denied", _REFUSALS[item.kind] + why)
    else:
        yield from scope.features.decide_item(scope, run, item, why) or ()
