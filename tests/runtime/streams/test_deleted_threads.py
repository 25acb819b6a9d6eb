"""A reader that is slow gets nothing of a new thread that takes the id of the one that it was reading."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from stepwell import Agent, Context, Runtime
from stepwell.errors import NotFound, ThreadBusy
from stepwell.events import TextDelta
from stepwell.testing import FunctionModel, call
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


async def test_those_who_race_to_make_a_thread_each_get_their_own_events(path):
    agent = Agent(FunctionModel(lambda request: request.messages[-1].text), name="echo")
    async with Runtime(agent, store=path) as one, Runtime(agent, store=path) as other:
        await one.run("The store is made.")
        streams = [collect(x.stream(word, thread="t")) for x, word in [(one, "a"), (other, "b"), (one, "c")]]
        found = await asyncio.gather(*streams)
    assert ["".join(x.text for x in each if isinstance(x, TextDelta)) for each in found] == ["a", "b", "c"]
