"""Small agents on scripted models."""

from stepwell import Agent, tool
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ModelReply, Usage
from stepwell.testing import FunctionModel, ScriptedModel, call


def scripted(name, *replies, **options):
    return Agent(ScriptedModel(list(replies)), name=name, **options)


def latest(request):
    """All that the model has just been told."""
    turn = request.messages[-1]
    return " | ".join([*(result.text for result in turn.results), *filter(None, [turn.text])])


def relay(name, *replies, **options):
    """Gives these replies, and from then on answers with what it was last told."""

    def reply(request):
        return replies[request.turn] if request.turn < len(replies) else latest(request)

    return Agent(FunctionModel(reply), name=name, **options)


class Ledger:
    def __init__(self):
        self.paid = []

        async def pay(order: str):
            self.paid.append(order)
            return f"paid {order}"

        self.pay, self.gated = tool(pay), tool(pay, requires_approval=True)


class Spender:
    """A model that takes `steps` steps of 100 tokens and one cent each, and counts them over all threads."""

    name = "spender"

    def __init__(self, steps=10**9):
        self.calls, self._steps = 0, steps

    async def respond(self, request, on_delta):
        self.calls += 1
        said = call("look", n=request.turn) if request.turn + 1 < self._steps else "done"
        return ModelReply(Message.assistant(said), Usage(90, 10))

    def price(self, usage):
        return 0.01


@tool(effect="read")
async def look(n: int):
    return n
