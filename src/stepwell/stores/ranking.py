"""Ranks the records that match a query. It reads a bounded part of the index, in any kind of store."""

import math
from collections.abc import Collection, Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple, Protocol

from stepwell.stores.terms import STOP_WORDS, terms

MAX_QUERY_CHARACTERS = 8000
MAX_QUERY_TERMS = 256
MAX_WEIGHED_TERMS = 32
MAX_POSTINGS = 12_000
CANDIDATES = 150
_MAX_INTERSECTED_TERMS = 6
_STOP_WORD_WEIGHT = 0.1
_LETTER_WEIGHT = 0.3
_LENGTH_WEIGHT = 0.1
_RARE_SHARE = 0.001
_RARE_COUNT = 3


class Match(NamedTuple):
    key: int
    matched_terms: Collection[str]
    """The query's terms that occur in the record."""
    length: int
    """The number of terms that the record has in all."""


class Index(Protocol):
    """The search index of one thread or scope. A newer record has a greater key."""

    size: int

    def frequency(self, term: str) -> int:
        """Count the records that contain the term. A large count may be an estimate."""

    def containing(self, terms: Sequence[str], limit: int) -> list[int]:
        """Return the keys of the newest records that contain all of these terms."""

    def matches(self, keys: Collection[int], terms: Collection[str]) -> list[Match]: ...


def rank(index: Index, query: str, limit: int) -> list[int]:
    """Return the keys of the records that match best, best first."""
    counts = {term: count for term in _query_terms(query) if (count := index.frequency(term))}
    weights = {term: _weight(term, count, index.size) for term, count in counts.items()}
    weights = {term: weights[term] for term in nlargest(MAX_WEIGHED_TERMS, weights, weights.__getitem__)}
    rare_count = max(_RARE_COUNT, _RARE_SHARE * index.size)
    rare = [term for term in weights if counts[term] <= rare_count and _importance(term) == 1]
    candidates = _candidates(index, weights, counts, max(limit, CANDIDATES))
    candidates.update(index.containing(rare, 1) if rare else ())
    matches = index.matches(candidates, weights)
    usual_length = sum(match.length for match in matches) / max(len(matches), 1)

    def score(match: Match) -> tuple[float, int]:
        dilution = 1 + _LENGTH_WEIGHT * math.log1p(match.length / usual_length)
        return sum(weights[term] for term in match.matched_terms) / dilution, match.key

    matches.sort(key=score, reverse=True)
    # Many common words can outweigh a name or an id, yet the record with the name or id is the one that is
    # wanted. So the best record that has all the rare terms goes first.
    first = next((match for match in matches if set(rare).issubset(match.matched_terms)), None)
    matches.sort(key=lambda match: match is not first)
    return [match.key for match in matches[:limit]]


def _query_terms(query: str) -> list[str]:
    """A very long query keeps only its two ends, since a question comes before or after pasted text."""
    if len(query) > MAX_QUERY_CHARACTERS:
        query = f"{query[: MAX_QUERY_CHARACTERS // 2]} {query[-MAX_QUERY_CHARACTERS // 2 :]}"
    found = terms(query)
    if len(found) > MAX_QUERY_TERMS:
        del found[MAX_QUERY_TERMS // 2 : -MAX_QUERY_TERMS // 2]
    return found


def _weight(term: str, count: int, size: int) -> float:
    """Compute BM25's inverse document frequency, scaled by the term's importance."""
    rarity = math.log(1 + (max(size - count, 0) + 0.5) / (count + 0.5))
    return rarity * _importance(term)


def _importance(term: str) -> float:
    """Stop words and single letters count for less.

    In Chinese, Japanese and Korean a word is indexed as a pair of characters, and scattered single characters
    must not outweigh it.
    """
    if term in STOP_WORDS:
        return _STOP_WORD_WEIGHT
    return _LETTER_WEIGHT if len(term) == 1 and term.isalpha() else 1


def _candidates(
    index: Index, weights: Mapping[str, float], counts: Mapping[str, int], wanted: int
) -> set[int]:
    """Choose the records that are worth scoring, reading about MAX_POSTINGS postings at most.

    These are the best records by the terms whose postings can be read in full. If some terms are too common
    for that, the records that contain the heaviest terms together are added.
    """
    scores: dict[int, float] = {}
    budget, complete = MAX_POSTINGS, True
    for term, weight in weights.items():
        fits = counts[term] < budget
        keys = index.containing([term], budget if fits else wanted) if fits or len(scores) < wanted else []
        complete = complete and fits and len(keys) < budget
        budget -= len(keys)
        for key in keys:
            scores[key] = scores.get(key, 0.0) + weight
    found = {key for _, key in nlargest(wanted, zip(scores.values(), scores, strict=True))}
    if not complete:
        ordered, enough = list(weights), wanted // 3
        for count in range(2, min(len(ordered), _MAX_INTERSECTED_TERMS) + 1):
            keys = index.containing(ordered[:count], enough)
            found.update(keys)
            if len(keys) < enough:
                break
        else:
            found.update(index.containing(ordered, enough))
    return found
