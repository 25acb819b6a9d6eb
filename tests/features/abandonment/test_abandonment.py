"""A caller leaves and then says "never mind". The model reads that before anything more is done."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from stepwell import Agent, Runtime, tool
from stepwell.testing import FunctionModel, call
from tests.support.runs import Gate, approve, until

pytestmark = pytest.mark.each_store


class Desk:
    """Its model is slow to ask for its first call."""

    def __init__(self, first_call="pay"):
        self.done, self.thinking = [], Gate()

        async def reply(request):
            if request.turn == 0:
                await self.thinking.pass_through()
                return call(first_call)
            return f"re: {request.messages[-1].text or 'the result'}"

        tools = [
            tool(lambda: self.done.append("pay"), name="pay"),
            tool(lambda: self.done.append("look"), name="look", effect="read"),
            tool(lambda: self.done.append("refund"), name="refund", requires_approval=True),
        ]
        self.agent = Agent(FunctionModel(reply), name="desk", tools=tools)


async def times_out(runtime, desk):
    running = asyncio.create_task(runtime.run("Pay.", thread="t"))
    await desk.thinking.reached()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running


async def leaves_the_stream(runtime, desk):
    async with aclosing(runtime.stream("Pay.", thread="t")) as events:
        await anext(events)
        await desk.thinking.reached()


async def only_submits(runtime, desk):
    watching = asyncio.create_task(runtime.result(await runtime.submit("Pay.", thread="t")))
    await desk.thinking.reached()
    watching.cancel()


async def says_never_mind(runtime, desk):
    second = await runtime.submit("Never mind.", thread="t")

    async def is_read():
        return not (await runtime._host.store.view("t")).mail

    await until(is_read)
    desk.thinking.open()
    return await runtime.result(second), (await runtime.runs())[-1]


@pytest.mark.parametrize("leave", [times_out, leaves_the_stream])
async def test_a_write_that_has_not_started_is_not_made(path, leave):
    async with Runtime((desk := Desk()).agent, store=path) as runtime:
        await leave(runtime, desk)
        second, first = await says_never_mind(runtime, desk)
    assert (first.status, second.output, desk.done) == ("cancelled", "re: Never mind.", [])


async def test_a_read_is_still_made(path):
    async with Runtime((desk := Desk("look")).agent, store=path) as runtime:
        await times_out(runtime, desk)
        _, first = await says_never_mind(runtime, desk)
    assert (first.status, desk.done) == ("completed", ["look"])


async def test_a_submitted_run_has_no_caller_to_lose(path):
    async with Runtime((desk := Desk()).agent, store=path) as runtime:
        await only_submits(runtime, desk)
        _, first = await says_never_mind(runtime, desk)
    assert (first.status, desk.done) == ("completed", ["pay"])


async def test_with_no_new_message_the_run_goes_on(path):
    async with Runtime((desk := Desk()).agent, store=path) as runtime:
        await times_out(runtime, desk)
        desk.thinking.open()
        assert ((await runtime.run(thread="t")).status, desk.done) == ("completed", ["pay"])


async def test_once_it_waits_for_a_person_it_is_like_any_run(path):
    async with Runtime((desk := Desk("refund")).agent, store=path) as runtime:
        await times_out(runtime, desk)
        desk.thinking.open()
        waiting = await runtime.run(thread="t")
        await runtime.submit("Any news?", thread="t")
        assert (await runtime.run(decisions=approve(waiting))).status == "completed"
    assert desk.done == ["refund"]
