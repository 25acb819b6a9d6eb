"""A message too large for the model's window is stored whole beforehand, as a large tool result is."""

from contextlib import suppress

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec, is_dynamic
from stepwell.errors import UsageError
from stepwell.kernel.core.window import DEFAULT_WINDOW_TOKENS
from stepwell.kernel.features.spooling.previews import MAX_SPOOL_CHARACTERS, is_large, message_fits, preview
from stepwell.kernel.format.messages import Message, Part, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import clean, text_digest
from stepwell.runtime.performers.model_setup import chosen_model, window_of

MAX_WHOLE_CHARACTERS = 4_000_000
"""Of the long texts of one request, whatever the window."""


def fits(request: RunRequest, texts: dict[str, str], agent: AgentSpec | None) -> bool:
    """Whether these texts may stay whole. If the window is not known here, the kernel cuts them to fit."""
    if sum(map(len, texts.values())) > MAX_WHOLE_CHARACTERS:
        return False
    window = _window(request, agent) if agent else None
    return window is None or message_fits("".join(texts.values()), window)


def _window(request: RunRequest, agent: AgentSpec) -> int | None:
    if agent.graph or agent.context_window:
        return agent.context_window
    model = (request.overrides and request.overrides.model) or agent.model
    with suppress(UsageError):
        return None if is_dynamic(model) else window_of(chosen_model(model)) or DEFAULT_WINDOW_TOKENS
    return None


def is_slow(request: RunRequest) -> bool:
    """Whether hashing it would stall the event loop."""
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
