"""Events: their order, cursors, deltas, and subscribers that misbehave."""

import asyncio
from contextlib import aclosing

import pytest

from stepwell import Agent, Context, Limits, Message, RunResult, Runtime, events
from stepwell.errors import NotFound, StepwellError, UsageError
from stepwell.events import CallEnded, CallStarted, ModelFailed, RunStarted, TextDelta, ToolProgress
from stepwell.kernel.format.model import ModelFault, ModelReply
from stepwell.models import ModelError
from stepwell.runtime import intake
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.runs import Gate, Shop, approve, collect, has_status, records

pytestmark = pytest.mark.each_store

PUBLIC = tuple(getattr(events, name) for name in events.__all__ if name not in ("Event", "TextDelta"))


class Streaming:
    """A scripted model. Each attempt is a list of steps: text, a `Gate` to stop at, or an error."""

    name = "scripted"

    def __init__(self, *attempts):
        self._attempts = list(attempts)

    async def respond(self, request, on_text):
        text = ""
        for step in self._attempts.pop(0):
            if isinstance(step, Gate):
                await step.pass_through()
            elif isinstance(step, Exception):
                raise step
            else:
                on_text(step)
                text += step
        return ModelReply(Message.assistant(text))


def kinds(seen):
    return [type(event).__name__ for event in seen if isinstance(event, PUBLIC)]


def journaled(seen):
    return [event for event in seen if hasattr(event, "cursor")]


def deltas(seen):
    return [(event.attempt, event.offset, event.text) for event in seen if isinstance(event, TextDelta)]


async def read_to(stream, kind):
    seen = [await anext(stream)]
    while not isinstance(seen[-1], kind):
        seen.append(await anext(stream))
    return seen


async def test_a_stream_ends_with_the_result_and_a_resumed_one_goes_on_from_there(shop):
    first = await collect(shop.agent.stream("refund", store=":memory:"))
    assert kinds(first) == ["RunStarted", "ModelRequested", "ModelReplied", "PendingOpened", "RunResult"]
    second = await collect(shop.agent.stream(decisions=approve(first[-1]), store=":memory:"))
    assert kinds(second) == [
        *("PendingClosed", "CallStarted", "CallEnded"),
        *("ModelRequested", "ModelReplied", "RunEnded", "RunResult"),
    ]
    assert "".join(text for *_, text in deltas(second)) == second[-1].output == "re: refunded"


@pytest.mark.parametrize("children", [False, True])
async def test_deltas_come_before_the_reply_and_a_retry_starts_a_new_attempt(children):
    fault = ModelError(ModelFault("transient", "Dropped.", retry_after=0.001))
    agent = Agent(Streaming(["Hel", "p", fault], ["Hé", "llo 🌍", "!"]))
    seen = await collect(agent.stream("Hi.", store=":memory:", children=children))
    assert deltas(seen) == [(1, 0, "Hel"), (1, 3, "p"), (2, 0, "Hé"), (2, 2, "llo 🌍"), (2, 7, "!")]
    order = [
        type(event) for event in seen if isinstance(event, TextDelta | ModelFailed | events.ModelReplied)
    ]
    assert order == [TextDelta, TextDelta, ModelFailed, TextDelta, TextDelta, TextDelta, events.ModelReplied]


async def test_a_reconnect_in_the_middle_of_a_reply_gets_its_text_from_offset_zero(path):
    gate = Gate()
    async with Runtime(Agent(Streaming(["one ", gate, "two"])), store=path) as runtime:
        async with aclosing(runtime.stream("Hi.", thread="t")) as stream:
            before = await read_to(stream, TextDelta)
        async with aclosing(runtime.events("t", after=journaled(before)[-1].cursor)) as stream:
            after = await read_to(stream, TextDelta)
            gate.open()
            after += await collect(stream)
    assert (deltas(before), deltas(after)) == ([(1, 0, "one ")], [(1, 0, "one "), (1, 4, "two")])


async def test_progress_comes_between_the_start_and_the_end_of_its_call():
    def copy(ctx: Context):
        ctx.progress("1 of 2")
        ctx.progress("2 of 2")

    seen = await collect(Shop(tools=[copy]).agent.stream("copy", store=":memory:"))
    started, *progress, ended = [e for e in seen if isinstance(e, CallStarted | ToolProgress | CallEnded)]
    assert progress == [ToolProgress(started.call_id, "copy", f"{number} of 2") for number in (1, 2)]
    assert isinstance(ended, CallEnded)


async def test_a_reconnect_at_any_cursor_neither_misses_nor_repeats(runtime):
    await runtime.run(decisions=approve(await runtime.run("look refund", thread="t")))
    last = await runtime.run("pay", thread="t")
    whole = await records(runtime, "t")
    assert len({record.cursor for record in whole}) == len(whole) > 20
    for seen, record in enumerate(whole, 1):
        rest = await collect(runtime.events("t", after=record.cursor))
        assert (journaled(rest), rest[-1]) == (whole[seen:], last)


async def test_a_cursor_lost_with_the_end_of_the_journal_skips_nothing_written_since(runtime):
    await runtime.run("kept", thread="t")
    kept = await records(runtime, "t")
    await runtime.run("new", thread="t")
    epoch = kept[-1].cursor.split("-")[0]
    lost = f"{epoch}-{len(kept) + 3}"  # As if that epoch had written three more records, unsynced.
    after = await collect(runtime.events("t", after=lost, follow=False))
    assert after == (await records(runtime, "t"))[len(kept) :]


async def test_a_subscriber_in_another_runtime_gets_the_records_and_the_text_whole(runtime, shop, path):
    running = asyncio.create_task(collect(runtime.stream("hold", thread="t")))
    await shop.gate.reached()
    async with Runtime(store=path) as other, aclosing(other.events("t")) as stream:
        seen = await read_to(stream, CallStarted)
        shop.gate.open()
        seen += await collect(stream)
    assert journaled(seen) == await records(runtime, "t")
    assert (seen[-1], deltas(seen)) == ((await running)[-1], [(2, 0, "re: held")])


async def test_a_stream_leaves_out_other_runs_and_events_has_them_all(runtime):
    await runtime.submit("one", thread="t")
    own = await collect(runtime.stream("two", thread="t"))
    assert "".join(text for *_, text in deltas(own)) == "re: two"
    await runtime.submit("three", thread="t")
    every = await collect(runtime.events("t"))
    assert (kinds(every).count("RunStarted"), every[-1].output) == (3, "re: three")


async def test_the_stream_of_a_steering_request_follows_the_run_that_it_joined(runtime, shop):
    running = asyncio.create_task(runtime.run("hold", thread="t"))
    await shop.gate.reached()
    stream = runtime.stream("hurry", thread="t", on_busy="steer")
    await anext(stream)
    shop.gate.open()
    seen = await collect(stream)
    assert ("".join(text for *_, text in deltas(seen)), seen[-1]) == ("re: hurry", await running)


async def test_without_follow_nothing_is_run(runtime, shop):
    await runtime.submit("pay", thread="t")
    assert (await collect(runtime.events("t", follow=False)), shop.requests) == ([], [])


async def test_a_subscriber_that_reads_nothing_stalls_no_run_and_misses_no_record(runtime):
    stream = runtime.stream(" ".join(["look"] * 100), thread="t", run_id_hint="r")
    seen = await read_to(stream, RunStarted)
    await has_status(runtime, "r", "completed")
    seen += await collect(stream)
    assert kinds(seen).count("CallEnded") == 100
    assert "".join(text for *_, text in deltas(seen)) == seen[-1].output


async def test_a_slow_subscriber_keeps_only_the_newest_progress():
    async def count(ctx: Context):
        for number in range(1000):
            ctx.progress(number)

    seen = await collect(Shop(tools=[count]).agent.stream("count", store=":memory:"))
    assert [int(event.message) for event in seen if isinstance(event, ToolProgress)] == [*range(744, 1000)]


async def test_an_abandoned_stream_leaves_the_run_going_and_no_task_behind(shop, path):
    before = asyncio.all_tasks()
    async with Runtime(shop.agent, store=path) as runtime:
        async for event in runtime.stream("hold", thread="t", run_id_hint="r"):
            if isinstance(event, CallStarted):
                break
        subscriber = asyncio.create_task(collect(runtime.events("t")))
        await shop.gate.reached()
        subscriber.cancel()
        shop.gate.open()
        await has_status(runtime, "r", "completed")
    assert asyncio.all_tasks() == before


async def test_a_caller_that_stops_at_the_result_of_agent_stream_leaves_no_task_behind(shop, path):
    before = asyncio.all_tasks()
    stream = shop.agent.stream("pay", store=path)
    await read_to(stream, RunResult)
    assert asyncio.all_tasks() == before


async def test_a_subscriber_is_told_when_its_runtime_closes(shop, path):
    async with Runtime(shop.agent, store=path, grace_seconds=0) as runtime:
        subscriber = asyncio.create_task(collect(runtime.stream("hold")))
        await shop.gate.reached()
    with pytest.raises(StepwellError, match="closed"):
        await subscriber


async def test_a_bad_thread_or_cursor_is_named(runtime):
    with pytest.raises(NotFound, match="'t'"):
        await anext(runtime.events("t"))
    await runtime.run("hello", thread="t")
    for cursor in ("", "7", 7, "1-1\n"):
        with pytest.raises(UsageError, match="not a cursor"):
            await anext(runtime.events("t", after=cursor))


async def test_a_reader_that_is_slower_than_the_model_catches_up_in_one_event(path):
    gate, done = Gate(), Gate()
    async with Runtime(Agent(Streaming(["a", "b", gate, "c", "d", done])), store=path) as runtime:
        seen = []
        async for event in runtime.stream("Go."):
            if isinstance(event, TextDelta):
                seen.append(event)
                (gate if len(seen) == 1 else done).open()
                await done.reached()
    assert deltas(seen) == [(1, 0, "a"), (1, 1, "bcd")]


@pytest.mark.parametrize(("steps", "size"), [(1, 100_000), (40, 1)])
async def test_a_reader_misses_no_record_that_is_too_large_or_too_many_to_hand_over(path, steps, size):
    replies = [["x" * size, call("look", n=n)] for n in range(steps)]

    async def look(n: int) -> int:
        return n

    agent = Agent(ScriptedModel([*replies, "Done."]), tools=[look], limits=Limits(steps=100))
    async with Runtime(agent, store=path) as runtime:
        seen = []
        async for event in runtime.stream("Go.", thread="t"):
            seen.append(event)
            if isinstance(event, RunStarted):
                await runtime.drain()
        stored = await collect(runtime.events("t", follow=False))
    assert journaled(seen) == stored[1:]
    assert seen[-1].output == "Done."


async def test_a_turn_that_runs_here_is_not_read_back_from_the_store(path, monkeypatch):
    async with Runtime(Agent(Streaming(["a"], ["b"])), store=path) as runtime:
        await runtime.run("First.", thread="t")
        await runtime.drain()
        monkeypatch.setattr(type(runtime._store), "read", None)
        assert (await collect(runtime.stream("Second.", thread="t")))[-1].output == "b"


async def test_a_stream_that_steers_gets_a_child_that_started_while_its_request_was_on_the_way(
    path, monkeypatch
):
    thinking, reading = Gate(), Gate()

    async def lead(request):
        await thinking.pass_through()
        return "Done." if request.turn else call("reader", task="Read.")

    async def read(request):
        await reading.pass_through()
        return "Read."

    agent = Agent(FunctionModel(lead), name="lead", subagents=[Agent(FunctionModel(read), name="reader")])
    async with Runtime(agent, store=path) as runtime:
        running, plan = asyncio.create_task(runtime.run("Go.", thread="t")), intake._plan

        async def plan_and_dawdle(*arguments):
            ticket = await plan(*arguments)
            thinking.open()
            await reading.reached()
            return ticket

        await thinking.reached()
        monkeypatch.setattr(intake, "_plan", plan_and_dawdle)
        stream = runtime.stream("Hurry.", thread="t", on_busy="steer", children=True)
        seen = [await anext(stream)]
        reading.open()
        seen += await collect(stream)
        await running
    assert events.RunEnded in [type(x.event) for x in seen if isinstance(x, events.ChildEvent)]
