"""Helps every wire format to write a request, and caches the bytes of each turn."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import msgspec

from stepwell.kernel.format.messages import Part, ProviderBlock, Text, ToolCall, parse_arguments
from stepwell.kernel.format.values import Json, canonical, digest, storable
from stepwell.models.wire.faults import failure
from stepwell.models.wire.schemas import NAMED_SCHEMAS

# Servers refuse a message with no content, so these stand in for it.
NO_REPLY = "(no reply)"
EMPTY_MESSAGE = "(empty message)"
NO_OUTPUT = "(no output)"
GO_ON = "Go on."
"""It follows a paused turn, for a server that wants the user to speak last."""

MAX_CACHED_BYTES = 128 * 1024 * 1024
_ENTRY_OVERHEAD_BYTES = 512
_MAX_NAME_CHARACTERS = 64
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_DATA_KEYWORDS = ("const", "default", "enum", "examples")

Turn = TypeVar("Turn")
Target = TypeVar("Target", bound=Hashable)


def encode_json(value: Json) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(storable(value))


def sorted_json(value: Json) -> msgspec.Raw:
    """Encodes a value with sorted keys, so that equal values give the same bytes."""
    return msgspec.Raw(canonical(storable(value)))


def schema_json(schema: Json) -> msgspec.Raw:
    """Encodes a schema with sorted keys, except that `properties` keep their order.

    A model fills in the properties in the order in which it reads them.
    """
    return msgspec.Raw(encode_json(_sorted_schema(schema)))


def _sorted_schema(schema: Json) -> Json:
    if isinstance(schema, list | tuple):
        return [_sorted_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    ordered: dict[str, Json] = {}
    for keyword, value in sorted(schema.items()):
        if keyword in _DATA_KEYWORDS:
            ordered[keyword] = sorted_json(value)
        elif keyword in NAMED_SCHEMAS and isinstance(value, dict):
            names = value if keyword == "properties" else sorted(value)
            ordered[keyword] = {name: _sorted_schema(value[name]) for name in names}
        else:
            ordered[keyword] = _sorted_schema(value)
    return ordered


def request_body(fields: dict[str, Json], list_name: bytes, items: list[bytes], extra: Json = None) -> bytes:
    """Joins `fields` and a list of encoded items into one JSON object, leaving out the fields that are None.

    The list comes last, so that each request of a thread starts with the same bytes as the one before.
    `extra` is the request's `extra_body`.
    """
    if extra:
        if list_name.decode() in extra:
            raise failure(
                "fatal", f"`extra_body` may not set {list_name.decode()!r}, which is the conversation."
            )
        fields = _merged(msgspec.json.decode(encode_json(fields)), extra)
    head = encode_json({name: value for name, value in fields.items() if value is not None})
    return b"".join((head[:-1], b',"' if len(head) > 2 else b'"', list_name, b'":[', b",".join(items), b"]}"))


def _merged(ours: Json, extra: Json) -> Json:
    """Objects are merged key by key, and None removes a key. Anything else of `extra` replaces ours."""
    if not (isinstance(ours, dict) and isinstance(extra, dict)):
        return extra
    merged = ours | {key: _merged(ours.get(key), value) for key, value in sorted(extra.items())}
    return {key: value for key, value in merged.items() if value is not None or key not in extra}


def readable_blocks(parts: Iterable[Part], origin: str) -> list[Part]:
    """Turns each block of a provider's tool into text, unless it can go back to this origin in its own
    form."""
    return [
        Text(part.as_text())
        if isinstance(part, ProviderBlock) and (part.origin != origin or not part.opaque)
        else part
        for part in parts
    ]


def join_texts(parts: Iterable[Part]) -> list[Part]:
    """Joins each run of neighbouring `Text` parts into one."""
    joined: list[Part] = []
    for part in parts:
        if isinstance(part, Text) and joined and isinstance(joined[-1], Text):
            joined[-1] = Text(joined[-1].text + part.text, citations=joined[-1].citations + part.citations)
        else:
            joined.append(part)
    return joined


def sendable_call(call: ToolCall) -> tuple[str, str]:
    """Returns a valid name for a call, and arguments that are a JSON object.

    Servers check the history too, so one bad call sent back as written would fail every later request.
    """
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:_MAX_NAME_CHARACTERS] or "unnamed"
    try:
        return name, call.arguments.strip() if parse_arguments(call.arguments) else "{}"
    except ValueError:
        return name, "{}"


def sendable_id(call_id: str) -> str:
    """Returns a call's id in the form that Anthropic and Bedrock demand. An imported one may be any text."""
    return call_id if _CALL_ID.fullmatch(call_id) else f"call_{digest(storable(call_id))}"


class EncodedTurns(Generic[Turn, Target]):
    """Caches the bytes of turns or tools, so that a long thread is not encoded again for each request.

    A turn is looked up by its `id`, because comparing it would cost as much as encoding it. Each entry keeps
    its turn alive, so the `id` cannot pass to another object.

    Entries live in two generations. When the young one reaches half the limit, the old one is dropped. That
    needs no lock and no bookkeeping on a hit, and a race between threads can only cause a turn to be encoded
    again.
    """

    def __init__(self, encode: Callable[[Turn, Target], bytes], max_bytes: int = MAX_CACHED_BYTES) -> None:
        self._encode = encode
        self._generation_bytes = max_bytes // 2
        self._young: dict[tuple[int, Target], tuple[Turn, bytes]] = {}
        self._old: dict[tuple[int, Target], tuple[Turn, bytes]] = {}
        self._young_bytes = 0

    def encode(self, turns: Iterable[Turn], target: Target) -> list[bytes]:
        return [(self._young.get((id(turn), target)) or self._add(turn, target))[1] for turn in turns]

    def encode_one(self, turn: Turn, target: Target) -> bytes:
        return (self._young.get((id(turn), target)) or self._add(turn, target))[1]

    def _add(self, turn: Turn, target: Target) -> tuple[Turn, bytes]:
        key = id(turn), target
        entry = self._old.get(key) or (turn, self._encode(turn, target))
        # The size is doubled to count the turn that the entry keeps alive.
        size_bytes = 2 * len(entry[1]) + _ENTRY_OVERHEAD_BYTES
        if size_bytes <= self._generation_bytes:
            if self._young_bytes + size_bytes > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = entry
            self._young_bytes += size_bytes
        return entry
