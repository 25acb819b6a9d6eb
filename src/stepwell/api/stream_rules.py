"""Rules over what the model writes, applied while it streams."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import get_args

from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.errors import UsageError
from stepwell.kernel.format.model import Channel
from stepwell.kernel.inputs import StreamAction

DEFAULT_WINDOW = 256
MAX_WINDOW = 65_536
Finder = Callable[[str], re.Match[str] | tuple[int, int] | bool | None]


@dataclass(frozen=True)
class StreamRule:
    """A rule over what the model writes, applied while it streams.

    A paused reply cannot be edited, and its gated calls still need their own approval. Discarded replies
    count towards the run's limits. Masked reasoning is not sent back to the provider, and encrypted
    reasoning is not read. A function runs on the event loop, and if it raises, the model call fails. Keep
    `max_tokens` above the window, since text that is held back at the output limit is written again.

    Args:
        match: Literal text, a compiled pattern, or a quick function of the latest text. The function
            returns its first match as `(start, end)` or a `re.Match`, or nothing. True will do,
            except for `mask`.
        action: `stop` the run; `retry` with `guidance`; `pause` until a person approves the reply;
            `mask` the match with `replacement`; or only `report` it.
        on: Any of `text`, `reasoning` and `arguments`. Each key and value of the arguments is seen alone.
        window: The longest match, in characters, that is sure to be found. That much text is held back.
        name: Goes in the journal, in place of `match`, which may be a secret.
    """

    match: str | re.Pattern[str] | Finder
    action: StreamAction
    _: KW_ONLY
    on: Channel | Sequence[Channel] = ("text", "reasoning", "arguments")
    window: int = DEFAULT_WINDOW
    guidance: str = ""
    replacement: str = "[masked]"
    name: str = ""

    def __post_init__(self) -> None:
        match = self.match
        if isinstance(match, re.Pattern):
            if not isinstance(match.pattern, str) or match.fullmatch(""):
                raise UsageError("A stream rule's pattern must be text, and must not match the empty string.")
        elif not (match if isinstance(match, str) else takes(match, 1) and not is_async_callable(match)):
            raise UsageError(
                "A stream rule matches some text, a compiled pattern, or a sync function of text."
            )
        if self.action not in get_args(StreamAction):
            raise UsageError(
                f"action={self.action!r} is unknown. Use one of: {', '.join(get_args(StreamAction))}."
            )
        is_listed = isinstance(self.on, str | list | tuple | set | frozenset) and self.channels
        if not is_listed or not all(channel in get_args(Channel) for channel in self.channels):
            raise UsageError(f"on={self.on!r} is unknown. Use any of: {', '.join(get_args(Channel))}.")
        if type(self.window) is not int or not 0 < self.window <= MAX_WINDOW:
            raise UsageError(f"window={self.window!r} is out of range. Give 1 to {MAX_WINDOW} characters.")
        if not all(isinstance(text, str) for text in (self.guidance, self.replacement, self.name)):
            raise UsageError("A stream rule's `guidance`, `replacement` and `name` must be text.")
        if (self.action == "retry") != bool(self.guidance):
            raise UsageError("A `retry` rule needs `guidance` for the model, and no other rule takes it.")

    @property
    def channels(self) -> tuple[Channel, ...]:
        return (self.on,) if isinstance(self.on, str) else tuple(self.on)


def check_stream_rules(given: object) -> None:
    if not isinstance(given, list | tuple) or not all(isinstance(rule, StreamRule) for rule in given):
        raise UsageError("`stream_rules` must be a list of `StreamRule(...)`.")
