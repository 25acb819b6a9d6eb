"""Pending items: opening one, and what each decision does."""

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.actions import RequestApproval
from stepwell.kernel.config import Phase
from stepwell.kernel.errors import AlreadyDecided, IllegalInput, UsageError
from stepwell.kernel.inputs import Decided, Doubt
from stepwell.kernel.messages import Message
from stepwell.kernel.pending import Answer, Decision, Deny, Pending, PendingKind, check_decision
from stepwell.kernel.results import ApprovalRequest, NeedClarification, Success
from stepwell.kernel.rules import closing, handlers, interventions, milestones
from stepwell.kernel.scope import Moves, Scope, move, route
from stepwell.kernel.state import Call, Run
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json, digest, storable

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
    twin: Doubt | None = None,
    question: NeedClarification | None = None,
    phase: str | None = None,
) -> Moves:
    state, lifetime = scope.state, scope.limits.pending_seconds
    item = Pending(
        id=f"{state.nonce}-p{state.pending_count + 1}",
        kind=kind,
        reason=reason,
        thread=state.thread,
        root=run.terms.lineage.root if run.terms.lineage else state.thread,
        agent=run.terms.agent_id or "",
        run_id=run.id,
        call_id=call.id if call else "",
        tool=call.tool if call else "",
        phase=phase,
        arguments=((call and call.arguments) or {}) if arguments is None else arguments,
        command=request.command if request else None,
        schema=question.schema if question else None,
        opened_at=scope.now,
        expires_at=scope.after(lifetime) if lifetime else None,
        owner=run.terms.owner,
    )
    yield r.PendingOpened(
        item,
        asked,
        request,
        twin,
        question.memo if question else None,
        handlers.wanted(state, item.agent, "on_pending"),
    )
    if kind == "approval":
        yield RequestApproval((item,))


def hold(scope: Scope, run: Run, reply: Message) -> Moves:
    calls = [{"tool": call.name, "arguments": call.arguments} for call in reply.calls]
    reason = f"The stream rule {run.paused_by!r} paused this reply."
    yield from open_item(scope, run, None, "approval", reason, {"text": reply.text, "calls": calls})
    yield from move(run, LoopState.APPROVAL)


def ask_to_verify(scope: Scope, run: Run, phase: Phase) -> Moves:
    reason, shown = (
        f"Is the phase {phase.id} done? {phase.criteria}",
        milestones.claim(scope.state, run, phase),
    )
    yield from open_item(scope, run, None, "approval", reason, shown, phase=phase.id)
    yield r.Moved(states=route(run, LoopState.APPROVAL))


def is_first(decision: Decision, item: Pending, closed: r.PendingClosed | None, now: float) -> bool:
    """Asked before a decision is mailed. The same one again is not first, and any other that lost raises."""
    check_decision(item, decision)
    if closed is None and not _has_expired(item, now):
        return True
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
    yield r.PendingClosed(item.id, "decided", decision)
    if scope.config and scope.config.may_change:  # A tool may have been taken away while the item waited.
        scope.forget_config()
    # After any other decision the call is queued again, and is checked before it starts.
    if isinstance(decision, Deny):
        yield from _refuse(
            scope, run, item, f" The reason given: {decision.reason}" if decision.reason else ""
        )
    elif item.phase is not None:
        yield from milestones.judged(scope, run, True, "", "person")
    elif run.held:
        yield from interventions.release(scope, run, run.held)
    elif isinstance(decision, Answer) and item.kind != "question":
        yield from closing.succeed(scope, run.calls[item.call_id], Success(output=decision.value))


def expire(scope: Scope, run: Run) -> Moves:
    for item in run.pending:
        if _has_expired(item, scope.now):
            yield r.PendingClosed(item.id, "expired")
            yield from _refuse(scope, run, item, " The request expired before anyone decided.")


def _refuse(scope: Scope, run: Run, item: Pending, why: str) -> Moves:
    if item.phase is not None:
        yield from milestones.judged(scope, run, False, f"A person did not approve it.{why}", "person")
    elif run.held:
        yield from interventions.withhold(scope, run, f"It was not approved.{why}")
    else:
        yield from closing.close(scope, run, run.calls[item.call_id], "denied", _REFUSALS[item.kind] + why)
