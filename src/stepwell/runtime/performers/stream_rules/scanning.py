"""Finds the matches of stream rules in text that arrives in pieces, and releases only settled text.

Text is settled once no later piece can change what matches in it. Each rule keeps no more than its window of
unsettled text, so the cost is linear in the stream's length.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from stepwell.api.stream_rules import Finder, StreamRule
from stepwell.runtime.performers.stream_rules import escapes

BLOCKING = ("stop", "retry", "pause")
QUOTE = -1
"""A `Hit` with this as its rule inserts a quote, because a masked number has to become a JSON string."""

_WINDOWS_SHOWN = 4
"""A rule's function gets this many windows at a time, so a long text does not slow down each match."""


class RuleError(Exception):
    """A rule's function failed, so the rest of this reply cannot be checked."""


class Hit(NamedTuple):
    start: int
    end: int
    rule: int
    """The rule's index among the scanner's rules, or `QUOTE`."""
    depth: int = 0
    """How many nested JSON strings the match is inside."""


class _RuleSearch:
    """The search for one rule's matches. Positions count from the start of the stream."""

    def __init__(self, rule: StreamRule) -> None:
        self._match, self._action = rule.match, rule.action
        self.window = len(rule.match) if isinstance(rule.match, str) else rule.window
        self.settled = 0
        """Every match that starts before this position has been returned."""
        self.look_again_at = 0
        self._last_end = 0

    def seek(self, text: str, base: int, is_last: bool) -> list[tuple[int, int]]:
        """Return the spans of the new matches. `base` is the position of `text` in the stream."""
        spans: list[tuple[int, int]] = []
        place = self.settled - base
        while place < len(text) and (found := self._find(text, place, self._last_end - base)):
            start, end, is_whole = found
            if not (is_whole or is_last):
                if start + self.window >= len(text):
                    break  # More text could lengthen it, or complete a match that starts earlier.
                # `stop` and `retry` fire now, because a runaway match may never end.
                if end == len(text) and self._action not in ("stop", "retry"):
                    # The match has outgrown the window. Looking again only when it could be twice as long
                    # keeps the cost linear.
                    self.settled, self.look_again_at = base + start, base + end + (end - start)
                    return spans
            if end > start:
                spans.append((base + start, base + end))
                self._last_end = base + end
            place = max(end, start + 1)
        self.settled = base + (len(text) if is_last else max(place, len(text) - self._undecided(text, place)))
        return spans

    def _find(self, text: str, place: int, last_end: int) -> tuple[int, int, bool] | None:
        if isinstance(self._match, str):
            start = text.find(self._match, place)
            return None if start < 0 else (start, start + self.window, True)
        if isinstance(self._match, re.Pattern):
            match = self._match.search(text, place)
            return (*match.span(), False) if match else None
        # The function also gets the text before this position. Otherwise it would take a cut in a word for
        # the word's start.
        lead, reach = max(place - self.window, last_end, 0), _WINDOWS_SHOWN * self.window
        while True:
            stop = min(place + reach, len(text))
            span = self._ask(self._match, text[lead:stop])
            start, end = (lead + span[0], lead + span[1]) if span else (stop, stop)
            if start < place:
                lead = start + 1
            elif stop == len(text):
                return (start, end, False) if span else None
            elif start + self.window >= stop:
                place = stop - self.window
                lead = place - self.window
            elif end == stop:
                reach *= 2
            else:
                return start, end, False

    def _ask(self, function: Finder, text: str) -> tuple[int, int] | None:
        match function(text):
            case None | False:
                return None
            case re.Match() as found:
                return found.span()
            case (int(start), int(end)) if 0 <= start <= end <= len(text):
                return start, end
            case True if self._action != "mask":
                # The match is the shortest text that the function accepts, which is the same however the
                # stream was cut.
                end = bisect_left(
                    range(len(text)), True, min(1, len(text)), key=lambda n: bool(function(text[:n]))
                )
                return max(bisect_left(range(end), True, key=lambda n: not function(text[n:end])) - 1, 0), end
        raise RuleError(
            "A stream rule's function must return `(start, end)` within its text, a `re.Match`, or None. "
            "True will do for any action but `mask`."
        )

    def _undecided(self, text: str, place: int) -> int:
        if not isinstance(self._match, str):
            return self.window
        start = max(place, len(text) - self.window + 1)
        while (start := text.find(self._match[0], start)) >= 0:
            if self._match.startswith(text[start:]):
                return len(text) - start
            start += 1
        return 0


class Reader(Protocol):
    """One way to read a text that arrives in pieces. Its hits are positions in the text as it was written."""

    @property
    def settled(self) -> int:
        """Every hit that starts before this position has been returned."""

    def feed(self, piece: str, is_last: bool) -> list[Hit]: ...


class PlainReader:
    """Reads a text just as it is written."""

    def __init__(self, rules: Sequence[StreamRule]) -> None:
        self._searches = [_RuleSearch(rule) for rule in rules]
        # This much settled text is kept, for `\b` and lookbehinds.
        self._context = max(search.window for search in self._searches)
        self._unread: list[str] = []
        self._text, self._base, self._length = "", 0, 0
        self.settled = 0

    def feed(self, piece: str, is_last: bool) -> list[Hit]:
        self._unread.append(piece)
        self._length += len(piece)
        if not is_last and any(self._length < search.look_again_at for search in self._searches):
            return []
        text, self._unread = self._text + "".join(self._unread), []
        hits = [
            Hit(*span, index)
            for index, search in enumerate(self._searches)
            for span in search.seek(text, self._base, is_last)
        ]
        self.settled = min(search.settled for search in self._searches)
        cut = max(self.settled - self._context - self._base, 0)
        self._text, self._base = text[cut:], self._base + cut
        return hits


class Scanner:
    """Masks a stream of text, and calls `on_hit` once for each match, in order, with its masked text.

    `earlier` is the text that this one continues. It has been released already, so it is read only to learn
    whether this one begins inside a string or in the middle of a match.
    """

    def __init__(
        self,
        rules: Sequence[StreamRule],
        on_hit: Callable[[int, str], None],
        reader: Callable[[Sequence[StreamRule]], Reader] = PlainReader,
        earlier: str = "",
    ) -> None:
        self._rules, self._on_hit, self._reader = rules, on_hit, reader(rules)
        self._earlier, self._start = earlier, len(earlier)
        self._unread: list[str] = []
        self._text, self._base, self._released = "", self._start, self._start
        self._hits: list[Hit] = []
        self._masks: list[Hit] = []
        self._fired_until = [0] * len(rules)
        self.blocked_at: int | None = None
        """How much of the output comes before the first match that blocks the rest."""
        self._written = 0

    def feed(self, piece: str, *, is_last: bool = False) -> str:
        """Return the masked text that is now settled. The caller must stop showing it at `blocked_at`."""
        self._unread.append(piece)
        found, self._earlier = self._reader.feed(self._earlier + piece, is_last), ""
        first, settled = self._start, self._reader.settled
        self._hits += [
            x._replace(start=max(x.start, first)) for x in found if x.end > first or x.start == first
        ]
        if settled <= self._released and not is_last:
            return ""
        self._text, self._unread = self._text + "".join(self._unread), []
        self._hits.sort(key=lambda hit: (hit.start, hit.end, hit.rule, -hit.depth))
        output, done = [], 0
        for hit in self._hits:
            if hit.end > settled:
                settled = min(settled, hit.start)
                break
            output.append(self._release(hit.start))
            if hit.rule == QUOTE:
                output.append('"')
                self._written += 1
            else:
                self._fire(hit, done)
            done += 1
        del self._hits[:done]
        output.append(self._release(settled))
        self._text, self._base = self._text[self._released - self._base :], self._released
        return "".join(output)

    def _is_mask(self, hit: Hit) -> bool:
        return hit.rule != QUOTE and self._rules[hit.rule].action == "mask"

    def _fire(self, hit: Hit, place: int) -> None:
        if self._is_mask(hit):
            self._masks.append(hit)
        elif self._rules[hit.rule].action in BLOCKING and self.blocked_at is None:
            self.blocked_at = self._written
        # This is a match that has already fired, found again by another reader.
        if hit.start < self._fired_until[hit.rule]:
            return
        self._fired_until[hit.rule] = hit.end
        overlapping = list(self._masks)
        for index in range(place + 1, len(self._hits)):
            if (later := self._hits[index]).start >= hit.end:
                break
            overlapping += [later] if self._is_mask(later) else []
        self._on_hit(hit.rule, escapes.decoded(self._masked(hit.start, hit.end, overlapping), hit.depth))

    def _release(self, until: int) -> str:
        if until <= self._released:
            return ""
        text = self._masked(self._released, until, self._masks)
        self._released, self._written = until, self._written + len(text)
        self._masks = [mask for mask in self._masks if mask.end > until]
        return text

    def _masked(self, start: int, end: int, masks: list[Hit]) -> str:
        """Return this span of the text with the masks applied. Masks that overlap become one replacement."""
        parts, place, covered = [], start, 0
        for mask in masks:
            if mask.start >= end:
                break
            parts.append(self._text[place - self._base : max(mask.start, place) - self._base])
            if mask.start >= max(start, covered):
                parts.append(escapes.encoded(self._rules[mask.rule].replacement, mask.depth))
            covered = max(covered, mask.end)
            place = max(place, min(mask.end, end))
        parts.append(self._text[place - self._base : end - self._base])
        return "".join(parts)
