"""Reading which candidate the judge of a `best_of` chose. A reply that could mean two has no choice."""

import re

from stepwell.kernel.core import prose
from stepwell.kernel.core.prose import VERDICT_LABEL, sentences_of
from stepwell.kernel.format.values import Json

_NUMBER = r"(?:(?:answer|candidate|option|number) )?([0-9]{1,9})"
_BEST = r"(?:the )?(?:best|better|winner)(?: one| answer| candidate)?"
_I_CHOOSE = r"I (?:would )?(?:choose|pick|select|prefer|go with)"
_CHOICES = [
    re.compile(rf"{VERDICT_LABEL}{_NUMBER}[.!]?", re.I),
    re.compile(
        rf"(?:{_BEST}(?: is|:)|{_I_CHOOSE}) {_NUMBER}(?:[.!]?|,? (?:because|since) .*)",
        re.I,
    ),
    re.compile(rf"{_NUMBER} is {_BEST}(?:[.!]?|,? (?:because|since) .*)", re.I),
]
_HEADING = re.compile(r"(?:answer|candidate|option|number) [0-9]+\.?", re.I)
_NUMBERED_REVIEW = re.compile(rf"[0-9]+\. {_HEADING.pattern}", re.I)
_CHOICE_FIELDS = ("best", "choice", "winner", "chosen", "selected", "index", "number", "answer")


def of_candidates(reply: Json, count: int) -> int | None:
    """Which of `count` candidates was chosen, from 0."""
    if isinstance(reply, str):
        text = prose.without_thinking(reply)
        if (found := prose.as_json(text)) and not isinstance(found.value, str):
            return of_candidates(found.value, count)
        sentences = sentences_of(text)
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
    numbers_a_review = (
        sentence == sentences[0] and _NUMBERED_REVIEW.match(" ".join(sentences[:2])) is not None
    )
    return has_others or numbers_a_review or (len(sentences) > 1 and _HEADING.fullmatch(sentence) is not None)
