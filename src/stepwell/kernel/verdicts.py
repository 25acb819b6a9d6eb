"""Reading a judge's reply. A reply that could mean two things has no verdict, and is asked for again."""

import re
from typing import NamedTuple

from stepwell.kernel import prose
from stepwell.kernel.values import Json

MAX_UNCLEAR = 3
"""Replies in a row with no verdict, after which a judge is given up."""

_MARKUP = re.compile(r"[*_`#>\"'\[\]()]|</?\w{1,20}>")
_SENTENCE_END = re.compile(r"(?<=[.!;])\s+|\n")
_LABEL = (
    r"(?:(?:(?:my|the|final|overall) ){0,2}"
    r"(?:verdict|result|answer|decision|conclusion|status|choice|overall|chosen|selected)(?: is\b:?|:) ?)?"
)
_VERDICT = re.compile(rf"\W*{_LABEL}(pass|fail)(?:e?d|e?s)?\b(.*)", re.I)
_PUNCTUATED = re.compile(r"(?!-\w) ?(?:[^\w\s?/]|\Z)")
_A_PART_FAILED = re.compile(r"(?:^\W*|: ?)fail(?:ed|s)?(?:[:.!,]|\Z)", re.I)
_RESERVATION = re.compile(r"\?|\b(?:no|not|never|cannot|cant|isnt|if|unless|would|only)\b", re.I)
_VERDICT_FIELDS = ("verdict", "passed", "pass", "result")
_NUMBER = r"(?:(?:answer|candidate|option|number) )?([0-9]{1,9})"
_BEST = r"(?:the )?(?:best|better|winner)(?: one| answer| candidate)?"
_CHOICES = [
    re.compile(rf"{_LABEL}{_NUMBER}[.!]?", re.I),
    re.compile(
        rf"(?:{_BEST}(?: is|:)|I (?:choose|pick|select|prefer)) {_NUMBER}(?:[.!]?|,? (?:because|since) .*)",
        re.I,
    ),
    re.compile(rf"{_NUMBER} is {_BEST}(?:[.!]?|,? (?:because|since) .*)", re.I),
]
_HEADING = re.compile(r"(?:answer|candidate|option|number) [0-9]+\.?", re.I)
_CHOICE_FIELDS = ("best", "choice", "winner", "chosen", "selected", "index", "number", "answer")


class Verdict(NamedTuple):
    passed: bool
    reason: str


def _sentences(text: str) -> list[str]:
    return [" ".join(x.split()) for x in _SENTENCE_END.split(_MARKUP.sub("", text)) if x.strip()]


def of_a_milestone(reply: str) -> Verdict | None:
    """PASS or FAIL, as the first or the last sentence, or as a field of a JSON object."""
    text = prose.without_thinking(reply)
    if (found := prose.as_json(text)) and isinstance(found.value, dict):
        fields = [found.value[name] for name in _VERDICT_FIELDS if name in found.value]
        said = {x if isinstance(x, bool) else _stated(str(x), is_first=True) for x in fields}
        reason = str(found.value.get("reason", text))
    else:
        sentences = _sentences(text) or [""]
        said = {_stated(sentences[0], is_first=True)}
        # A later verdict can only cast doubt on the first. With no first, it must end the reply.
        if later := {_stated(x) for x in (sentences[1:] if said != {None} else sentences[-1:])} - {None}:
            said = (said - {None}) | later
        if any(map(_A_PART_FAILED.search, sentences)) and said == {True}:
            return None
        reason = re.sub(r"^\W*(?:verdict\W*)?(?:pass|fail)(?:e?d|e?s)?\b[\s*:.,-]*", "", text, flags=re.I)
    passed = said.pop() if len(said) == 1 else None
    return None if passed is None else Verdict(passed, reason.strip())


def _stated(sentence: str, *, is_first: bool = False) -> bool | None:
    if not (found := _VERDICT.fullmatch(sentence)):
        return None
    word, rest = found.groups()
    passed = word.lower() == "pass"
    if not is_first:  # Such as "Passed: 3", in a list of results.
        return passed if not rest.strip(" .!") or (word.isupper() and _PUNCTUATED.match(rest)) else None
    if re.match(r":? ?[0-9]|: ?(?:no|false)\W*\Z", rest, re.I) and not word.isupper():
        return None
    if _PUNCTUATED.match(rest):
        return passed
    return (
        passed
        if word.isupper() and not (passed and _RESERVATION.search(rest)) and rest[:1] not in ("/", "-")
        else None
    )


def of_candidates(reply: Json, count: int) -> int | None:
    """Which of `count` candidates was chosen, from 0."""
    if isinstance(reply, str):
        text = prose.without_thinking(reply)
        if (found := prose.as_json(text)) and not isinstance(found.value, str):
            return of_candidates(found.value, count)
        sentences = _sentences(text)
        # A bare number elsewhere may only number a list.
        bare = [x for x in sentences[:1] + sentences[-1:] if not _is_a_heading(x, sentences)]
        matches = [
            *map(_CHOICES[0].fullmatch, bare),
            *(form.fullmatch(x) for form in _CHOICES[1:] for x in sentences),
        ]
        numbers = {int(match[1]) for match in matches if match}
        # A choice that is made among other words is not taken, but it casts doubt on any other.
        asides = (form.search(x) for form in _CHOICES[1:] for x in sentences if numbers)
        numbers |= {int(match[1]) for match in asides if match}
    elif isinstance(reply, dict):
        named = [reply[name] for name in _CHOICE_FIELDS if name in reply]
        chosen = {of_candidates(x, count) for x in named if not isinstance(x, dict)}
        numbers = {number for number in chosen if number is not None}
    else:
        numbers = {reply} if type(reply) is int else set()
    return numbers.pop() if len(numbers) == 1 and 0 <= min(numbers) < count else None


def _is_a_heading(sentence: str, sentences: list[str]) -> bool:
    """Such as "Answer 0" over its review, or the number of an item in a list."""
    has_others = any(_CHOICES[0].fullmatch(x) for x in sentences if x != sentence)
    return has_others or (len(sentences) > 1 and _HEADING.fullmatch(sentence) is not None)
