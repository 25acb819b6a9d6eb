"""`Redact`: what must be in no store, log, event or request to a model."""

import re
from collections.abc import Callable, Iterable, Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from stepwell.api.capability import Capability
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.api.redaction import Redactor
from stepwell.api.stream_rules import DEFAULT_WINDOW, StreamRule
from stepwell.errors import UsageError

Detector = Callable[[str], Iterable[Any]]
_MOST_REMEMBERED = 200_000


class Redact(Capability):
    """Replaces what it matches before that is stored, logged, shown or sent, here and in every child.

    JSON is read one key, text or number at a time, so no match spans two of them. A file with a match is
    not kept: in a message its redacted text takes its place, and a result that has one is withheld. If a
    detector raises, the text is not used. An agent that takes a handoff needs the same `Redact`.

    Args:
        patterns: Regular expressions, or functions as for `detector`.
        detector: A sync function of a text. It gives each place to take out as `(start, end)`, as a
            `re.Match`, or as an object with `start` and `end`, such as a result of Presidio.
        replacement: What stands in the place of a match.
        window: The longest match of the patterns, in characters. If it is not given and a pattern sets no
            such limit, as with `+` or `*`, a reply is shown only once it is whole.
    """

    inherit = "all"

    def __init__(
        self,
        *patterns: str | re.Pattern[str] | Detector,
        detector: Detector | None = None,
        replacement: str = "[redacted]",
        window: int | None = None,
    ) -> None:
        given = [*patterns, *([] if detector is None else [detector])]
        if not given or not isinstance(replacement, str):
            raise UsageError(
                "`Redact` takes regular expressions or a `detector`, and text as its `replacement`."
            )
        self._patterns = [_compiled(each, replacement) for each in given if not callable(each)]
        self._detectors = [_checked(each) for each in given if callable(each)]
        self._replacement, self._clean = replacement, set[int]()
        is_unbounded = window is None and not all(map(_fits_the_window, self._patterns))
        self._redact = Redactor(
            (self._replace,), bool(self._detectors), bool(self._detectors) or is_unbounded
        )
        held = DEFAULT_WINDOW if window is None else window
        self.stream_rules = [
            StreamRule(pattern, "mask", window=held, replacement=replacement, name="Redact")
            for pattern in self._patterns
        ]

    def _replace(self, text: str) -> str:
        """A text is seen again with each request, so the hashes of those with no match are kept."""
        if hash(text) in self._clean:
            return text
        pieces, end = [], 0
        for start, stop in sorted(self._places(text)):
            if start >= end:  # Places that overlap become one.
                pieces += [text[end:start], self._replacement]
            end = max(end, stop)
        if pieces:
            return "".join([*pieces, text[end:]])
        if len(self._clean) >= _MOST_REMEMBERED:
            self._clean.clear()
        self._clean.add(hash(text))
        return text

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            yield from (found.span() for found in pattern.finditer(text) if found[0])
        for detector in self._detectors if text.strip() else ():
            for found in detector(text):
                start, end = _span(found)
                if not 0 <= start <= end <= len(text):
                    raise ValueError("a detector gave a place that is not in the text")
                # A detector may take the replacement for a name, and each pass would then change the text.
                if start < end and not self._is_replaced(text, start, end):
                    yield start, end

    def _is_replaced(self, text: str, start: int, end: int) -> bool:
        size = len(self._replacement)
        return end - start <= size and self._replacement in text[max(end - size, 0) : start + size]


def _fits_the_window(pattern: re.Pattern[str]) -> bool:
    """The width leaves out what a lookahead reads, so a pattern that repeats after one may not fit."""
    _, longest = _parser.parse(pattern.pattern, pattern.flags).getwidth()
    return bool(longest <= DEFAULT_WINDOW) and not re.search(r"\(\?[=!].*[*+{]", pattern.pattern, re.DOTALL)


def _span(found: Any) -> tuple[int, int]:
    if isinstance(found, re.Match):
        return found.span()
    start, end = found if isinstance(found, tuple | list) else (found.start, found.end)
    return start, end


def _compiled(given: object, replacement: str) -> re.Pattern[str]:
    if not isinstance(getattr(given, "pattern", given), str):
        raise UsageError(
            "`Redact` takes each pattern as text or compiled. For a list, write `Redact(*patterns)`."
        )
    try:
        pattern: re.Pattern[str] = re.compile(given)  # type: ignore[call-overload]
    except re.error as error:  # The pattern may be a secret itself, so it is not quoted.
        raise UsageError(
            f"A pattern of `Redact` is not a regular expression: {error}. Use `re.escape`."
        ) from None
    if pattern.fullmatch("") or pattern.search(replacement):
        raise UsageError("A pattern of `Redact` matches the empty text or the replacement. Narrow it.")
    return pattern


def _checked(detector: Detector) -> Detector:
    if is_async_callable(detector) or not takes(detector, 1):
        raise UsageError(
            "A detector must be a sync function of one text, which gives the places to take out."
        )
    return detector
