"""Helpers for writing a request, shared by Chat Completions and Responses."""

import hashlib
import re
import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stepwell.kernel.format.files import MEDIA_TYPES, Attachment, File, Image
from stepwell.kernel.format.messages import Message, Text, ToolCall, ToolResult, with_attachments
from stepwell.kernel.format.model import ModelRequest, ToolSchema
from stepwell.kernel.format.values import Json, clean
from stepwell.models.openai.presets import Dialect, Files
from stepwell.models.openai.strict import strict_schema
from stepwell.models.wire.encoding import NO_OUTPUT, schema_json
from stepwell.models.wire.schemas import object_schema, simple_schema

_VALID_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_ALPHANUMERICS = string.ascii_letters + string.digits
_SHORT_ID_CHARACTERS = 9
_MAX_CACHE_KEY_CHARACTERS = 64
OWN_CALL_ID = "call_id"
"""The key, in a call's `opaque`, of the id that its provider gave it."""


class Target(NamedTuple):
    """Everything that a turn's bytes depend on, apart from the turn itself."""

    origin: str
    dialect: Dialect
    call_ids: tuple[tuple[str, str], ...] = ()
    """Our id and the provider's own, for those of the turn's calls or results that go by the provider's."""
    added_tools: tuple[bytes, ...] = ()
    """The encoded tools that this turn's results declare."""
    namespaced: tuple[str, ...] = ()
    """The names of this turn's calls that are of tools which an earlier turn declared."""


def with_targets(turns: Iterable[Message], target: Target) -> Iterator[tuple[Message, Target]]:
    """Pairs each turn with the ids of its calls, or of the calls that it answers.

    Some models need their own ids back, because a signature is tied to the id or the id names the tool. One
    that the provider has already used is not sent again, since a result must match exactly one call.
    """
    origin, dialect, used = target.origin, target.dialect, set()
    for turn in turns:
        if turn.role == "assistant":
            pairs = []
            for part in turn.parts:
                if type(part) is ToolCall and part.origin == origin and isinstance(part.opaque, dict):
                    own = part.opaque.get(OWN_CALL_ID)
                    if isinstance(own, str) and own.strip() and own not in used:
                        used.add(own)
                        pairs.append((part.id, own))
            target = Target(origin, dialect, tuple(pairs))
        yield turn, target


def call_id(ours: str, target: Target) -> str:
    if own := dict(target.call_ids).get(ours):
        return own
    if not target.dialect.short_call_ids and _VALID_CALL_ID.fullmatch(ours):
        return ours
    digest = hashlib.blake2b(clean(ours).encode(), digest_size=_SHORT_ID_CHARACTERS).digest()
    return "".join([_ALPHANUMERICS[byte % len(_ALPHANUMERICS)] for byte in digest])


def with_sendable_files(turn: Message, files: Files) -> Message:
    """Pictures become images, and a file that the server does not take becomes its text."""

    def sendable(each: Attachment) -> Attachment | Text:
        if isinstance(each, Image):
            return each
        if turn.role == "user" and (each.url or each.data):
            if each.media_type.startswith("image/"):
                return Image(each.data_url)
            if files.include(each):
                return each
        return Text(each.as_text())

    return with_attachments(turn, sendable)


def file_name(file: File) -> str:
    """Servers demand a name, and may tell the file's type from its suffix."""
    suffix = next((f".{suffix}" for suffix, kind in MEDIA_TYPES.items() if kind == file.media_type), "")
    return file.name if file.name.lower().endswith(suffix) else f"{file.name or 'file'}{suffix}"


def offered_tools(request: ModelRequest) -> tuple[ToolSchema, ...]:
    """A tool that the model must call is offered even if no search has found it yet."""
    name = request.settings.tool_choice
    if not request.settings._forces_a_call or any(tool.name == name for tool in request.tools):
        return request.tools
    return (*request.tools, *(tool for tool in request.searchable if tool.name == name))


def function(tool: ToolSchema, dialect: Dialect, wants_strict: bool) -> dict[str, Json]:
    parameters = object_schema(tool.parameters)
    described = {"name": tool.name, **({"description": tool.description} if tool.description else {})}
    if dialect.simple_schemas:
        parameters = simple_schema(parameters)
    elif wants_strict and (strict := strict_schema(parameters, for_tool=True)):
        return {**described, "parameters": strict, "strict": True}
    return {**described, "parameters": schema_json(parameters)}


def cache_key(key: str | None) -> str | None:
    """OpenAI refuses a long key."""
    is_long = key is not None and len(key) > _MAX_CACHE_KEY_CHARACTERS
    return hashlib.sha256(clean(key or "").encode()).hexdigest() if is_long else key


def output_format(schema: dict[str, Json]) -> dict[str, Json]:
    strict = strict_schema(schema)
    return {"name": "output", "strict": strict is not None, "schema": strict or schema_json(schema)}


def attachments_word(result: ToolResult) -> str:
    return "images" if all(isinstance(each, Image) for each in result.images) else "files"


def result_text(result: ToolResult) -> str:
    text = result.text
    if not text.strip():
        text = f"(see the {attachments_word(result)})" if result.images else NO_OUTPUT
    # Neither format has a flag that marks a result as an error.
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text
