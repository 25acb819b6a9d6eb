"""What the client sends. All of it is a claim: only new user messages and answers to open items count."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from stepwell.kernel.format.messages import Attachment, Image, Message
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.pending import Answer, Approve, Decision, Deny, Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import digest
from stepwell.server import attachments, revisions
from stepwell.server.api.schemas import FrontendTool, Id
from stepwell.server.limits import MAX_NEW_MESSAGES
from stepwell.server.problems import Problem
from stepwell.server.redaction import Redaction
from stepwell.server.submission import IMAGE_PREFIXES

ADAPTER = "ai_sdk"
ITEM_PREFIX = "item:"
"""This begins the `toolCallId` of a part that stands for a pending item, and not for a call of this run."""


def approval_id(item: Pending, voter: str) -> str:
    """A vote stays in the history while its item is open. Whoever else resends that must not vote by it."""
    return f"{item.id}~{digest(voter)}" if item.quorums else item.id


class Sent(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class Approval(Sent):
    id: str
    approved: bool | None = None
    reason: str | None = None


class UIPart(Sent):
    type: str
    state: str = ""
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    provider_executed: bool | None = None
    approval: Approval | None = None
    output: Any = None
    data: Any = None
    error_text: str = ""
    provider_metadata: dict[str, dict[str, Any]] = {}

    def attachment(self) -> Attachment:
        if self.media_type.startswith("image/") and self.url.startswith(IMAGE_PREFIXES):
            return Image(self.url)
        return attachments.from_client(self.url, self.filename or "", self.media_type)

    def asks(self, item: Pending, principal: str) -> bool:
        if item.kind == "frontend_tool":
            return self.tool_call_id in (item.call_id, ITEM_PREFIX + item.id) and not self.provider_executed
        asked = self.approval.id if self.approval else None
        return item.kind == "approval" and asked == approval_id(item, principal)

    def decision(self, item: Pending) -> Decision | None:
        """The part's `input` is never read, so an approval is of the arguments in the journal."""
        match item.kind, self.state, self.approval:
            case "approval", "approval-responded", Approval(approved=bool(approved), reason=reason):
                return Approve(item.id) if approved else Deny(item.id, reason)
            case "frontend_tool", "output-available", _:
                return Answer(item.id, self.output)
            case "frontend_tool", "output-error", _:
                return Deny(item.id, self.error_text)
        return None


class UIMessage(Sent):
    id: Id
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]
    _fingerprint: str = ""

    @cached_property
    def turn(self) -> Message | None:
        """None if it is empty, or has a file that is not taken."""
        try:
            parts = [
                part.attachment() if part.type == "file" else part.text
                for part in self.parts
                if part.type == "file" or (part.type == "text" and part.text.strip())
            ]
        except Problem:
            return None
        return Message.user(*parts, id=self.id) if parts else None

    async def fingerprint(self, redaction: Redaction) -> str:
        if not self._fingerprint:
            self._fingerprint = await redaction.fingerprint(self.turn or Message.user(id=self.id))
        return self._fingerprint

    @property
    def has_ended(self) -> bool:
        return any(part.type == "data-run" for part in self.parts)

    @property
    def is_unfinished_workflow(self) -> bool:
        """Whether, as the client has it, this message shows a workflow that has not ended."""
        results = [x.data for x in self.parts if x.type == "data-run" and isinstance(x.data, dict)]
        if results:
            return results[-1].get("status") == "waiting"
        return any(part.type == "data-node" for part in self.parts)


class Chat(Sent):
    id: Id
    messages: list[UIMessage] = Field(min_length=1)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    # The rest are ours, and come from the client's `body` option.
    frontend_tools: list[FrontendTool] = []
    answers: dict[str, Any] = {}
    input: Any = None
    on_busy: Literal["queue", "interrupt", "aside"] | None = None

    async def redact_ids(self, redaction: Redaction) -> None:
        """Only the ids of the user's last messages can be stored."""
        for message in reversed(self.messages[-MAX_NEW_MESSAGES - 1 :]):
            if message.role == "assistant":
                break
            chosen, message.id = message.id, await redaction.id(message.id)
            self.message_id = message.id if self.message_id == chosen else self.message_id

    def continued(self) -> UIMessage | None:
        """The assistant message that the client will add the response to, unless it begins a new one."""
        named = next((x for x in self.messages if x.id == self.message_id), self.messages[-1])
        return named if named.role == "assistant" and self.trigger == "submit-message" else None

    async def request(
        self, agent: str, messages: list[Message], last: UIMessage, redaction: Redaction
    ) -> RunRequest:
        request = RunRequest(
            self.id,
            messages,
            agent_id=agent,
            frontend_tools=[ToolSchema(**tool.model_dump()) for tool in self.frontend_tools],
            on_busy=self.on_busy or "queue",
            dispatch_id=await last.fingerprint(redaction),
            adapter=ADAPTER,
        )
        return await revisions.noted(request, redaction)

    @property
    def regenerates(self) -> bool:
        return self.trigger == "regenerate-message"

    @property
    def is_resent(self) -> bool:
        """The client names no message when it sends one for the first time."""
        return self.regenerates or self.message_id is not None

    @property
    def lacks_workflows_end(self) -> bool:
        replies = [message for message in self.messages if message.role == "assistant"]
        return bool(replies) and replies[-1].is_unfinished_workflow

    def decisions(self, open_items: Sequence[Pending], principal: str) -> Iterator[Decision]:
        parts = [
            part for x in self.messages if x.role == "assistant" for part in x.parts if part.tool_call_id
        ]
        for item in open_items:
            if item.kind == "question" and item.id in self.answers:
                yield Answer(item.id, self.answers[item.id])
            elif given := [x for part in parts if part.asks(item, principal) and (x := part.decision(item))]:
                yield given[0]
