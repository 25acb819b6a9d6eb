"""What the runtime needs from a model."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from stepwell.kernel.errors import StepwellError
from stepwell.kernel.format.model import Delta, ModelFault, ModelReply, ModelRequest

OnDelta = Callable[[str | Delta], None]
"""A plain string is a piece of the answer's text."""


class ModelError(StepwellError):
    """A model call failed. Any other exception from a model counts as a `fatal` fault."""

    def __init__(self, fault: ModelFault) -> None:
        super().__init__(fault.message)
        self.fault = fault


@runtime_checkable
class Model(Protocol):
    """What a model of your own must have: a `name` and a `respond` method.

    It may also have any of these:

    - `supports_output(schema) -> bool`, if it can be held to a JSON Schema.
    - `supports_provider_tool(tool) -> bool`, if its provider runs tools of its own.
    - `accepts(file) -> bool`, which is asked before the file's `data` is loaded. A picture that it accepts is
      sent as an `Image`, any other file as a `File`, and one that it does not accept as text. Without this
      method it accepts only pictures.
    - `price(usage) -> float` in US dollars, and `context_window` in tokens.
    """

    @property
    def name(self) -> str:
        """Stored in the journal, so it never holds a credential."""

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        """Make one attempt, with no retry, or raise `ModelError`.

        Pass each piece of the reply to `on_delta` as it arrives, on the event loop. Pass the answer as
        strings, reasoning as `Delta(text, "reasoning")`, and a call's arguments as
        `Delta(text, "arguments", call_index, tool_name)`. The pieces must add up to the reply.
        One model may serve many runs at once, and on more than one event loop.
        """
