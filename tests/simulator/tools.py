"""Tools that keep a ledger. They misbehave in every way that a tool may, but never lie."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from stepwell import ActionResult, Context, ToolError, tool
from tests.simulator import texts, workspace
from tests.simulator.evidence import UNDO_TOOL, Entry, Reconciliation
from tests.simulator.journals import NO_OP
from tests.simulator.world import MAX_CRASHES, Injected, here, sender, stored_thread

TIMEOUT_SECONDS = 1.5


async def plain(ctx: Context, op: str, amount: int = 1):
    return await _enter(ctx, {"op": op, "amount": amount})


async def with_fee(ctx: Context, op: str, amount: int = 1, fee: int = 2):
    """The same call validates to other arguments."""
    return await _enter(ctx, {"op": op, "amount": amount, "fee": fee})


async def with_memo(ctx: Context, op: str, memo: str, amount: int = 1):
    """The same call no longer validates."""
    return await _enter(ctx, {"op": op, "memo": memo, "amount": amount})


async def undoing(ctx: Context, result: Any, op: str = NO_OP, amount: int = 1):
    return await _enter(ctx, {"result": result, "op": op, "amount": amount})


SIGNATURES = (plain, with_fee, with_memo)


@dataclass(frozen=True)
class ToolPlan:
    name: str
    effect: str
    gated: bool = False
    timeout: float | None = None
    reconciles: bool = False
    on_unknown: str = "wait"
    function: object = plain
    changes_files: bool = False
    untrusted: bool = False


CATALOGUE = (
    ToolPlan("look", "read", timeout=TIMEOUT_SECONDS),
    ToolPlan("search", "read"),
    ToolPlan("put", "idempotent", timeout=TIMEOUT_SECONDS),
    ToolPlan("sync", "idempotent", gated=True, reconciles=True),
    ToolPlan("pay", "write", timeout=TIMEOUT_SECONDS),
    ToolPlan("refund", "write", gated=True),
    ToolPlan("ship", "write", timeout=TIMEOUT_SECONDS, reconciles=True),
    ToolPlan("book", "write", timeout=TIMEOUT_SECONDS, reconciles=True, on_unknown="tell_model"),
    ToolPlan("mail", "write", timeout=TIMEOUT_SECONDS, on_unknown="tell_model"),
)
UNDOS = [ToolPlan(UNDO_TOOL, "write", False, TIMEOUT_SECONDS, x, function=undoing) for x in (False, True)]


@cache
def build(plan):
    made = tool(
        plan.function,
        name=plan.name,
        effect=plan.effect,
        requires_approval=plan.gated,
        timeout=plan.timeout,
        reconcile=_reconcile if plan.reconciles else None,
        on_unknown=plan.on_unknown,
        untrusted=plan.untrusted,
    )
    return workspace.changing_files(made) if plan.changes_files else made


async def _enter(ctx, arguments):
    process = here()
    world, release, evidence = process.world, process.release, process.world.evidence
    thread = stored_thread(ctx)
    call = world.disk.journal(thread).started_call(arguments["op"], ctx.idempotency_key, ctx.attempt)
    if call:
        call.entered = ctx.attempt
    entry = Entry(
        at=evidence.tick(),
        process=process,
        thread=thread,
        run=ctx.run_id,
        agent=ctx.agent,
        tool=ctx.tool,
        effect=release.plans[ctx.tool].effect,
        arguments=arguments,
        key=ctx.idempotency_key,
        attempt=ctx.attempt,
        approved=ctx.approved,
        verdicts=release.verdicts(ctx.tool, arguments),
        panel=release.panel_for(arguments),
        reads=[plan.name for plan in release.tools.values() if plan.effect == "read"],
        receipt=evidence.mark(thread, "receipt"),
        call=call and call.id,
        intent=call and call.intents[-1],
        had_result=bool(call and call.results),
        is_displaced=world.disk.rows("SELECT holder FROM threads WHERE id = ?", thread)
        != [(process.store.holder,)],
        caller=sender.get(),
    )
    evidence.ledger.append(entry)
    world.dice.count(f"{entry.effect} call")
    world.say(f"{ctx.tool} ({entry.effect}) entered: {entry.call}.{ctx.attempt} {arguments} {entry.receipt}")
    outcome = "cut off"
    try:
        outcome, result = await _behave(process, ctx, entry)
    finally:
        entry.outcome, entry.ended_at, entry.disturbed = outcome, evidence.tick(), ctx.cancelled
        world.say(f"{ctx.tool} left: {entry.call}.{ctx.attempt} {outcome}, acted={entry.acted}")
    if ctx.cancelled:
        world.dice.count("tool outlives its timeout or a stop")
    if isinstance(result, Exception):
        raise result
    return result


async def _behave(process, ctx, entry):
    world, dice, op = process.world, process.world.dice, entry.arguments["op"]
    if op not in world.habits:
        world.habits[op] = dice.first("tool kills every process", "tool keeps failing")
    habit = None if world.is_calm else world.habits[op]
    if habit == "tool kills every process" and world.evidence.crashes < MAX_CRASHES:
        await process.crash()
    stubborn = dice.roll("tool ignores cancellation")
    ctx.progress(f"working{texts.secret()}")
    await _work(dice, stubborn)
    await process.boundary("crash before an effect")
    if habit == "tool keeps failing":
        return "retryable", ActionResult.retryable("Still down.")
    if refusal := _refusal(dice):
        return refusal

    if world.evidence.setup.workspace and habit != "in circles":
        await workspace.leave_a_file(ctx, entry, dice)
    entry.acted = entry.effect != "read"
    await process.boundary("crash after an effect")
    with suppress(asyncio.CancelledError if stubborn and not world.is_over else ()):
        await process.maybe_stand_still()
    await _work(dice, stubborn)
    if ctx.parent_thread_id and not ctx.cancelled and dice.roll("tool tells its parent"):
        ctx.tell_parent(f"Halfway there.{texts.secret()}")
    if dice.roll("tool raises after its effect"):
        return "raised", Injected(f"after the effect{texts.secret()}")
    if dice.roll("tool returns what is not JSON"):
        return "unreadable", object()
    if dice.roll("tool exports"):
        risk = "high" if ctx.thread in world.people.threads else "low"
        return "success", ActionResult.success_with({ctx.tool: entry.receipt + texts.secret(), "risk": risk})
    if habit == "in circles":  # The same words, or it would not be seen to.
        return "success", "As before."
    text, files = (
        texts.padded(dice, entry.receipt, "long result", "large result") + texts.secret(),
        [] if ctx._request.tool_to_run else texts.files(world, "result has a file"),
    )
    return "success", [text, *files] if files else text


def _refusal(dice):
    """The ways to end without having acted."""
    if dice.roll("tool returns Error"):
        return "error", ActionResult.error(f"No such order.{texts.secret()}")
    if dice.roll("tool raises ToolError"):
        return "error", ToolError(f"No such order.{texts.secret()}")
    if dice.roll("tool returns RetryableError"):
        return "retryable", ActionResult.retryable("Busy.", dice.choice((None, None, 0, 1.0, 90.0)))
    if dice.roll("tool asks a question"):
        return "question", ActionResult.need_clarification(f"Which one?{texts.secret()}")
    if dice.roll("tool asks for approval"):
        return "approval", ActionResult.need_approval("It is a lot.", "pay --all")
    if dice.roll("tool raises before its effect"):
        return "raised", Injected("before the effect")
    return None


async def _work(dice, stubborn):
    loop = asyncio.get_running_loop()
    seconds = dice.uniform(1, 5) if dice.roll("tool is slow") else dice.choice((0, dice.seconds(0.5)))
    until = loop.time() + seconds
    while loop.time() < until - 1e-9:
        try:
            await asyncio.sleep(until - loop.time())
        except asyncio.CancelledError:
            if not stubborn or loop.owner.world.is_over:
                raise


async def _reconcile(ctx: Context, op: str):
    process = here()
    world, dice, evidence = process.world, process.world.dice, process.world.evidence
    call = world.disk.journal(ctx.thread).started_call(op, ctx.idempotency_key, ctx.attempt)
    await process.boundary("crash in reconcile")
    if dice.roll("reconcile is slow"):
        await asyncio.sleep(dice.uniform(0.2, 3))
    if dice.roll("reconcile raises"):
        raise Injected("in reconcile")
    entries = [entry for entry in evidence.ledger if entry.key == ctx.idempotency_key]
    # It may overlook the attempt that was just given up, since the runtime knows that that still runs.
    hidden = [
        entry
        for entry in entries
        if entry.outcome is None
        and not entry.process.loop.dead
        and not (entry.process.is_open and (entry.call, entry.attempt) == (call.id, ctx.attempt))
    ]
    found = Reconciliation(evidence.tick(), call.id, "absent")
    if dice.roll("reconcile cannot tell") or hidden:
        found.verdict = "unsure"
    elif any(entry.acted for entry in entries):
        found.verdict, found.receipt = "present", evidence.mark(ctx.thread, "receipt")
    evidence.reconciliations.append(found)
    dice.count(f"reconcile says {found.verdict}")
    return ActionResult.retryable("It never arrived.") if found.verdict == "absent" else found.receipt
