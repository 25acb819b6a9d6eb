"""What is stored with a client's message, so that a task's history can give it back as it was sent."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import MessageToDict, ParseDict  # type: ignore[import-untyped, unused-ignore]

from stepwell.api.agent import AgentSpec
from stepwell.kernel.format import notices
from stepwell.kernel.format.messages import File, Image, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import canonical
from stepwell.runtime.queries.requests import is_stored_as_sent
from stepwell.server.protocols.a2a.files import Loader


class Envelope(NamedTuple):
    message: wire.Message
    decided: Sequence[str]
    """The ids of the items that it decided."""


def of_opening(message: wire.Message, agent: AgentSpec[Any]) -> str:
    """A part is left empty where the request's own message is sure to keep its content."""
    outline = wire.Message()
    outline.CopyFrom(message)
    for part in outline.parts:
        kind = part.WhichOneof("content")
        if kind in ("raw", "url") or (kind == "text" and is_stored_as_sent(agent, part.text)):
            setattr(part, kind, b"" if kind == "raw" else "")
    return of_reply(outline, ())


def of_reply(message: wire.Message, decided: Sequence[str]) -> str:
    return canonical({"message": MessageToDict(message), "decided": decided}).decode()


async def read(request: RunRequest, files: Loader) -> Envelope | None:
    if not request._as_sent or request.adapter in ("ag_ui", "ai_sdk"):
        return None
    stored = msgspec.json.decode(request._as_sent)
    message = ParseDict(stored["message"], wire.Message(), ignore_unknown_fields=True)
    said = [part for turn in request.turns for part in notices.as_sent(turn).parts]
    for part, kept in zip(message.parts, said, strict=False):
        match part.WhichOneof("content"), kept:
            case "text", Text(text=text) if not part.text:
                part.text = text
            case "raw" | "url", Text(text=text):  # It was redacted.
                part.CopyFrom(wire.Part(text=text))
            case "url", Image(url=url):
                part.url = url
            case ("raw" | "url") as kind, (Image() | File()) as attachment:
                loaded = await files.part(attachment)
                if loaded.text:
                    part.CopyFrom(loaded)
                elif kind == "raw":
                    part.raw = loaded.raw
                else:
                    part.url = (
                        loaded.url or f"data:{loaded.media_type};base64,{b64encode(loaded.raw).decode()}"
                    )
    return Envelope(message, stored["decided"])
