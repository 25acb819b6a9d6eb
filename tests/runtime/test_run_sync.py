"""`run_sync`, from wherever sync code runs."""

import contextvars
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Agent, Approve, tool
from stepwell.errors import NotFound, UsageError
from stepwell.testing import FunctionModel, call
from tests.support.agents import PATIENCE_SECONDS, Script


@tool(requires_approval=True)
def pay():
    return "Paid."


@pytest.mark.parametrize("store", [None, ":memory:"])
def test_one_call_resumes_anothers_thread(store):
    agent = Agent(Script(call("pay"), "Done."), tools=[pay])
    waiting = agent.run_sync("Pay", thread="t", store=store)
    result = agent.run_sync(thread="t", decisions=[Approve(waiting.pending[0].id)], store=store)
    assert result.output == "Done."
    assert agent.run_sync(thread="t", store=store) == result


def test_a_store_in_memory_belongs_to_its_agent():
    Agent(Script("Hello.")).run_sync("Hi", thread="t", store=":memory:")
    with pytest.raises(NotFound):
        Agent(Script("Hello.")).run_sync(thread="t", store=":memory:")


async def test_it_works_inside_a_running_loop_as_in_a_notebook():
    agent = Agent(Script("One.", "Two.", "Three."))
    assert agent.run_sync("Go", thread="t").output == "One."
    assert (await agent.run("Go", thread="t")).output == "Two."
    assert agent.run_sync("Go", thread="t").output == "Three."


@pytest.mark.parametrize("is_async", [False, True])
def test_it_works_inside_a_tool_on_the_same_store_if_it_is_independent(is_async):
    def plain():
        with pytest.raises(UsageError, match="subagents"):
            Agent(Script("From within.")).run_sync("Hi")
        return Agent(Script("From within.")).run_sync("Hi", independent=True).output

    async def awaited():
        return plain()

    model = Script(call("ask"), "Done.")
    Agent(model, tools=[tool(awaited if is_async else plain, name="ask")]).run_sync("Go")
    assert model.told == ["From within."]


def test_calls_from_many_threads_run_at_the_same_time():
    everyone = threading.Barrier(8, timeout=PATIENCE_SECONDS)

    def reply(request):
        if not request.turn:
            return call("meet")
        return "Alone." if request.messages[-1].results[0].is_error else request.messages[0].text

    agent = Agent(FunctionModel(reply), tools=[tool(lambda: everyone.wait(), name="meet")])
    prompts = [f"Caller {number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert [result.output for result in pool.map(agent.run_sync, prompts)] == prompts


def test_callers_that_share_a_thread_each_get_their_own_answer():
    agent = Agent(FunctionModel(lambda request: request.messages[-1].text))
    prompts = [f"Caller {number}" for number in range(24)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda prompt: agent.run_sync(prompt, thread="t").output, prompts)) == prompts


def test_a_tool_sees_the_context_variables_of_its_own_caller():
    tenant = contextvars.ContextVar("tenant")
    model = Script(call("whose"), "Done.")
    agent = Agent(model, tools=[tool(lambda: tenant.get(), name="whose")])
    for name in ("acme", "globex"):
        tenant.set(name)
        agent.run_sync("Go")
        assert model.told == [name]


INTERRUPTED = """
import asyncio, signal, sys, time
from stepwell import Agent, Context
from stepwell.testing import FunctionModel, call

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.

async def reply(request):
    if sys.argv[1] == "model":
        print("working", flush=True)
        await asyncio.Event().wait()
    return call("pay")

def pay(ctx: Context):
    print("working", flush=True)
    while not ctx.cancelled:
        time.sleep(0.01)
    if sys.argv[1] == "stubborn tool":
        print("still working", flush=True)
        time.sleep(600)
    return "Paid before leaving."

try:
    Agent(FunctionModel(reply), tools=[pay]).run_sync("Pay", thread="t")
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process.")
@pytest.mark.parametrize(
    ("during", "presses", "told"),
    [("model", 1, ["Paid."]), ("tool", 1, ["Paid before leaving."]), ("stubborn tool", 2, None)],
)
@pytest.mark.sqlite_only
def test_ctrl_c_raises_in_the_caller_and_leaves_a_thread_that_resumes(during, presses, told):
    command = [sys.executable, "-c", INTERRUPTED, during]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            for _ in range(presses):
                assert "working" in process.stdout.readline()
                process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
    assert (process.returncode, errors) == (130, "")

    model = Script(call("pay"), "Done.")
    result = Agent(model, tools=[tool(pay, requires_approval=False)]).run_sync(thread="t")
    if told:
        assert (result.output, model.told) == ("Done.", told)
    else:
        assert [item.kind for item in result.pending] == ["uncertain"]
