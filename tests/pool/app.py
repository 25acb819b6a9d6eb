"""What the workers run. A message is a job and its plan: `j7: look pay, refund` is two calls, then one.

A call that ends in `!` waits, after its effect, for a "release" line in the ledger. So does the scripted
model, the first time that it is sent a job whose name ends in `!`.
"""

import asyncio
import json
import os
import random
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from stepwell import Agent, Context, RetryableError, tool
from stepwell.testing import FunctionModel, call
from tests.kills.ledger import Ledger
from tests.kills.shop import flaw

RELEASE = int(os.environ["POOL_RELEASE"])
ledger = Ledger(Path(os.environ["POOL_FOLDER"]))


def act(ctx: Context, ref: str, **facts) -> str:
    ledger.write("start", tool=ctx.tool, ref=ref, key=ctx.idempotency_key, attempt=ctx.attempt, **facts)
    time.sleep(random.uniform(0, 0.05))
    ledger.write("effect", tool=ctx.tool, ref=ref, release=RELEASE)
    while ref.endswith("!") and not ledger.find("release", job=ref.partition("/")[0]):
        time.sleep(0.02)
    time.sleep(random.uniform(0, 0.05))
    return f"did {ref}"


@tool(effect="read")
def look(ctx: Context, ref: str):
    return act(ctx, ref)


@tool(effect="read")
def nap(ctx: Context, ref: str):
    return act(ctx, ref) if ctx.attempt > 1 else RetryableError("Not yet.", retry_after=0.4)


@tool(effect="idempotent")
def put(ctx: Context, ref: str):
    return act(ctx, ref)


def pay(ctx: Context, ref: str):
    return act(ctx, ref)


def was_shipped(ref: str):
    """Never "no": a frozen worker may ship it yet."""
    return f"did {ref}" if ledger.find("effect", ref=ref) else None


@tool(reconcile=was_shipped)
def ship(ctx: Context, ref: str):
    return act(ctx, ref)


@tool(requires_approval=True)
def refund(ctx: Context, ref: str, amount: int = 10):
    return act(ctx, ref, amount=amount)


def added(ref: str):
    """Each release has a tool, and so a configuration, that the one before did not."""


def check(request):
    if problem := flaw(request.messages):
        ledger.write("problem", text=f"The model was sent an invalid history: {problem}")


async def respond(request):
    check(request)
    job, _, plan = request.messages[0].text.partition(": ")
    if job.endswith("!") and not ledger.find("asked", job=job):
        ledger.write("asked", job=job)
        while not ledger.find("release", job=job):
            await asyncio.sleep(0.02)
    await asyncio.sleep(random.uniform(0, 0.05))
    if request.turn == len(steps := plan.split(",")):
        return "All done."
    names = enumerate(steps[request.turn].split())
    return [call(name.rstrip("!"), ref=f"{job}/{request.turn}.{at}/{name}") for at, name in names]


@dataclass
class Errand:
    ref: str


def respond_as_clerk(request):
    check(request)
    ref = json.loads(request.messages[0].text)["ref"]
    if request.turn < 2:
        return [call(("pay", "refund")[request.turn], ref=f"{ref}/{request.turn}")]
    ledger.write("effect", tool="clerk", ref=ref, release=RELEASE)
    return f"did {ref}"


def tell_of_end(result):
    ledger.write("told", id=result.run_id)


clerk = Agent(
    FunctionModel(respond_as_clerk, name="scripted"),
    name="clerk",
    description="Pays, then refunds.",
    input_type=Errand,
    tools=[pay, refund],
    on_finished=tell_of_end,
)
desk = Agent(
    FunctionModel(respond, name="scripted"),
    name="desk",
    instructions=f"Release {RELEASE}.",
    tools=[look, nap, put, pay, ship, refund, tool(added, name=f"added_in_{RELEASE}")],
    subagents=[clerk],
    on_pending=lambda item: ledger.write("told", id=item.id),
    on_finished=tell_of_end,
)


def die_with_the_test():
    os.read(0, 1)
    os._exit(1)


threading.Thread(target=die_with_the_test, daemon=True).start()

if __name__ == "__main__":
    desk.run_sync(f"{sys.argv[1]}: {sys.argv[2]}", thread=sys.argv[1], run_id_hint=sys.argv[1])
