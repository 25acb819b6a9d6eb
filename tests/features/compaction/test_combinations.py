"""Where compaction and spooling meet the other features."""

import json

import pytest

from stepwell import Agent, Limits, LongTermMemory, Message, ModelSettings, Runtime, StreamRule
from stepwell.kernel.core import counting
from stepwell.kernel.records import Compacted, Recalled
from stepwell.models import ModelError, ModelFault, ModelReply, Usage
from stepwell.testing import FunctionModel, ScriptedModel, call, replay

pytestmark = pytest.mark.each_store

LINES = [f"The {number}th thing that somebody said in the channel, at some length." for number in range(300)]
HISTORY = [make(line) for line in LINES for make in (Message.user, Message.assistant)]


async def after_history(summarise, history=HISTORY, **options):
    """Runs once on a history that is over the window. Gives the result and the compactions."""
    model = FunctionModel(lambda request: summarise(request) if request.purpose == "summary" else "Done.")
    async with Runtime(Agent(model, context_window=4000, **options), store=":memory:") as runtime:
        await runtime.add_messages("t", history)
        result = await runtime.run("Go on.", thread="t")
        assert await runtime.verify() == []
        return result, [x async for x in runtime.events("t", follow=False) if isinstance(x, Compacted)]


async def test_one_turn_of_too_many_messages_is_summarised():
    result, compactions = await after_history(lambda request: "They talked.", LINES)
    assert (result.output, [compaction.summary for compaction in compactions]) == ("Done.", ["They talked."])


async def test_a_summary_is_asked_for_with_the_settings_that_the_model_is_known_to_take():
    settings = ModelSettings(max_tokens=300, temperature=0.5, reasoning_effort="none")
    _, (compaction,) = await after_history(lambda request: repr(request.settings), settings=settings)
    assert compaction.summary == repr(settings)


async def test_a_throttled_summary_is_asked_for_again():
    faults = [ModelFault("throttled", "429", retry_after=0.01)]

    def summarise(request):
        if faults:
            raise ModelError(faults.pop())
        return "They talked."

    _, (compaction,) = await after_history(summarise)
    assert (compaction.stage, compaction.summary) == ("summarise", "They talked.")


async def test_a_summary_that_a_stream_rule_voids_still_counts():
    reply = ModelReply(Message.assistant("forbidden"), Usage(1_000_000, 1))
    result, (compaction,) = await after_history(
        lambda _: reply, stream_rules=[StreamRule("forbidden", "stop")]
    )
    assert (compaction.stage, result.usage.input_tokens > 1_000_000) == ("drop", True)


async def test_an_overflow_that_names_no_window_compacts_a_turn_of_many_short_results():
    def reply(request):
        if sum(map(counting.of_message, request.messages)) > 3000:
            raise ModelError(ModelFault("overflow", "413"))
        return [call("get", number=number) for number in range(60)] if not request.turn else "Done."

    async def get(number: int):
        return LINES[number] * 2

    assert (await Agent(FunctionModel(reply), tools=[get]).run("Go.")).output == "Done."


@pytest.mark.parametrize("length", [10, 60_000])
async def test_the_same_result_again_and_again_is_stopped_however_long_it_is(length):
    async def get():
        return "x" * length

    result = await Agent(ScriptedModel([call("get")] * 9), tools=[get], limits=Limits(steps=8)).run("Go.")
    assert result.reason == "repeat_limit"


async def test_a_thread_does_not_recall_its_own_old_messages_but_another_does():
    agent = Agent(FunctionModel(lambda request: "Done."), context_window=4000, memory=LongTermMemory("ann"))
    async with Runtime(agent, store=":memory:") as runtime:
        await runtime.add_messages("t", HISTORY)
        await runtime.run("Go on.", thread="t")
        recalled = {}
        for thread in "tu":
            await runtime.run("What was the 7th thing?", thread=thread)
            records = [record async for record in runtime.events(thread, follow=False)]
            recalled[thread] = [record.text for record in records if isinstance(record, Recalled)][-1]
    assert (recalled["t"], "The 7th thing" in recalled["u"]) == ("", True)


async def test_a_thread_with_spools_compactions_and_memories_replays_with_no_difference():
    async def get(number: int):
        return LINES[number] * (3 if number % 20 else 300)

    script = [call("get", number=number) for number in range(60)]
    script += [call("search_this_thread", query="3th"), call("remember", name="a", content="b"), "Done."]
    options = {"context_window": 3000, "limits": Limits(steps=99), "memory": LongTermMemory("ann")}
    agent = Agent(ScriptedModel(script), name="a", tools=[get], **options)
    async with Runtime(agent, store=":memory:") as runtime:
        assert (await runtime.run("Go.")).output == "Done."
        lines = [line async for line in runtime.export()]
    assert any('"kind":"compacted"' in json.loads(line).get("body", "") for line in lines)
    replay(agent, lines).assert_same()
