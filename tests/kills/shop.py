"""The agent that is killed: a tool of each kind, and a scripted model that checks what it is sent."""

import asyncio
import json
import random
import time
from collections.abc import Callable

from stepwell import Agent, Context, NeedClarification, RetryableError, tool
from stepwell.kernel.format.messages import Text
from stepwell.testing import FunctionModel, call
from tests.kills.ledger import Ledger

WRITES = ("pay", "ship", "refund")
TOOLS = ("look", "look", "put", "pay", "pay", "ship", "ship", "refund", "ask")


def plan(job: str) -> list[list[tuple[str, str]]]:
    """The job's steps. Each call is a tool, and a reference that no other call has."""
    draw = random.Random(job)
    return [
        [(draw.choice(TOOLS), f"{job}/{step}/{index}") for index in range(draw.randint(1, 3))]
        for step in range(draw.randint(1, 3))
    ]


def flaw(messages) -> str | None:
    """Why a provider would refuse this history. Written apart from the kernel's own check."""
    asked = []
    for index, message in enumerate(messages):
        if message.role != ("assistant" if index % 2 else "user") or not message.parts:
            return f"turn {index} is empty or out of turn"
        if [result.call_id for result in message.results] != asked:
            return f"turn {index} does not answer the calls before it"
        asked = [part.id for part in message.calls]
    return None if len(messages) % 2 else "it does not end with a user's turn"


def jobs_in(messages) -> list[str]:
    texts = [part.text for turn in messages for part in turn.parts if isinstance(part, Text)]
    return [text.removeprefix("job ") for text in texts if text.startswith("job ")]


def build(ledger: Ledger, hazard: Callable[[str], None]) -> Agent:
    """`hazard` is called in each tool, "before" and "after" it acts, and may not return."""

    def act(ctx: Context, ref: str, **facts) -> str:
        ledger.write("start", tool=ctx.tool, ref=ref, key=ctx.idempotency_key, attempt=ctx.attempt, **facts)
        hazard("before")
        ledger.write("effect", tool=ctx.tool, ref=ref)
        hazard("after")
        return f"did {ref}"

    def pause_seconds() -> float:
        return random.uniform(0, 0.006)

    @tool(effect="read")
    async def look(ctx: Context, ref: str):
        await asyncio.sleep(pause_seconds())
        return act(ctx, ref)

    @tool(effect="read")
    def ask(ctx: Context, ref: str):
        return act(ctx, ref) if ctx.answers else NeedClarification("Which one?")

    @tool(effect="idempotent")
    def put(ctx: Context, ref: str):
        time.sleep(pause_seconds())
        return act(ctx, ref)

    def pay(ctx: Context, ref: str):
        done = act(ctx, ref)
        time.sleep(pause_seconds())
        return done

    def was_shipped(ref: str):
        if ledger.find("effect", ref=ref):
            return f"did {ref}"
        ledger.write("cleared", ref=ref)
        return RetryableError("It was not shipped.", retry_after=0)

    @tool(reconcile=was_shipped)
    async def ship(ctx: Context, ref: str):
        await asyncio.sleep(pause_seconds())
        return act(ctx, ref)

    @tool(requires_approval=True)
    def refund(ctx: Context, ref: str, amount: int = 10):
        return act(ctx, ref, amount=amount)

    async def respond(request):
        if problem := flaw(request.messages):
            ledger.write("problem", text=f"The model was sent an invalid history: {problem}")
        await asyncio.sleep(pause_seconds())
        made = {json.loads(part.arguments)["ref"] for turn in request.messages for part in turn.calls}
        for job in jobs_in(request.messages):
            for step in plan(job):
                if step[0][1] not in made:
                    return [call(name, ref=ref) for name, ref in step]
        return "All done."

    return Agent(
        FunctionModel(respond, name="scripted"),
        name="shop",
        tools=[look, ask, put, pay, ship, refund],
        on_pending=lambda item: ledger.write("told", id=item.id),
        on_finished=lambda result: ledger.write("told", id=result.run_id),
    )
