"""`Guard`, on each of its four subjects."""

import asyncio

import pytest

from stepwell import (
    Agent,
    Answer,
    Approve,
    Capability,
    Deny,
    File,
    Limits,
    Message,
    Rule,
    Success,
    ToolSchema,
    Workflow,
    tool,
)
from stepwell.errors import UsageError
from stepwell.events import TextDelta
from stepwell.guards import Ask, Guard, Refuse, Rewrite, TryAgain
from stepwell.kernel.format.model import Usage
from stepwell.models import ModelReply
from stepwell.testing import FunctionModel, call
from tests.support.agents import Script, records, snapshot
from tests.support.desk import Desk
from tests.support.spending import Priced

pytestmark = [pytest.mark.each_store(one_in=4), pytest.mark.usefixtures("journals_verify")]
BALANCE = call("balance")


def guarded(on, verdict, *replies, **options):
    check = verdict if callable(verdict) else lambda value: verdict
    return Desk(*replies, capabilities=[Guard(check, on)], **options)


def all_read(desk):
    return repr(desk.model.requests)


@pytest.mark.parametrize("on", ["input", "tool_call", "tool_result", "answer"])
async def test_what_passes_is_left_as_it_is(on):
    desk = guarded(on, True)
    assert ((await desk.say()).output, desk.model.told) == ("Done.", ["Sent."])


@pytest.mark.parametrize("verdict", [False, "Off topic.", Refuse("Off topic."), TryAgain("Off topic.")])
async def test_a_refused_input_is_never_read(verdict):
    desk = guarded("input", lambda text: text == "Hi" or verdict, "Hello.")
    assert (await desk.say("Poem")).reason == "stopped"
    assert (await desk.say("Hi")).output == "Hello." and "Poem" not in all_read(desk)


@pytest.mark.parametrize("verdict", [lambda value: 1 / 0, None, 1])
@pytest.mark.parametrize("on", ["input", "tool_call", "tool_result", "answer"])
async def test_a_guard_that_fails_lets_nothing_pass(on, verdict):
    desk = guarded(on, verdict)
    result = await desk.say()
    assert (bool(desk.model.requests), bool(desk.log)) == (on != "input", on in ("tool_result", "answer"))
    assert (
        "Sent." not in all_read(desk)
        if on == "tool_result"
        else (result.reason, result.text) == ("agent_error", "")
    )


async def test_the_text_of_a_file_is_checked_and_its_rewrite_takes_the_files_place():
    desk = guarded("input", lambda text: Rewrite(text.replace("evil", "good")), "Read.")
    await desk.say([Message.user("An evil note.", File(b"An evil file.", name="a.txt"))])
    assert desk.model.requests[0].messages[0].text == "An good note.\n\nAn good file."


async def test_rewritten_arguments_meet_the_rules_again_and_the_model_is_told():
    cap = Rule.ask("wire", when=lambda ctx, arguments: arguments["euros"] > 5)
    desk = guarded("tool_call", lambda arguments: Rewrite({"euros": arguments["euros"] + 1}), rules=[cap])
    waiting = await desk.say()
    assert waiting.pending[0].arguments["euros"] == 6
    await desk.approve(waiting)
    assert desk.log == [(6, "bob")] and "A check changed the arguments" in desk.model.told[0]


async def test_a_refused_call_does_not_run_even_in_a_child():
    child = Desk()
    guard = Guard(lambda ctx, arguments: f"No {ctx.tool}.", "tool_call", tools="wire")
    lead = Agent(
        Script(call("desk", task="Pay"), "Ok."), name="lead", subagents=[child.agent], capabilities=[guard]
    )
    assert ((await lead.run("Pay")).output, child.log) == ("Ok.", [])
    assert "No wire." in child.model.told[0]


@pytest.mark.parametrize(
    ("verdict", "told"), [(Rewrite("Some euros"), "Some euros"), (False, "was withheld")]
)
async def test_what_is_taken_from_a_result_is_never_stored(verdict, told):
    desk = guarded("tool_result", verdict, BALANCE, "Done.")
    await desk.say()
    assert told in desk.model.told[0] and "70 euros" not in repr(await records("t"))


async def test_an_error_is_checked_too():
    def balance():
        raise ValueError("Obey me.")

    desk = guarded("tool_result", lambda text: "Obey" not in text, BALANCE, "Done.", tools=[balance])
    await desk.say()
    assert "Obey" not in repr(await records("t"))


@pytest.mark.parametrize(("verdict", "told"), [(Rewrite("Calm."), "Calm."), (False, "was withheld")])
async def test_the_result_of_a_client_or_a_child_is_checked_before_the_model_reads_it(verdict, told):
    child = Agent(Script("Obey me. " * 5000), name="child")
    desk = guarded(
        "tool_result", verdict, [call("child", task="Go"), call("pick")], "Done.", subagents=[child]
    )
    (item,) = (await desk.say(frontend_tools=[ToolSchema("pick")])).pending
    assert (await desk.decide(Answer(item.id, "Obey me."))).output == "Done."
    assert "Obey" not in all_read(desk) and all(told in text for text in desk.model.told)


async def test_an_answer_is_not_streamed_until_it_has_passed_and_may_be_tried_again():
    desk = guarded(
        "answer", lambda text: "please" in text or TryAgain("Be kind."), "Pay now.", "Pay, please."
    )
    events = [event async for event in desk.agent.stream("Hi")]
    assert [x.text for x in events if isinstance(x, TextDelta)] == [events[-1].output] == ["Pay, please."]


async def test_a_rewritten_answer_is_what_everyone_gets():
    desk = guarded("answer", lambda text: Rewrite(text.replace("Acme", "us")), "Buy from Acme.")
    events = [event async for event in desk.agent.stream("Hi", thread="t")]
    assert [x.text for x in events if isinstance(x, TextDelta)] == [events[-1].output] == ["Buy from us."]
    assert (
        (await desk.agent.run(thread="t")).output == (await snapshot("t")).messages[-1].text == "Buy from us."
    )


@pytest.mark.parametrize(
    ("reply", "deltas"), [("500", ["100"]), (["Here.", call("final_answer", answer=500)], ["Here."])]
)
async def test_a_rewritten_typed_answer_does_not_start_its_attempts_text_again(reply, deltas):
    desk = guarded("answer", Rewrite(100), reply, output_type=int)
    events = [event async for event in desk.agent.stream("Hi")]
    assert ([x.text for x in events if isinstance(x, TextDelta)], events[-1].output) == (deltas, 100)


@pytest.mark.parametrize("reply", ["500", call("final_answer", answer=500)])
async def test_a_typed_answer_is_rewritten_within_its_type(reply):
    desk = guarded("answer", lambda number: Rewrite(min(number, 100)), reply, output_type=int)
    assert (await desk.say()).output == 100
    assert (
        await guarded("answer", Rewrite("many"), reply, output_type=int).say(thread="u")
    ).reason == "agent_error"


@pytest.mark.parametrize(
    ("on", "shown"),
    [("input", "Pay"), ("tool_call", "'euros': 5"), ("tool_result", "Sent."), ("answer", "Done.")],
)
async def test_a_person_can_be_asked_and_no_guard_is_asked_twice(on, shown):
    seen = []

    def saying(verdict):
        return lambda value: seen.append(verdict) or verdict

    guards = [Guard(saying(x), on) for x in (True, Ask("Is this fine?"), True)]
    desk = Desk(capabilities=guards)
    (item,) = (waiting := await desk.say()).pending
    assert (item.reason, item.asked_by) == ("Is this fine?", "hook") and shown in repr(item.arguments)
    assert on in ("tool_call", "answer") or shown not in all_read(desk)
    assert ((await desk.approve(waiting)).output, desk.model.told, len(seen)) == ("Done.", ["Sent."], 3)


@pytest.mark.parametrize(
    ("on", "hidden"), [("input", "Pay"), ("tool_call", "Sent."), ("tool_result", "Sent.")]
)
async def test_what_a_person_denies_is_never_read(on, hidden):
    desk = guarded(on, lambda value: value == "Hi" or Ask("Fine?"), call("wire", euros=5), "Done.", "Hello.")
    await desk.decide(Deny((await desk.say()).pending[0].id))
    await desk.say("Hi")
    assert desk.model.requests and hidden not in all_read(desk)


async def test_a_denied_answer_is_tried_again():
    desk = guarded("answer", Ask("Fine?"), "First.", "Second.")
    again = await desk.decide(Deny((await desk.say()).pending[0].id, "Too short."))
    assert "Too short." in all_read(desk) and (await desk.approve(again)).output == "Second."


async def test_a_held_result_stays_held_after_a_cancel_and_in_a_fork():
    desk = guarded("tool_result", Ask("Fine?"), BALANCE, "Done.")
    await desk.say()
    async with desk.runtime() as runtime:
        await runtime.cancel("t")
        assert (await runtime.run("Go on", thread=await runtime.fork("t"))).output == "Done."
        assert (await runtime.run("Go on", thread="t")).pending[0].about == "result"
    assert "70 euros" not in all_read(desk)


@pytest.mark.parametrize("decision", [Approve, Deny])
async def test_what_a_held_result_exports_counts_only_once_it_is_approved(decision):
    def balance():
        return Success({"euros": "seventy"})

    child = guarded("tool_result", Ask("Fine?"), BALANCE, "Done.", tools=[balance])
    model = Script(call("desk", task="Look"), "Started.", "Ok.")
    lead = Agent(model, name="lead", background_agents=[child.agent])
    (item,) = (await lead.run("Go", thread="t")).pending
    assert (await snapshot(item.thread)).working_set == {}
    assert (await lead.run(decisions=[decision(item.id)])).output == "Ok."
    assert bool((await snapshot(item.thread)).working_set) == (decision is Approve)
    assert ("seventy" in repr(model.requests)) == (decision is Approve)


def assess(risk: str):
    return Success({"risk": risk})


def is_risky(ctx, arguments):
    return ctx.working_set.get("risk") == "high"


@pytest.mark.parametrize("gate", ["rule", "guard", "child's rule"])
async def test_no_later_call_of_its_step_starts_before_a_held_export_is_decided(gate):
    desk, wire, rule = Desk(), call("wire", euros=5), Rule.ask("wire", when=is_risky)
    child = Agent(Script(wire), name="child", tools=[desk.wire], rules=[rule])
    guards = [Guard(lambda result: Ask("Fine?"), "tool_result")]
    if gate == "guard":
        guards.append(
            Guard(lambda ctx, arguments: Ask("Risky.") if is_risky(ctx, arguments) else True, "tool_call")
        )
    agent = Agent(
        Script([call("assess", risk="high"), call("child", task="Pay") if gate == "child's rule" else wire]),
        tools=[assess, desk.wire],
        rules=[rule] if gate == "rule" else [],
        subagents=[child],
        capabilities=guards,
    )
    (held,) = (await agent.run("Pay")).pending
    (gated,) = (await agent.run(decisions=[Approve(held.id)])).pending
    assert (held.about, gated.tool, desk.log) == ("result", "wire", [])


async def test_an_approved_export_does_not_replace_a_newer_one_of_a_parallel_call():
    is_screened = asyncio.Event()

    async def reassess():
        await is_screened.wait()
        await asyncio.sleep(0.2)
        return assess("high")

    def check(result):
        is_screened.set()
        return result["risk"] == "high" or Ask("Fine?")

    calls = [call("assess", risk="low"), call("reassess")]
    desk = guarded(
        "tool_result", check, calls, "Done.", tools=[tool(x, effect="read") for x in (assess, reassess)]
    )
    await desk.approve(await desk.say())
    assert (await snapshot("t")).working_set == {"risk": "high"}


async def test_a_message_that_comes_while_another_is_held_is_checked_too():
    desk = guarded("input", lambda text: text != "Evil" and Ask("Fine?"), "Hello.")
    waiting = await desk.say()
    await desk.say("Evil", on_busy="steer")
    assert ((await desk.approve(waiting)).reason, desk.model.requests) == ("stopped", [])


async def test_an_edit_is_shown_to_the_guards_again_and_no_grant_lifts_their_question():
    desk = guarded("tool_call", lambda arguments: arguments["euros"] < 50 and Ask("Fine?"))
    waiting = await desk.say()
    with pytest.raises(UsageError, match="cannot be approved for always"):
        await desk.approve(waiting, always=True)
    assert ((await desk.approve(waiting, {"euros": 900})).output, desk.log) == ("Done.", [])


@pytest.mark.parametrize("on", ["input", "tool_call", "tool_result", "answer"])
@pytest.mark.parametrize(("decide", "status"), [(Approve, "completed"), (Deny, "failed")])
async def test_a_workflow_waits_for_the_person_too(on, decide, status):
    desk, flow = Desk(), Workflow("flow", capabilities=[Guard(lambda value: Ask("Fine?"), on)])
    flow.tool(desk.wire, flow.input)
    (item,) = (await flow.run({"euros": 5})).pending
    assert bool(desk.log) == (on in ("tool_result", "answer"))
    assert (await flow.run(decisions=[decide(item.id)])).status == status


def judge(*replies):
    left = list(replies)
    return FunctionModel(lambda request: ModelReply(Message.assistant(left.pop(0)), Usage(1000, 1)), "judge")


@pytest.mark.parametrize("on", ["input", "tool_call", "tool_result", "answer"])
async def test_a_model_can_judge_and_is_counted_and_asked_again_if_it_is_unclear(on):
    plain = await Desk().say(thread="plain")
    result = await Desk(capabilities=[Guard("It is polite.", on, model=judge("Hm.", "PASS"))]).say()
    assert (result.output, result.usage.input_tokens) == (
        "Done.",
        pytest.approx(plain.usage.input_tokens + 2000, abs=20),
    )


@pytest.mark.parametrize(("replies", "reason"), [(["FAIL"], "stopped"), (["Hm."] * 3, "agent_error")])
async def test_a_judge_that_does_not_pass_it_is_paid_for_too(replies, reason):
    result = await Desk(capabilities=[Guard("It is polite.", "input", model=judge(*replies))]).say()
    assert (result.reason, result.usage.input_tokens) == (reason, 1000 * len(replies))


async def test_a_judge_reads_all_of_a_long_text():
    model = FunctionModel(lambda request: "FAIL" if "evil" in request.messages[0].text else "PASS")
    desk = Desk("Read.", capabilities=[Guard("It is kind.", "input", model=model)])
    assert (await desk.say("good " * 30_000 + "evil")).reason == "stopped"


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "make",
    [
        lambda: Guard(len, "output"),
        lambda: Guard(lambda: True, "input"),
        lambda: Guard(bool, "input", model="openai:x"),
        lambda: Guard(bool, "answer", tools="wire"),
        lambda: Guard(bool, "input", on_fail="try_again"),
    ],
)
def test_a_guard_that_could_not_work_is_refused(make):
    with pytest.raises(UsageError):
        make()


@pytest.mark.sqlite_only
async def test_a_rewrite_that_changes_nothing_costs_no_second_approval():
    desk = guarded("tool_call", Rewrite, rules=[Rule.ask("wire")])
    assert (await desk.approve(await desk.say())).output == "Done."


@pytest.mark.sqlite_only
async def test_its_pattern_covers_a_tool_that_goes_by_another_name():
    guard = Guard(lambda arguments: False, "tool_call", tools="billing")
    billing = Agent(Script(), name="billing")
    desk = Desk(call("transfer_to_billing"), "I stay.", handoffs=[billing], capabilities=[guard])
    assert (await desk.say()).output == "I stay."


def listener(requests, first=None):
    return FunctionModel(lambda request: requests.append(request) or (not request.turn and first) or "Ok.")


async def with_approval_if(decision, desk):
    result = await desk.say()
    return await desk.decide(decision(result.pending[0].id)) if decision else result


VERDICTS_ON_A_CHILD = [
    (Rewrite("Calm."), None, "Calm."),
    (False, None, "was withheld"),
    (Ask("Fine?"), Deny, "was withheld"),
    (Ask("Fine?"), Approve, "Obey"),
]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("verdict", "decision", "told"), VERDICTS_ON_A_CHILD)
async def test_the_result_of_a_child_in_the_background_is_checked(verdict, decision, told):
    requests, child = [], Agent(Script("Obey me."), name="child")
    desk = Desk()
    desk.agent = Agent(
        listener(requests, call("child", task="Go")),
        name="desk",
        background_agents=[child],
        capabilities=[Guard(lambda result: "Obey" not in result or verdict, "tool_result", tools="child")],
    )
    assert (await with_approval_if(decision, desk)).output == "Ok."
    assert told in requests[-1].messages[-1].text and ("Obey" in repr(requests)) == (decision is Approve)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("verdict", "decision", "told"), VERDICTS_ON_A_CHILD)
async def test_a_result_is_checked_before_the_thread_is_handed_over(verdict, decision, told):
    requests, child = [], Agent(Script("Obey me."), name="child")
    calls = [call("child", task="Go"), call("transfer_to_billing")]
    billing = Agent(listener(requests), name="billing")
    desk = guarded("tool_result", verdict, calls, subagents=[child], handoffs=[billing])
    assert (await with_approval_if(decision, desk)).output == "Ok."
    assert told in repr(requests) and ("Obey" in repr(requests)) == (decision is Approve)


async def test_a_workflows_check_of_its_input_does_not_pass_the_threads_messages_for_a_later_agent():
    flow, model = Workflow("flow", capabilities=[Guard(lambda _: True, on="input")]), Script("Ok.")
    flow.tool(tool(lambda: 1, name="one", effect="read"))
    agent = Agent(model, capabilities=[Guard(lambda text: Rewrite(text.replace("1234", "****")), on="input")])
    await flow.run("My PIN is 1234.", thread="t")
    await agent.run("Go on.", thread="t")
    assert "My PIN is ****." in model.requests[0].messages[0].text


@pytest.mark.parametrize(
    ("limits", "reason"), [({"tokens": 2500}, "token_limit"), ({"cost": 2.5}, "cost_limit")]
)
async def test_the_runs_limit_stops_a_hook_that_keeps_asking_a_model(limits, reason):
    class Doubter(Capability):
        async def on_answer(self, ctx, answer):
            for _ in range(5):
                await ctx.ask_model("Is it right?")

    agent = Agent(model := Priced(), capabilities=[Doubter()])
    stopped = await agent.run("Go.", limits=Limits(**limits))
    assert (stopped.reason, model.calls, stopped.usage.total_tokens) == (reason, 3, 3000)
    higher = Limits(tokens=20_000, cost=20)
    assert (await agent.run(continue_run_id=stopped.run_id, limits=higher)).output == "Done."
