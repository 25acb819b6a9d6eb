"""Editors render what they are sent as Markdown. This keeps the words of others from being taken for it."""

import json
import re
import unicodedata

from stepwell.kernel.format.values import Json, clean

_NOT_PLAIN = re.compile("[^ -~]")
_DRAWS_NOTHING = re.compile("VARIATION SELECTOR|HANGUL.* FILLER|GRAPHEME JOINER|PATTERN BLANK|VOWEL INHERENT")


def _visible(found: re.Match[str]) -> str:
    is_hidden = not found[0].isprintable() or _DRAWS_NOTHING.search(unicodedata.name(found[0], ""))
    return json.dumps(found[0])[1:-1] if is_hidden else found[0]


def exact(text: str) -> str:
    """One line, on which every character can be seen."""
    return _NOT_PLAIN.sub(_visible, text)


def _fence(text: str, at_least: int) -> str:
    return "`" * max(at_least, max(map(len, re.findall("`+", text)), default=0) + 1)


def span(value: object) -> str:
    text = exact(str(value))
    fence, space = _fence(text, 1), " " * ("`" in text or not text)
    return f"{fence}{space}{text}{space}{fence}"


def block(text: str, language: str = "") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{clean(text).rstrip()}\n{fence}"


def exact_block(text: str, language: str = "") -> str:
    """For what a person must check. Nothing is shortened, and no character can hide."""
    return block("\n".join(map(exact, text.split("\n"))), language)


def json_block(value: Json) -> str:
    return exact_block(json.dumps(value, ensure_ascii=False, indent=2), "json")


def listing(names: list[str], most: int = 100) -> str:
    more = [f"- and {len(names) - most:,} more"] if len(names) > most else []
    return "\n".join([*(f"- {span(name)}" for name in names[:most]), *more])
