"""What a principal is shown, as JSON. Instructions, metadata and tracebacks need the right `inspect`."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import asdict, replace

from stepwell.kernel import records as r
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.messages import (
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    without_opaque_blocks,
)
from stepwell.kernel.format.model import ModelFault
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason, RunResult
from stepwell.kernel.format.values import Json
from stepwell.runtime.streams.events import OwnEvent
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.held_results import UNCHECKED

_PUBLIC_RECORDS = (
    r.RunStarted,
    r.RequestJoined,
    r.ModelRequested,
    r.CallEnded,
    r.PendingClosed,
    r.Voted,
    r.GrantUsed,
    r.Reminded,
    r.MarkedUntrusted,
    r.AsideHeard,
    r.OutputAccepted,
    r.HandedOver,
    r.NodeStarted,
    r.ChildrenSpawned,
)
_PUBLIC_UPDATES = (
    u.RunBegan,
    u.TurnBegan,
    u.TextDelta,
    u.PartialOutput,
    u.ProviderActivity,
    u.Message,
    u.TextDiscarded,
    u.CallBegan,
    u.CallDelegated,
    u.ToolProgress,
    u.CallResult,
    u.ItemClosed,
)
_HARMLESS = (
    Reason.CANCELLED,
    Reason.INTERRUPTED,
    Reason.REJECTED,
    Reason.REFUSAL,
    Reason.INVALID_INPUT,
    *(reason for reason in Reason if reason.endswith("_limit")),
)
_FAULT = "It failed. Whoever may inspect the thread can see why."
_COPIED_ANSWER = "[This answer is shown only in the thread that it was given in.]"


class Visibility(NamedTuple):
    """How much of a thread a principal is shown."""

    inspects: bool
    approves: bool
    are_answers_checked: bool = False
    are_results_checked: bool = False
    is_fork: bool = False

    @property
    def reviews(self) -> bool:
        """Whether it is shown an answer or a result that has not been accepted."""
        return self.inspects or self.approves

    @property
    def hides_outputs(self) -> bool:
        """A typed answer is recorded before its verdict."""
        return self.are_answers_checked and not self.reviews

    @property
    def hides_results(self) -> bool:
        return self.are_results_checked and not self.reviews

    def item(self, item: Pending) -> Pending:
        """A paused reply is not for the customer yet, nor is the rule or the check that holds it up."""
        if item.call_id or self.reviews:
            return item
        subject = item.subject.capitalize() if item.about else "The reply"
        return replace(item, arguments={}, reason=f"{subject} waits for a review.")

    def error(self, reason: Reason | None, error: str | None) -> str | None:
        """An error that is not known to be harmless may quote a provider, a check or the host's code."""
        return error if self.inspects or not error or reason in _HARMLESS else _FAULT

    def _hides_last_words(self, reason: Reason | None) -> bool:
        is_unaccepted = self.are_answers_checked or reason in (Reason.INVALID_OUTPUT, Reason.STOPPED)
        return reason is not Reason.ANSWER and is_unaccepted and not self.reviews

    def result(self, result: RunResult) -> RunResult:
        pending = tuple(map(self.item, result.pending))
        if self._hides_last_words(result.reason):
            result = replace(result, text="", answer=None, citations=())
        return replace(result, pending=pending, error=self.error(result.reason, result.error), typed=None)

    def message(self, message: Message) -> Message:
        """A fork's messages hold all that the model was told."""
        if self.inspects:
            return message
        parts = [
            replace(part, text=_FAULT) if isinstance(part, ToolResult) and part.is_error else part
            for part in without_opaque_blocks(message).parts
            if not isinstance(part, Reasoning)
            and not (isinstance(part, Text) and part.notice)
            and not (self.hides_outputs and isinstance(part, ToolCall) and part.name == FINAL_TOOL)
        ]
        bare = [ToolCall(x.id, x.name, x.arguments) if isinstance(x, ToolCall) else x for x in parts]
        return replace(message, parts=tuple(bare))

    def _added(self, message: Message) -> Message:
        """Nothing in a fork tells an answer that was accepted from one that was not."""
        is_answer = message.role == "assistant" and not message.calls
        if is_answer and self.is_fork and self.hides_outputs:
            return replace(message, parts=(Text(_COPIED_ANSWER),))
        return self.message(message)

    def turns(self, request: RunRequest) -> tuple[Message, ...]:
        is_notice = request.run_mode == "internal_wake"
        return () if is_notice and not self.inspects else tuple(map(self.message, request.turns))

    def update(self, update: u.Update) -> u.Update | None:
        """None if it is not shown. As with records, a kind that is not named here is hidden."""
        match update:
            case u.End():
                return u.End(self.result(update.result), update.cursor)
            case _ if self.inspects:
                return update
            case u.ItemOpened():
                return u.ItemOpened(self.item(update.item))
            case u.CallResult() if update.status not in ("done", "denied"):
                return dataclasses.replace(update, text=_FAULT)
            case u.NodeChanged():
                return dataclasses.replace(update, error=self.error(None, update.error))
        return update if isinstance(update, _PUBLIC_UPDATES) else None

    def event(self, event: OwnEvent) -> Json:
        """None if it is not shown. A kind of record that is not named here is hidden."""
        if isinstance(event, u.TextDelta):  # Nearly every event is one.
            return {"type": "text_delta", **asdict(event)}
        if isinstance(event, RunResult):
            return self.result(event).to_dict()
        if isinstance(event, u.ReasoningDelta) and not self.inspects:
            return None
        return plain(event if self.inspects or not isinstance(event, r.BaseRecord) else self._public(event))

    def _public(self, record: r.Record) -> r.Record | None:
        match record:
            case r.RequestAccepted(request=request):
                said = RunRequest(None, self.turns(request), input=request.input, on_busy=request.on_busy)
                return replace(record, request=said, doubts=(), budget=None)
            case r.MessagesAdded():
                return replace(record, messages=tuple(map(self._added, record.messages)))
            case r.ModelReplied():
                shown = replace(record, message=self.message(record.message))
                return _without_text(shown) if record.is_claim and not self.reviews else shown
            case r.MilestoneJudged():
                return r.MilestoneJudged("", record.passed, at=record.at, cursor=record.cursor)
            case r.HooksRan(hook="on_answer"):
                bare = r.HooksRan(record.hook, at=record.at, cursor=record.cursor)
                paused = record.paused and replace(record.paused, passed=(), digest="")
                return replace(bare, is_rejected=record.is_rejected, paused=paused)
            case r.AnswerRewritten() if self.reviews:
                return record
            case r.Noted(source="output"):
                return replace(record, text="The answer was not accepted.")
            case r.OutputAccepted() if self.hides_outputs:
                return None
            case r.CallEnded() if self.hides_outputs and record.tool == FINAL_TOOL:
                return None
            case r.ModelFailed():
                return replace(record, fault=ModelFault(record.fault.kind, ""))
            case r.StreamRuleFired():
                return replace(record, match=replace(record.match, rule="", excerpt="", guidance=""))
            case r.CallEnded() if record.status not in ("done", "denied"):
                return replace(record, text=_FAULT, doubt=None)
            case r.CallEnded(status="done") if self.hides_results:
                return replace(record, text=UNCHECKED, images=(), exports={})
            case r.NodeEnded():
                return replace(record, error=self.error(None, record.error))
            case r.CallStarted():
                return replace(record, twin=None)
            case r.PendingOpened():
                return r.PendingOpened(self.item(record.item), at=record.at, cursor=record.cursor)
            case r.Rewound(cut=cut):  # Its window holds all that the model was told.
                return replace(record, cut=replace(cut, window=None, workspace=None))
            case r.RunEnded(citations=[_, *_]) if self._hides_last_words(record.reason):
                return self._public(replace(record, citations=()))
            case r.RunEnded() | r.RunInterrupted():
                return replace(record, error=self.error(record.reason, record.error) or record.error)
        return record if isinstance(record, _PUBLIC_RECORDS) else None


def _without_text(reply: r.ModelReplied) -> r.ModelReplied:
    parts = tuple(part for part in reply.message.parts if not isinstance(part, Text))
    return replace(reply, message=replace(reply.message, parts=parts))
