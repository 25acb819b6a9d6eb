"""Checks a request against the anthropic SDK's own types, and the rules of the API that types cannot state.

pydantic is not used, because it lets unknown keys through and reads an `Iterable` only when asked to.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin

from anthropic.types import message_create_params
from typing_extensions import get_type_hints, is_typeddict


def check(body):
    """Raises AssertionError, naming the place, unless `body` is a valid request to the Messages API."""
    problem = _problem(body, message_create_params.MessageCreateParams, "body")
    assert problem is None, problem
    _check_turns(body["messages"])
    _check_whole(body)


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _problem(value, kind, path):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return _problem(value, arguments[0], path)
    if origin in (Union, UnionType):
        problems = [_problem(value, each, path) for each in arguments]
        # The branch that was meant is the one that got furthest.
        return max(problems, key=lambda text: text.partition(":")[0].count(".")) if all(problems) else None
    if origin is Literal:
        is_listed = any(value == each and type(value) is type(each) for each in arguments)
        return None if is_listed else f"{path}: {value!r:.60} is not one of {arguments}"
    if is_typeddict(kind):
        return _problem_of_object(value, _fields(kind), path)
    if origin in (list, Iterable, Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr":
        if not isinstance(value, list):
            return f"{path}: it is not a list"
        return next(
            filter(None, (_problem(x, arguments[0], f"{path}.{n}") for n, x in enumerate(value))), None
        )
    if kind is object or type(value) is (origin or kind) or (kind is float and type(value) is int):
        return None
    return f"{path}: {value!r:.60} is not {kind}"


def _problem_of_object(value, fields, path):
    if not isinstance(value, dict):
        return f"{path}: it is not an object"
    for tag in {"type", "role"} & value.keys() & fields.keys():
        if _problem(value[tag], fields[tag], path):
            return f"{path}: its {tag} {value[tag]!r} is not known"
    for name, kind in fields.items():
        if get_origin(kind) is Required and name not in value:
            return f"{path}.{name}: it is missing" if "type" in fields else f"{path}: {name} is missing"
    for name, item in value.items():
        if name not in fields:
            return f"{path}.{name}: the key is not known"
        if problem := _problem(item, fields[name], f"{path}.{name}"):
            return problem
    return None


def _blocks(holder):
    content = holder.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _of_kind(blocks, kind):
    return [block for block in blocks if block["type"] == kind]


def _check_turns(messages):
    calls, server_calls, open_ids = [], set(), set()
    for number, message in enumerate(messages):
        blocks = _blocks(message)
        assert message["role"] == ("user", "assistant")[number % 2], f"turn {number} has the wrong role"
        assert blocks and all(x["text"].strip() for x in _of_kind(blocks, "text")), f"turn {number} is blank"
        answered = [x["tool_use_id"] for x in _of_kind(blocks[: len(calls)], "tool_result")]
        assert sorted(answered) == sorted(calls), f"turn {number} does not open with each call's result"
        assert len(_of_kind(blocks, "tool_result")) == len(calls), f"turn {number} has a result with no call"
        if open_ids and message["role"] == "user":
            assert len(blocks) == len(calls), f"turn {number} leaves a server tool's call with no result"
        for block in blocks:
            if block["type"] == "server_tool_use":
                server_calls.add(block["id"])
                open_ids.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                assert block["tool_use_id"] in server_calls, f"turn {number} has a result with no call"
                open_ids.discard(block["tool_use_id"])
        calls = [x["id"] for x in _of_kind(blocks, "tool_use")]
    assert not calls, "the last turn's calls have no results"


def _check_whole(body):
    outer = [block for message in body["messages"] for block in _blocks(message)]
    results = _of_kind(outer, "tool_result")
    blocks, tools = outer + [block for result in results for block in _blocks(result)], body.get("tools", [])
    names = [tool["name"] for tool in tools]
    assert len(set(names)) == len(names), "two tools have one name"
    assert tools or "tool_choice" not in body, "there is a tool_choice, but no tool"
    assert not any(x.get("defer_loading") and "cache_control" in x for x in tools), (
        "a deferred tool is cached"
    )
    assert not (tools and all(x.get("defer_loading") for x in tools)), "every tool is deferred"
    for result in results:
        if references := _of_kind(_blocks(result), "tool_reference"):
            assert references == _blocks(result), "references are mixed with other content"
            assert {x["tool_name"] for x in references} <= set(names), "a reference names no tool"
    cited = {bool(x.get("citations", {}).get("enabled")) for x in _of_kind(blocks, "document")}
    assert len(cited) < 2, "only some documents have citations"
    assert not (True in cited and "format" in body.get("output_config", {})), "citations beside a format"
    is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    assert not (is_forced and body.get("thinking", {}).get("type") == "enabled"), (
        "a forced call with a budget"
    )
    marked = [*blocks, *tools, *_blocks({"content": body.get("system", [])})]
    assert sum("cache_control" in x for x in marked) <= 4, "there are more than four cache breakpoints"
