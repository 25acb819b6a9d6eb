"""A message that is too large for the window is stored whole beforehand, as a large tool result is."""

from msgspec.structs import replace

from stepwell.kernel.core import counting
from stepwell.kernel.errors import UsageError
from stepwell.kernel.features.spooling.previews import MAX_SPOOL_CHARACTERS, is_large, preview
from stepwell.kernel.format.messages import Message, Part, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import clean, text_digest

MAX_WHOLE_CHARACTERS = 4_000_000
"""The most that the long texts of one request may have and still stay whole, whatever the window."""
_SHARE_OF_WINDOW = 0.7
"""A user means all of a message to be read, so it may fill most of the window. A result may not."""


def may_stay_whole(texts: dict[str, str], window_tokens: int | None) -> bool:
    """If the sender does not know the window, they stay whole, and compaction cuts them to fit."""
    if sum(map(len, texts.values())) > MAX_WHOLE_CHARACTERS:
        return False
    return (
        window_tokens is None or counting.of_text("".join(texts.values())) <= window_tokens * _SHARE_OF_WINDOW
    )


def is_huge(request: RunRequest) -> bool:
    """Whether `set_aside` would take long enough to stall an event loop."""
    parts = [part for turn in request.turns if isinstance(turn, Message) for part in turn.parts or ()]
    return any(isinstance(part, Text) and len(str(part.text)) > MAX_WHOLE_CHARACTERS for part in parts)


def set_aside(request: RunRequest) -> tuple[RunRequest, dict[str, str]]:
    """The request with previews, and the texts by ref. A ref is a hash, so a repeat looks the same."""
    texts: dict[str, str] = {}
    if request.messages_already_persisted:
        return request, texts

    def shorten(part: Part) -> Part:
        if not (isinstance(part, Text) and isinstance(part.text, str) and is_large(part.text)):
            return part
        if len(part.text) > MAX_SPOOL_CHARACTERS:
            raise UsageError(
                f"A message has {len(part.text):,} characters, and the limit is {MAX_SPOOL_CHARACTERS:,}. "
                "Send less."
            )
        text = clean(part.text)
        texts[ref := f"message-{text_digest(text)}"] = text
        return Text(preview(text, ref))

    messages = [
        replace(turn, parts=tuple(map(shorten, turn.parts)))
        if isinstance(turn, Message) and turn.role == "user" and isinstance(turn.parts, tuple | list)
        else turn
        for turn in request.turns
    ]
    return replace(request, messages=messages) if texts else request, texts
