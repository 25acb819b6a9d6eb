"""Helpers for writing a request, shared by Chat Completions and Responses."""

import hashlib
import re
import string
from typing import NamedTuple

from stepwell.kernel.format.messages import ToolResult
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.format.values import Json, clean
from stepwell.models.openai.presets import Dialect
from stepwell.models.openai.strict import strict_schema
from stepwell.models.wire.encoding import schema_json
from stepwell.models.wire.schemas import object_schema, simple_schema

_VALID_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_ALPHANUMERICS = string.ascii_letters + string.digits
_SHORT_ID_CHARACTERS = 9


class Target(NamedTuple):
    """Everything that a turn's bytes depend on, apart from the turn itself."""

    origin: str
    dialect: Dialect


def call_id(ours: str, dialect: Dialect) -> str:
    if not dialect.short_call_ids and _VALID_CALL_ID.fullmatch(ours):
        return ours
    digest = hashlib.blake2b(clean(ours).encode(), digest_size=_SHORT_ID_CHARACTERS).digest()
    return "".join([_ALPHANUMERICS[byte % len(_ALPHANUMERICS)] for byte in digest])


def function(tool: ToolSchema, dialect: Dialect) -> dict[str, Json]:
    parameters = object_schema(tool.parameters)
    if dialect.simple_schemas:
        parameters = simple_schema(parameters)
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, "parameters": schema_json(parameters)}


def output_format(schema: dict[str, Json]) -> dict[str, Json]:
    strict = strict_schema(schema)
    return {"name": "output", "strict": strict is not None, "schema": strict or schema_json(schema)}


def result_text(result: ToolResult) -> str:
    text = result.text if result.text.strip() else "(see the images)" if result.images else "(no output)"
    # Neither format has a flag that marks a result as an error.
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text
