"""Checks on what callers give, made before anything is stored."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, get_origin

import msgspec

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.messages import (
    File,
    Image,
    Message,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from stepwell.kernel.format.model import ToolSchema, name_for_model
from stepwell.kernel.format.pending import Answer, Approve, Decision
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import MAX_JSON_DEPTH, Json, is_too_deep, storable

MAX_ID_CHARACTERS = 200
MAX_INPUT_BYTES = 16_000_000
MAX_METADATA_BYTES = 64_000
MAX_FRONTEND_TOOLS = 128
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PARTS = {
    "user": (Text, Image, File, ToolResult),
    "assistant": (Text, Image, File, Reasoning, ProviderBlock, ToolCall),
}
_FIELDS = {field.name: field.type for field in msgspec.structs.fields(RunRequest)}
_BLANK = RunRequest()
_IDS = [name for name in _FIELDS if name.endswith(("_id", "_hint"))] + ["owner", "adapter"]


def check_id(label: str, value: object) -> None:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARACTERS or _UNPRINTABLE.search(value):
        raise UsageError(
            f"{label} must be text of 1 to {MAX_ID_CHARACTERS} characters, with no control character or "
            f"lone surrogate. This is not: {ascii(value)[:80]}"
        )


def check_value(label: str, value: object, kind: Any, limit_bytes: int = MAX_INPUT_BYTES) -> None:
    """A struct takes anything when it is built. What would not be read back must not be stored."""
    try:
        if isinstance(value, dict) and get_origin(kind) is not Mapping:
            raise TypeError("it is a dict")  # It would pass for a struct.
        data = msgspec.json.encode(storable(value))
        msgspec.json.decode(data, type=kind)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        expected = re.sub(r"[\w.]+\.|<class '|'>", "", str(kind))
        raise UsageError(f"`{label}` must be {expected}, but {error}.") from None
    if len(data) > limit_bytes:
        raise UsageError(f"`{label}` is {len(data):,} bytes, and the limit is {limit_bytes:,}. Send less.")


def check_json(label: str, value: Json) -> None:
    """Exactly JSON: what is stored must come back the same, so nothing is converted or cleaned."""
    if is_too_deep(value):
        raise UsageError(f"`{label}` is nested more than {MAX_JSON_DEPTH} deep. Flatten it.")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str) or storable(key) is not key:
                raise UsageError(f"`{label}` has the key {key!a}. JSON keys are valid text.")
            check_json(f"{label}[{key!r}]", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            check_json(f"{label}[{index}]", item)
    elif isinstance(value, str):
        if storable(value) is not value:
            raise UsageError(f"`{label}` holds a lone surrogate, which is not text. Decode its source again.")
    elif not (value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))):
        raise UsageError(f"`{label}` is {value!r:.80}, which is not JSON. Store an id or a string instead.")


def check_image(image: Image) -> Image:
    """A provider would refuse anything else in every later request of the thread."""
    if not isinstance(image.url, str) or not image.url.startswith(("https://", "http://", "data:image/")):
        raise UsageError(
            f"Image({image.url!r:.40}) holds no URL. Give an https address, or `data:image/png;base64,...`"
        )
    return image


def check_messages(messages: tuple[Message, ...]) -> None:
    for index, message in enumerate(messages):
        if not isinstance(message, Message) or not isinstance(message.parts, tuple | list):
            raise UsageError(
                f"Message {index} is not text or a Message. Use `Message.user(...)`, or `add_messages` for "
                "a provider's form."
            )
        if not all(isinstance(part, _PARTS.get(message.role, ())) for part in message.parts):
            raise UsageError(f"Message {index} has a part that a {message.role!r} message cannot hold.")
        for part in message.parts:
            for image in part.images if isinstance(part, ToolResult) else [part]:
                if isinstance(image, Image):
                    check_image(image)
    check_value("messages", messages, tuple[Message, ...])


def check_request(request: RunRequest) -> None:
    for name, kind in _FIELDS.items():
        value = getattr(request, name)
        if value is None or value == getattr(_BLANK, name) or name in ("messages", "decisions", "run_inbox"):
            continue
        if name == "agent_id" and value == "":
            continue  # An agent with no name.
        if name in ("_lineage", "_above"):
            raise UsageError("A lineage is set only by a parent. Declare the child in its `subagents`.")
        if name == "_aside_of":
            raise UsageError("Only the runtime marks an aside. Send the request with `on_busy='aside'`.")
        if name in _IDS:
            check_id(f"`{name}`", value)
        elif name == "metadata":
            check_json(name, value)
            check_value(name, value, kind, MAX_METADATA_BYTES)
        elif name == "input":
            check_json(name, value)
            check_value(name, [value], list[Json])
        elif name == "start_at":
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                raise UsageError(
                    f"start_at={value!r:.80} is not a time. Give a datetime, or seconds since 1970."
                )
        else:
            check_value(name, value, kind)
    check_messages(request.turns)
    for message in request.turns:
        if all(isinstance(part, Text) and not part.text.strip() for part in message.parts):
            raise UsageError("A message is empty. Send some text, or send no message to resume the thread.")
    for decision in request.decisions:
        _check_decision(decision)
    _check_frontend_tools(request.frontend_tools)


def _check_frontend_tools(schemas: Sequence[ToolSchema]) -> None:
    if len(schemas) > MAX_FRONTEND_TOOLS:
        raise UsageError(f"A request may have {MAX_FRONTEND_TOOLS} frontend tools. Send fewer.")
    seen = set()
    for schema in schemas:
        if not isinstance(schema, ToolSchema):
            raise UsageError(f"`frontend_tools` takes `ToolSchema`s, and {schema!r:.80} is not one.")
        check_id("A frontend tool's name", schema.name)
        if (name := name_for_model(schema.name)) in seen:
            raise UsageError(f"Two frontend tools are named {schema.name!r}. Give each a name of its own.")
        seen.add(name)


def _check_grant(decision: Approve) -> None:
    check_json("matching", decision.matching)
    seconds = decision.expires_in
    if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < 1e10):
        raise UsageError(
            f"expires_in={seconds!r:.80} is not a positive number of seconds. Give one, or omit it."
        )
    if not decision.always and (decision.matching, decision.scope, seconds) != (None, "tree", None):
        raise UsageError("`matching`, `scope` and `expires_in` describe a grant. Add `always=True`.")


def _check_decision(decision: object) -> None:
    if not isinstance(decision, Decision):
        raise UsageError(f"{decision!r:.80} is not a decision. Use Approve, Deny, Answer or Retry.")
    check_id("A decision's id", decision.id)
    if isinstance(decision, Approve):
        check_json("arguments", decision.arguments)
        _check_grant(decision)
    elif isinstance(decision, Answer):
        check_json("value", decision.value)
    check_value("decisions", decision, Decision)
