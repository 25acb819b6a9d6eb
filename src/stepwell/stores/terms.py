"""Splits a text into search terms.

The same pure function is used for records and for queries, so a query has no special syntax.
"""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import pairwise

MAX_TERM_CHARACTERS = 64
SAID_HASH_BYTES = 6
_STOP_WORDS_TEXT = (
    "a about an and any are as at be been but by can could did do does for from had has have he her "
    "him his how i if in is it its me my of on or our s she should so t that the their them there "
    "they this to was we were what when where which who why will with would you your"
)
STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())
"""English words that say little. They are listed because in a small scope they may be rare."""

# These marks are dropped: accents, Hebrew and Arabic vowel points, soft hyphens, joiners, variation selectors
# and skin tones.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u00ad\u200c\u200d\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]"
)
# Unicode does not split these letters into a base letter and an accent, so they are mapped here.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "\u2019": "'"})
# These scripts do not separate words with spaces: Thai, Lao, Burmese, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af"
)
# `\w` leaves out the vowel signs of Indic scripts.
_WORD = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"
_JOINER = re.compile("[-_./:@'\u2010-\u2013]")
_SYMBOL = "[\u20a0-\u20bf\u2190-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
_LETTERS_AND_DIGITS = re.compile(r"([a-z]+)(\d+)|(\d+)([a-z]+)")
_VOWEL = re.compile("[aeiouy]")


def terms(text: str) -> list[str]:
    """Return the text's terms without repeats, in the order in which they first appear."""
    found: list[str] = []
    for piece in dict.fromkeys(_fold(text).split()):
        # Most pieces are one plain word, and the pattern would take several times as long to say so.
        if (word := piece.strip(string.punctuation)).isalpha() and word.isascii():
            found.append(_stem(word[:MAX_TERM_CHARACTERS]))
        elif word:
            found += _terms_of_piece(word)
    return list(dict.fromkeys(found))


@lru_cache(maxsize=16_384)
def hash_of(term: str) -> bytes:
    """This has no salt, since one search of what was said covers many threads."""
    return blake2b(term.encode(), digest_size=SAID_HASH_BYTES).digest()


def hashes_of(terms: Iterable[str]) -> bytes:
    return b"".join(map(hash_of, terms))


def has_all(hashes: bytes, terms: Iterable[str]) -> bool:
    return all(hash_of(term) in hashes for term in terms)


def _terms_of_piece(piece: str) -> Iterator[str]:
    for run, token in dict.fromkeys(_token_pattern().findall(piece)):
        if run:
            yield from map("".join, pairwise(run))
            yield from run
        else:
            for word in [token] if token.isalpha() else _spellings(token):
                yield _stem(word[:MAX_TERM_CHARACTERS])


@cache
def _token_pattern() -> re.Pattern[str]:
    """Its wide ranges take milliseconds to compile, so that waits until it is needed."""
    return re.compile(rf"([{_UNSPACED}]+)|({_WORD}(?:{_JOINER.pattern}{_WORD})*|{_SYMBOL})")


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def _spellings(token: str) -> Iterator[str]:
    """Yield an id whole, and in its parts.

    This lets `A-77`, `a77` and `A 77` find each other, and ranks a match of the whole id above a match of its
    parts.
    """
    parts = _JOINER.split(token)
    yield "".join(parts)
    yield from map("".join, pairwise(parts))
    for part in parts:
        yield part
        if halves := _LETTERS_AND_DIGITS.fullmatch(part):
            yield from filter(None, halves.groups())


@lru_cache(maxsize=16_384)
def _stem(word: str) -> str:
    """Strip English inflections, and no others. A stem need not be a word: `ship`, `invoic`, `polici`."""
    if word in STOP_WORDS or not (word.isascii() and word.isalpha()):
        return word
    if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    for ending in ("ing", "ed"):
        rest = word.removesuffix(ending)
        if rest != word and len(rest) > 2 and _VOWEL.search(rest) and not word.endswith("eed"):
            word = rest
            break
    if len(word) > 3 and (word[-1] == "e" or word[-1] == word[-2]):
        word = word[:-1]
    if len(word) > 3 and word.endswith("ss"):
        word = word[:-1]
    return word[:-1] + "i" if len(word) > 2 and word[-1] == "y" else word
