"""Decodes and encodes the escapes of a JSON string. A backslash that begins no escape stands for itself."""

import json
import re

_HEX = "[0-9a-fA-F]"
_HIGH = f"u[dD][89abAB]{_HEX}{{2}}"
WHOLE = re.compile(rf'\\(?:{_HIGH}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|["\\/bfnrt])')
"""This matches one complete escape. A pair of surrogates counts as one."""
UNFINISHED = re.compile(rf"\\(?:u{_HEX}{{0,3}}|{_HIGH}(?:\\(?:u{_HEX}{{0,3}})?)?)?\Z")
"""This matches the start of an escape at the end of a piece, which the next piece may complete."""


def character(escape: re.Match[str]) -> str:
    return str(json.loads(f'"{escape[0]}"'))


def decoded(text: str, times: int) -> str:
    for _ in range(times):
        text = WHOLE.sub(character, text)
    return text


def encoded(text: str, times: int) -> str:
    for _ in range(times):
        text = json.dumps(text, ensure_ascii=False)[1:-1]
    return text
