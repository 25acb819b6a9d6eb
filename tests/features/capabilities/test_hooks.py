"""What each hook is shown, what it can decide, and that a restart neither forgets nor repeats that."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Annotated

import pytest
from pydantic import AfterValidator

from stepwell import (
    Agent,
    Answer,
    Approve,
    Deny,
    Error,
    Limits,
    LongTermMemory,
    Rule,
    Runtime,
    Stop,
    Success,
    ToolError,
    ToolSchema,
    Workflow,
    tool,
)
from stepwell.models import ModelError, ModelFault
from stepwell.testing import FunctionModel, call, crash_test, replay
from tests.features.capabilities.helpers import Notes, Spy, hooks, paying
from tests.support.agents import Gate, Script, lose_process, promptly, until
from tests.support.runs import collect
from tests.support.windows import said

HOOKS = ["on_input", "before_model", "after_model", "before_tool", "after_tool", "on_answer"]
BEFORE_THE_CALL = HOOKS[:4]


async def test_the_first_capability_is_the_outermost():
    seen = []
    spies = [Spy(seen, "a"), Spy(seen, "b")]
    await Agent(Script(call("pay"), "Done."), tools=[paying([])], capabilities=spies).run("Pay.")
    assert [f"{name} {what}" for name, what, _ in seen] == [
        "a input",
        "b input",
        "a request",
        "b request",
        "b reply",
        "a reply",
        "a call",
        "b call",
        "a around",
        "b around",
        "b result",
        "a result",
        "a request",
        "b request",
        "b reply",
        "a reply",
        "b answer",
        "a answer",
    ]
    assert [shown for name, _, shown in seen if name == "a"] == [
        *("Pay.", 0, "", "pay", "pay", "paid", 1, "Done.", "Done.")
    ]


async def test_the_model_reads_input_as_each_capability_in_turn_rewrote_it():
    model = Script("One.", "Two.")
    chain = [hooks(on_input=lambda ctx, text: text.upper()), hooks(on_input=lambda ctx, text: text + "!")]
    agent = Agent(model, capabilities=chain)
    await agent.run("first", thread="t")
    await agent.run("second", thread="t")
    assert said(model.requests[-1]) == "FIRST!\nOne.\nSECOND!"


async def test_input_that_was_stopped_never_reaches_the_model():
    model = Script("Hello.")
    guard = hooks(on_input=lambda ctx, text: Stop("Off topic.") if "poem" in text else None)
    agent = Agent(model, capabilities=[guard])
    stopped = await agent.run("Write a poem.", thread="t")
    assert (stopped.status, stopped.reason, stopped.error) == ("failed", "stopped", "Off topic.")
    assert (await agent.run("Hi.", thread="t")).output == "Hello."
    assert "poem" not in said(model.requests[0])


async def test_a_message_that_steers_a_run_is_checked_too():
    gate, model = Gate(), Script(call("hold"), "Done.")
    agent = Agent(model, tools=[gate.hold], capabilities=[hooks(on_input=lambda ctx, text: text.upper())])
    async with Runtime(agent) as runtime:
        running = asyncio.create_task(runtime.run("go", thread="t"))
        await until(gate.reached.is_set)
        await runtime.submit("faster", thread="t", on_busy="steer")
        gate.open()
        await promptly(running)
    assert "FASTER" in said(model.requests[-1])
    assert "faster" not in said(model.requests[-1])


@pytest.mark.parametrize("hook", ["before_model", "after_model", "after_tool"])
async def test_a_notice_is_read_once_with_its_source(hook):
    model, left = Script(call("pay"), "Done."), ["Mind the budget."]
    notifier = hooks("Budget", **{hook: lambda *given: left.pop() if left else None})
    await Agent(model, tools=[paying([])], capabilities=[notifier]).run("Pay.")
    assert said(model.requests[-1]).count("[Notice from Budget] Mind the budget.") == 1
    assert ("Mind" in said(model.requests[0])) == (hook == "before_model")


@pytest.mark.parametrize("hook", HOOKS)
async def test_any_hook_can_stop_the_run(hook):
    paid, stopper = [], hooks(**{hook: lambda *given: Stop("No.")})
    agent = Agent(Script(call("pay"), "Done."), tools=[paying(paid)], capabilities=[stopper])
    result = await agent.run("Pay.")
    assert (result.reason, result.error) == ("stopped", "No.")
    assert paid == ([] if hook in BEFORE_THE_CALL else [1])


@pytest.mark.parametrize("hook", HOOKS)
async def test_a_hook_that_raises_fails_closed_and_is_asked_again_when_the_run_continues(hook):
    paid, faults, passed = [], [OSError("down")], []

    def flaky(*given):
        if faults:
            raise faults.pop()
        passed.append(hook)

    model = FunctionModel(lambda request: "Done." if paid else call("pay"))
    agent = Agent(model, tools=[paying(paid)], capabilities=[hooks(**{hook: flaky})])
    failed = await agent.run("Pay.", thread="t")
    assert (failed.reason, failed.error) == ("agent_error", f"Hooks.{hook} failed: OSError: down")
    assert paid == ([] if hook in BEFORE_THE_CALL else [1])
    assert (await agent.run(thread="t", continue_run_id=failed.run_id)).output == "Done."
    assert paid == [1]
    assert passed


async def test_a_hook_that_hangs_times_out():
    async def hang(ctx, arguments):
        await asyncio.Event().wait()

    paid, slow = [], hooks(before_tool=hang, timeout=0.05)
    result = await Agent(Script(call("pay")), tools=[paying(paid)], capabilities=[slow]).run("Pay.")
    assert result.error == "Hooks.before_tool failed: TimeoutError: it took more than 0.05 seconds"
    assert paid == []


@pytest.mark.parametrize("hook", HOOKS)
async def test_a_cancel_and_a_time_limit_cut_a_hook_off(hook):
    gate = Gate()

    async def hold(*given):
        await gate.hold()

    agent = Agent(Script(call("pay"), "Done."), tools=[paying([])], capabilities=[hooks(**{hook: hold})])
    async with Runtime(agent) as runtime:
        running = asyncio.create_task(runtime.run("Pay.", thread="t"))
        await until(gate.reached.is_set)
        await promptly(runtime.cancel("t"))
        assert (await promptly(running)).status == "cancelled"
        assert (await promptly(runtime.run("Pay.", limits=Limits(seconds=0.2)))).reason == "time_limit"


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("verdict", [True, False])
async def test_a_flag_is_not_taken_for_a_decision(hook, verdict):
    agent = Agent(
        Script(call("pay"), "Done."), tools=[paying([])], capabilities=[hooks(**{hook: lambda *_: verdict})]
    )
    result = await agent.run("Pay.")
    assert result.reason == "agent_error"
    assert f"or None, not {verdict}" in result.error


def refuse(ctx, arguments):
    raise ToolError("Too much.")


@pytest.mark.parametrize(
    ("hook", "told", "is_error"),
    [
        (lambda ctx, arguments: Success(output={"paid": arguments["amount"]}), '{"paid":7}', False),
        (lambda ctx, arguments: Error("Too much."), "Too much.", True),
        (refuse, "Too much.", True),
    ],
)
async def test_before_tool_can_answer_a_call(hook, told, is_error):
    paid, seen, model = [], [], Script(call("pay", amount="7"), "Done.")
    await Agent(model, tools=[paying(paid)], capabilities=[hooks(before_tool=hook), Spy(seen)]).run("Pay.")
    assert (paid, model.told, model.results[0].is_error) == ([], [told], is_error)
    assert ("spy", "call", "pay") not in seen


async def test_a_wrapper_cannot_pass_a_stop_off_as_a_result():
    async def stop(ctx, arguments, call):
        return Stop("Halt.")

    model = Script(call("pay"), "Done.")
    await Agent(model, tools=[paying([])], around_tool=stop).run("Pay.")
    assert "Return `Stop` from `before_tool`" in model.told[0]


async def test_before_tool_comes_after_rules_and_people_and_sees_their_edit():
    shown, model = [], Script([call("pay", amount=n) for n in (1, 2, 3)], "Done.")
    agent = Agent(
        model,
        tools=[paying([], requires_approval=True)],
        rules=[Rule.deny(lambda ctx, arguments: arguments["amount"] == 1)],
        capabilities=[hooks(before_tool=lambda ctx, arguments: shown.append(arguments))],
    )
    second, third = (await agent.run("Pay.", thread="t")).pending
    assert shown == []
    await agent.run(thread="t", decisions=[Deny(second.id), Approve(third.id, arguments={"amount": 9})])
    assert shown == [{"amount": 9}]


async def test_a_tool_gets_the_very_arguments_that_the_hook_saw():
    drawn, shown, got = count(), [], []

    def pay(number: Annotated[int, AfterValidator(lambda _: next(drawn))]):
        got.append({"number": number})

    watcher = hooks(before_tool=lambda ctx, arguments: shown.append(arguments))
    await promptly(
        Agent(Script(call("pay", number=0), "Done."), tools=[pay], capabilities=[watcher]).run("Pay.")
    )
    assert len(got) == 1
    assert got == shown


async def test_a_result_that_a_stopped_run_left_is_seen_before_the_model_reads_it():
    seen, stops = [], [Stop("No.")]
    stopper = hooks(before_tool=lambda *_: stops.pop() if stops else None)
    agent = Agent(Script(call("pay"), "Done."), tools=[paying([])], capabilities=[stopper, Spy(seen)])
    await agent.run("Pay.", thread="t")
    seen.clear()
    await agent.run("Well?", thread="t")
    assert [what for _, what, _ in seen] == ["result", "input", "request", "reply", "answer"]


async def test_tool_hooks_see_every_kind_of_tool():
    seen, helper = [], Agent(Script("Helped."), name="helper")
    calls = [call("remember", name="a", content="b"), call("helper", task="Help."), call("locate")]
    agent = Agent(
        Script(*calls, call("transfer_to_other")),
        subagents=[helper],
        handoffs=[Agent(Script(*["Here."] * 5), name="other")],
        memory=LongTermMemory("all"),
        capabilities=[Spy(seen)],
    )
    waiting = await agent.run("Go.", thread="t", frontend_tools=[ToolSchema("locate")])
    assert (await agent.run(thread="t", decisions=[Answer(waiting.pending[0].id, "Oslo")])).output == "Here."
    called = [tool for _, what, tool in seen if what == "call"]
    assert called == ["remember", "helper", "locate", "transfer_to_other"]
    results = [text for _, what, text in seen if what == "result"]
    assert results == ["Remembered.", "Helped.", "Oslo"]


async def test_before_model_is_not_asked_again_for_a_retry():
    seen, faults = [], [ModelFault("transient", "Busy.", retry_after=0.01)]

    def reply(request):
        if faults:
            raise ModelError(faults.pop())
        return "Done."

    await Agent(FunctionModel(reply), capabilities=[Spy(seen)]).run("Go.")
    assert [what for _, what, _ in seen] == ["input", "request", "reply", "answer"]


@dataclass
class Count:
    crates: int


async def test_an_objection_to_a_typed_answer_makes_the_model_try_again():
    model = Script(call("final_answer", crates=-1), call("final_answer", crates=4))
    check = hooks(on_answer=lambda ctx, count: "It cannot be negative." if count.crates < 0 else None)
    assert (await Agent(model, output_type=Count, capabilities=[check]).run("Count.")).output == Count(4)
    assert "It cannot be negative." in said(model.requests[-1])


async def test_three_objections_fail_the_run():
    model = Script("A.", "B.", "C.", "D.")
    result = await Agent(model, capabilities=[hooks(on_answer=lambda ctx, answer: "No.")]).run("Go.")
    assert (result.reason, len(model.requests)) == ("invalid_output", 3)


async def test_a_workflow_has_its_input_and_its_result_hooked():
    def double(n: int) -> int:
        return 2 * n

    capability = hooks(
        on_input=lambda ctx, given: Stop("Negative.") if given["n"] < 0 else {"n": given["n"] + 1},
        on_answer=lambda ctx, result: "Too large." if result > 10 else None,
    )
    flow = Workflow("flow", capabilities=[capability])
    flow.tool(double, {"n": flow.input["n"]})
    assert (await flow.run({"n": 1})).output == 4
    assert (await flow.run({"n": -1})).reason == "stopped"
    assert (await flow.run({"n": 9})).reason == "invalid_output"


@pytest.mark.each_store
async def test_a_new_process_asks_no_hook_again():
    seen, gate = [], Gate()
    hold = tool(gate.hold, effect="read")
    agent = Agent(Script(call("hold"), "Done."), tools=[hold], capabilities=[Spy(seen)])
    await lose_process(agent, gate, "Go.")
    gate.open()
    assert (await agent.run(thread="t")).output == "Done."
    counts = Counter(what for _, what, _ in seen)
    assert counts == {"input": 1, "request": 2, "reply": 2, "call": 1, "around": 2, "result": 1, "answer": 1}


def test_a_crash_anywhere_keeps_each_decision_once():
    notes = Notes()

    def tally(ctx, *given):
        notes.state(ctx)["hooks"] = notes.state(ctx).get("hooks", 0) + 1

    def on_answer(ctx, answer):
        assert dict(notes.state(ctx)) == {"hooks": 11, "notes": ["a", "b"]}

    vars(notes).update(dict.fromkeys(HOOKS, tally), on_answer=on_answer)
    agent = Agent(Script(call("note", text="a"), call("note", text="b"), "Done."), capabilities=[notes])

    def check(result):
        assert result.output == "Done."

    assert len(crash_test(agent, "Go.", check=check).results) > 10


async def test_a_replay_calls_no_hook_and_finds_no_difference():
    seen, answers = [], [Error("No."), Success(output="cached"), None]
    gate = hooks(
        before_tool=lambda *_: answers.pop(0), on_answer=lambda ctx, x: "More." if x == "A." else None
    )
    model = Script(*[call("pay", amount=n) for n in range(3)], "A.", "B.")
    agent = Agent(model, tools=[paying([])], capabilities=[Spy(seen), gate])
    async with Runtime(agent) as runtime:
        await runtime.run("Pay.", thread="t")
        lines = await collect(runtime.export("t"))
        assert await runtime.verify() == []
    seen.clear()
    assert (list(replay(agent, lines).differences), seen) == ([], [])
