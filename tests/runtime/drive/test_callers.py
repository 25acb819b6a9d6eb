"""Callers that are cancelled, nested, on other loops, or watching another runtime's work."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stepwell import Agent, RetryableError, Runtime, StepwellError, tool
from stepwell.errors import NotFound, UsageError
from stepwell.events import ModelRequested
from stepwell.testing import FunctionModel, ScriptedModel, call


def hello():
    return Agent(ScriptedModel(["Hello."] * 3))


class SlowBank:
    """Its `reconcile` looks too early, and so says that the payment did not happen."""

    def __init__(self):
        self.starts, self.entered, self.may_end = 0, threading.Event(), threading.Event()

        @tool(reconcile=lambda: RetryableError("Not in the ledger."))
        def pay():
            self.starts += 1
            self.entered.set()
            self.may_end.wait()

        self.agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay])


async def test_a_caller_that_is_cancelled_again_and_again_does_not_pay_twice(path):
    bank = SlowBank()
    caller = asyncio.create_task(bank.agent.run("Pay.", thread="t", store=path))
    await asyncio.to_thread(bank.entered.wait)
    while caller.cancel():
        await asyncio.sleep(0)
    resumed = asyncio.create_task(bank.agent.run(thread="t", store=path))
    await asyncio.sleep(0.5)
    bank.may_end.set()
    await resumed
    assert bank.starts == 1


def test_a_tool_that_outlives_its_event_loop_is_not_started_beside_itself(path):
    bank = SlowBank()

    async def abandon():
        caller = asyncio.create_task(bank.agent.run("Pay.", thread="t", store=path))
        await asyncio.to_thread(bank.entered.wait)
        return caller

    asyncio.run(abandon())
    result = bank.agent.run_sync(thread="t", store=path)
    bank.may_end.set()
    assert ([item.kind for item in result.pending], bank.starts) == (["uncertain"], 1)


async def test_a_request_that_was_stored_runs_even_if_its_caller_left_during_the_commit(path):
    async with Runtime(hello(), store=path) as runtime:
        callers = [asyncio.create_task(runtime.run("Hi.")) for _ in range(20)]
        await asyncio.sleep(0)
        for caller in callers:
            caller.cancel()
        await runtime.drain()
        assert [thread.status for thread in await runtime.threads()] == ["completed"] * 20


async def test_a_stream_is_live_while_another_runtime_does_the_work(path):
    asked, gates = asyncio.Event(), [asyncio.Event(), asyncio.Event()]

    async def reply(request):
        asked.set()
        await gates[request.turn].wait()
        return "Hello."

    agent = Agent(FunctionModel(reply))
    async with Runtime(agent, store=path) as holder, Runtime(agent, store=path) as watcher:
        first = asyncio.create_task(holder.run("One.", thread="t"))
        await asked.wait()
        async for event in watcher.stream("Two.", thread="t"):
            gates[0].set()
            if isinstance(event, ModelRequested):
                gates[1].set()
        assert event.output == (await first).output == "Hello."


async def test_a_steering_caller_returns_with_its_run_and_not_with_the_queue(path):
    asked, may_answer = asyncio.Event(), asyncio.Event()

    async def reply(request):
        asked.set()
        await (asyncio.Event() if request.messages[-1].text == "Later." else may_answer).wait()
        return "Hello."

    async with Runtime(Agent(FunctionModel(reply)), store=path) as runtime:
        first = asyncio.create_task(runtime.run("One.", thread="t"))
        await asked.wait()
        steering = asyncio.create_task(runtime.run("Also.", thread="t", on_busy="steer"))
        await runtime.submit("Later.", thread="t")
        while not await runtime.runs(status="joined"):
            await asyncio.sleep(0.01)
        may_answer.set()
        assert await steering == await first


async def test_a_store_opens_while_the_application_has_filled_its_executor(path):
    loop, done = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, done.wait)
    result = await hello().run("Hi.", store=path)
    done.set()
    assert (result.output, await busy) == ("Hello.", True)


async def test_a_runtime_refuses_another_event_loop(path):
    async with Runtime(hello(), store=path) as runtime:
        with pytest.raises(UsageError, match="belongs to the event loop that opened it"):
            await asyncio.to_thread(asyncio.run, runtime.run("Hi."))


async def test_a_model_whose_task_other_code_cancels_does_not_hang_its_run(path):
    async def reply(request):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    with pytest.raises(StepwellError, match="CancelledError"):
        await Agent(FunctionModel(reply)).run("Hi.", thread="t", store=path)
    assert (await hello().run(thread="t", store=path)).output == "Hello."


async def test_adding_messages_leaves_a_detached_run_its_timer(path):
    attempts, again = [], asyncio.Event()

    async def flaky():
        attempts.append(1)
        return again.set() if len(attempts) > 1 else RetryableError("Busy.", retry_after=0.5)

    async with Runtime(Agent(ScriptedModel([call("flaky"), "Done."]), tools=[flaky]), store=path) as runtime:
        caller = asyncio.create_task(runtime.run("Go.", thread="t"))
        while not attempts:
            await asyncio.sleep(0.01)
        caller.cancel()
        with suppress(asyncio.CancelledError):
            await caller
        await runtime.drain()
        assert await runtime.add_messages("t", ["A note."]) == 1
        await again.wait()


async def test_paging_after_a_thread_that_was_deleted_is_an_error_and_not_the_end(path):
    async with Runtime(hello(), store=path) as runtime:
        for thread in "ab":
            await runtime.run("Hi.", thread=thread)
        await runtime.drain()
        await runtime.delete("b")
        with pytest.raises(NotFound, match="no thread 'b'"):
            await runtime.threads(after="b")
