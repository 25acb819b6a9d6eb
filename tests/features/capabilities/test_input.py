"""No text of a user's reaches the model past `on_input` or `before_model`, and none is hooked twice."""

import asyncio
import re

import pytest

from stepwell import Agent, Message, Runtime, Stop, Workflow
from stepwell.testing import FunctionModel, call
from tests.features.capabilities.helpers import hooks, paying
from tests.support.agents import Gate, Script, promptly, until
from tests.support.windows import said

SHOUT = {"on_input": lambda ctx, text: f"<{text}>"}


async def test_every_user_turn_of_a_history_is_hooked_once():
    model = Script("", "", "Done.", "Done.")
    async with Runtime(Agent(model, capabilities=[hooks(**SHOUT)])) as runtime:
        await runtime.add_messages("t", [Message.user("a"), Message.assistant("b")])
        await runtime.run([Message.user("c"), Message.assistant("d"), Message.user("e")], thread="t")
        await runtime.run("f", thread=await runtime.fork("t"))
    assert said(model.requests[-1]).split() == ["<a>", "b", "<c>", "d", "<e>", "Done.", "<f>"]


@pytest.mark.each_store
async def test_a_long_message_is_hooked_whole_and_only_its_replacement_can_be_read():
    told = []

    def reply(request):
        told.extend(result.text for result in request.messages[-1].results)
        ref = re.search(r"ref '(.*?)'", said(request))[1]
        return "Done." if told else call("read_stored_text", ref=ref, search="card")

    mask = hooks(on_input=lambda ctx, text: text.replace("4111", "****"))
    agent = Agent(FunctionModel(reply), capabilities=[mask], context_window=8000)
    await agent.run("word " * 20_000 + "card 4111 " + "word " * 20_000)
    assert "card ****" in told[0]


async def test_a_message_that_arrives_during_before_model_is_shown_to_it():
    gate, model = Gate(), Script("Done.")

    async def check(ctx, request):
        await gate.hold()
        return Stop("No.") if "forbidden" in said(request) else None

    async with Runtime(Agent(model, capabilities=[hooks(before_model=check)])) as runtime:
        running = asyncio.create_task(runtime.run("Go.", thread="t"))
        await until(gate.reached.is_set)
        steering = await runtime.submit("forbidden", thread="t", on_busy="steer")
        while not (await runtime.runs(id=steering))[0].joined:
            await asyncio.sleep(0.005)
        gate.open()
        assert ((await promptly(running)).reason, model.requests) == ("stopped", [])


async def test_a_fork_still_owes_after_tool_what_its_source_did():
    seen = []

    def scan(ctx, arguments, result):
        seen.append(result.text)
        assert len(seen) > 1

    agent = Agent(Script(call("pay"), "Done."), tools=[paying([])], capabilities=[hooks(after_tool=scan)])
    async with Runtime(agent) as runtime:
        await runtime.run("Pay.", thread="t")
        assert (await runtime.run("Well?", thread=await runtime.fork("t"))).output == "Done."
    assert seen == ["paid", "paid"]


async def test_a_workflows_new_input_must_fit_its_type():
    flow = Workflow("flow", input_type=list[int], capabilities=[hooks(on_input=lambda ctx, given: ["x"])])
    flow.map(flow.input, paying([]))
    assert (await flow.run([1])).reason == "agent_error"
