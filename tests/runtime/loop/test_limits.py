"""Steps, tokens, seconds and repeats: each ends a run as failed, and a higher one continues it."""

import itertools

import pytest

from stepwell import Agent, Approve, Limits, Message, tool
from stepwell.errors import RunNotCompleted, UsageError
from stepwell.models import ModelReply, Usage
from stepwell.testing import FunctionModel, call
from tests.support.agents import Script, store_with_set_clock


async def look(number: int = 0):
    return "nothing"


def counting(steps):
    return Script(*(call("look", number=number) for number in range(steps)), "Done.")


def warned_at(model):
    """The numbers of the requests that end with a warning of repeats."""
    turns = [request.messages[-1] for request in model.requests]
    return [number for number, turn in enumerate(turns) if "same tool calls" in turn.text]


async def test_a_run_stops_after_fifty_steps_and_says_how_to_go_on():
    model = counting(60)
    result = await Agent(model, tools=[look]).run("Go")
    assert (result.status, result.reason, len(model.requests)) == ("failed", "step_limit", 50)
    assert f"continue_run_id={result.run_id!r}, limits=Limits(steps=...)" in result.error
    with pytest.raises(RunNotCompleted, match="limit of 50 steps"):
        _ = result.output


async def test_an_answer_in_the_last_step_is_within_the_limit():
    assert (await Agent(counting(2), tools=[look], limits=Limits(steps=3)).run("Go")).output == "Done."


@pytest.mark.parametrize("by", ["continue_run_id", "thread"])
async def test_a_higher_limit_continues_with_the_count_and_repeats_nothing(by):
    model = counting(5)
    agent = Agent(model, tools=[look], limits=Limits(steps=2))
    results = [await agent.run("Go")]
    for steps, asked in ((2, 2), (4, 4), (6, 6)):
        target = results[-1].run_id if by == "continue_run_id" else results[-1].thread
        results.append(await agent.run(**{by: target}, limits=Limits(steps=steps)))
        assert len(model.requests) == asked
    assert [result.reason for result in results] == ["step_limit"] * 3 + ["answer"]
    assert len({result.run_id for result in results}) == 4
    assert model.told == ["nothing"] * 5
    assert [turn.text for turn in model.requests[-1].messages if turn.text] == ["Go"]


async def test_a_failed_run_stays_failed_until_it_is_named_or_given_a_limit():
    failed = await Agent(counting(3), tools=[look], limits=Limits(steps=1)).run("Go", thread="t")
    roomier = Agent(counting(3), tools=[look])
    assert await roomier.run(thread="t") == failed
    assert (await roomier.run(continue_run_id=failed.run_id)).output == "Done."


async def test_a_completed_run_cannot_be_continued():
    agent = Agent(Script("Done."))
    result = await agent.run("Go")
    with pytest.raises(UsageError, match="Send a new message"):
        await agent.run(continue_run_id=result.run_id, limits=Limits(steps=9))


async def test_a_requests_limit_holds_for_its_own_run_and_leaves_the_agents_others():
    model = counting(9)
    agent = Agent(model, tools=[look], limits=Limits(steps=2))
    await agent.run("Go", thread="t", limits=Limits(steps=3))
    assert len(model.requests) == 3
    result = await agent.run("Again", thread="t", limits=Limits(tokens=10**6))
    assert (result.reason, len(model.requests)) == ("step_limit", 5)


async def test_a_limit_and_its_count_last_through_a_wait():
    agent = Agent(counting(9), tools=[tool(look, requires_approval=True)])
    result = await agent.run("Go", limits=Limits(steps=2))
    for _ in range(2):
        result = await agent.run(decisions=[Approve(result.pending[0].id)])
    assert result.reason == "step_limit"


async def test_tokens_are_checked_before_each_model_call():
    replies = [call("look", number=number) for number in range(4)] + ["Done."]
    model = Script(*(ModelReply(Message.assistant(reply), Usage(30, 10)) for reply in replies))
    agent = Agent(model, tools=[look], limits=Limits(tokens=100))
    failed = await agent.run("Go", thread="t")
    assert (failed.reason, failed.usage) == ("token_limit", Usage(90, 30))
    result = await agent.run(thread="t", limits=Limits(tokens=161))
    assert (result.output, result.usage) == ("Done.", Usage(150, 50))


async def test_a_model_that_reports_no_usage_is_not_free():
    result = await Agent(counting(40), tools=[look], limits=Limits(tokens=1000)).run("word " * 400)
    assert result.reason == "token_limit"


async def test_seconds_count_time_in_models_and_tools():
    store = store_with_set_clock()

    def think(request):
        store.clock.seconds += 10
        return call("work", number=request.turn) if request.turn < 3 else "Done."

    def work(number: int):
        store.clock.seconds += 20
        worked.append(number)

    worked = []
    agent = Agent(FunctionModel(think), tools=[work], limits=Limits(seconds=55))
    assert ((await agent.run("Go", thread="t", store=store)).reason, worked) == ("time_limit", [0, 1])
    assert (await agent.run(thread="t", store=store, limits=Limits(seconds=91))).output == "Done."


async def test_seconds_do_not_count_a_wait():
    store = store_with_set_clock()
    agent = Agent(counting(1), tools=[tool(look, requires_approval=True)], limits=Limits(seconds=5))
    waiting = await agent.run("Go", store=store)
    store.clock.seconds += 86_400
    assert (await agent.run(decisions=[Approve(waiting.pending[0].id)], store=store)).output == "Done."


@pytest.mark.parametrize("length", [1, 2, 3, 4])
async def test_a_cycle_with_the_same_results_gets_a_warning_at_three_and_stops_at_five(length):
    model = Script(*(call("look", number=number % length) for number in range(40)))
    result = await Agent(model, tools=[look]).run("Go")
    assert (result.status, result.reason) == ("failed", "repeat_limit")
    assert (warned_at(model), len(model.requests)) == ([3 * length], 5 * length)


async def test_polling_with_changing_results_is_no_repeat():
    counter = itertools.count()
    poll = tool(lambda: next(counter), name="poll")
    model = Script(*[call("poll")] * 10, "Done.")
    assert (await Agent(model, tools=[poll]).run("Go")).output == "Done."
    assert warned_at(model) == []


async def test_a_model_that_changes_course_is_warned_afresh_the_next_time():
    model = Script(*[call("look")] * 4, *[call("look", number=1)] * 4, "Done.")
    assert (await Agent(model, tools=[look]).run("Go")).output == "Done."
    assert warned_at(model) == [3, 7]


async def test_calls_that_are_refused_again_and_again_are_repeats_too():
    result = await Agent(Script(*[call("missing")] * 9), tools=[look]).run("Go")
    assert result.reason == "repeat_limit"


async def test_a_run_stopped_for_repeats_goes_on_with_a_higher_limit():
    agent = Agent(Script(*[call("look")] * 12, "Done."), tools=[look])
    assert (await agent.run("Go", thread="t")).reason == "repeat_limit"
    assert (await agent.run(thread="t", limits=Limits(repeats=20))).output == "Done."
