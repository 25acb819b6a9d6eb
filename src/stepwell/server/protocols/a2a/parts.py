"""Pending items and citations, as a message has them."""

from collections.abc import Sequence

from a2a.types import a2a_pb2 as wire

from stepwell.kernel.format.messages import Citation
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.values import Json, as_text

_ASKS = {
    "approval": "Approval is needed for {subject} {arguments}. {reason}",
    "question": "{reason}",
    "frontend_tool": "The result of {subject} {arguments} is needed.",
    "uncertain": "The outcome of {subject} {arguments} is unknown. {reason}",
}


def ask(item: Pending) -> str:
    words = _ASKS[item.kind]
    said = words.format(subject=item.subject, arguments=as_text(item.arguments), reason=item.reason).strip()
    return f"{said} {', '.join(item.votes)} approved, and it still needs more." if item.votes else said


def message(task: wire.Task, name: str, role: wire.Role, parts: Sequence[wire.Part]) -> wire.Message:
    return wire.Message(message_id=name, task_id=task.id, context_id=task.context_id, role=role, parts=parts)


def sources(citations: Sequence[Citation]) -> dict[str, Json] | None:
    """The metadata of a text. A2A has no part of its own for a citation."""
    listed = [{"url": x.url, "title": x.title, "quote": x.quote} for x in citations]
    return {"citations": [{k: v for k, v in x.items() if v} for x in listed]} if listed else None
