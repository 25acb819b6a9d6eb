"""A reader that is slow gets nothing of a new thread that takes the id of the one that it was reading."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from stepwell import Agent, Context, RunResult, Runtime
from stepwell.errors import NotFound, ThreadBusy
from stepwell.events import TextDelta
from stepwell.guards import Guard, Refuse
from stepwell.runtime.drive import journal
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support.runs import collect, until

pytestmark = pytest.mark.each_store


async def look(ctx: Context, at: str):
    ctx.progress(f"Looking at {at}.")
    return at


def reply(request):
    subject, steps = request.messages[0].text.split()
    return call("look", at=f"{subject} {request.turn}") if request.turn < int(steps) else f"All of {subject}."


AGENT = Agent(FunctionModel(reply), name="looker", tools=[look])


async def own_stream(runtime):
    return runtime.stream("apples 20", thread="t", owner="ann")


async def thread_events(runtime):
    await runtime.submit("apples 20", thread="t", owner="ann")
    return runtime.events("t")


async def run_events(runtime):
    return runtime.follow(await runtime.submit("apples 20", thread="t", owner="ann"))


@pytest.mark.parametrize("is_elsewhere", [False, True])
@pytest.mark.parametrize("events_of", [own_stream, thread_events, run_events])
async def test_a_stream_ends_with_its_thread(path, events_of, is_elsewhere):
    async with Runtime(AGENT, store=path) as runtime, Runtime(AGENT, store=path) as another:
        writer = another if is_elsewhere else runtime
        async with aclosing(await events_of(runtime)) as stream:
            seen = [await anext(stream)]
            await runtime.run(thread="t")
            await until(lambda: is_deleted(writer))
            await writer.run("secrets 23", thread="t", owner="bob")
            with pytest.raises(NotFound, match="deleted"):
                async for event in stream:
                    seen.append(event)
    assert "secrets" not in repr(seen)


async def is_deleted(runtime):
    with suppress(ThreadBusy):
        await runtime.delete("t")
        return True


async def test_an_old_verdict_does_not_show_the_answer_of_the_new_thread(path):
    guard = Guard(lambda text: "secrets" not in text or Refuse("No."), on="answer")
    async with Runtime(Agent(FunctionModel(reply), capabilities=[guard]), store=path) as runtime:
        await runtime.run("apples 0", thread="t")
        stream = runtime.events("t")
        seen = [await anext(stream)]
        await until(lambda: is_deleted(runtime))
        await runtime.run("secrets 0", thread="t")
        with pytest.raises(NotFound):
            async for event in stream:
                seen.append(event)
    assert "secrets" not in repr(seen)


async def test_a_slow_stream_that_has_all_its_events_ends_with_its_result(path):
    async with Runtime(AGENT, store=path) as runtime:
        stream = runtime.stream("apples 0", thread="t")
        await anext(stream)
        await runtime.drain()
        await runtime.delete("t")
        *rest, result = await collect(stream)
    assert isinstance(result, RunResult)
    assert "".join(x.text for x in rest if isinstance(x, TextDelta)) == result.output == "All of apples."


async def test_stored_events_are_not_cut_short_in_silence(path, monkeypatch):
    monkeypatch.setattr(journal, "PAGE_ENTRIES", 2)
    async with Runtime(AGENT, store=path) as runtime:
        await runtime.run("apples 0", thread="t")
        stream = runtime.events("t", follow=False)
        await anext(stream)
        await until(lambda: is_deleted(runtime))
        with pytest.raises(NotFound):
            await collect(stream)


async def test_nor_are_those_of_a_child(path, monkeypatch):
    boss = Agent(ScriptedModel([call("looker", task="apples 0"), "Done."]), name="boss", subagents=[AGENT])
    async with Runtime(boss, store=path) as runtime:
        await runtime.run("Go.", thread="t")
        await runtime.drain()
        read = runtime._store.read

        async def delete_before_the_child_is_read(thread, *arguments):
            if thread != "t":
                await runtime.delete("t")
            return await read(thread, *arguments)

        monkeypatch.setattr(runtime._store, "read", delete_before_the_child_is_read)
        with pytest.raises(NotFound, match="deleted"):
            await collect(runtime.events("t", follow=False, children=True))


async def test_those_who_race_to_make_a_thread_each_get_their_own_events(path):
    agent = Agent(FunctionModel(lambda request: request.messages[-1].text), name="echo")
    async with Runtime(agent, store=path) as one, Runtime(agent, store=path) as other:
        await one.run("The store is made.")
        streams = [collect(x.stream(word, thread="t")) for x, word in [(one, "a"), (other, "b"), (one, "c")]]
        found = await asyncio.gather(*streams)
    assert ["".join(x.text for x in each if isinstance(x, TextDelta)) for each in found] == ["a", "b", "c"]
