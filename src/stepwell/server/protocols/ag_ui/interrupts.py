"""A pending item as an interrupt, and a `resume` entry as a decision."""

from datetime import UTC, datetime

from ag_ui import core as ag

from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, Pending, Retry
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json
from stepwell.server.problems import Problem

WAIT = "wait:"
"""With a run's id, it names a wait that no item stands for."""
_LAST_DATE_SECONDS = 253_402_300_799


def of_item(item: Pending, *, is_shown_call: bool, may_decide: bool, may_edit: bool) -> ag.Interrupt:
    reasons = {"approval": "tool_call" if is_shown_call else "confirmation", "question": "input_required"}
    facts = {name: getattr(item, name) for name in ("kind", "agent", "tool", "arguments", "command", "phase")}
    expiry = item.expires_at and datetime.fromtimestamp(min(item.expires_at, _LAST_DATE_SECONDS), UTC)
    return ag.Interrupt(
        id=item.id,
        reason=reasons.get(item.kind, f"stepwell:{item.kind}"),
        message=item.reason,
        tool_call_id=item.call_id if is_shown_call else None,
        response_schema=_schema(item, may_edit) if may_decide else None,
        expires_at=expiry.isoformat() if expiry else None,
        metadata={"stepwell": {**facts, "mayDecide": may_decide}},
    )


def of_wait(result: RunResult) -> ag.Interrupt:
    events = [name for _, name in result.awaited]
    return ag.Interrupt(
        id=WAIT + result.run_id,
        reason="stepwell:waiting",
        message=result.error or f"The run waits for {', '.join(events) or 'a timer'}.",
        metadata={"stepwell": {"events": events, "resumeAt": result.resume_at, "mayDecide": False}},
    )


def _schema(item: Pending, may_edit: bool) -> dict[str, Json]:
    fields: dict[str, Json]
    if item.kind == "approval":
        fields = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
        if may_edit:
            fields["editedArgs"] = {"type": "object", "description": "Takes the place of all the arguments."}
    elif item.kind == "uncertain":
        fields = {
            "action": {"type": "string", "enum": ["answer", "retry", "skip"]},
            "result": {"description": "With `answer`, and only then: what the call gave."},
        }
    else:
        return item.schema or {"type": "string"}
    return {"type": "object", "properties": fields, "required": [*fields][:1], "additionalProperties": False}


def decision(item: Pending, entry: ag.ResumeEntry) -> Decision:
    """An unknown key is refused, or a misspelt `editedArgs` would approve the old arguments."""
    if entry.status == "cancelled":
        return Deny(item.id)
    match item.kind, entry.payload:
        case "approval", {"approved": False, **rest}:
            return Deny(item.id, reason if isinstance(reason := rest.get("reason"), str) else None)
        case "approval", {"approved": True, **rest} if rest.keys() <= {"reason"}:
            return Approve(item.id)
        case "approval", {"approved": True, "editedArgs": dict(edit), **rest} if rest.keys() <= {"reason"}:
            return Approve(item.id, edit)
        case "uncertain", {"action": "answer", "result": result, **rest} if not rest:
            return Answer(item.id, result)
        case "uncertain", {"action": "retry" | "skip" as action, **rest} if not rest:
            return Retry(item.id) if action == "retry" else Deny(item.id)
        case "question" | "frontend_tool", answer if answer is not None:
            return Answer(item.id, answer)
    raise Problem(422, f"The payload for {item.id} does not fit its `responseSchema`. Nothing was decided.")
