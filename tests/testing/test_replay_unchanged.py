"""An unchanged agent replays any thread with no difference. The threads are made by the real runtime."""

import asyncio
import json
import random
import threading
from collections import Counter
from contextlib import suppress
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import Field

from stepwell import (
    Agent,
    Answer,
    Approve,
    Context,
    Deny,
    Error,
    Limits,
    Message,
    NeedApproval,
    NeedClarification,
    Overrides,
    Retry,
    RetryableError,
    Rule,
    Runtime,
    Success,
    ToolSchema,
    open_inbox,
    tool,
)
from stepwell.errors import AlreadyDecided, UsageError
from stepwell.kernel import ModelFault, ModelReply, ToolCall
from stepwell.models import ModelError
from stepwell.stores.protocol import Clock
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.testing import FunctionModel, ScriptedModel, call, replay
from stepwell.testing.boundaries import CrashingStore, TrialState

THREADS = 40
MOVES = 40


def build(draw):
    async def misbehave(ctx):
        for _ in range(draw.randrange(8)):
            await asyncio.sleep(0)
        if draw.random() < (0.7 if ctx.tool == "checked" else 0.1):
            raise TimeoutError
        odd = [Error("No."), NeedClarification("Which?"), NeedApproval("Sure?"), RetryableError("Later.", 0)]
        return draw.choice([*odd, *["Done."] * 5, Success({"level": draw.randrange(3)})])

    async def act(ctx: Context, amount: int, id: Annotated[str, Field(default_factory=lambda: uuid4().hex)]):
        return await misbehave(ctx)

    async def reconcile(amount: int, id: str):
        return draw.choice([None, None, "It happened.", RetryableError("It did not.", 0)])

    async def same():
        return "The same."

    async def never():
        return RetryableError("Later.", 0)

    async def is_large(ctx, arguments):
        await asyncio.sleep(0)
        return arguments.get("amount", 0) > 2 + ctx.metadata.get("trust", 0)

    tools = [
        tool(same),
        tool(never),
        tool(act, name="read", effect="read"),
        tool(act, name="put", effect="idempotent"),
        tool(act, name="write"),
        tool(act, name="told", on_unknown="tell_model"),
        tool(act, name="checked", reconcile=reconcile),
        tool(act, name="gated", requires_approval=True),
    ]

    async def respond(request):
        await asyncio.sleep(0)
        if "Loop." in "".join(turn.text for turn in request.messages[-9:]):
            return call("same")
        if draw.random() < 0.2:
            raise ModelError(ModelFault(draw.choice(["transient", "stale", "fatal", "fatal"]), "It is down."))
        names = ["read", "read", "put", "write", "told", "checked", "gated", "client", "gone", "extra"]
        calls = [call(draw.choice(names), amount=draw.choice([1, 1, "2", 3, 9, "x"])) for _ in range(3)]
        odd = [
            ToolCall("", "read", "{"),
            call("never"),
            ModelReply(Message.assistant(*calls), finish=draw.choice(["truncated", "refused"])),
        ]
        return draw.choice([*odd, "Done.", "Done.", calls, calls, calls[:2], calls[:1], calls[:1]])

    async def instructions(ctx):
        return f"The level was {ctx.working_set.get('level')}."

    extra = tool(act, name="extra")

    async def tools_for(ctx):
        return [*tools, extra] if ctx.metadata.get("trust") else tools

    async def is_forbidden(ctx, arguments):
        return arguments.get("amount") == 9 and ctx.tool != "read"

    async def on_finished(result):
        pass

    return Agent(
        FunctionModel(respond, name="scripted"),
        name="busy",
        instructions=instructions,
        tools=tools_for,
        rules=[Rule.ask(is_large), Rule.deny(is_forbidden)],
        fallback_models=[FunctionModel(respond, name="scripted too")],
        limits=Limits(steps=6, repeats=draw.choice([3, 4]), pending_seconds=100),
        on_finished=on_finished,
    )


class SetClock(Clock):
    seconds = 1_000_000.0

    def now(self):
        return self.seconds


def decision_on(item, draw):
    edit = {"amount": draw.choice([1, 3, 9, "x"])}
    choices = {
        "approval": [Approve(item.id), Approve(item.id, edit)],
        "uncertain": [Retry(item.id), Answer(item.id, 1)],
    }
    return draw.choice([*choices.get(item.kind, [Answer(item.id, "Yes.")]) * 2, Deny(item.id)])


async def make_a_move(runtime, clock, draw):
    clock.seconds += draw.choice([0, 1, 1, 1, 1, 1, 150])
    chance, pending = draw.random(), await runtime.pending("t")
    last = (await runtime._host.store.view("t")).run
    if pending and chance < 0.7:
        metadata = {"trust": draw.randrange(2)} if chance < 0.1 else None
        await runtime.submit(decisions=[decision_on(draw.choice(pending), draw)], metadata=metadata)
    elif last and last.status == "failed" and chance < 0.5:
        await runtime.submit(continue_run_id=last.id, limits=Limits(steps=9))
    elif chance > 0.95:
        await runtime.cancel("t")
    elif chance > 0.9:
        await runtime.add_messages("t", [f"Earlier {chance}.", Message.assistant(call("write", amount=1))])
    elif chance > 0.75 or not last or last.ended_seq:
        sender, receiver = open_inbox()
        await runtime.submit(
            draw.choice(["Go.", "Go.", "Go.", "Loop."]),
            thread="t",
            on_busy=draw.choice(["queue", "steer", "steer", "interrupt", "reject"]),
            limits=draw.choice([None, None, Limits(steps=2), Limits(tokens=900), Limits(seconds=1)]),
            overrides=draw.choice([None, Overrides(temperature=0.5)]),
            frontend_tools=draw.choice([(), [ToolSchema("client")]]),
            run_inbox=receiver,
        )
        if draw.random() < 0.2:
            await sender.send("It is ready.")
    runtime._host.wake("t")
    for _ in range(draw.choice([3, 10, 100])):
        await asyncio.sleep(0)


async def live(trial, clock, agent, draw, moves):
    """Until the moves are made, or the process dies."""

    async def act():
        await runtime.add_messages("t", ["Hello.", Message.assistant("Hello.")])
        for _ in moves:
            with suppress(AlreadyDecided, UsageError):
                await make_a_move(runtime, clock, draw)

    trial.crash = None
    store = CrashingStore(trial, on_death=lambda: acting.cancel())
    store.clock = store._dispatch._clock = clock
    async with Runtime(agent, store=store, grace_seconds=0) as runtime:
        await asyncio.wait([acting := asyncio.create_task(act())])
    return store.is_dead or acting.result()


async def random_threads(seed):
    draw, clock, moves = random.Random(seed), SetClock(), iter(range(MOVES))
    agent, trial = build(draw), TrialState(lambda names: draw.random() < 0.02)
    while await live(trial, clock, agent, draw, moves):
        pass
    trial.is_target = lambda names: False
    store = CrashingStore(trial, on_death=print)
    async with Runtime(agent, store=store, grace_seconds=0) as runtime:
        with suppress(UsageError):  # It has open calls.
            await runtime.submit("Go.", thread=await runtime.fork("t", new_thread="fork"))
            runtime._host.wake("fork")
            await runtime._host.drain()
        return agent, [line async for line in runtime.export()]


async def test_random_threads_replay_with_no_difference():
    seen = Counter()
    for seed in range(THREADS):
        agent, lines = await random_threads(seed)
        report = replay(agent, lines)
        assert not report.differences, f"Seed {seed}. {report}"
        for body in (json.loads(json.loads(line).get("body", "{}")) for line in lines):
            seen.update(str(body.get(name)) for name in ("kind", "how", "status", "reason"))
            seen.update([body.get("item", {}).get("kind"), body.get("fault", {}).get("cause")])

    wanted = """approval question frontend_tool uncertain crash raised expired withdrawn denied unknown
        not_started call_deferred reconcile_failed request_joined noted messages_added thread_forked
        run_amended model_failed model_error cancelled interrupted rejected
        step_limit token_limit time_limit repeat_limit"""
    assert [name for name in wanted.split() if not seen[name]] == []


async def test_a_thread_that_still_waits_replays_straight_from_its_runtime():
    @tool(requires_approval=True)
    def refund():
        pass

    agent = Agent(FunctionModel(lambda request: call("refund"), name="scripted"), tools=[refund])
    async with Runtime(agent, store=":memory:") as runtime:
        assert (await runtime.run("Go.", thread="t")).status == "waiting"
        assert str(replay(agent, runtime.export("t"))) == "No difference in 1 step."


@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
@pytest.mark.parametrize("late", ["Done.", Error("No."), NeedClarification("Which?"), NeedApproval("Sure?")])
async def test_a_timeout_and_its_late_result_replay_with_no_difference(effect, late):
    go_on = threading.Event()

    @tool(effect=effect, timeout=0.01)
    def slow():
        go_on.wait()
        return late

    async def stored(runtime):
        await runtime.work(until_idle=True)
        return len([event async for event in runtime.events("t", follow=False)])

    agent = Agent(ScriptedModel([call("slow"), "Done."]), name="slow", tools=[slow])
    # The clock stands still, so the late result comes before any retry.
    async with Runtime(agent, store=SqliteStore.in_memory(SetClock())) as runtime:
        await runtime.submit("Go.", thread="t")
        timed_out = await stored(runtime)
        go_on.set()
        while await stored(runtime) == timed_out:
            await asyncio.sleep(0.001)
        replay(agent, runtime.export("t")).assert_same()
