"""A pending item as an interrupt, and a `resume` entry as a decision."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from ag_ui import core as ag

from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, GrantScope, Pending, Retry
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json
from stepwell.server.problems import Problem

WAIT = "wait:"
"""With a run's id, it names a wait that no item stands for."""
_LAST_DATE_SECONDS = 253_402_300_799
_FACTS = ("kind", "agent", "tool", "arguments", "command", "phase", "about", "quorums", "votes", "untrusted")
_GRANT_FIELDS: dict[str, Json] = {
    "always": {"type": "boolean", "description": "Later calls of this tool are not asked about."},
    "matching": {"type": "object", "description": "Only calls whose arguments have these values."},
    "scope": {"type": "string", "enum": ["tree", "owner"]},
    "expiresIn": {"type": "number", "description": "In seconds."},
}


class Offer(NamedTuple):
    """What a principal who may decide an item may do beside that."""

    may_edit: bool
    may_grant: bool


class _Approval(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    approved: bool
    reason: Json = None
    edited_args: dict[str, Json] | msgspec.UnsetType = msgspec.UNSET
    always: bool = False
    matching: dict[str, Json] | None = None
    scope: GrantScope = "tree"
    expires_in: float | None = None

    def of(self, item: Pending) -> Approve:
        return Approve(
            item.id,
            None if self.edited_args is msgspec.UNSET else self.edited_args,
            always=self.always,
            matching=self.matching,
            scope=self.scope,
            expires_in=self.expires_in,
        )


def of_item(item: Pending, offer: Offer | None, *, is_shown_call: bool) -> ag.Interrupt:
    reasons = {"approval": "tool_call" if is_shown_call else "confirmation", "question": "input_required"}
    facts = {name: value for name, value in item.to_dict().items() if name in _FACTS}
    expiry = item.expires_at and datetime.fromtimestamp(min(item.expires_at, _LAST_DATE_SECONDS), UTC)
    return ag.Interrupt(
        id=item.id,
        reason=reasons.get(item.kind, f"stepwell:{item.kind}"),
        message=item.reason,
        tool_call_id=item.call_id if is_shown_call else None,
        response_schema=_schema(item, offer) if offer else None,
        expires_at=expiry.isoformat() if expiry else None,
        metadata={"stepwell": {**facts, "mayDecide": offer is not None}},
    )


def of_wait(result: RunResult) -> ag.Interrupt:
    events = [name for _, name in result.awaited]
    return ag.Interrupt(
        id=WAIT + result.run_id,
        reason="stepwell:waiting",
        message=result.error or f"The run waits for {', '.join(events) or 'a timer'}.",
        metadata={"stepwell": {"events": events, "resumeAt": result.resume_at, "mayDecide": False}},
    )


def _schema(item: Pending, offer: Offer) -> dict[str, Json]:
    fields: dict[str, Json]
    if item.kind == "approval":
        fields = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
        if offer.may_edit:
            fields["editedArgs"] = {"type": "object", "description": "Takes the place of all the arguments."}
        fields |= _GRANT_FIELDS if offer.may_grant else {}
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
        case "approval", {"approved": True}:
            with suppress(msgspec.ValidationError, UnicodeError):
                return msgspec.convert(entry.payload, _Approval).of(item)
        case "uncertain", {"action": "answer", "result": result, **rest} if not rest:
            return Answer(item.id, result)
        case "uncertain", {"action": "retry" | "skip" as action, **rest} if not rest:
            return Retry(item.id) if action == "retry" else Deny(item.id)
        case "question" | "frontend_tool", answer if answer is not None:
            return Answer(item.id, answer)
    raise Problem(422, f"The payload for {item.id} does not fit its `responseSchema`. Nothing was decided.")
