"""Checks a request's body against the openai SDK's own types. Unlike Pydantic, it refuses unknown keys."""

import json
from collections.abc import Iterable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, Required, Union, get_args, get_origin

from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from typing_extensions import get_type_hints, is_typeddict


def check_chat(body):
    """`body` is JSON, as bytes or parsed. Each call must also have exactly one result, right after it."""
    body = _checked(body, chat.CompletionCreateParamsStreaming, chat.CompletionCreateParamsNonStreaming)
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, f"{message['tool_call_id']} answers no open call"
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, f"{waiting} have no result"
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    assert not waiting, f"{waiting} have no result"


def check_responses(body):
    """The same for Responses, where a reasoning item must also be followed by one of the model's own."""
    body = _checked(body, responses.ResponseCreateParamsStreaming, responses.ResponseCreateParamsNonStreaming)
    items = body["input"]
    calls, results = (
        sorted(item["call_id"] for item in items if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    assert calls == results == sorted(set(calls)), f"the calls {calls} have the results {results}"
    for item, after in zip(items, [*items[1:], {"role": "user"}], strict=True):
        assert item.get("type") != "reasoning" or after.get("role") != "user", "nothing follows reasoning"


def _checked(body, streamed, whole):
    body = json.loads(body) if isinstance(body, bytes | str) else body
    problems = _problems(body, streamed if body.get("stream") else whole, "body")
    assert not problems, "\n".join(problems)
    return body


@cache
def _fields(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def _problems(value, hint, path):
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (Any, object):
        return []
    if origin in (Required, NotRequired):
        return _problems(value, arguments[0], path)
    if origin in (Union, UnionType):
        found = [_problems(value, choice, path) for choice in arguments]
        # The choice that got furthest into the value gives the most useful complaint.
        return [] if [] in found else min(found, key=lambda each: (each[0].startswith(f"{path} "), len(each)))
    if origin is Literal:
        return [] if value in arguments else [f"{path} is {value!r:.60}, and not one of {arguments}"]
    if is_typeddict(hint) and isinstance(value, dict):
        fields = _fields(hint)
        missing = [
            name for name, each in fields.items() if get_origin(each) is Required and name not in value
        ]
        return [
            *(f"{path}.{name} is missing" for name in missing),
            *(f"{path}.{name} is unknown" for name in value if name not in fields),
            *(
                x
                for name in value
                if name in fields
                for x in _problems(value[name], fields[name], f"{path}.{name}")
            ),
        ]
    if origin is dict and isinstance(value, dict):
        return [x for name, each in value.items() for x in _problems(each, arguments[1], f"{path}.{name}")]
    if origin not in (None, dict) and issubclass(origin, Iterable) and isinstance(value, list):
        return [
            x for index, each in enumerate(value) for x in _problems(each, arguments[0], f"{path}[{index}]")
        ]
    fits = hint in (str, int, float, bool, NoneType) and (
        type(value) is hint or (hint, type(value)) == (float, int)
    )
    return [] if fits else [f"{path} is {value!r:.60}, and not {hint}"]
