"""The tools that a Responses server runs by itself: how they are offered, and how their calls are kept."""

from typing import NamedTuple

import msgspec

from stepwell.kernel.format.messages import ProviderBlock
from stepwell.kernel.format.model import ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.openai.responses.events import Item
from stepwell.models.wire.encoding import sorted_json


class Kind(NamedTuple):
    type: str
    defaults: dict[str, Json]
    include: str | None
    """What the request must ask for, or the reply leaves out the tool's results."""


KINDS = {
    "web_search": Kind("web_search", {}, None),
    "code_execution": Kind(
        "code_interpreter", {"container": {"type": "auto"}}, "code_interpreter_call.outputs"
    ),
    "file_search": Kind("file_search", {}, "file_search_call.results"),
}
TOOLS_BY_ITEM_TYPE = {f"{kind.type}_call": name for name, kind in KINDS.items()}


def entry(tool: ProviderTool) -> msgspec.Raw:
    kind = KINDS[tool.name]
    return sorted_json({"type": kind.type, **kind.defaults, **tool.options})


def block(item: Item, origin: str, is_done: bool) -> ProviderBlock:
    """A call with no end or no id has only its readable form, since the server would refuse it back."""
    tool = TOOLS_BY_ITEM_TYPE[item.type or ""]
    fields = ("type", "id", "status", "action", "container_id", "queries", "results")
    opaque = {name: value for name in fields if (value := getattr(item, name)) is not None}
    if tool == "code_execution":
        lines = _code_lines(item)
        # A picture that the code drew would be stored and counted as text. The container keeps its file.
        opaque |= {
            "code": item.code,
            "outputs": [x for x in _objects(item.outputs) if x.get("type") != "image"],
        }
    else:
        lines = _search_lines(item)
    if item.status not in (None, "completed"):
        lines.append(f"Its status is {item.status}.")
    text = "\n".join(filter(None, lines)) or "It ran."
    return ProviderBlock(tool, text, origin, opaque) if is_done and item.id else ProviderBlock(tool, text)


def _objects(value: Json) -> list[dict[str, Json]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _code_lines(item: Item) -> list[str]:
    outputs = [
        "It drew a picture." if each.get("type") == "image" else f"Output: {each.get('logs', '')}"
        for each in _objects(item.outputs)
    ]
    return [f"Ran this code:\n{item.code}" if item.code else "", *outputs]


def _search_lines(item: Item) -> list[str]:
    action = item.action if isinstance(item.action, dict) else {}
    queries = item.queries or action.get("queries") or action.get("query") or action.get("pattern") or []
    lines = [f"Searched for: {query}" for query in (queries if isinstance(queries, list) else [queries])]
    if action.get("url"):
        lines.append(f"Opened {action['url']}")
    for found in (*_objects(action.get("sources")), *_objects(item.results)):
        facts = [
            str(found[name]) for name in ("title", "filename", "url", "snippet", "text") if found.get(name)
        ]
        lines.append(f"Found: {' | '.join(facts)}" if facts else "")
    return lines
