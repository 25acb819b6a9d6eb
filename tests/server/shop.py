"""An app for the server's tests, on a scripted model. Its effects go to `ledger.txt` in the working folder.

A message names tools, one a line, each with JSON arguments or none. Any other message is repeated. One that
starts with "slowly" is repeated a word at a time, and stops halfway until the file `go` exists.
"""

import asyncio
import json
from pathlib import Path

from stepwell import Agent, Context, Message, NeedClarification, Workflow, tool
from stepwell.kernel.format.model import ModelReply, Usage
from stepwell.server import Principal
from stepwell.testing import call


def note(line):
    with Path("ledger.txt").open("a", encoding="utf-8") as ledger:
        ledger.write(f"{line}\n")


async def released():
    while not Path("go").exists():
        await asyncio.sleep(0.01)


@tool(requires_approval=True)
async def refund(order: str = "A77", cents: int = 500):
    """Refund an order."""
    note(f"refund {order} {cents}")
    return f"refunded {order}"


@tool(effect="read")
async def whoami(ctx: Context):
    return {"owner": ctx.owner, "metadata": ctx.metadata, "adapter": ctx.adapter, "origin": ctx.origin}


async def ship(ctx: Context):
    return f"shipped to {ctx.answers[0]}" if ctx.answers else NeedClarification("Where to?")


@tool(timeout=0.05)
async def charge():
    """Its outcome is unknown."""
    note("charge")
    await asyncio.sleep(60)


async def hold():
    note("hold")
    await released()
    return "let go"


async def crash():
    raise RuntimeError("It broke.")


class Parrot:
    name = "scripted"

    async def respond(self, request, on_delta):
        turn, names = request.messages[-1], {schema.name for schema in request.tools}
        lines = [line.partition(" ") for line in turn.text.split("\n\n")[-1].splitlines()]
        if lines and all(name in names for name, _, _ in lines):
            calls = [call(name, **json.loads(arguments or "{}")) for name, _, arguments in lines]
            return ModelReply(Message.assistant(*calls), Usage(10, 5))
        text = turn.text or "Done: " + "; ".join(result.text for result in turn.results)
        words = text.split(" ")
        for number, word in enumerate(words):
            if words[0] == "slowly" and number == len(words) // 2:
                await released()
            on_delta(" " * bool(number) + word)
        return ModelReply(Message.assistant(text), Usage(10, 5))


clerk = Agent(Parrot(), name="clerk", tools=[refund])
billing = Agent(Parrot(), name="billing", tools=[whoami])
shop = Agent(
    Parrot(),
    name="shop",
    description="Helps with orders.",
    instructions="The secret instructions.",
    tools=[refund, whoami, ship, charge, hold, crash],
    subagents=[clerk],
    handoffs=[billing],
)
batch = Workflow("batch")
tasks = batch.map(batch.input, clerk, name="tasks")
batch.returns([tasks, batch.event("paid", after=[tasks])])
agents = [shop, batch]


def authenticate(request):
    """The token `as-ann` is the user ann."""
    user = request.headers.get("authorization", "").partition("Bearer as-")[2]
    return Principal(user, {"user": user}) if user else None


def authorize(principal, right, thread):
    return True if principal.id == "manager" and right in ("list", "read", "approve", "edit") else None
