"""What is said to a model, and what can come back."""

import re
from typing import Literal

from stepwell.kernel.format.messages import Message, Transcript
from stepwell.kernel.format.values import Json, Value, digest

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def name_for_model(name: str) -> str:
    """A frontend tool's name in a form that every provider takes. The hash keeps `a.b` apart from `a/b`.

    Stored conversations are rebuilt with this, so it must keep its results.
    """
    if TOOL_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^a-zA-Z0-9_-]', '_', name)[:55]}_{digest(name)[:8]}"


class ToolSchema(Value, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Json] = {}
    """A JSON Schema for an object. Empty means that the tool takes no arguments."""


class ModelSettings(Value, frozen=True, kw_only=True):
    """A setting left as None is not sent, so the provider's default holds."""

    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    stream: bool | None = None
    """False asks for the whole reply at once."""


class ModelRequest(Value, frozen=True):
    system: str
    messages: Transcript
    """User and assistant turns in strict alternation. The last is the user's, unless the model paused."""
    tools: tuple[ToolSchema, ...] = ()
    settings: ModelSettings = ModelSettings()
    turn: int = 0
    """How many model turns the thread has had."""
    output_schema: dict[str, Json] | None = None
    """For native structured output. It is set only if the model's `supports_output` said yes to it."""
    background: bool = False
    """Nobody is waiting for this run, so it may be served after others."""
    purpose: Literal["turn", "summary", "verdict"] = "turn"
    """A `summary` is asked for at a compaction, and a `verdict` at a milestone. Neither is a turn."""


Channel = Literal["text", "reasoning", "arguments"]


class Delta(Value, frozen=True):
    """A piece of a reply as it streams."""

    text: str
    channel: Channel = "text"
    call: int = 0
    """For `arguments`: which of the reply's calls, from 0."""
    tool: str = ""
    """For `arguments`: the call's name, once it is known."""


class Usage(Value, frozen=True):
    input_tokens: int = 0
    """Includes `cached_tokens` and `cache_write_tokens`."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """In US dollars. None if no call's price is known."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cost if other.cost is None else round((self.cost or 0.0) + other.cost, 10),
        )


Finish = Literal["complete", "truncated", "refused", "paused"]


class ModelReply(Value, frozen=True):
    message: Message
    usage: Usage | None = None
    """None if the server reported none. The kernel then estimates it."""
    finish: Finish = "complete"
    """`paused`: the provider stopped in mid-turn, and goes on if it is sent the turn so far."""


class ModelFault(Value, frozen=True):
    """Why a model call gave no reply. A model only classifies; the kernel decides what follows.

    `transient`: the same request may work later. `throttled`: the same, because of a rate limit.
    `stale`: a reused connection was dead, so the request may go again at once. `overflow`: it does
    not fit the window. `fatal`: it will fail again.
    """

    kind: Literal["transient", "throttled", "stale", "overflow", "fatal"]
    message: str
    retry_after: float | None = None
    context_window: int | None = None
    """In tokens, if an overflow error names it."""
