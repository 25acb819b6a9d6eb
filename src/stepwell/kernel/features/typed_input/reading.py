"""When a client's text is an input, and which value it spells."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Json, clean, is_too_deep


def is_structured(text: str) -> bool:
    """Whether it begins as a JSON object or list does."""
    return text.lstrip().startswith(("{", "["))


def read_input(text: str, schema: Json, *, is_wrapped: bool, any_json: bool) -> Json:
    """The object or list that a text spells, else the text. Only a type can say that `42` is a number."""
    if is_wrapped and schema["properties"]["answer"].get("type") == "string":
        return text
    with suppress(msgspec.DecodeError, RecursionError):
        if (any_json or is_structured(text)) and not is_too_deep(value := msgspec.json.decode(text)):
            return value
    return text


def with_text_as_input(
    request: RunRequest, *, is_workflow: bool, schema: Json, is_wrapped: bool
) -> RunRequest:
    """For the command and the server, where text may be all that a client can send.

    The last message becomes the input if it is JSON, and so does a workflow's only message if it is not.
    That is done before the request is sent, since a long message is spooled and cannot be read here later.
    """
    if not ((is_workflow or schema) and request.turns) or request.input is not None:
        return request
    last = request.turns[-1]
    # A run that is continued keeps its input, an input holds no image, and a blank message is to be refused.
    if request.continue_run_id or not all(isinstance(x, Text) for x in last.parts) or not last.text.strip():
        return request
    text = clean(last.text)
    value = read_input(text, schema, is_wrapped=is_wrapped, any_json=is_workflow and bool(schema))
    is_json = value not in (text, None)
    if is_json or (value == text and is_workflow and len(request.turns) == 1):
        return replace(request, messages=(), input=value, _was_text=True)
    return request
