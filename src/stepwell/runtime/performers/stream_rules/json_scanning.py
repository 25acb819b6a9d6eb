"""Readers for text that holds JSON, which let stream rules see each key and value decoded.

In the raw text an escape could hide a match, and a mask could take a closing quote with it. The text itself
is never rewritten: each hit is traced back to its position in the raw text.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence

from stepwell.api.stream_rules import StreamRule
from stepwell.runtime.performers.stream_rules import escapes
from stepwell.runtime.performers.stream_rules.scanning import QUOTE, Hit, PlainReader, Reader

MAX_NESTING = 8
"""How many levels are read of JSON that is sent as text inside a string of other JSON."""
_UNESCAPED = re.compile(r'[^"\\]+|\\')
# The next two patterns also match at the end of a piece, where the next piece may complete them.
_OPENING = re.compile(r'[{\[][\s{\[]{0,200}+("|\Z)')
_OPENING_STRING = re.compile(r'\s{0,200}+(?:`{1,3}\w{0,20}+\s{0,200}+)?("|\Z)')
_BARE = re.compile(r"[\s0-9.+\-Eetrufalsn]*")
_SPACE = re.compile(r"\s*")
Rules = Sequence[StreamRule]


def _moved(hits: list[Hit], offset: int) -> list[Hit]:
    return [Hit(hit.start + offset, hit.end + offset, hit.rule, hit.depth) for hit in hits]


class _StringReader:
    """Reads one string, from `start` up to the next quote, on its own and with its escapes decoded."""

    def __init__(self, rules: Rules, start: int, depth: int) -> None:
        self._readers: list[Reader] = [PlainReader(rules)]
        self._rules, self._depth = rules, depth
        self._is_blank, self._unfinished, self._length = True, "", 0
        self._decoded_at, self._raw_at = [0], [start]
        """These pair positions in the decoded and the raw text: the start, and the end of each escape."""
        self.settled = start

    def read(self, piece: str, index: int, is_last: bool) -> tuple[list[Hit], int]:
        """Return the hits, and where in the piece reading stopped: at the quote, or else at the end."""
        held, self._unfinished = self._unfinished, ""
        text, before, characters = held + piece if held else piece, self._length, []
        while index < len(text) and text[index] != '"':
            if not is_last and escapes.UNFINISHED.match(text, index):
                self._unfinished, index = text[index:], len(text)
            elif found := escapes.WHOLE.match(text, index):
                characters.append(escapes.character(found))
                self._raw_at.append(self._raw_position(self._length) + len(found[0]))
                self._decoded_at.append(self._length + 1)
                self._length, index = self._length + 1, found.end()
            elif found := _UNESCAPED.match(text, index):
                characters.append(found[0])
                self._length, index = self._length + len(found[0]), found.end()
        decoded = "".join(characters)
        if self._is_blank and (opening := decoded.lstrip()):
            self._is_blank = False
            if opening[0] in '{["' and self._depth < MAX_NESTING:  # A tool may parse this string as JSON.
                self._readers.append(_QuotedReader(self._rules, before, self._depth + 1, is_inside=False))
        hits = [hit for reader in self._readers for hit in reader.feed(decoded, is_last or index < len(text))]
        self.settled = self._raw_position(min(reader.settled for reader in self._readers))
        traced = [
            Hit(self._raw_position(x.start), self._raw_position(x.end), x.rule, x.depth + 1) for x in hits
        ]
        return traced, index - len(held)

    def _raw_position(self, decoded_at: int) -> int:
        last = bisect_right(self._decoded_at, decoded_at) - 1
        return self._raw_at[last] + decoded_at - self._decoded_at[last]


class _QuotedReader:
    """Reads each stretch between two quotes as a string, so no stray quote can turn strings inside out."""

    def __init__(self, rules: Rules, start: int, depth: int, *, is_inside: bool) -> None:
        self._rules, self._depth = rules, depth
        self._string = _StringReader(rules, start, depth) if is_inside else None
        self.settled = self._length = start

    def feed(self, piece: str, is_last: bool) -> list[Hit]:
        hits: list[Hit] = []
        index, base, self._length = 0, self._length, self._length + len(piece)
        while True:
            if self._string:
                found, index = self._string.read(piece, index, is_last)
                hits += found
            elif (index := piece.find('"')) < 0:
                index = len(piece)
            if index == len(piece):
                self.settled = self._string.settled if self._string else self._length
                return hits
            index += 1
            self._string = _StringReader(self._rules, base + index, self._depth)


class MixedReader:
    """Reads text that may or may not hold JSON in two ways: as it is written, and as quoted strings."""

    def __init__(self, rules: Rules) -> None:
        self._readers: list[Reader] = [PlainReader(rules), _QuotedReader(rules, 0, 0, is_inside=True)]

    @property
    def settled(self) -> int:
        return min(reader.settled for reader in self._readers)

    def feed(self, piece: str, is_last: bool) -> list[Hit]:
        return [hit for reader in self._readers for hit in reader.feed(piece, is_last)]


class JsonReader:
    """Reads each key and value of any JSON in the text on its own, and the text around it with `MixedReader`.

    If something opens like JSON and turns out not to be, it is read as mixed text from there on.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._mixed: MixedReader | None = MixedReader(rules)
        self._string: _StringReader | None = None
        self._bare: list[str] = []
        """While neither reader above is in use, this holds the number or constant so far, with its spaces."""
        self._start = self._length = self._depth = 0
        """`_start` is where the mixed text, or the bare text, began."""
        self._held, self._follows_string = "", False
        self._hits: list[Hit] = []

    @property
    def settled(self) -> int:
        if self._string:
            return self._string.settled
        return self._start + (self._mixed.settled if self._mixed else 0)

    def feed(self, piece: str, is_last: bool) -> list[Hit]:
        text, self._held = self._held + piece, ""
        self._length += len(piece)
        index, base = 0, self._length - len(text)
        while index <= len(text):  # A reader that has used the text up returns one more than its length.
            if self._mixed:
                index = self._read_mixed(self._mixed, text, index, base, is_last)
            elif self._string:
                index = self._read_string(self._string, text, index, base, is_last)
            else:
                index = self._read_between(text, index, base, is_last)
        hits, self._hits = self._hits, []
        return hits

    def _read_mixed(self, mixed: MixedReader, text: str, index: int, base: int, is_last: bool) -> int:
        if base + index == 0 and (found := _OPENING_STRING.match(text)):
            end = found.start(1) if found[1] else 0
        else:
            found = _OPENING.search(text, index)
            end = found.start() if found else len(text)
        opens = bool(found and found[1])
        if is_last and not opens:
            end = len(text)
        self._hits += _moved(mixed.feed(text[index:end], is_last or opens), self._start)
        if not opens:
            self._held = text[end:]
            return len(text) + 1
        self._mixed, self._start, self._depth, self._follows_string = None, base + end, 0, False
        return end

    def _read_string(self, string: _StringReader, text: str, index: int, base: int, is_last: bool) -> int:
        hits, index = string.read(text, index, is_last)
        self._hits += hits
        if index < len(text):
            self._string, self._start, self._follows_string = None, base + index + 1, True
            self._mixed = None if self._depth else MixedReader(self._rules)
        return index + 1

    def _read_between(self, text: str, index: int, base: int, is_last: bool) -> int:
        found = (_SPACE if self._follows_string else _BARE).match(text, index)
        end = found.end() if found else index
        self._bare.append(text[index:end])
        if end == len(text) and not is_last:
            return end + 1
        bare, self._bare, mark = "".join(self._bare), [], text[end : end + 1]
        if not mark or mark not in (",:]}" if self._follows_string else ',:]}[{"'):
            self._mixed = MixedReader(self._rules)
            self._hits += _moved(self._mixed.feed(bare, False), self._start)
            return end
        self._read_bare(bare)
        self._start, self._follows_string = base + end + 1, False
        self._depth += (mark in "{[") - (mark in "}]")
        if mark == '"':
            self._string = _StringReader(self._rules, self._start, 0)
        elif not self._depth:
            self._mixed = MixedReader(self._rules)
        return end + 1

    def _read_bare(self, bare: str) -> None:
        if not (word := bare.strip()):
            return
        start = self._start + bare.index(word)
        hits = [hit._replace(depth=1) for hit in _moved(PlainReader(self._rules).feed(word, True), start)]
        if any(self._rules[hit.rule].action == "mask" for hit in hits):
            hits += [Hit(place, place, QUOTE) for place in (start, start + len(word))]
        self._hits += hits
