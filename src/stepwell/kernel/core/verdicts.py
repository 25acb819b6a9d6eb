"""Reading a judge's reply. A reply that could mean two things has no verdict, and is asked for again."""

import re
from typing import NamedTuple

from stepwell.kernel.core import prose
from stepwell.kernel.core.prose import VERDICT_LABEL, sentences_of

_VERDICT = re.compile(rf"\W*{VERDICT_LABEL}(pass|fail)(?:e?d|e?s)?\b(.*)", re.I)
_PUNCTUATED = re.compile(r"(?!-\w) ?(?:[^\w\s?/]|\Z)")
_A_PART_FAILED = re.compile(
    r"(?:(?i:(?:^\W*|: ?)fail(?:ed|s)?)|(?<!\b0 )\bFAIL(?:ED|S)?)(?!: ?0(?![0-9]))(?:[:.!,]|\Z)"
    r"|\bis (?:a )?FAIL\b"
)
_HEADING = re.compile(r"(?:(?:my|the|final|overall) ){0,2}(?:verdict|result|decision|conclusion):?", re.I)
_RESERVATION = re.compile(r"\?|\b(?:no|not|never|cannot|cant|isnt|if|unless|would|only)\b", re.I)
_DENIED = re.compile(r" ?[:=-] ?(?:no|false|0)\s*(?:\Z|[,;]|[.!](?![0-9]))", re.I)
_VERDICT_FIELDS = ("verdict", "passed", "pass", "result")


class Judgement(NamedTuple):
    passed: bool
    reason: str


def read(reply: str) -> Judgement | None:
    """PASS or FAIL, as the first or the last sentence, or as a field of a JSON object."""
    text = prose.without_thinking(reply)
    if (found := prose.as_json(text)) and isinstance(found.value, dict):
        fields = [found.value[name] for name in _VERDICT_FIELDS if name in found.value]
        said = {x if isinstance(x, bool) else _stated(str(x), is_first=True) for x in fields}
        reason = str(found.value.get("reason", text))
    else:
        sentences = [x for x in sentences_of(text) if not _HEADING.fullmatch(x)] or [""]
        said = {_stated(sentences[0], is_first=True)}
        # A later verdict can only make the first one unclear. With no first, it must end the reply.
        if later := {_stated(x) for x in (sentences[1:] if said != {None} else sentences[-1:])} - {None}:
            said = (said - {None}) | later
        if any(map(_A_PART_FAILED.search, sentences)) and said == {True}:
            return None
        reason = re.sub(r"^\W*(?:verdict\W*)?(?:pass|fail)(?:e?d|e?s)?\b[\s*:.,-]*", "", text, flags=re.I)
    passed = said.pop() if len(said) == 1 else None
    return None if passed is None else Judgement(passed, reason.strip())


def _stated(sentence: str, *, is_first: bool = False) -> bool | None:
    if not (found := _VERDICT.fullmatch(sentence)):
        return None
    word, rest = found.groups()
    passed = word.lower() == "pass"
    if not is_first:  # Such as "Passed: 3", in a list of results.
        is_stated = word.isupper() and _PUNCTUATED.match(rest) and not _DENIED.match(rest)
        return passed if not rest.strip(" .!") or is_stated else None
    is_counted = re.match(r":? ?[0-9]", rest)
    if (_DENIED.match(rest) and passed) or ((is_counted or _DENIED.match(rest)) and not word.isupper()):
        return None
    if _PUNCTUATED.match(rest):
        return passed
    return (
        passed
        if word.isupper() and not (passed and _RESERVATION.search(rest)) and rest[:1] not in ("/", "-")
        else None
    )
