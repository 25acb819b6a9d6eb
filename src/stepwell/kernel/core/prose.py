"""Finding a value in a model's words. Each reader gives None unless the words have only one meaning."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from stepwell.kernel.format.values import Json, canonical

_MOST_OPENINGS = 200
_THINKING_ENDS = re.compile(r"</(?:think|thinking|reasoning)>", re.I)
_THINKING_BEGINS = re.compile(r"<(?:think|thinking|reasoning)>", re.I)
_FENCE = re.compile(r"```(?:json)?(.*?)```", re.S | re.I)
_OPENING = re.compile(r"[{\[]")
_MEANT_AS_JSON = re.compile(r"""\{\s*["']|\[\s*["'{\[]""")
_END_OF_LINE = re.compile(r"[ .`*]*(?:\r?\n|\Z)")


class Found(NamedTuple):
    value: Json
    text: str


def without_thinking(text: str) -> str:
    """Some servers leave a model's reasoning in its text, and some of those drop the opening tag.

    Reasoning comes first, so a tag that opens after other words is a part of what was said.
    """
    begins, ends = _THINKING_BEGINS.search(text := text.strip()), _THINKING_ENDS.search(text)
    if begins and begins.start() == 0:
        return text[ends.end() :].strip() if ends else ""
    return text[ends.end() :].strip() if ends and not (begins and begins.start() < ends.start()) else text


def as_json(text: str) -> Found | None:
    """If the text is one JSON value and nothing else, in a code fence or not."""
    fenced = _FENCE.fullmatch(text := text.strip())
    with suppress(msgspec.DecodeError, RecursionError):
        return Found(msgspec.json.decode(body := fenced[1] if fenced else text), body)
    return None


def json_among_words(text: str) -> list[Found]:
    """The different JSON values in a text: those in code fences, else its objects and lists."""
    fenced = [found for body in _FENCE.findall(text) if (found := as_json(body))]
    return list({canonical(found.value): found for found in fenced or _unfenced(text)}.values())


def _unfenced(text: str) -> list[Found]:
    found: list[Found] = []
    place = 0
    for _ in range(_MOST_OPENINGS):
        if not (opening := _OPENING.search(text, place)):
            return found
        start = opening.start()
        try:
            place = json.JSONDecoder().raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            if _MEANT_AS_JSON.match(text, start):
                return []  # A part of a broken value must not pass for the whole.
            place = start + 1
            continue
        before = text[max(start - 20, 0) : start].rstrip(" `*")
        # A list inside a sentence is more likely a citation, such as [1].
        stands_apart = (not before or before[-1] in ":\n") and _END_OF_LINE.match(text, place)
        if (opening[0] == "{" or stands_apart) and (value := as_json(text[start:place])):
            found.append(value)
    return []


MAX_UNCLEAR = 3
"""Replies in a row with no verdict, after which a judge is given up."""
_MARKUP = re.compile(r"[*_`#>\"'\[\]()]|</?\w{1,20}>")
_SENTENCE_END = re.compile(r"(?<=[.!;])\s+|\n")
VERDICT_LABEL = (
    r"(?:(?:(?:my|the|final|overall) ){0,2}"
    r"(?:verdict|result|answer|decision|conclusion|status|choice|overall|chosen|selected)(?: is\b:?|:) ?)?"
)


def sentences_of(text: str) -> list[str]:
    return [" ".join(x.split()) for x in _SENTENCE_END.split(_MARKUP.sub("", text)) if x.strip()]
