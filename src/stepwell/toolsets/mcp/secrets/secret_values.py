"""Decides which of a server's settings are secrets.

A value counts as a secret unless it is plainly something else, so an API key is found under any name. The
setting's name decides only for a value that could be either, such as a few words.
"""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

from stepwell.kernel.format.values import Json
from stepwell.toolsets.mcp.json_text import parse_if_json

MIN_SECRET_CHARACTERS = 8
"""A shorter value, such as `1` or `debug`, would turn up in ordinary text."""
MIN_PASSWORD_CHARACTERS = 6
"""This lower minimum applies when a value's name or position says that it is a secret."""

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|passcode|credential|cookie|bearer|authoriz|mnemonic"
    r"|(?:key|token|pass|auth|pwd)\b|\b(?:keys|pw|pat|pin|otp|jwt|sig|signature|session|salt|creds?)\b"
)
_INNOCENT_NAMES = r"(?:project|space|sort|primary|partition|foreign) key|max token"
_QUANTITY = re.compile(r"\b(?:bytes|size|limit|max|min|count|timeout|seconds|ms)\b")
_SETTING_NAME = re.compile(
    r"\b(?:pg)?(?:env|environment|stage|mode|level|region|zone|location|tz|timezone|lang|language|locale|all|version"
    r"|host|hostname|domain|server|endpoint|origin|url|uri|path|dir|directory|folder|root|home|file|name"
    r"|user|username|email|owner|org|organization|team|tenant|account|workspace|project|repo|repository"
    r"|branch|bucket|database|db|schema|table|index|collection|namespace|cluster|context|channel|profile"
    r"|model|provider|type|method|format|encoding|accept|agent|scope|tool|toolset|option|timeout|id"
    r"|queue|topic|sort|order|column|field|label|tag|prefix|tokenizer|" + _INNOCENT_NAMES + r")s?$"
)
_ABOUT_A_SECRET = re.compile(
    r"\b(?:url|uri|endpoint|host|domain|path|file|dir|mode|type|method|provider|name|username|scope|client id"
    r"|" + _INNOCENT_NAMES + r")s?$"
)
_SWITCHES = ("enabled", "disabled", "required", "optional")

_URL = re.compile(r"[a-z][a-z0-9+.:-]{0,30}://(?:(?P<login>[^/\s]*)@)?[^/?#\s;,]*(?P<path>[^?#\s;,]*)", re.I)
_PASSWORD = re.compile(r"(?:^|://)[^/\s:@]*:(?!\d+/|//)([^\s@]+)@")
"""Finds the password in a login, even if it holds a `/` or the login has no scheme before it."""
_PAIR = re.compile(
    r"""(?<![\w.-])([\w.-]++)(?: ?=|: )\s*(?=("[^"]*"|'[^']*'|(?i:bearer |basic )?[^\s;&,]+))"""
)
_SCHEME = re.compile(r"(bearer|basic|token|bot|apikey) +(\S+)", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|\d+")
_ADDRESS = re.compile(r"(?:[\w.+-]+@)?(?:[a-z0-9-]+\.)+[a-z]{2,}(?::\d+)?")
_IDENTIFIER = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9A-Z]{1,12}|\d{1,20}")
_STRUCTURED = re.compile(r"(?:~|\.{1,2})?/.*|[A-Za-z]:[\\/].*|[\d.:-]+[.:-]\d{1,5}|[A-Z][a-z]+/[A-Za-z_/]+")
_FEW_WORDS = re.compile(r"[^\W\d_]{1,14}(?:[ _/-][^\W\d_]{1,14})?(?:[ _-]\d{1,2})?")
_KEY_CHARACTERS = 16
_MAX_WORD_LETTERS = 20
_MAX_NUMBER_DIGITS = 8
_MAX_LEVELS = 10


def in_setting(name: str, value: str, level: int = 0) -> Iterator[str]:
    """Yields the secrets in a variable or a header: its value, and any part that a server may quote alone."""
    value = value.strip()
    if level < _MAX_LEVELS and isinstance(parsed := parse_if_json(value), dict | list):
        parts = [part for pair in _strings_in(name, parsed) for part in in_setting(*pair, level + 1)]
        is_secret = bool(parts)
    else:
        if value.lower() in _SWITCHES or _is_local_path(value):
            return
        parts = list(in_text(value))
        is_secret = any(_marked_parts(value)) or _names_a_secret(name) or not _is_plainly_public(name, value)
    if is_secret:
        shortest = MIN_PASSWORD_CHARACTERS if _names_a_secret(name) else MIN_SECRET_CHARACTERS
        yield from (line for line in (value, *map(str.strip, value.splitlines())) if len(line) >= shortest)
        yield from parts


def in_arguments(arguments: Sequence[str]) -> Iterator[str]:
    """Yields the secrets in a command line.

    Most arguments are paths and names, so only what is marked as a secret counts.
    """
    for before, argument in pairwise(["", *arguments]):
        is_option = re.fullmatch(r"--?[\w-]+", before) and not argument.startswith("-")
        if is_option and _names_a_secret(before):
            yield from in_setting(before, argument)
        elif not _is_local_path(argument):
            yield from in_text(argument)


def in_text(text: str) -> Iterator[str]:
    """Yields the secrets inside a longer text, such as a URL, a connection string or a list of cookies."""
    for part in _marked_parts(text):
        yield from (form for form in (part, unquote(part)) if len(form) >= MIN_PASSWORD_CHARACTERS)


def _marked_parts(text: str) -> Iterator[str]:
    """Yields the parts that their position marks as secret, such as what follows `Bearer` or `token=`."""
    if scheme := _SCHEME.fullmatch(text):
        yield scheme[2]
        if scheme[1].lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(scheme[2]).decode().partition(":")
                yield password or user
    for url in _URL.finditer(text):
        user, _, password = (url["login"] or "").partition(":")
        yield password
        yield from (part for part in (user, *url["path"].split("/")) if _looks_random(unquote(part)))
    yield from _PASSWORD.findall(text)
    for name, quoted in _PAIR.findall(text):
        value = quoted.strip("\"'")
        if _is_local_path(value):
            continue
        if _names_a_secret(name):
            yield from (value, value.rpartition(" ")[2])
        elif "://" not in value and _looks_random(value) and not _is_plainly_public(name, value):
            yield value


def _names_a_secret(name: str) -> bool:
    """Says whether a setting of this name holds a secret. `API_TOKEN` does, and `TOKEN_URL` does not."""
    words = _words_of(name)
    return "webhook" in words or bool(_SECRET_NAME.search(words) and not _ABOUT_A_SECRET.search(words))


def _words_of(name: str) -> str:
    return " ".join(word.lower() for word in _WORD.findall(name) if not word.isdecimal())


def _is_plainly_public(name: str, value: str) -> bool:
    """Says whether a value is plainly not a secret, as with an address, an id or a few words."""
    words = _words_of(name)
    if _ADDRESS.fullmatch(value) or _are_identifiers(words, value):
        return True
    if value.isdecimal() and _QUANTITY.search(words):
        return True
    if url := _URL.match(value):  # The login and the path were already searched, and a host is not secret.
        return not _looks_random(value[url.end() :])
    if _looks_random(value) or re.search(r"[!#$%^&?]", value):
        return False
    return bool(_SETTING_NAME.search(words) or _STRUCTURED.fullmatch(value) or _are_few_words(value))


def _are_identifiers(words: str, value: str) -> bool:
    items = value.split(",")
    return words.rpartition(" ")[2] in ("id", "ids") and all(
        _IDENTIFIER.fullmatch(item.strip()) for item in items
    )


def _are_few_words(value: str) -> bool:
    """Accepts one or two words in each item of a list. More words than that may be a passphrase."""
    return all(_FEW_WORDS.fullmatch(item.strip()) for item in value.split(","))


def _looks_random(text: str) -> bool:
    """Says whether the text has a run of letters and digits that does not read as words and small numbers."""
    if any(map(_is_random_run, re.findall(r"[^\W_]+", text))):
        return True
    # Some keys come in short groups, each of which would pass alone.
    for token in re.findall(r"[\w-]+", text):
        if len(re.findall(r"[a-z\d][A-Z]", token)) > 1 and re.search(r"[A-Z]{2}[a-z]|\d[A-Za-z]", token):
            return True
    return len(re.findall(r"(?i)\d[a-z]|[a-z]\d", text)) > 5


def _is_random_run(run: str) -> bool:
    if run.isdecimal():
        return len(run) > _MAX_NUMBER_DIGITS
    if len(run) < MIN_SECRET_CHARACTERS or not run.isascii():
        return False
    words = _WORD.findall(run)
    is_long = len(run) >= _KEY_CHARACTERS
    return bool(
        re.search(r"\d\D+\d|\d{5}|(?i:[b-df-hj-np-tv-xz]{7})", run)
        or max(map(len, words)) > _MAX_WORD_LETTERS
        or (len(words) > 2 and len(run) / len(words) < (5 if is_long else 3.5))  # It changes case too often.
        or (is_long and (run.isupper() or not run.isalpha()))
    )


def _is_local_path(value: str) -> bool:
    """Paths are recognised by looking at the disk, because a folder's name may look as random as any key."""
    paths = [Path(item) for item in value.split(os.pathsep) if item]
    return bool(paths) and all(
        # The server may be about to create the file, so it is enough that its folder exists. The root folder
        # does not count, since a key may start with `/`.
        path.is_absolute()
        and (os.path.lexists(path) or (len(path.parts) > 2 and os.path.lexists(path.parent)))
        for path in paths
    )


def _strings_in(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """Yields each string in a JSON value, with the key that it is under.

    Inside a secret, the items of a list and the values of unknown keys take the secret's name.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            inherits = _names_a_secret(name) and not _SETTING_NAME.search(_words_of(key))
            yield from _strings_in(name if inherits else key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings_in(name, item)
    elif isinstance(value, str):
        yield name, value
