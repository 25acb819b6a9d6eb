"""What a client's message asks for. Only its parts are read: its metadata changes nothing."""

from base64 import b64encode
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as wire
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from stepwell.a2a.data import MAX_EXACT_NUMBER, of_part
from stepwell.api.agent import AgentSpec
from stepwell.kernel.format.messages import Attachment, File, Image, Message
from stepwell.kernel.format.pending import Decision
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Json, as_text
from stepwell.server.protocols.a2a import envelope


def request(message: wire.Message, agent: AgentSpec[Any]) -> RunRequest:
    data = [part for part in message.parts if part.HasField("data")]
    is_typed = bool(data and (agent.input_type or agent.graph))
    if is_typed and len(message.parts) > 1:
        raise InvalidParamsError("Typed input is one data part. Send no other part with it.")
    value = _data(data[0]) if is_typed else None
    return RunRequest(
        message.context_id or None,
        [Message.user(*map(_content, message.parts))] if value is None else (),
        input=value,
        agent_id=agent.name,
        adapter="a2a",
        dispatch_id=message.message_id,
        _as_sent=envelope.of_opening(message, agent),
    )


def text(message: wire.Message) -> str | None:
    """None unless it is all text."""
    is_text = all(part.HasField("text") for part in message.parts)
    return "\n\n".join(part.text for part in message.parts) if is_text else None


def decisions(message: wire.Message) -> list[Decision]:
    found: list[Decision] = []
    for data in (_data(part) for part in message.parts if part.HasField("data")):
        given = data.get("decisions", []) if isinstance(data, dict) else []
        try:
            read = msgspec.convert(given, list[Decision])
        except msgspec.ValidationError as error:
            raise InvalidParamsError(f"`decisions` is not valid: {error!s:.200}") from None
        for fields, decision in zip(given, read, strict=True):
            # A misspelt `arguments` would otherwise approve the call as it was.
            if unknown := sorted(fields.keys() - {"type", *decision.__struct_fields__}):
                raise InvalidParamsError(f"A decision to {fields['type']} has no field {unknown[0]!r:.80}.")
        found += read
    return found


def _content(part: wire.Part) -> str | Attachment:
    is_image = part.media_type.startswith("image/")
    match part.WhichOneof("content"):
        case "text":
            return part.text
        case "data":
            return as_text(_data(part))
        case "url" if is_image:
            return Image(part.url)
        case "raw" if is_image:
            return Image(f"data:{part.media_type};base64,{b64encode(part.raw).decode()}")
        case "url" if part.url.startswith("https://"):
            return File(part.url, name=part.filename, media_type=part.media_type)
        case "url":
            raise InvalidParamsError("A file's `url` must be an https address. Or send its bytes, as `raw`.")
        case "raw":
            return File(part.raw, name=part.filename, media_type=part.media_type)
    raise ContentTypeNotSupportedError("A part must be text, data or a file.")


def _data(part: wire.Part) -> Json:
    _check_numbers(value := of_part(part))
    return value


def _check_numbers(value: Json) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_numbers(item)
    elif isinstance(value, int | float) and abs(value) > MAX_EXACT_NUMBER:
        raise InvalidParamsError(f"A number near {value:.3g} may have been rounded. Send it as a string.")
