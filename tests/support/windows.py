"""A scripted model with a window of its own, which checks every request that it is sent."""

import inspect
import random

from stepwell import Agent, Limits, tool
from stepwell.kernel.core import counting
from stepwell.kernel.format.messages import Message, ToolCall
from stepwell.kernel.format.model import ModelFault, ModelReply, Usage
from stepwell.kernel.format.values import as_text
from stepwell.models import ModelError
from stepwell.testing import call

WORDS = ["river", "stone", "cloud", "field", "light", "paper", "glass", "table", "north", "green"]
TASK = "Count the crates in the old warehouse."


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def said(request):
    """All the text of its turns."""
    parts = [part for message in request.messages for part in message.parts]
    return "\n".join(p.arguments if isinstance(p, ToolCall) else getattr(p, "text", "") for p in parts)


def tokens(request):
    prefix = counting.of_text(request.system + as_text([request.tools, request.output_schema or {}]))
    return int(prefix) + sum(map(counting.of_message, request.messages))


def check_valid(request):
    turns = list(request.messages)
    assert [turn.role for turn in turns] == [*["user", "assistant"] * (len(turns) // 2), "user"]
    assert all(turn.parts for turn in turns)
    assert not turns[0].results
    for asking, answering in zip(turns[1::2], turns[2::2], strict=True):
        opening = answering.parts[: len(answering.results)]
        assert [part.call_id for part in opening] == [made.id for made in asking.calls]


class Windowed:
    """Plays `replies` by the thread's turn, and the last for ever. A reply may be a function of the request.

    It reports `density` times the estimate as its usage, and refuses what is over `window`.
    """

    name = "scripted"

    def __init__(self, *replies, window=10**9, names_window=True, density=1.0, summary="So far, so good."):
        self.replies, self.summary = replies, summary
        self.window, self.names_window, self.density = window, names_window, density
        self.turns, self.summaries, self.refused, self.usage = [], [], [], Usage()

    async def respond(self, request, on_delta):
        check_valid(request)
        size = int(tokens(request) * self.density)
        if size > self.window:
            self.refused.append(request)
            named = self.window if self.names_window else None
            raise ModelError(ModelFault("overflow", "The prompt is too long.", context_window=named))
        is_summary = request.purpose == "summary"
        (self.summaries if is_summary else self.turns).append(request)
        reply = self.summary if is_summary else self.replies[min(request.turn, len(self.replies) - 1)]
        reply = reply(request) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if not isinstance(reply, ModelReply):
            reply = ModelReply(Message.assistant(*(reply if isinstance(reply, list) else [reply])))
        self.usage += (usage := Usage(size, 10))
        return ModelReply(reply.message, usage, reply.finish)

    @property
    def told(self):
        """The results that the latest request ends with."""
        return [result.text for result in self.turns[-1].messages[-1].results]


@tool(effect="read")
async def fetch(number: int, words: int) -> str:
    return f"Crate{number}x holds {prose(words, number)} end{number}x"


def fetches(count, words=60, start=0):
    return [call("fetch", number=number, words=words) for number in range(start, start + count)]


def chatter(count, words=100, start=0):
    """Steps that only a summary can shrink: the model's own words, none of them long."""
    return [[f"Remark{n}x {prose(words, n)}", *fetches(1, 1, n)] for n in range(start, start + count)]


def agent_on(model, window=4000, **options):
    options = {"tools": [fetch], "limits": Limits(steps=1000, repeats=1000), **options}
    return Agent(model, name="counter", context_window=window, **options)
