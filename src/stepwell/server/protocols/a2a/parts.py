"""Text, images, data and pending items as the parts of a message."""

from collections.abc import Sequence

from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped, unused-ignore]

from stepwell.kernel.format.messages import Image, Text
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.values import Json, as_text
from stepwell.server.protocols.a2a.incoming import MAX_EXACT_NUMBER

JSON = "application/json"
_ASKS = {
    "approval": "Approval is needed for {subject} {arguments}. {reason}",
    "question": "{reason}",
    "frontend_tool": "The result of {subject} {arguments} is needed.",
    "uncertain": "The outcome of {subject} {arguments} is unknown. {reason}",
}


def ask(item: Pending) -> str:
    words = _ASKS[item.kind]
    return words.format(subject=item.subject, arguments=as_text(item.arguments), reason=item.reason).strip()


def message(task: wire.Task, name: str, role: wire.Role, parts: Sequence[wire.Part]) -> wire.Message:
    return wire.Message(message_id=name, task_id=task.id, context_id=task.context_id, role=role, parts=parts)


def content(part: Text | Image) -> wire.Part:
    return (
        wire.Part(text=part.text) if isinstance(part, Text) else wire.Part(url=part.url, media_type="image/*")
    )


def data(value: Json) -> wire.Part:
    ParseDict(_exact(value), (part := wire.Part(media_type=JSON)).data)
    return part


def _exact(value: Json) -> Json:
    """An integer that a double would round becomes a string."""
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > MAX_EXACT_NUMBER else value
