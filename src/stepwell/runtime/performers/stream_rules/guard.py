"""Applies an agent's stream rules to one model call: to each piece as it comes, then to the whole reply."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from stepwell.api.stream_rules import StreamRule
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.messages import (
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    parse_arguments,
    without_opaque_blocks,
)
from stepwell.kernel.format.model import Channel, Delta, Finish
from stepwell.kernel.format.values import clean
from stepwell.kernel.inputs import StreamMatch
from stepwell.runtime.performers.stream_rules.json_scanning import JsonReader, MixedReader
from stepwell.runtime.performers.stream_rules.scanning import BLOCKING, PlainReader, RuleError, Scanner

__all__ = ["Guard", "RuleError"]

MAX_EXCERPT_CHARACTERS = 500
_Counts = Counter[tuple[Channel, int, int]]
"""The number of matches for each channel, call and rule."""


class Guard:
    """Scans one reply.

    If `is_typed` is set, the reply's text may hold an answer in JSON. `earlier` is the text that this reply
    continues.
    """

    def __init__(
        self,
        rules: Sequence[StreamRule],
        on_match: Callable[[StreamMatch], None],
        *,
        is_typed: bool = False,
        earlier: str = "",
    ) -> None:
        self._rules, self._on_match, self._is_typed, self._earlier = rules, on_match, is_typed, earlier
        self._scanners: dict[tuple[Channel, int], Scanner | None] = {}
        self._fired: _Counts = Counter()
        self._shown: Counter[tuple[Channel, int]] = Counter()
        self._is_blocked = False
        self.error: RuleError | None = None

    def _scanner(self, channel: Channel, call: int, seen: _Counts) -> Scanner | None:
        numbers = [number for number, rule in enumerate(self._rules) if channel in rule.channels]

        def on_hit(place: int, excerpt: str) -> None:
            number = numbers[place]
            rule, key = self._rules[number], (channel, call, number)
            seen[key] += 1
            if seen[key] > self._fired[key]:  # The whole reply is scanned again, but a match fires once.
                self._fired[key] += 1
                self._is_blocked |= rule.action in BLOCKING
                name = rule.name or f"{rule.action} #{number + 1}"
                excerpt = clean(excerpt[:MAX_EXCERPT_CHARACTERS])
                self._on_match(StreamMatch(name, rule.action, channel, excerpt, rule.guidance))

        is_json = channel == "arguments" or (channel == "text" and self._is_typed)
        rules, earlier = [self._rules[x] for x in numbers], self._earlier if channel == "text" else ""
        return Scanner(rules, on_hit, JsonReader if is_json else PlainReader, earlier) if rules else None

    def _feed(self, scanner: Scanner, text: str, *, is_last: bool = False) -> str:
        try:
            return scanner.feed(text, is_last=is_last)
        except RuleError as error:
            self.error = error
        except Exception as error:
            # The error itself is dropped, because its message and its traceback may hold the text that was to
            # be masked.
            self.error = RuleError(f"A stream rule raised {type(error).__name__}. Mend its function.")
        raise self.error

    def let_out(self, delta: Delta) -> str:
        """Return what may now be shown of this piece and of the text held back. This may raise RuleError."""
        if self.error:
            raise self.error
        key = (delta.channel, delta.call if delta.channel == "arguments" else 0)
        if key not in self._scanners:
            self._scanners[key] = self._scanner(*key, Counter())
        was_blocked, scanner = self._is_blocked, self._scanners[key]
        text = self._feed(scanner, delta.text) if scanner else delta.text
        if scanner and scanner.blocked_at is not None:
            text = text[: max(scanner.blocked_at - self._shown[key], 0)]
        self._shown[key] += len(text)
        return "" if was_blocked else text

    def whole(self, message: Message, finish: Finish = "complete") -> Message:
        """Scan the finished reply, and return it as it may be stored. This counts, whatever was streamed.

        A reply that was cut off loses the text that was held back, which may be half a match. The model
        writes that text again.
        """
        if self.error:
            raise self.error
        seen: _Counts = Counter()
        cut = message.parts[-1] if finish == "truncated" and message.parts else None

        def scan(text: str, channel: Channel, is_cut: bool, call: int = 0) -> str:
            scanner = self._scanner(channel, call, seen)
            return self._feed(scanner, text, is_last=not is_cut) if scanner else text

        # The text is scanned as one, since a match may span its parts.
        text = scan(message.text, "text", isinstance(cut, Text))
        rest_of_text, is_changed, calls = (
            [Text(text, citations=tuple(message.citations))],
            text != message.text,
            0,
        )
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, Text) and is_changed:
                parts, rest_of_text = parts + rest_of_text, []
            elif isinstance(part, Reasoning):
                thought = scan(part.text, "reasoning", part is cut)
                # If the text changed, the signed, opaque form is dropped, because it holds the original text
                # too.
                parts.append(part if thought == part.text else Reasoning(thought))
            elif isinstance(part, ToolCall):
                matches = seen.total()
                masked = scan(part.arguments, "arguments", part is cut, calls)
                if not _is_json(part.arguments):  # A stray quote may have split a match.
                    part = replace(part, arguments=self.masked(masked, "arguments"))
                elif seen.total() > matches:
                    part = replace(part, arguments=masked)
                parts.append(part)
                calls += 1
            else:
                parts.append(part)
        return self._with_sources_masked(replace(message, parts=tuple(parts)), is_changed)

    def _with_sources_masked(self, message: Message, is_text_changed: bool) -> Message:
        """Mask what the provider's tools found.

        Their own form holds it too, so after any change that is dropped.
        """
        found = [x for x in message.parts if isinstance(x, ProviderBlock)], message.citations
        if not any(found):
            return message
        whole = encode(found).decode()
        if not is_text_changed and self.masked(whole) == whole:
            return message

        def masked(part: Part) -> Part:
            if isinstance(part, ProviderBlock):
                return replace(part, text=self.masked(part.text))
            if not isinstance(part, Text):
                return part
            clean = [x for x in part.citations if self.masked(text := encode(x).decode()) == text]
            return replace(part, citations=tuple(clean))

        return replace(message, parts=tuple(map(masked, without_opaque_blocks(message).parts)))

    def masked(self, text: str, channel: Channel | None = None) -> str:
        """Mask a text that may quote the reply, such as a provider's error. No rule fires."""
        masks = [x for x in self._rules if x.action == "mask" and (not channel or channel in x.channels)]
        if not masks:
            return text
        try:
            return self._feed(Scanner(masks, lambda *_: None, MixedReader), text, is_last=True)
        except RuleError as error:
            return str(error)


def _is_json(arguments: str) -> bool:
    try:
        parse_arguments(arguments)
    except ValueError:
        return False
    return True
