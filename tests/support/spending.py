"""A scripted model with a price, for tests of usage and budgets."""

import asyncio

from stepwell import Message
from stepwell.kernel.format.messages import ToolCall
from stepwell.models import ModelReply, Usage


class Priced:
    """Each call uses 1,000 tokens, which cost a dollar. It calls `tool` this many times, and then answers."""

    def __init__(self, name="priced", *, says="Done.", tool=None, times=0, window=None, seconds=0.0):
        self.name, self.context_window = name, window
        self.calls = self.at_once = self.most_at_once = 0
        self._says, self._tool, self._times, self._seconds = says, tool, times, seconds

    def price(self, usage):
        return usage.total_tokens / 1000

    async def respond(self, request, on_text):
        self.calls += 1
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            await asyncio.sleep(self._seconds)
        finally:
            self.at_once -= 1
        message = Message.assistant(self._says)
        if request.purpose == "turn" and request.turn < self._times:
            name, arguments = self._tool
            message = Message(
                "assistant", (ToolCall("", name, arguments.replace("TURN", str(request.turn))),)
            )
        return ModelReply(message, Usage(900, 100))
