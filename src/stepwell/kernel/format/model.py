"""What is said to a model, and what can come back."""

import re
from typing import Literal, get_args

from msgspec.structs import force_setattr, replace

from stepwell.kernel.errors import UsageError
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
    """A tool as a model sees it. In `frontend_tools`, it declares a tool that the client runs.

    A frontend tool's name may be any printable text of up to 200 characters, but not that of one of the
    agent's tools. If providers would refuse the name, the model is shown an alias.
    """

    name: str
    description: str = ""
    parameters: dict[str, Json] = {}
    """A JSON Schema for an object. Empty means that the tool takes no arguments."""


ProviderToolName = Literal["web_search", "web_fetch", "code_execution", "file_search"]


class ProviderTool(Value, frozen=True):
    """A tool that the provider runs by itself, in the middle of a reply. It goes in an agent's `tools`.

    A fallback model that lacks it goes on without it. What it did is in the reply as `ProviderBlock`
    parts, which go back to that provider as they came, and to any other as text.
    """

    name: ProviderToolName
    options: dict[str, Json] = {}
    """They are added to the tool's entry in the request, in the provider's own words. They are stored."""
    untrusted: bool = False
    """Once the provider has used it, calls that are not reads need approval."""

    def __post_init__(self) -> None:
        if self.name not in get_args(ProviderToolName):
            known = ", ".join(get_args(ProviderToolName))
            raise UsageError(f"{self.name!r} is not a provider's tool. Use one of: {known}.")
        if not isinstance(self.untrusted, bool):
            raise UsageError(f"untrusted={self.untrusted!r} is not a flag. Give True or False.")


class ModelSettings(Value, frozen=True, kw_only=True):
    """How the model is called. A setting left as None is not sent, so the provider's default holds."""

    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    reasoning_effort: str | None = None
    """`none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`, as far as the model has them."""
    stream: bool | None = None
    """False asks for the whole reply at once."""
    tool_choice: str | None = None
    """`auto`, `none`, `required`, or a tool's name. The last two hold only until the run has made a call."""
    parallel_tool_calls: bool | None = None
    """False allows one call in a reply."""
    strict_tools: bool | None = None
    """True has the provider hold each call to its schema, for the tools whose schemas allow that."""
    stop: tuple[str, ...] | None = None
    seed: int | None = None
    cache_key: str | None = None
    """Requests with the same key are routed to the same prompt cache."""
    extra_body: dict[str, Json] | None = None
    """It is merged into the body of each request. It is stored, so it must hold no credential.

    A value of None removes that field from the body.
    """

    def __post_init__(self) -> None:
        if isinstance(self.stop, str | list):
            force_setattr(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))

    @property
    def _forces_a_call(self) -> bool:
        return self.tool_choice not in (None, "auto", "none")

    @property
    def _outside_a_turn(self) -> "ModelSettings":
        """The settings for a summary or a verdict, which has no tools and must not stop early."""
        return replace(self, tool_choice=None, parallel_tool_calls=None, stop=None)


class ModelRequest(Value, frozen=True):
    """Everything that a model is given for one call."""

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
    provider_tools: tuple[ProviderTool, ...] = ()
    searchable: tuple[ToolSchema, ...] = ()
    """Every tool that is found by searching. One that has been loaded is in `tools` too.

    A model may ignore this. A format that can defer tools sends all of them, so that its prefix never
    changes.
    """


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
    """The tokens and the cost of one or more model calls."""

    input_tokens: int = 0
    """Includes `cached_tokens` and `cache_write_tokens`."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """In US dollars. None if no call's price is known."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that was reasoning, where the provider says so."""

    @property
    def total_tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cost if other.cost is None else round((self.cost or 0.0) + other.cost, 10),
            self.reasoning_tokens + other.reasoning_tokens,
        )


def total(by_model: dict[str, Usage]) -> Usage:
    return sum(by_model.values(), Usage())


Finish = Literal["complete", "truncated", "refused", "paused"]


class ModelReply(Value, frozen=True):
    """What a model returns for one request."""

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

    From a server, 408, 409, 5xx, a timeout and a broken stream are `transient`, 429 is `throttled`, and 413
    is an `overflow`. Its `x-should-retry` header overrules this, except for an overflow.
    """

    kind: Literal["transient", "throttled", "stale", "overflow", "fatal"]
    message: str
    retry_after: float | None = None
    context_window: int | None = None
    """In tokens, if an overflow error names it."""
