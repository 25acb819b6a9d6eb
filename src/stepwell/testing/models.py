"""Models for tests. Neither is a language model: each says only what it was given."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from stepwell.api.values.json_values import to_json
from stepwell.errors import UsageError
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.messages import Message, Reasoning, Text, ToolCall
from stepwell.kernel.format.model import Delta, ModelReply, ModelRequest, ProviderTool
from stepwell.models.protocol import OnDelta

Reply = str | ToolCall | Sequence[str | ToolCall] | ModelReply
_WORDS = re.compile(r"\s*\S+\s*|\s+")


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A scripted reply that calls a tool."""
    return ToolCall("", tool, encode(to_json(arguments)).decode())


def _as_reply(reply: Reply) -> ModelReply:
    if isinstance(reply, ModelReply):
        return reply
    parts = reply if isinstance(reply, (list, tuple)) else [reply]
    if not all(isinstance(part, (str, ToolCall)) for part in parts):
        raise UsageError(f"{reply!r:.80} is not a reply. Give a string, a `call(...)`, or a list of them.")
    return ModelReply(Message.assistant(*parts))


def _stream(reply: ModelReply, on_delta: OnDelta) -> ModelReply:
    calls = 0
    for part in reply.message.parts:
        if isinstance(part, Text):
            for word in _WORDS.findall(part.text):
                on_delta(word)
        elif isinstance(part, Reasoning):
            for word in _WORDS.findall(part.text):
                on_delta(Delta(word, "reasoning"))
        elif isinstance(part, ToolCall):
            for word in _WORDS.findall(part.arguments):
                on_delta(Delta(word, "arguments", calls, part.name))
            calls += 1
    return reply


class _TakesAnyProviderTool:
    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        """Always true, so that an agent with a provider tool can be tested. The tool is not run."""
        return True


class ScriptedModel(_TakesAnyProviderTool):
    """A model that picks its reply by the thread's count of model turns, so a restart changes nothing.

    Turns of added history count too, so start the list with an empty text for each. If it runs out of
    replies, the run fails.
    """

    name = "scripted"

    def __init__(self, replies: Sequence[Reply], latency: float = 0) -> None:
        if not isinstance(replies, list | tuple):
            raise UsageError("A scripted model takes a list of replies, one for each model turn.")
        self._replies = [_as_reply(reply) for reply in replies]
        self._latency_seconds = latency

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        """Give the scripted reply for this turn."""
        if request.purpose == "summary":
            return ModelReply(Message.assistant(f"A scripted summary of {request.turn} model turns."))
        if request.turn >= len(self._replies):
            raise UsageError(
                f"The scripted model has {len(self._replies)} replies, and was asked for one more. Give it "
                f"{request.turn + 1}: one for each model turn of the thread, added history included."
            )
        if self._latency_seconds:
            await asyncio.sleep(self._latency_seconds)
        return _stream(self._replies[request.turn], on_delta)


class FunctionModel(_TakesAnyProviderTool):
    """A model that calls a sync or async function with the request. The function may raise `ModelError`."""

    def __init__(
        self, function: Callable[[ModelRequest], Reply | Awaitable[Reply]], name: str = "function"
    ) -> None:
        self._function, self.name = function, name

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        """Give the reply that the function returns."""
        reply = self._function(request)
        return _stream(_as_reply(await reply if inspect.isawaitable(reply) else reply), on_delta)
