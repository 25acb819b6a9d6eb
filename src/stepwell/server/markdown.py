"""Markdown as a tree of plain data. A page builds its nodes from that, so it never has to parse markup."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from stepwell.kernel.format.values import clean
from stepwell.server.attachments import is_web_address
from stepwell.server.limits import MAX_MARKDOWN_DEPTH, MAX_MARKDOWN_TOKENS

Tree = list[str | dict[str, Any]]


class _TooComplex(Exception):
    pass


def _check_bounds(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A short table can have a great many empty cells, and the parser would drop what is nested too deep."""
    state.env["tokens"] = len(state.tokens)
    if len(state.tokens) > state.env["room"] or state.level > MAX_MARKDOWN_DEPTH:
        raise _TooComplex
    return False


# A link's definition is left as text. Else it could hide words, or be repeated into a huge tree.
_PARSER = MarkdownIt("js-default", {"html": False}).disable("reference")
_PARSER.block.ruler.before("table", "bounds", _check_bounds)


def trees(texts: Sequence[str]) -> list[Tree | None]:
    """None stands for a text that is too complex, and is better shown as it was written."""
    found: list[Tree | None] = []
    room = MAX_MARKDOWN_TOKENS
    for text in texts:
        env = {"room": room, "tokens": 0}
        try:
            tokens = _PARSER.parse(clean(text), env)
            env["tokens"] = len(tokens)
            found.append(_tree(tokens, 0) if len(tokens) <= room else None)
        except _TooComplex:
            found.append(None)
        room -= env["tokens"]
    return found


def _tree(tokens: Sequence[Token], depth: int) -> Tree:
    open_lists: list[Tree] = [[]]
    for token in tokens:
        if depth + len(open_lists) > MAX_MARKDOWN_DEPTH:
            raise _TooComplex
        if token.hidden:  # The paragraphs of a tight list have no element.
            continue
        if token.nesting > 0:
            children: Tree = []
            open_lists[-1].append(_opened(token) | {"children": children})
            open_lists.append(children)
        elif token.nesting < 0:
            open_lists.pop()
        elif token.type == "inline":
            open_lists[-1] += _tree(token.children or (), depth + len(open_lists))
        elif leaf := _leaf(token):
            open_lists[-1].append(leaf)
    return open_lists[0]


def _opened(token: Token) -> dict[str, Any]:
    if token.tag == "a":
        address = str(token.attrs["href"])
        return {"tag": "a", "address": address, "is_web": is_web_address(address)}
    if "style" in token.attrs:
        return {"tag": token.tag, "align": str(token.attrs["style"]).removeprefix("text-align:")}
    if "start" in token.attrs:
        return {"tag": token.tag, "start": token.attrs["start"]}
    return {"tag": token.tag}


def _leaf(token: Token) -> str | dict[str, Any]:
    match token.type:
        case "softbreak" | "hardbreak":
            return "\n"
        case "hr":
            return {"tag": "hr", "children": []}
        case "code_inline":
            return {"tag": "code", "children": [token.content]}
        case "fence" | "code_block":
            code = token.content.removesuffix("\n")
            return {"tag": "pre", "language": token.info.strip(), "children": [code]}
        case "image":
            return {"tag": "image", "address": token.attrs["src"], "children": [token.content]}
    return token.content
