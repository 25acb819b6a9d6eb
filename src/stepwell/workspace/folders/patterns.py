"""Patterns as `.gitignore` has them.

Like git, this matches a path alone, and leaves the folders above it to whoever walks the tree. `pathspec`
lets a pattern for a folder match all that is in it, so it drops files after `!*/` and keeps ignored ones.
"""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"\*+|\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+\]|.", re.S)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.S)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_NOTHING = "(?!)"
"""Git lets a pattern that is not valid match nothing."""


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        trimmed = (re.sub(r"(\\.)| +\Z", r"\1", line) for line in lines if not line.startswith("#"))
        self._lines = [line for line in trimmed if line.strip("!/")]
        last_first = "|".join(f"({_of_a_path(x.removeprefix('!'))})" for x in reversed(self._lines))
        self._expression = re.compile(last_first or _NOTHING, re.S)

    def __bool__(self) -> bool:
        return any(not line.startswith("!") for line in self._lines)

    def verdict(self, path: str) -> bool | None:
        """None if no pattern matches, and False if the last that does has a `!`. A folder ends with `/`."""
        if (found := self._expression.fullmatch(path)) and found.lastindex:
            return not self._lines[-found.lastindex].startswith("!")
        return None

    def naming(self, name: str) -> "Patterns":
        """The exceptions, and the patterns that have this name as one of their parts. A bare `*` has none."""

        def has_it(line: str) -> bool:
            return any(x.strip("*") and re.fullmatch(_of_a_name(x), name, re.S) for x in line.split("/"))

        return Patterns(line for line in self._lines if line.startswith("!") or has_it(line))


def _of_a_path(pattern: str) -> str:
    inner = pattern.removesuffix("/")
    *above, last = inner.removeprefix("/").split("/") if "/" in inner else ["**", inner]
    parts = [
        "(?:.*/)?" if name == "**" else f"{_of_a_name(name)}/"
        for at, name in enumerate(above)
        if above[at : at + 2] != ["**", "**"]
    ]
    parts.append(".+" if last == "**" else _of_a_name(last))
    return "".join(parts) + ("/?" if inner == pattern else "/")


def _of_a_name(pattern: str) -> str:
    """What lies between two stars is matched at its first place only, so many stars cost no more than one."""
    runs = [""]
    for token in _TOKEN.findall(pattern):
        if token.startswith("*"):
            runs.append("")
        else:
            runs[-1] += _of_a_character(token)
    between = "".join(f"(?>[^/]*?{run})" for run in runs[1:-1])
    return f"(?=[^/]){runs[0]}{between}" + (f"[^/]*{runs[-1]}" if len(runs) > 1 else "")


def _of_a_character(token: str) -> str:
    if token in ("[", "\\"):
        return _NOTHING
    if not token.startswith("["):
        return "[^/]" if token == "?" else re.escape(token[-1])
    is_negated, members = token[1] in "!^", ""
    for name, first, last in _MEMBER.findall(token[1 + is_negated : -1]):
        if name and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES[name] if name else f"{re.escape(first)}-{re.escape(max(first, last))}"
    return f"(?!/)[{'^' * is_negated}{members}]"
