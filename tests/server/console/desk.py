"""The shop's agents, and those that the console's tests need beside them."""

from dataclasses import dataclass

from stepwell import (
    Agent,
    Context,
    Limits,
    Milestone,
    NeedClarification,
    StreamRule,
    Verifier,
    Workflow,
    tool,
)
from stepwell.kernel.format.results import RetryableError
from stepwell.testing import ScriptedModel, call
from tests.server import shop
from tests.server.serving import ledger

HOSTILE = (
    '<img src=x onerror="document.title=1"><script>document.title=1</script>'
    '<a href="javascript:document.title=1">a</a> [b](javascript:document.title=1) </pre><style>*{}</style>'
)
LONG_STEPS = 250


@tool(requires_approval=True)
async def pay(account: int, note: str, rate: float = 0.5):
    shop.note(f"pay {account} {note!a} {rate}")
    return note


async def pick(ctx: Context):
    schema = {"type": "string", "enum": ["post", HOSTILE]}
    return f"by {ctx.answers[0]}" if ctx.answers else NeedClarification(HOSTILE, schema)


async def flaky():
    if "flaky" in ledger():
        return "It worked."
    shop.note("flaky")
    return RetryableError("It is busy.", retry_after=0.01)


@tool(effect="read")
async def look(number: int):
    return f"Page {number}. " + "Nothing to note. " * 10


@dataclass
class Order:
    number: int


async def fail(reason: str):
    raise RuntimeError(reason)


teller = Agent(shop.Parrot(), name="teller", description=HOSTILE, tools=[pay, pick, flaky])
hasty = Agent(shop.Parrot(), name="hasty", tools=[shop.refund], limits=Limits(pending_seconds=3600))
careful = Agent(shop.Parrot(), name="careful", stream_rules=[StreamRule("promise", "pause")])
builder = Agent(
    ScriptedModel(["It is out."]),
    name="builder",
    milestones=[Milestone("ship", "It is released.", Verifier.person())],
)
strict = Agent(
    ScriptedModel(["It is nearly out.", "It is out."]),
    name="strict",
    milestones=[Milestone("ship", "It is released.", lambda ctx, answer: "nearly" not in answer)],
)
reader = Agent(
    ScriptedModel([*(call("look", number=n) for n in range(LONG_STEPS)), "All read.", "Still here."]),
    name="reader",
    tools=[look],
    context_window=8000,
    limits=Limits(steps=LONG_STEPS + 1),
)
typed = Workflow("typed", input_type=Order)
typed.tool(look, {"number": typed.input.number})
broken = Workflow("broken")
broken.tool(fail, {"reason": broken.input})
agents = [*shop.agents, teller, hasty, careful, builder, strict, reader, typed, broken]
