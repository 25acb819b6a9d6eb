"""The tools that Anthropic runs: how a request offers them, and what their blocks say."""

import re
from collections.abc import Iterable

from stepwell.kernel.format.messages import Part, ProviderBlock, Reasoning
from stepwell.kernel.format.model import ProviderTool
from stepwell.kernel.format.values import Json, as_text

# Every current model has these versions, and none needs a beta header. The later versions of search and fetch
# also run code, which a rule may have denied.
TYPES = {
    "web_search": "web_search_20250305",
    "web_fetch": "web_fetch_20250910",
    "code_execution": "code_execution_20250825",
}
MAX_READABLE_CHARACTERS = 10_000
CONTAINER = "container"
"""The key under which a reply's last block keeps the container that ran its code. It is not sent back."""


def entry(tool: ProviderTool, *, cites: bool) -> dict[str, Json]:
    cited = {"citations": {"enabled": True}} if cites and tool.name == "web_fetch" else {}
    return {"type": TYPES[tool.name], "name": tool.name, **cited, **tool.options}


def filters_with_code(tool: ProviderTool) -> bool:
    """The later versions of search and fetch do, unless only the model itself may call them."""
    version = str(tool.options.get("type"))
    is_later = bool(re.fullmatch(r"web_(search|fetch)_\d{8}", version)) and version > TYPES.get(tool.name, "")
    return is_later and tool.options.get("allowed_callers") not in (["direct"], ("direct",))


def allow_citations(tools: Iterable[ProviderTool]) -> bool:
    return all(tool.options.get("citations") != {"enabled": False} for tool in tools)


def is_call(block: dict[str, Json]) -> bool:
    return str(block.get("type")).endswith("_tool_use")


def is_result(block: dict[str, Json]) -> bool:
    return str(block.get("type")).endswith("_tool_result")


def call_id(block: dict[str, Json]) -> str:
    return str(block.get("id" if is_call(block) else "tool_use_id"))


def own_block(part: Part, origin: str) -> dict[str, Json] | None:
    """Returns a call or a result as this origin wrote it. Earlier releases stored these as `Reasoning`."""
    if isinstance(part, ProviderBlock | Reasoning) and part.origin == origin:
        block = part.opaque
        if isinstance(block, dict) and (is_call(block) or is_result(block)):
            return block
    return None


def tool_of(block: dict[str, Json]) -> str:
    """Code execution has a shell and an editor, whose blocks have names of their own."""
    name = str(block.get("name") or block["type"].removesuffix("_tool_result"))
    return "code_execution" if name.endswith("_code_execution") else name


def provider_block(block: dict[str, Json], origin: str) -> ProviderBlock:
    text = _asked(block.get("input")) if is_call(block) else _answered(block.get("content"))
    if len(text) > MAX_READABLE_CHARACTERS:
        text = f"{text[:MAX_READABLE_CHARACTERS]}\n(the rest is left out)"
    return ProviderBlock(tool_of(block), text, origin, block)


def _asked(given: Json) -> str:
    match given:
        case {"query": str(query)}:
            return f"searched for {query}"
        case {"url": str(url)}:
            return f"asked for {url}"
        case {"code": str(code)} | {"command": str(code)} if len(given) == 1:
            return f"ran {code}"
    return f"was called with {as_text(given)}"


def _answered(content: Json) -> str:
    match content:
        case str(text) | {"text": str(text)}:
            return text
        case list():
            return "\n".join(map(_answered, content)) or "found nothing"
        case {"error_code": code}:
            return f"failed with {code}. {content.get('error_message') or ''}".strip()
        case {"type": "web_search_result", "url": url}:
            return f"found {content.get('title') or 'a page'} ({url})"
        case {"url": url, "content": {"source": {"type": "text", "data": str(text)}}}:
            return f"read {url}\n{text}"
        case {"type": "web_fetch_result", "url": url}:
            return f"read the document at {url}"
        case {"return_code": code}:
            printed = [str(content[name]) for name in ("stdout", "stderr") if content.get(name)]
            return "\n".join([f"exited with {code}", *printed])
        case {"file_type": "image" | "pdf" as kind}:
            return f"showed a file ({kind})"
        case dict():
            return as_text({key: value for key, value in content.items() if not key.startswith("encrypted")})
    return as_text(content)
